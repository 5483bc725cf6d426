"""What holds under every isolation. What does not is in differences.py."""

import hashlib
import random
import textwrap

import pytest

import differences
from conftest import serving
from harness import artifacts, files, wait_until
from images import Image, shell_layer
from indexes import Index, build_wheel
from isolations import ISOLATIONS, Under
from model_calls import answer, model_events, serve_model
from notebooks import Notebook
from operators import KINDS, Operator
from sandboxes import Sandbox, ok
from targets import Target
from test_network import reach
from test_ports import Port
from wasm import set_up_wasm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def target():
    with Target() as started:
        yield started


@pytest.fixture(scope="module")
def shared(target):
    operator = Operator(KINDS[0])
    operator.create("shell", Image(shell_layer()).archive())
    settings = {
        "network": f"api.test:{target.port},127.0.0.1",
        "network_hosts": "api.test=127.0.0.1",
    }
    with Index() as index:
        index.wheel("greeter", files={"greeter.py": "WORD = 'hello'"})
        operator.env("create", "packages", env=index.variables)
        operator.env("add", "packages", "greeter", env=index.variables)
    try:
        with serving(
            account=operator,
            env={"HOST_CANARY": "secret"},
            setup_dir=set_up_wasm(),
            pool_size=1,
            **settings,
        ) as started:
            yield started
    finally:
        operator.remove()


@pytest.fixture(scope="module", params=ISOLATIONS)
def server(request, shared):
    return Under(shared, request.param)


def run(server, code, language="python", **fields):
    return server.run(textwrap.dedent(code), language, **{"network": "off", **fields})


def ending(reply):
    return reply["status"], reply["error"] and reply["error"]["type"]


@pytest.mark.parametrize("difference", differences.TABLE, ids=lambda each: each.subject)
def test_differences_are_as_declared(server, difference):
    assert difference.observe(server) == difference.cells[server.isolation]


def test_the_docs_show_the_table():
    current = differences.DOCUMENT.read_text()
    assert current == differences.updated_document(), "run tests/e2e/differences.py"


def test_a_function_gets_its_inputs_and_gives_its_outputs(server):
    code = """
        import os, sys
        def main(number, text):
            print("out")
            print("err", file=sys.stderr)
            with open("copy.txt", "w") as copy:
                copy.write(open("in/data.txt").read().upper())
            return [number + 1, text, sys.stdin.read(), os.environ["MODE"], os.getcwd()]
    """
    reply = run(
        server,
        code,
        arguments={"number": 2**70, "text": "né 😀"},
        stdin="typed",
        env={"MODE": "test"},
        files=files({"in/data.txt": "data"}),
    )
    assert reply["result"] == [2**70 + 1, "né 😀", "typed", "test", "/workspace"], reply
    assert (reply["stdout"], reply["stderr"], reply["exit_code"]) == ("out\n", "err\n", 0)
    assert artifacts(reply) == {"copy.txt": b"DATA"}
    assert reply["usage"]["isolation"] == server.isolation


def test_an_exception_has_only_the_programs_frames(server):
    reply = run(server, "def main():\n    raise KeyError('missing')\n", arguments={})
    assert (*ending(reply), reply["exit_code"]) == ("error", "KeyError", 1)
    assert 'File "/workspace/main.py", line 2, in main' in reply["error"]["traceback"]
    assert "hutch" not in reply["error"]["traceback"]


def test_a_script_keeps_its_exit_code(server):
    reply = run(server, "import sys; print(__name__); sys.exit(7)")
    assert (reply["status"], reply["exit_code"], reply["stdout"]) == ("error", 7, "__main__\n")
    assert reply["error"]["type"] == "nonzero_exit"


def test_an_input_may_shadow_a_standard_module(server):
    reply = run(server, "import random; print(random.X)", files=files({"random.py": "X = 4"}))
    assert reply["stdout"] == "4\n", reply


def test_output_streams_before_the_run_ends(server):
    with server.stream("import time; print('early', end=''); time.sleep(600)") as events:
        name, data = next(events)
    assert (name, data["text"]) == ("stdout", "early")


def test_nothing_passes_from_the_host_or_an_earlier_run(server):
    canary = server.account.write("canary", "secret")
    code = """
        import os, random
        def main(canary):
            found = [path for path in (canary, "/tmp/left", "left") if os.path.exists(path)]
            for path in "/tmp/left", "left":
                open(path, "w").close()
            return found, os.environ.get("HOST_CANARY"), random.random()
    """
    first, second = (run(server, code, arguments={"canary": str(canary)}) for _ in range(2))
    assert first["result"][:2] == second["result"][:2] == [[], None]
    assert first["result"][2] != second["result"][2]


def test_the_system_cannot_be_written(server):
    code = """
        import os
        def main():
            written = []
            for folder in "/", os.path.dirname(os.__file__):
                try:
                    open(f"{folder}/planted", "w").close()
                    written.append(folder)
                except OSError:
                    pass
            return written
    """
    assert run(server, code, arguments={})["result"] == []


@pytest.mark.parametrize(
    ("code", "limits", "expected"),
    [
        ("import time; time.sleep(600)", {"timeout_s": 0.3}, ("timeout", "timeout")),
        ("while True: pass", {"cpu_s": 0.3, "timeout_s": 50}, ("timeout", "cpu_limit")),
        ("x = b'x' * (400 << 20)", {"memory_mb": 64}, ("memory_limit", "memory_limit")),
        ("while True: print('x' * 999)", {"output_kb": 8}, ("output_limit", "output_limit")),
        ("open('a', 'wb').write(bytes(4 << 20))", {"disk_mb": 2}, ("error", "disk_limit")),
    ],
    ids=["time", "cpu", "memory", "output", "disk"],
)
def test_limits_are_enforced(server, code, limits, expected):
    assert ending(run(server, code, limits=limits)) == expected


def test_an_environments_packages_import(server):
    reply = run(server, "import greeter; print(greeter.WORD)", environment="packages")
    assert reply["stdout"] == "hello\n", reply


def test_the_policy_decides_what_is_reached(server, target):
    with Target() as unlisted:
        places = [("api.test", target.port), ("other.test", 80), ("127.0.0.1", unlisted.port)]
        outcomes, refused = reach(server, *places)
        assert outcomes == ["127.0.0.1", "no name", "ECONNREFUSED"]
        assert refused[0]["host"] == "other.test"
        assert unlisted.calls == 0
    calls = target.calls
    assert reach(server, places[0], network="off")[0] == ["no name"]
    assert target.calls == calls


def test_javascript(server):
    code = "module.exports = { main: async ({ a }) => [a + 1, require('os').hostname()] };"
    if not server.refuses_for_lack_of(
        "javascript", "/v1/run", {"language": "javascript", "code": code}
    ):
        assert run(server, code, "javascript", arguments={"a": 1})["result"] == [2, "sandbox"]


def test_bash(server):
    code = "echo b a | tr ' ' '\\n' | sort > sorted; ls; cat sorted; id -u; kill -TERM $$"
    if not server.refuses_for_lack_of("programs", "/v1/run", {"language": "bash", "code": code}):
        reply = run(server, code, "bash")
        assert (reply["stdout"], reply["exit_code"]) == ("main.sh\nsorted\na\nb\n1000\n", 143)


def test_an_image_is_root_on_a_layer_of_its_own(server):
    body = {"language": "python", "code": "", "environment": "shell"}
    if not server.refuses_for_lack_of("images", "/v1/run", body):
        code = "test ! -e /made && mkdir /made && rm /bin/cat && id -u"
        for _ in range(2):
            assert run(server, code, "bash", environment="shell")["stdout"] == "0\n"


@pytest.fixture(scope="module")
def lasting(server):
    """A long-lived sandbox to share, or None where asking for one is properly refused."""
    if server.refuses_for_lack_of("sandboxes", "/v1/sandboxes", {}):
        yield None
        return
    with Notebook(server) as made:
        yield made


def with_sandbox(test):
    def check(lasting, target):
        if lasting:
            test(lasting, target)

    return check


@with_sandbox
def test_commands_and_files(sandbox, _):
    content = random.Random(5).randbytes(1 << 20)
    sandbox.write("deep/blob", content)
    assert sandbox.sh("sha256sum <deep/blob").split()[0] == hashlib.sha256(content).hexdigest()
    sandbox.sh("mv deep/blob /opt-blob; ln -s /opt-blob deep/link")
    assert (sandbox.names("deep"), sandbox.read("deep/link")) == (["link"], content)
    assert sandbox.exec("sleep", "600", timeout_s=0.2)["status"] == "timeout"


@with_sandbox
def test_a_terminal(sandbox, _):
    program = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        for _ in range(2):
            print(*os.get_terminal_size())
            signal.sigwait([signal.SIGWINCH])
    """
    size = {"columns": 70, "rows": 9}
    process = sandbox.start('exec python3 -c "$CODE"', terminal=size, env={"CODE": program})
    with sandbox.socket(attach={"pid": int(process.split("/")[-1])}) as socket:
        socket.until(b"70 9\r\n")
        socket.tell(resize={"columns": 50, "rows": 8})
        socket.until(b"50 8\r\n")
        socket.type(b"\x1c")
        assert socket.until("result")["exit_code"] == 131


@with_sandbox
def test_files_are_handled_as_another_user(sandbox, _):
    sandbox.sh("mkdir -m 777 /open; mkdir -m 700 /closed")
    assert sandbox.write("/closed/a", b"", user="77").status in (400, 403)
    written = sandbox.write("/open/a", b"", user="77")
    if sandbox.server.account.many_uids:
        assert sandbox.sh("stat -c %u /open/a") == "77\n", written.body
    assert sandbox.sh("id -u; touch /closed/b") == "0\n"


@with_sandbox
def test_a_session_keeps_its_state_through_a_timeout(sandbox, _):
    sandbox.output("cd /tmp; word=kept")
    for command in "sleep 600", "for i in {1..6}; do sleep 600 & done; wait":
        assert sandbox.run(command, timeout_s=0.3)["status"] == "timeout"
        assert sandbox.output("echo $word $PWD") == "kept /tmp\n"


@with_sandbox
def test_pip_installs_into_the_home(sandbox, _):
    name, wheel = build_wheel("greeter", "1.0", {"greeter.py": "print('installed')"})
    sandbox.write(name, wheel)
    script = f"python3 -m pip install --quiet --no-index {name} && python3 -c 'import greeter'"
    assert sandbox.sh(script) == "installed\n"


@with_sandbox
def test_contexts_keep_their_state_and_branch(sandbox, _):
    python, javascript = sandbox.context(), sandbox.context("js", "javascript")
    python.ok("x = 1")
    assert python.run("while True: pass", timeout_s=0.3)["status"] == "timeout"
    assert (python.branch().value("x += 1; x"), python.value("x")) == (2, 1)
    javascript.ok("let y = 20")
    assert javascript.value("y + 1") == 21


@with_sandbox
def test_connections_go_out_and_come_in(sandbox, target):
    assert sandbox.sh(f"head -1 </dev/tcp/api.test/{target.port}") == "127.0.0.1\n"
    sandbox.write("site/page", b"served")
    sandbox.start("exec python3 -m http.server -b 127.0.0.1 -d site 8000")
    port = Port(sandbox.server, sandbox.id, 8000)

    def is_served():
        with port.open("/page") as response:
            return response.read() == b"served"

    wait_until(is_served, "the page is served")


@with_sandbox
def test_files_outlast_a_stop_and_go_into_snapshots(sandbox, _):
    with Sandbox(sandbox.server) as first:
        first.sh("echo one >/tmp/a; echo two >b; chmod 600 b; rm /etc/hostname")
        check = "cat /tmp/a b; stat -c %a b; test ! -e /etc/hostname"
        first.output("word=kept")
        snapshot = first.snapshot()
        first.act("pause")
        first.act("resume")
        assert first.output("echo $word | cat | cat | cat") == "kept\n"
        first.act("stop")
        first.act("resume")
        assert first.sh(check) == "one\ntwo\n600\n"
    with Sandbox(sandbox.server, snapshot=snapshot) as second:
        assert second.sh(check) == "one\ntwo\n600\n"
        assert ok(second.get(""))["isolation"] == sandbox.server.isolation


@with_sandbox
def test_model_calls_leave_a_sandbox_that_is_offline(lasting, _):
    call = r"""
        exec 3<>/dev/tcp/127.0.0.1/%d
        printf 'POST /v1/chat/completions HTTP/1.0\r\nContent-Length: 8\r\n\r\n{"a": 1}' >&3
        cat <&3 >/tmp/reply"""
    with (
        Sandbox(lasting.server, environment="shell", network="off") as sandbox,
        model_events(lasting.server, sandbox=sandbox.id) as events,
    ):
        serve_model(sandbox, mode="controller", port=9000)
        pid = sandbox.output(f"({call % 9000}) & echo $!").split()[-1]
        ok(sandbox.post("/model-service/watch", {"pid": int(pid)}))
        answer(lasting.server, next(events), response={"b": 2})
        assert next(events)["reason"] == "exited"
        assert sandbox.read("/tmp/reply").endswith(b'{"b": 2}')
        by_file = f"""
            rock model-service start
            ({call % 8080}) &
            rock model-service watch-agent --pid $!
            rock model-service anti-call-llm --index 0
            rock model-service anti-call-llm --index 1 --response '{{"c": 3}}'
            rock model-service stop"""
        assert sandbox.sh(f"set -e{by_file}") == '{"a": 1}\nSESSION_END\n'
        assert sandbox.read("/tmp/reply").endswith(b'{"c": 3}')
