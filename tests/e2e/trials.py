"""What the fault tests share: a short and a full size, a seed, and a report of their figures."""

import pytest

FIGURE = "figure"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the fault tests at their full size")
    parser.addoption("--seed", type=int, default=1, help="for the fault tests' random choices")
    parser.addoption("--calls", help="fail only the calls of set-up that match this expression")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: has no short form, and runs only with --full")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        left_out = [item for item in items if item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_terminal_summary(terminalreporter):
    lines = [
        text
        for outcome in ("passed", "failed")
        for result in terminalreporter.getreports(outcome)
        for name, text in result.user_properties
        if name == FIGURE
    ]
    if lines:
        terminalreporter.section("figures")
        terminalreporter.line("\n".join(lines))


@pytest.fixture(scope="session")
def size(pytestconfig):
    return lambda short, full: full if pytestconfig.getoption("--full") else short


@pytest.fixture(scope="session")
def seed(pytestconfig):
    return pytestconfig.getoption("--seed")


@pytest.fixture
def report(request):
    """Takes a line for the end of the run's output."""
    return lambda text: request.node.user_properties.append((FIGURE, text))
