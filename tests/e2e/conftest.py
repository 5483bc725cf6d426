import contextlib
import signal

import pytest

pytest.register_assert_rewrite("agents", "guests", "harness", "host", "notebooks", "sandboxes")

from guests import STARTS, Guest  # noqa: E402
from harness import BINARY, DELEGATING_CGROUP, IS_ROOT, Account, Server  # noqa: E402
from indexes import Index  # noqa: E402
from machines import installed_root  # noqa: E402, F401
from models import ScriptedModel  # noqa: E402
from notebooks import either, javascript, notebook, python  # noqa: E402, F401
from operators import KINDS, each_operator, operator  # noqa: E402, F401
from plans import other_model, planner  # noqa: E402, F401
from sandboxes import each_sandbox, sandbox  # noqa: E402, F401

pytest_plugins = ["trials"]

# Without root there is only one user to be.
MODES = ["root", "root-no-cgroups", "user"] if IS_ROOT else ["user", "user-no-cgroups"]


def pytest_configure():
    # A shell's background job ignores SIGINT, and everything that the tests start would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} is missing: run `make`, or set HUTCH_BINARY")


def pytest_addoption(parser):
    parser.addoption("--one-mode", action="store_true", help="only as the first kind of user")
    parser.addoption(
        "--part",
        choices=["quick", "rest"],
        help="quick: what is not slow, as the first kind of user",
    )


def pytest_collection_modifyitems(config, items):
    others = {*MODES[1:], *KINDS[1:], "ordinary_account"}

    def repeats(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
        return any(isinstance(value, str) and value in others for value in parameters)

    def is_wanted(item):
        part = "rest" if repeats(item) or item.get_closest_marker("slow") else "quick"
        is_spared = config.getoption("--one-mode") and repeats(item)
        return config.getoption("--part") in (None, part) and not is_spared

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_report_header():
    return f"hutch: {BINARY}, as {', '.join(MODES)}"


@contextlib.contextmanager
def serving(*flags, mode=None, **options):
    """A server whose templates are ready, under an account of its own unless given one."""
    with contextlib.ExitStack() as stack:
        if "account" not in options:
            options["account"] = Account(ordinary=bool(mode and mode.startswith("user")))
            stack.callback(options["account"].remove)
        if mode and mode.endswith("no-cgroups"):
            options["cgroups"] = "off"
        warm = options.pop("warm", True)
        server = stack.enter_context(Server(*flags, **options))
        if DELEGATING_CGROUP and options.get("cgroups") != "off":
            assert server.status()["enforcement"] == "cgroup v2", server.log
        yield server.wait_for_templates() if warm else server


@pytest.fixture(scope="session")
def server():
    """The default settings. Tests must leave it as they found it."""
    with serving() as started:
        yield started


@pytest.fixture(scope="session", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def each_server(mode):
    """Like `server`, once for each user and kind of enforcement."""
    with serving(mode=mode) as started:
        yield started


@pytest.fixture(params=STARTS)
def guest(request, each_server):
    """Each way of starting a program, on each server."""
    return Guest.on(each_server, request.param)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as started:
        yield started


@pytest.fixture(scope="module")
def index():
    """A package index that starts empty."""
    with Index() as started:
        yield started


@pytest.fixture
def account():
    made = Account()
    yield made
    made.remove()


@pytest.fixture
def ordinary_account():
    made = Account(ordinary=True)
    yield made
    made.remove()


@pytest.fixture(params=["account", "ordinary_account"] if IS_ROOT else ["account"])
def each_account(request):
    """Name it before `start_server`, so that it outlasts its servers."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_server(account):
    """Starts servers that last for one test; see Server for the options.

    `mode` chooses the user and enforcement, and `warm=False` does not wait for templates.
    Without a mode, the server belongs to the test's `account`.
    """
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            if "mode" not in options:
                options.setdefault("account", account)
            return stack.enter_context(serving(*flags, **options))

        yield start
