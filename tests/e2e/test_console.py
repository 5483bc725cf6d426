"""The console's main flows, as a person goes through them."""

import json
import os
import re
import select
import socket
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

from agents import FIX, Run, make_project, upload
from browsers import Console, chromium
from harness import KEY, Server, guest_node
from plans import BARN, BARN_CODE, code, fenced, plan_of
from sandboxes import Sandbox, listed, ok

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
AWKWARD = 'it\'s "so" """ $(id) `id` ${x} \\n \\ é 漢 🙂\nJSON\n\t"'


@pytest.fixture(scope="module")
def server(model, index):
    with Server(env=model.env | index.variables, pool_size=1) as started:
        yield started


# Not for the session: while Playwright is open, its thread can start no other event loop.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def console(browser, server):
    with browser.new_context(viewport={"width": 1440, "height": 880}) as context:
        opened = Console(context.new_page(), server)
        yield opened
        assert opened.complaints == []


@pytest.fixture
def canary():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def write(console, source, language="python", inputs=(), outputs=()):
    """Replaces the example with a program. An input is a name, a type and a text."""
    console.field("Language").select_option(language)
    console.field("Code").last.click()
    console.page.keyboard.press("Control+a")
    console.page.keyboard.insert_text(source)
    removers = console.page.get_by_role("button", name=re.compile("^Remove"))
    while removers.count():
        removers.first.click()
    for kind, variables in ("Input", inputs), ("Output", outputs):
        for number, (name, type, *text) in enumerate(variables, 1):
            console.press(f"Add an {kind.lower()}")
            console.field(f"{kind} {number} name").fill(name)
            console.field(f"{kind} {number} type").select_option(type)
            for value in text:
                console.field(f"{kind} {number} value").fill(value)


def run(console, status="ok"):
    with console.page.expect_request("**/v1/run"):
        console.page.keyboard.press("Control+Enter")
    expect(console.card("Result").get_by_role("status")).to_have_text(status)
    return console.card("Result")


def assert_nothing_injected(console):
    assert console.page.locator("#injected, img[src=x]").count() == 0


def test_the_key_is_asked_for_and_kept_by_the_tab_alone(console, server):
    page = console.page
    page.goto(f"{server.url}/console")
    expect(console.field("API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("The server did not accept that key.")
    console.photograph("sign-in")
    console.field("API key").fill(f" {KEY} ")
    console.press("Open")
    expect(console.card("Code")).to_be_visible()
    page.reload()
    expect(console.card("Code")).to_be_visible()
    assert KEY not in json.dumps(page.context.storage_state())
    console.press("Forget the key")
    expect(console.field("API key")).to_be_visible()


def test_the_examples_work_and_nothing_comes_from_elsewhere(console, server):
    page = console.open().page
    expect(console.card("Code")).to_contain_text("def main")
    assert page.url == f"{server.url}/console"
    run(console)  # which starts the template that holds matplotlib
    result = run(console)
    expect(result.get_by_role("group", name="worth")).to_contain_text("100562")
    expect(result.get_by_role("group", name="last_years").get_by_role("row")).to_have_count(4)
    expect(result.get_by_role("log")).to_have_text("30 years at 6.0%")
    plot = result.get_by_role("img", name="figure-1.png")
    assert plot.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
    expect(result).to_contain_text(re.compile(r"Ran[\d.]+ m?s"))
    console.photograph("playground")

    light = page.screenshot()
    console.press("Dark theme")
    assert page.screenshot() != light
    console.photograph("playground-dark")

    console.field("Language").select_option("javascript")
    expect(run(console).get_by_role("row").nth(1)).to_have_text("to2")
    console.field("Language").select_option("bash")
    expect(run(console).get_by_role("log")).to_contain_text("Hello, world")
    assert all(url.startswith((server.url, "data:")) for url in console.requests)


def test_typed_inputs_and_outputs_and_the_draft_after_a_reload(console):
    inputs = [
        ("text", "string", "007"),
        ("big", "number", "12345678901234567890123"),
        ("flag", "boolean", "yes"),
        ("items", "array", '[1, "two"]'),
    ]
    source = "def main(**given):\n    return {'shown': repr(given), 'next': given['big'] + 1}"
    write(console.open(), source, inputs=inputs, outputs=[("shown", "string"), ("next", "number")])
    console.page.keyboard.press("Control+Enter")
    expect(console.page.get_by_role("alert")).to_contain_text("flag is not a JSON boolean")
    console.field("Input 3 value").fill("true")

    console.page.reload()
    expect(console.field("Input 3 value")).to_have_value("true")
    result = run(console)
    expect(result.get_by_role("group", name="shown").locator("pre")).to_have_text(
        "{'text': '007', 'big': 12345678901234567890123, 'flag': True, 'items': [1, 'two']}"
    )
    expect(result.get_by_role("group", name="next")).to_contain_text("12345678901234567890124")


def test_a_second_tab_does_not_undo_the_draft(console, server):
    other = Console(console.page.context.new_page(), server).open()
    expect(other.card("Code")).to_contain_text("def main")
    write(console.open(), "print('newer')")
    expect(other.card("Code")).to_contain_text("newer")
    other.field("Language").select_option("bash")
    console.page.reload()
    console.field("Language").select_option("python")
    expect(console.card("Code")).to_contain_text("newer")


def test_an_error_points_at_its_line(console):
    console.open()
    for language, source, line in [
        ("python", "import json\ndef f():\n    json.loads('x')\ndef main():\n    f()", 3),
        ("python", "def main():\n    return (1 +)", 2),
        ("javascript", "const f = () =>\n  null.x;\nfunction main() {\n  f();\n}", 2),
        ("javascript", "import 'node:os';\n\nexport const main = () => null.x;", 3),
        ("bash", "true\nno-such-command", 2),
    ]:
        write(console, source, language)
        expect(run(console, "error").get_by_role("alert")).to_contain_text(f"on line {line}")
        expect(console.page.locator(".cm-line.fault")).to_have_text(source.split("\n")[line - 1])
        console.photograph(f"error-{language}")


def test_output_streams_and_a_run_can_be_stopped(console, server):
    write(console.open(), "echo early; sleep 600", "bash")
    expect(run(console, "running").get_by_role("log")).to_have_text("early")
    console.press("Stop")
    expect(console.card("Result").get_by_role("status")).to_have_text("cancelled")
    console.page.get_by_role("link", name="Status").click()
    expect(console.page.locator(".facts")).to_contain_text("Running0 of")


def test_what_is_copied_runs(console, server, tmp_path):
    source = f"# {AWKWARD.splitlines()[0]}\ndef main(text, more):\n    return text + str(more)\n"
    inputs = [("text", "string", AWKWARD), ("more", "object", '{"a": [true, null, 1.5]}')]
    write(console.open(), source, inputs=inputs)
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.press("Copy as…")
    expected = AWKWARD + "{'a': [True, None, 1.5]}"
    for name, command in [
        ("curl", ["bash"]),
        ("Python", [sys.executable, "-X", "utf8"]),
        ("TypeScript", [guest_node()]),
    ]:
        console.press(name)
        console.press("Copy")
        expect(console.page.get_by_role("button", name="Copied")).to_be_visible()
        console.photograph(f"copy-{name}")
        script = tmp_path / "copied.mjs"
        script.write_text(console.page.evaluate("navigator.clipboard.readText()"))
        assert KEY not in script.read_text()
        variables = {"PATH": os.environ["PATH"], "HUTCH_API_KEY": KEY}
        printed = subprocess.check_output([*command, script], env=variables).decode()
        assert (json.loads(printed)["result"] if name == "curl" else printed[:-1]) == expected


def test_a_guests_text_stays_text_and_its_markup_is_inert(console, canary):
    beacon = f"http://127.0.0.1:{canary.getsockname()[1]}/"
    script = f"<script>document.write('ran'); top.location = '{beacon}'</script>"
    files = {
        "page.html": f"<h1 style='color:red'>shown</h1>{script}<img src={beacon}>"
        f"<link rel=preconnect href={beacon}><iframe src={beacon}></iframe>"
        f"<meta http-equiv=refresh content='0;{beacon}'><a href={beacon}>link</a>",
        "plot.svg": f"<svg><text y='20'>drawn</text>{script}</svg>",
        "table.csv": f'\ufeffa,b\r\n"{MARKUP}","x,y"\r\n',
    }
    source = (
        f"def main():\n    print({MARKUP!r})\n"
        f"    for name, text in {files!r}.items():\n        open(name, 'w').write(text)\n"
        f"    return [{{{MARKUP!r}: {MARKUP!r}}}]"
    )
    write(console.open(), source)
    result = run(console)
    expect(result.get_by_role("log")).to_have_text(MARKUP)
    expect(result.get_by_role("cell")).to_have_text([MARKUP, MARKUP, "x,y"])
    expect(result.get_by_role("columnheader")).to_have_text([MARKUP, "a", "b"])

    def shown(name):
        return result.frame_locator(f"[title='{name}']").frame_locator("iframe")

    expect(shown("page.html").get_by_role("heading")).to_have_css("color", "rgb(255, 0, 0)")
    expect(shown("plot.svg").locator("text")).to_have_text("drawn")
    assert shown("page.html").locator("body").inner_text().split() == ["shown", "link"]
    assert {frame.evaluate("origin") for frame in console.page.frames[1:]} == {"null"}
    console.photograph("hostile")
    shown("page.html").get_by_text("link").click()
    assert console.download("page.html").decode() == files["page.html"]
    assert not select.select([canary], [], [], 0.5)[0]
    assert_nothing_injected(console)
    assert any(beacon in complaint for complaint in console.complaints)
    console.page.close()
    console.complaints.clear()


def test_a_sandbox_from_making_to_deleting(console, server):
    page = console.open("Sandboxes").page
    expect(page.get_by_text("No sandboxes")).to_be_visible()
    console.press("New sandbox")
    screen = console.card("Terminal").locator(".xterm-rows")
    expect(screen).to_contain_text("#")
    page.keyboard.type(f"mkdir notes; echo $((6 * 7)) | tee 'notes/{MARKUP}'; ls --color\n")
    expect(screen).to_contain_text("42")

    content = bytes(range(256)) * 1000
    chosen = {"name": "a b&#?%é.bin", "mimeType": "text/html", "buffer": content}
    page.locator("input[type=file]").set_input_files(chosen)
    assert console.download(chosen["name"]) == content
    console.photograph("sandbox")
    console.press("notes")
    assert console.download(MARKUP) == b"42\n"

    console.card("Terminal").locator(".xterm-screen").click()
    page.keyboard.type("clear; exit 3\n")
    expect(console.card("Terminal").get_by_role("status")).to_have_text(
        "The shell ended with code 3."
    )
    console.press("New shell")
    expect(screen).to_contain_text("#")
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("document.activeElement.closest('.xterm')") is None

    [made] = ok(server.get("/v1/sandboxes"))["sandboxes"]
    with Sandbox(server, labels={"note": MARKUP}) as other:
        page.get_by_role("navigation").get_by_role("link", name="Sandboxes").click()
        expect(page.get_by_role("row").filter(has_text=other.id)).to_contain_text(MARKUP)
        row = page.get_by_role("row").filter(has_text=made["id"])
        expect(row).to_contain_text(re.compile(r"running.*MiB of .*deletes in \d+"))
        console.photograph("sandboxes")
        row.get_by_role("button", name="Delete").click()
        console.press("Really delete?")
        expect(row).to_have_count(0)
        assert listed(server) == [other.id]
    assert_nothing_injected(console)


def test_a_plan_live_and_afterwards(console, model):
    page = console.open("Agents and plans").page
    may_answer = threading.Event()

    def repair(_):
        may_answer.wait()
        return fenced(BARN_CODE)

    model.script(plan_of(code("def main():\n    return chickens")), repair)
    console.field("Question").fill(BARN)
    console.press("Ask")
    try:
        expect(console.card("Steps")).to_contain_text("return chickens")
        expect(page.locator(".facts")).to_contain_text("running")
    finally:
        may_answer.set()
    expect(console.card("Answer")).to_contain_text("102")
    page.reload()
    expect(console.card("Steps")).to_contain_text("Attempt 1 failed with NameError")
    console.card("Model calls").locator("summary").last.click()
    expect(console.card("Model calls")).to_contain_text("NameError")
    console.photograph("plan")


def test_an_agent_run_live_and_afterwards(console, server, model, tmp_path):
    may_answer = threading.Event()
    model.script(f"echo '{MARKUP}'", lambda _: may_answer.wait() and FIX)
    project = upload(server, make_project(tmp_path / "project"))
    task = 'eval "$(ask first)"; eval "$(ask second)"'
    Run.start(server, task, project_upload=project, task_id="calc-1")
    page = console.open("Agents and plans").page
    try:
        expect(console.card("Agent runs")).to_contain_text("calc-1")
        console.photograph("agents")
        console.card("Agent runs").get_by_role("link").click()
        expect(console.field("Log of run")).to_contain_text(MARKUP)
        expect(console.card("Model calls").locator("summary")).to_have_count(1)
    finally:
        may_answer.set()
    for _ in "live", "afterwards":
        expect(console.card("Patch").locator(".added")).to_have_text("+    return a + b")
        expect(console.card("Model calls").locator("summary")).to_contain_text([MARKUP, FIX])
        console.card("Model calls").locator("summary").last.click()
        expect(console.card("Model calls")).to_contain_text("second")
        assert_nothing_injected(console)
        console.photograph("agent-run")
        page.reload()
    assert b"+    return a + b" in console.download("changes.patch")


def test_a_patch_that_is_cut_short_says_so(console, server, tmp_path):
    project = upload(server, make_project(tmp_path / "project"))
    started = Run.start(server, "seq 5000 > long", project_upload=project)
    console.open().page.goto(f"{server.url}/console#/agents/runs/{started.id}")
    expect(console.card("Patch")).to_contain_text("This is only the start")


def test_a_package_is_added_with_progress(console, index):
    index.wheel("tool", "1.2", requires=["helper"])
    index.wheel("helper", "0.3")
    page = console.open("Environments").page
    console.field("New environment's name").fill("data")
    console.press("New environment")
    expect(page.locator("[aria-current=true]")).to_have_text("data")

    gate = index.hold("/simple/helper/")
    console.field("pip package").fill("tool")
    page.keyboard.press("Enter")
    try:
        expect(console.field("Progress")).to_contain_text("tool")
        expect(page.get_by_role("progressbar")).to_be_visible()
    finally:
        gate.opened.set()
    rows = console.card("pip packages").get_by_role("row")
    expect(rows).to_contain_text(["Version", "tool1.2", "helper0.3"])
    console.photograph("environments")

    console.field("pip package").fill("absent")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("absent")


def test_an_ordinary_key_is_offered_only_what_it_may_do(console, server):
    console.server = server.with_new_key("ordinary", quotas={"sandboxes": 7})
    refused = []
    console.page.on("response", lambda response: response.ok or refused.append(response.url))
    with Sandbox(server) as foreign, Sandbox(console.server) as own:
        page = console.open("Sandboxes").page
        expect(page.get_by_role("main")).to_contain_text(own.id)
        expect(page.get_by_role("main")).not_to_contain_text(foreign.id)
        page.get_by_role("link", name="Status").click()
        expect(console.card("Quotas")).to_contain_text("sandboxes17")
        console.photograph("quotas")
    page.get_by_role("link", name="Environments").click()
    expect(console.card("pip packages")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    assert refused == []


def test_status_and_a_narrow_window(console, server):
    page = console.open("Status").page
    expect(console.card("Doctor").get_by_role("row").filter(has_text="seccomp")).to_have_text(
        "okseccomponly listed system calls pass"
    )
    expect(console.card("Pools")).to_contain_text("python-data")
    server.run("import time; time.sleep(1.2)")
    expect(console.card("Latency").locator(".legend")).to_contain_text(re.compile(r"p99 [\d.]+ s"))
    console.photograph("status")

    page.set_viewport_size({"width": 380, "height": 760})
    for link in page.get_by_role("navigation").get_by_role("link").all():
        title = link.get_attribute("title")
        link.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator(".card").first).to_be_visible()
        console.photograph(f"narrow-{title.split()[0]}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_another_site_cannot_drive_a_server_with_no_key(console, start_server, model):
    open_server = start_server(no_auth=True, pool_size=1, warm=False)
    with Sandbox(open_server) as sandbox:
        sandbox.write("page.html", b"<script>alert(1)</script>")
        page = console.page
        page.goto(f"http://localhost:{model.port}/v1/models")
        base = f"{open_server.url}/v1/sandboxes/{sandbox.id}"
        opened = page.evaluate(
            """async (base) => {
                const body = JSON.stringify({command: ["touch", "driven"]});
                await fetch(`${base}/exec`, {method: "POST", mode: "no-cors", body}).catch(() => 0);
                await fetch(`${base}/pause`, {method: "POST", mode: "no-cors"}).catch(() => 0);
                const socket = new WebSocket(`${base.replace("http", "ws")}/socket`);
                return (await new Promise((tell) => (socket.onopen = socket.onerror = tell))).type;
            }""",
            base,
        )
        assert opened == "error"
        assert (sandbox.state, sandbox.names(".")) == ("running", ["page.html"])

        with page.expect_response(f"{base}/files?path=page.html") as followed:
            page.evaluate("(base) => location = `${base}/files?path=page.html`", base)
        assert followed.value.status == 403
