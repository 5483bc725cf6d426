"""Everything that the SDK raises is a HutchError."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .plans import Plan
    from .results import Outcome


class HutchError(Exception):
    pass


class UnavailableError(HutchError):
    """The server could not be reached or started, or its reply was cut short or garbled."""


class NotInstalledError(UnavailableError):
    """No server is up, and there is no `hutch` to start one with."""


class ApiError(HutchError):
    """The server refused the request."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(ApiError):
    """The message names the field and the fix."""


class DeniedError(ApiError):
    """The key is wrong, or the action is not allowed."""


class NotFoundError(ApiError):
    """There is no such sandbox, file or other thing."""


class ConflictError(ApiError):
    """The thing exists already, or is in the wrong state."""


class BusyError(ApiError):
    """The request may succeed later."""


class ExecutionError(HutchError):
    """Raised by `check()` for code or a command that did not succeed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return str(self.outcome.error or self.outcome.status)


class PlanError(HutchError):
    """A plan ended without an answer."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.plan = plan

    def __str__(self) -> str:
        return str(self.plan.error or self.plan.status)


_BY_STATUS: dict[int, type[ApiError]] = {
    400: InvalidRequestError,
    401: DeniedError,
    403: DeniedError,
    404: NotFoundError,
    409: ConflictError,
    410: ConflictError,
    413: InvalidRequestError,
    429: BusyError,
    503: BusyError,
}


def refusal(status: int | None, reply: Any) -> HutchError:
    """The error for a refusal's JSON. One that ends a stream has no status of its own."""
    match reply:
        case {"error": {"code": str(code), "message": str(message)}}:
            status = status or (503 if code in ("busy", "unavailable") else 409)
            return _BY_STATUS.get(status, ApiError)(status, code, message)
    return UnavailableError(f"the server gave no answer that Hutch would (HTTP {status or 200})")
