import type { Outcome, Plan } from "./results.js";

/** What the SDK throws. An aborted call throws its signal's reason instead. */
export class HutchError extends Error {
  override name = this.constructor.name;
}

/** The server could not be reached or started, or its reply was cut short or garbled. */
export class UnavailableError extends HutchError {}

/** No server is up, and there is no `hutch` to start one with. */
export class NotInstalledError extends UnavailableError {}

/** The server refused the request. */
export class ApiError extends HutchError {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** The message names the field and the fix. */
export class InvalidRequestError extends ApiError {}

/** The key is wrong, or the action is not allowed. */
export class DeniedError extends ApiError {}

/** There is no such sandbox, file or other thing. */
export class NotFoundError extends ApiError {}

/** The thing exists already, or is in the wrong state. */
export class ConflictError extends ApiError {}

/** The request may succeed later. */
export class BusyError extends ApiError {}

function explain({ error, status }: Outcome | Plan): string {
  return error ? `${error.type}: ${error.message}` : status;
}

/** Thrown by `check` for code or a command that did not succeed. */
export class ExecutionError extends HutchError {
  constructor(readonly outcome: Outcome) {
    super(explain(outcome));
  }
}

/** A plan ended without an answer. If an invoke function threw, that is the `cause`. */
export class PlanError extends HutchError {
  constructor(
    readonly plan: Plan,
    options?: { cause?: unknown },
  ) {
    super(explain(plan), options);
  }
}

/** Whatever the guest does is an outcome, not an exception, until this is called. */
export function check<T extends Outcome>(outcome: T): T {
  if (outcome.status !== "ok") throw new ExecutionError(outcome);
  return outcome;
}
