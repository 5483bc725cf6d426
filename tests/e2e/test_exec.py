"""Programs in a long-lived sandbox: their input, output, signals, terminals and afterlife."""

import concurrent.futures
import hashlib
import random

import pytest
import websockets.exceptions

from harness import IS_ROOT, b64, wait_until
from sandboxes import EVENTS, Sandbox, exact, ok, refusal

TERMINAL = {"columns": 100, "rows": 30}
ADD_USER = """
    echo ada:x:1234:1235::/home/ada:/bin/bash >>/etc/passwd
    printf 'ada:x:1235:\\nteam:x:1300:bob,ada\\n' >>/etc/group
    mkdir -p /home/ada
    chown ada: /home/ada
"""


def test_output_and_exit_code(each_sandbox):
    reply = each_sandbox.exec("sh", "-c", r"printf 'out\377'; printf err >&2; exit 3")
    assert (reply["status"], reply["exit_code"], reply["signal"]) == ("error", 3, None)
    assert (exact(reply, "stdout"), reply["stderr"]) == (b"out\xff", "err")
    assert reply["error"]["type"] == "nonzero_exit"


def test_arguments_stay_as_they_are(sandbox):
    words = ["", "a b", "$HOME", "'\"\\", "\n", "é", "x" * 100_000]
    assert sandbox.exec("printf", r"%s\0", *words)["stdout"].split("\0")[:-1] == words


def test_folder_and_variables(server):
    with Sandbox(server, env={"A": "sandbox", "B": "sandbox"}) as sandbox:
        home = sandbox.sh("mkdir inner; pwd").strip()
        assert sandbox.sh("pwd", cwd="inner") == f"{home}/inner\n"
        assert sandbox.sh("pwd", cwd="/tmp") == "/tmp\n"
        lines = sandbox.exec("env", env={"B": "own"})["stdout"].splitlines()
        assert [line for line in lines if line[:2] in ("A=", "B=")] == ["A=sandbox", "B=own"]
        sandbox.write("/tmp/bin/mine", b"#!/bin/sh\necho found", mode=755)
        assert sandbox.exec("mine", env={"PATH": "/tmp/bin"})["stdout"] == "found\n"


def test_program_starts_clean(each_sandbox):
    assert each_sandbox.exec("ls", "/proc/self/fd")["stdout"].split() == ["0", "1", "2", "3"]
    status = each_sandbox.exec("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")["stdout"]
    assert [int(line.split()[1], 16) for line in status.splitlines()] == [0, 0]


def test_service_is_closed_to_the_guest(each_sandbox):
    script = "kill -9 1; kill -STOP 1; ! ls /proc/1/fd/3/ && ! readlink /proc/1/fd/3"
    each_sandbox.sh(script)
    each_sandbox.exec("sh", "-c", "kill -9 -1")
    assert each_sandbox.sh("echo alive") == "alive\n"


def test_stdin(sandbox):
    content = random.Random(1).randbytes(3 << 20)
    assert sandbox.exec("cat")["stdout"] == ""
    assert sandbox.exec("cat", stdin="")["status"] == "ok"
    assert exact(sandbox.exec("cat", stdin_base64=b64(content)), "stdout") == content
    assert sandbox.exec("true", stdin_base64=b64(content))["status"] == "ok"


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_program_that_cannot_start(sandbox, program, code):
    reply = sandbox.exec(program)
    assert (reply["exit_code"], reply["error"]["type"]) == (code, "cannot_start")
    assert program in reply["stderr"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"command": "ls -l"}, "command"),
        ({"command": []}, "command"),
        ({"command": ["a\0b"]}, "command"),
        ({"command": [1]}, "command"),
        ({"command": None}, "command"),
        ({"command": ["echo", "x" * (3 << 20)]}, "2 MiB"),
        ({"cwd": "/nowhere"}, "/nowhere"),
        ({"user": "nobody-at-all"}, "nobody-at-all"),
        ({"env": {"A=B": ""}}, "env"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"terminal": {"columns": 0, "rows": 1}}, "columns"),
        ({"stdin": "", "stdin_base64": ""}, "stdin"),
        ({"timeout": 1}, "timeout_s"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("headers", [None, EVENTS], ids=["json", "events"])
def test_bad_request(sandbox, fields, named, headers):
    response = sandbox.server.post(sandbox.url("/exec"), {"command": ["true"]} | fields, headers)
    assert refusal(response) == (400, "invalid_request")
    assert named in response.json["error"]["message"]


def test_unknown_sandbox_and_process(sandbox):
    assert refusal(sandbox.server.post("/v1/sandboxes/nope/exec", {})) == (404, "not_found")
    for pid in "1", "99999", "x", "1e99":
        assert refusal(sandbox.get(f"/processes/{pid}")) == (404, "not_found")


def test_timeout_keeps_the_output_and_kills_the_whole_family(each_sandbox):
    script = "trap '' TERM INT; echo so far; (sleep 600 &); setsid sleep 600 & sleep 600"
    reply = each_sandbox.exec("bash", "-c", script, timeout_s=1)
    assert (reply["status"], reply["stdout"], reply["exit_code"]) == ("timeout", "so far\n", 137)
    each_sandbox.wait_for("sleep", 0)


def test_output_limit(sandbox):
    reply = sandbox.exec("yes", output_kb=3)
    assert (reply["status"], reply["stdout"]) == ("output_limit", "y\n" * 1536)
    assert sandbox.exec("head", "-c3072", "/dev/zero", output_kb=3)["status"] == "ok"
    too_much = sandbox.post("/exec", {"command": ["true"], "output_kb": 200_000})
    assert refusal(too_much) == (400, "limit_too_high")


def test_what_a_program_leaves_behind_goes_on_writing(sandbox):
    script = "(until [ -e go ]; do sleep .01; done; seq 100000 && touch done) & echo left"
    assert sandbox.sh(script) == "left\n"
    sandbox.write("go", b"")
    sandbox.wait_for_file("done")


def test_orphans_are_reaped(each_sandbox):
    pid = each_sandbox.sh("sleep 600 & echo $!").strip()
    each_sandbox.sh(f"kill {pid}; while kill -0 {pid} 2>/dev/null; do :; done")


def test_output_streams_as_it_is_written(sandbox):
    script = r"printf 'a\303'; read; printf '\251' ; echo e >&2"
    body = {"command": ["bash", "-c", script], "keep_stdin": True}
    with sandbox.events("POST", "/exec", body) as events:
        name, process = next(events)
        assert (name, next(events)) == ("started", ("stdout", {"text": "a"}))
        ok(sandbox.post(f"/processes/{process['pid']}/stdin", b"\n"))
        rest = dict(events)
    assert (rest["stdout"], rest["stderr"]) == ({"text": "é"}, {"text": "e\n"})
    assert rest["result"]["status"] == "ok"
    assert ok(sandbox.get("/processes")) == {"processes": []}


def test_hanging_up_kills_a_command_unless_it_is_in_the_background(sandbox):
    for background in True, False:
        body = {"command": ["sleep", "600"], "background": background}
        with sandbox.events("POST", "/exec", body) as events:
            next(events)
    wait_until(lambda: len(ok(sandbox.get("/processes"))["processes"]) == 1, "one is left")
    sandbox.wait_for("sleep", 1)


def test_background_process_is_listed_and_attached_to_again(sandbox):
    process = sandbox.start("echo one; cat; echo two >&2; exit 4", keep_stdin=True, tag="mine")
    (listed,) = ok(sandbox.get("/processes"))["processes"]
    assert (listed["tag"], listed["running"], listed["command"][0]) == ("mine", True, "bash")
    with sandbox.events("GET", f"{process}/output") as events:
        assert [next(events)[0], next(events)[1]] == ["started", {"text": "one\n"}]
    with sandbox.events("GET", f"{process}/output", replay=False) as events:
        next(events)
        ok(sandbox.post(f"{process}/stdin", b"fed\n", close=True))
        rest = dict(events)
    assert (rest["stdout"]["text"], rest["result"]["exit_code"]) == ("fed\n", 4)

    reply = ok(sandbox.get(f"{process}/output"))
    assert (reply["stdout"], reply["stderr"], reply["truncated"]) == ("one\nfed\n", "two\n", False)
    assert ok(sandbox.get(process))["result"]["exit_code"] == 4
    assert refusal(sandbox.post(f"{process}/stdin", b"late")) == (409, "stdin_closed")


def test_unread_background_process_never_blocks_and_keeps_the_end(sandbox):
    process = sandbox.start("seq 2000000")
    wait_until(lambda: not ok(sandbox.get(process))["running"], "it ends")
    reply = ok(sandbox.get(f"{process}/output"))
    assert reply["truncated"] and reply["stdout"].endswith("1999999\n2000000\n")
    assert 200_000 < len(reply["stdout"]) < 1 << 20


def test_only_the_last_ended_processes_are_kept(sandbox):
    for _ in range(40):
        ok(sandbox.get(f"{sandbox.start('true')}/output"))
    assert len(ok(sandbox.get("/processes"))["processes"]) == 32


def test_large_input_waits_for_its_reader(sandbox):
    content = random.Random(2).randbytes(8 << 20)
    process = sandbox.start("sleep .3; sha256sum", keep_stdin=True)
    ok(sandbox.post(f"{process}/stdin", content, close=True))
    assert hashlib.sha256(content).hexdigest() in ok(sandbox.get(f"{process}/output"))["stdout"]


@pytest.mark.parametrize(("target", "left"), [("process", 2), ("group", 1), ("tree", 0)])
def test_signal(sandbox, target, left):
    process = sandbox.start("sleep 600 & setsid sleep 600 & wait")
    sandbox.wait_for("sleep", 2)
    assert refusal(sandbox.post(f"{process}/signal", {"signal": "NOPE"}))[0] == 400
    ok(sandbox.post(f"{process}/signal", {"signal": "SIGTERM", "target": target}))
    reply = ok(sandbox.get(f"{process}/output"))
    assert (reply["exit_code"], reply["signal"]) == (143, 15)
    sandbox.wait_for("sleep", left)


def test_terminal(each_sandbox):
    script = "tty; stty size; echo $TERM >&2; seq 20000 >/dev/tty"
    lines = each_sandbox.sh(script, terminal=TERMINAL).split("\r\n")
    assert lines[:3] + lines[-2:] == ["/dev/pts/0", "30 100", "xterm-256color", "20000", ""]


def test_terminal_is_resized_and_takes_keys(sandbox):
    # Not bash, which may overlook a signal that comes while it runs a trap or a child exits.
    program = """if True:
        import os, signal
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print("ready")
        while signal.sigwait([signal.SIGWINCH]):
            print(*reversed(os.get_terminal_size()))
    """
    process = sandbox.start('exec python3 -c "$CODE"', terminal=TERMINAL, env={"CODE": program})
    with sandbox.socket(attach={"pid": int(process.split("/")[-1])}) as socket:
        socket.until(b"ready")
        ok(sandbox.post(f"{process}/resize", {"columns": 7, "rows": 5}))
        socket.until(b"5 7")
        socket.tell(resize={"columns": 9, "rows": 8})
        socket.until(b"8 9")
        socket.type(b"\x03")
        assert socket.until("result")["exit_code"] == 130
    plain = sandbox.start("sleep 600")
    assert refusal(sandbox.post(f"{plain}/resize", TERMINAL))[0] == 400


def test_socket_carries_both_streams_both_ways(sandbox):
    content = random.Random(3).randbytes(2 << 20)
    with sandbox.socket(exec={"command": ["tee", "/dev/stderr"], "keep_stdin": True}) as socket:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            reading = pool.submit(socket.until, "result")
            socket.type([content[:5], content[5:70_000]])
            assert socket.connection.ping().wait(60)
            socket.type(content[70_000:])
            socket.tell(close_stdin={})
            assert reading.result()["status"] == "ok"
        assert socket.stdout == content == socket.stderr
        with pytest.raises(websockets.exceptions.ConnectionClosedOK):
            socket.until("more")


@pytest.mark.parametrize(
    "message", [b"input", "{", "[]", '{"signal": {}}', '{"exec": {}}', '{"attach": {"pid": 5}}']
)
def test_socket_refuses_a_bad_beginning(sandbox, message):
    with sandbox.socket() as socket:
        socket.type(message)
        assert socket.until("error")["error"]["message"]


def test_closing_a_socket_kills_its_command(sandbox):
    assert refusal(sandbox.get("/socket")) == (400, "invalid_request")
    with sandbox.socket(exec={"command": ["sleep", "600"], "keep_stdin": True}) as socket:
        socket.until("started")
        socket.type(bytes(1 << 20))
    sandbox.wait_for("sleep", 0)


@pytest.mark.skipif(not IS_ROOT, reason="a second user needs a range of ids")
def test_another_user(sandbox):
    sandbox.sh(ADD_USER)
    script = "id -u; id -G; echo $HOME $USER >/dev/stdout; ! touch /etc/a 2>/dev/null"
    assert sandbox.sh(script, user="ada") == "1234\n1235 1300\n/home/ada ada\n"
    assert sandbox.sh("id -u", user="77") == "77\n"
    ok(sandbox.post("/sessions", {"name": "ada", "user": "ada"}), 201)
    assert sandbox.run("sleep 600", "ada", timeout_s=0.2)["status"] == "timeout"
    assert sandbox.output("whoami", session="ada") == "ada\n"

    assert ok(sandbox.write("/home/ada/new/a", b"a", user="ada"))["owner"] == "ada"
    assert sandbox.read("~/new/a", user="ada") == b"a"
    assert ok(sandbox.write("/home/ada/new/a", b"by root"))["owner"] == "ada"
    assert refusal(sandbox.write("/etc/a", b"", user="ada")) == (403, "forbidden")
    ok(sandbox.write("/home/ada/secret", b"s", mode=600))
    assert refusal(sandbox.get("/files", path="/home/ada/secret", user="ada"))[0] == 403
    assert refusal(sandbox.write("/home/ada/secret", b"", user="ada"))[0] == 403


def test_another_user_is_refused_where_there_is_only_one(start_server):
    with Sandbox(start_server(mode="user", warm=False)) as sandbox:
        assert sandbox.sh("id -u", user="root") == "0\n"
        response = sandbox.post("/exec", {"command": ["id", "-u"], "user": "1234"})
        assert response.json.get("stdout") == "1234\n" or "subuid" in response.body.decode()


def test_process_limit_is_named(each_server):
    with Sandbox(each_server, limits={"processes": 3}) as sandbox:
        processes = [sandbox.start("exec sleep 600") for _ in range(3)]
        assert "limits.processes" in sandbox.exec("true")["error"]["message"]
        assert sandbox.run("true")["error"]["type"] == "process_limit"
        ok(sandbox.post(f"{processes[0]}/signal", {"signal": 9, "target": "tree"}))
        ok(sandbox.get(f"{processes[0]}/output"))
        assert sandbox.run("true")["status"] == "ok"


def test_memory_limit_is_named_and_spares_the_sandbox(server):
    if server.status()["enforcement"] == "soft":
        pytest.skip("without a cgroup, the whole sandbox is stopped")
    with Sandbox(server, limits={"memory_mb": 64}) as sandbox:
        sandbox.output("kept=1")
        hog = "b'x' * (256 << 20)"
        assert sandbox.exec("python3", "-c", hog)["status"] == "memory_limit"
        assert sandbox.run(f'python3 -c "{hog}"')["status"] == "memory_limit"
        assert sandbox.exec("sh", "-c", "kill -9 $$")["status"] == "error"
        assert sandbox.output("echo $kept") == "1\n"


def test_refused_hosts_are_reported_once(start_server):
    server = start_server(network="allowed.test", warm=False)
    with Sandbox(server) as sandbox:
        for reply in sandbox.exec("getent", "hosts", "a.test"), sandbox.run("getent hosts a.test"):
            assert [refused["host"] for refused in reply["refused_hosts"]] == ["a.test"]
        assert sandbox.exec("true")["refused_hosts"] == []
        done = server.account.hutch("sandbox", "exec", sandbox.id, "getent", "hosts", "b.test")
        assert "cannot reach b.test" in done.stderr


def test_node_options_still_trust_the_sandboxes_cas(sandbox):
    trust = sandbox.sh("echo $NODE_OPTIONS").split()
    options = sandbox.sh("echo $NODE_OPTIONS", env={"NODE_OPTIONS": "--no-warnings"}).split()
    assert sorted(options) == sorted([*trust, "--no-warnings"])


def test_deletion_during_commands(server, sandbox):
    with concurrent.futures.ThreadPoolExecutor() as pool, Sandbox(server) as doomed:
        replies = [pool.submit(doomed.exec, "sleep", "600"), pool.submit(doomed.run, "sleep 600")]
        doomed.wait_for("sleep", 2)
        with (
            doomed.socket(exec={"command": ["sleep", "600"]}) as socket,
            doomed.events("GET", "/files/watch", path="/tmp") as watch,
        ):
            socket.until("started")
            next(watch)
            doomed.delete()
            errors = [reply.result()["error"] for reply in replies]
            errors += [socket.until("result")["error"], next(watch)[1]["error"]]
        for error in errors:
            assert error.get("type", error.get("code")) == "sandbox_lost"
            assert "deleted" in error["message"]
        assert refusal(doomed.post("/exec", {"command": ["true"]})) == (404, "not_found")
    assert sandbox.sh("echo unharmed") == "unharmed\n"


def test_server_stops_cleanly_with_everything_under_way(start_server):
    server = start_server(warm=False)
    sandbox = Sandbox(server)
    sandbox.start("sleep 600")
    sandbox.output("sleep 600 &")
    with (
        sandbox.socket(exec={"command": ["yes"]}) as socket,
        sandbox.events("POST", "/sessions/main/run", {"command": "yes"}) as events,
        sandbox.events("GET", "/files/watch", path="/tmp"),
    ):
        socket.until("started")
        next(events)
        server.stop()
