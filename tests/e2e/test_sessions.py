"""Bash sessions: what they keep, and what must not break them."""

import concurrent.futures
import hashlib

import pytest

from harness import wait_until
from sandboxes import Sandbox, exact, ok, refusal

SET_STATE = """
    cd /tmp
    plain='a b' table=([3]=x)
    declare -A map=([k]=v)
    export SHARED=$'new\\nline'
    unset HOME
    greet() { echo "hello $1"; }
    alias hail=greet
    shopt -s extglob
    umask 027
"""
SHOW_STATE = (
    'echo $PWD "$plain" ${table[3]} ${map[k]} ${HOME-unset}; printenv SHARED; hail +(none); umask'
)
STATE = "/tmp a b x v unset\nnew\nline\nhello +(none)\n0027\n"

COMMANDS = {
    "heredoc": ("cat <<'END'\n$a\nEND\necho after", "$a\nafter\n", 0),
    "awk": ("echo 1 2 | awk '\n  { sum = $1 + $2 }\n  END { print sum }\n'", "3\n", 0),
    "no final newline": ("printf abc", "abc", 0),
    "space": (r"printf '\n a \r\n\n'", "\n a \r\n\n", 0),
    "prompt": ("PS1='$ ' PS2=x PROMPT_COMMAND='echo no'; echo '$ '", "$ \n", 0),
    "both streams": ("echo 1; echo 2 >&2; echo 3 >/dev/stdout", "1\n2\n3\n", 0),
    "exit code": ("sh -c 'exit 42'", "", 42),
    "reads stdin": ("cat; read line", "", 1),
    "exclamation": ('echo "a!b" !!', "a!b !!\n", 0),
    "background": ("sleep 600 &", "", 0),
    "empty": ("", "", 0),
    "comment": ("# nothing", "", 0),
    "dash": ("-x 2>/dev/null", "", 127),
    "last backslash": ("echo a\\", "a\\\n", 0),
    "control characters": ("echo '\x01\x7f\x04\x03é'", "\x01\x7f\x04\x03é\n", 0),
    "windows": ("\ufeffif true; then\r\n  echo yes\r\nfi\r\n", "yes\n", 0),
    "break": ("break", "", 0),
    "continue": ("continue 9", "", 0),
    "return": ("return 3; echo no", "", 3),
    "subshell exit": ("(exit 5)", "", 5),
    "descriptors": ("ls /proc/self/fd", "0\n1\n2\n3\n", 0),
    "own descriptors": ("exec 3>&1 10>&1 60>&1; echo a >&10; exec 3>&- 10>&- 60>&-", "a\n", 0),
    "builtins replaced": ("read() { :; }; printf() { :; }; eval() { :; }; IFS=0 TMOUT=1", "", 0),
    "export all": ("set -a", "", 0),
    "strict": ("set -euo pipefail", "", 0),
}


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        yield executor


@pytest.fixture
def shell(sandbox):
    """A sandbox whose session has some state, and must still have it afterwards."""
    sandbox.output(SET_STATE)
    yield sandbox
    assert sandbox.output(SHOW_STATE) == STATE


def test_state_is_kept_and_belongs_to_one_session(each_sandbox):
    each_sandbox.output(SET_STATE)
    assert each_sandbox.output(SHOW_STATE) == STATE
    assert each_sandbox.output("echo ${plain-none}", session="other") == "none\n"
    each_sandbox.run("(exit 9)")
    assert each_sandbox.output("echo $?") == "9\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_command(shell, name):
    command, output, code = COMMANDS[name]
    reply = shell.run(command)
    assert (reply["output"], reply["exit_code"], reply["shell_ended"]) == (output, code, False)
    assert reply["status"] == ("error" if code else "ok")


@pytest.mark.parametrize("command", ["if", 'echo "open', "echo $(", "echo )", "f() {", "a=("])
def test_syntax_error(shell, command):
    reply = shell.run(command)
    assert reply["exit_code"] in (1, 2) and "unexpected" in reply["output"]


def test_errors_count_lines_from_the_command(sandbox):
    assert "bash: line 2: nope: command not found" in sandbox.run(":\nnope")["output"]


def test_unfinished_heredoc_does_not_swallow_the_next_command(shell):
    assert shell.output("cat <<END\ntext").endswith("text\n")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("exit", 0),
        ("exit 3", 3),
        ("f() { false || exit 4; }; f", 4),
        ("set -e; false", 1),
        ("set -e; sh -c 'exit 7'", 7),
        ("set -eu; : $nothing", 1),
        ("kill $$", 143),
    ],
)
def test_shell_that_ends_passes_its_state_on(shell, command, code):
    shell.output("(until [ -e /tmp/go ]; do sleep .01; done; echo late; touch /tmp/done) &")
    reply = shell.run(f"echo before; {command}; echo after")
    assert (reply["exit_code"], reply["shell_ended"]) == (code, True)
    assert reply["output"].startswith("before\n") and "after" not in reply["output"]
    assert shell.output("false; touch /tmp/go") == ""
    shell.wait_for_file("/tmp/done")


@pytest.mark.parametrize("command", ["kill -9 $$", "exec true", "trap : EXIT; exit"])
def test_shell_that_cannot_pass_its_state_on_keeps_its_folder(sandbox, command):
    sandbox.output("""mkdir "/tmp/it's \\$(x)"; cd /tmp/it*; kept=1""")
    assert sandbox.run(command)["shell_ended"]
    assert sandbox.output("pwd; echo ${kept-no}") == "/tmp/it's $(x)\nno\n"


def test_shell_killed_between_commands(shell):
    pid = shell.output("echo $$").strip()
    shell.sh(f"kill {pid}; while kill -0 {pid} 2>/dev/null; do :; done")


def test_tracing_shows_only_the_command(sandbox):
    assert sandbox.output("set -x") == ""
    assert sandbox.output("echo a").lstrip("+") == " echo a\na\n"


def test_large_command(shell):
    text = "é0123456789 " * 100_000
    shell.output("set -a")
    digest = hashlib.sha256(f"{text}\n".encode()).hexdigest()
    assert shell.output(f"sha256sum <<'END'\n{text}\nEND") == f"{digest}  -\n"


def test_large_output(shell):
    command = "yes 123456789 | head -c 50000000"
    assert shell.output(command, output_kb=65536) == "123456789\n" * 5_000_000
    with shell.events("POST", "/sessions/main/run", {"command": command}) as events:
        assert sum(len(data.get("text", "")) for _, data in events) == 50_000_000
    reply = shell.run(command, output_kb=1)
    assert (reply["status"], len(reply["output"])) == ("output_limit", 1024)


def test_invalid_utf8(shell):
    reply = shell.run(r"printf 'a\377\0\303'")
    assert (reply["output"], exact(reply, "output")) == ("a\ufffd\0\ufffd", b"a\xff\0\xc3")


@pytest.mark.parametrize(
    "command",
    [
        "sleep 600",
        "sleep 600 | cat",
        "while :; do :; done",
        "while :; do sleep 600; done",
        "f() { while :; do g; done; }; g() { for ((;;)); do :; done; }; f; for a in 1; do f; done",
        "trap '' INT TERM; sleep 600",
        "trap '' INT; while :; do :; done",
        "bash -c 'trap \"\" INT TERM; sleep 600 & setsid sleep 600 & wait'",
        "bash -c '(trap \"\" TERM; sleep 600) & wait'",
        "sleep 600 & wait",
        "touch /tmp/wrong$(sleep 600)",
        "touch /tmp/wrong$(while :; do printf '\\n'; done)",
        "mkfifo /tmp/pipe; read </tmp/pipe",
        "exec 7<> <(:); read <&7",
        "echo 'sleep 600; touch /tmp/wrong' >/tmp/script; . /tmp/script",
        "kill -STOP $$; sleep 600",
    ],
)
def test_timeout_stops_the_command_and_nothing_else(shell, command):
    shell.output("tail -f /dev/null & earlier=$! shell=$$")
    reply = shell.run(f"echo so far; {command}; touch /tmp/wrong", timeout_s=0.3)
    assert (reply["status"], reply["output"], reply["shell_ended"]) == (
        "timeout",
        "so far\n",
        False,
    )
    shell.wait_for("sleep", 0)
    check = "[[ $$ == $shell && ! -e /tmp/wrong && $(jobs -rp) == *$earlier* ]]"
    assert shell.output(check) == ""


def test_timeout_under_set_e_leaves_no_process(shell):
    command = "set -e; bash -c '(trap \"\" TERM; sleep 600) & wait'"
    assert shell.run(command, timeout_s=0.3)["status"] == "timeout"
    shell.wait_for("sleep", 0)


def test_shell_that_will_not_listen_is_replaced(shell):
    reply = shell.run("trap '' URG; while :; do :; done", timeout_s=0.1)
    assert (reply["status"], reply["shell_ended"]) == ("timeout", True)


def test_timeouts_that_race_with_their_commands(shell):
    for step in range(60):
        reply = shell.run("echo a; /bin/true", timeout_s=0.001 + step / 20_000)
        assert reply["status"] in ("ok", "timeout") and not reply["shell_ended"]
        assert shell.output("echo b") == "b\n"


def test_background_output_opens_the_next_command_and_never_blocks(sandbox):
    sandbox.output("(until [ -e go ]; do sleep .01; done; seq 500000; touch done) &")
    sandbox.write("go", b"")
    sandbox.wait_for_file("done")
    output = sandbox.output("echo mine")
    assert output.endswith("500000\nmine\n") and len(output) < 500_000
    assert sandbox.output("wait; echo clean") == "clean\n"


def test_busy_and_unread_sessions_delay_no_other(sandbox, pool):
    busy = pool.submit(sandbox.run, "touch busy; while :; do :; done", "busy", timeout_s=600)
    with sandbox.events("POST", "/sessions/loud/run", {"command": "yes", "timeout_s": 600}) as loud:
        next(loud)
        sandbox.wait_for_file("busy")
        for number in range(50):
            assert sandbox.output(f"echo {number}") == f"{number}\n"
        listed = {each["name"]: each["busy"] for each in ok(sandbox.get("/sessions"))["sessions"]}
        assert listed == {"busy": True, "loud": True, "main": False}
    ok(sandbox.post("/sessions/busy/interrupt"))
    assert busy.result()["exit_code"] == 130
    assert sandbox.output("echo usable", session="loud") == "usable\n"


def test_commands_of_one_session_take_turns(sandbox, pool):
    replies = pool.map(sandbox.output, ["was=$((n)); sleep .01; echo $((n = was + 1))"] * 8)
    assert sorted(map(int, replies)) == list(range(1, 9))


def test_create_and_delete(sandbox, pool):
    wanted = {"name": "made", "cwd": "/tmp", "env": {"A": "b"}}
    assert refusal(sandbox.post("/sessions", wanted | {"cwd": "/no"})) == (400, "invalid_request")
    assert ok(sandbox.post("/sessions", wanted), 201) == {"name": "made", "busy": False}
    assert refusal(sandbox.post("/sessions", wanted)) == (409, "exists")
    assert sandbox.output("echo $PWD $A; tail -f /dev/null &", session="made") == "/tmp b\n"

    running = pool.submit(sandbox.run, "sleep 600", "made")
    sandbox.wait_for("sleep", 1)
    ok(sandbox.request("DELETE", "/sessions/made"))
    assert running.result()["error"]["type"] == "session_deleted"
    sandbox.wait_for("sleep", 0)
    assert sandbox.count("tail") == 1
    assert refusal(sandbox.request("DELETE", "/sessions/made")) == (404, "not_found")


@pytest.mark.parametrize(
    ("name", "body"),
    [("a%20b", {"command": ""}), ("a", {}), ("a", {"command": ["ls"]}), ("a", {"command": "\0"})],
)
def test_bad_request(sandbox, name, body):
    assert refusal(sandbox.post(f"/sessions/{name}/run", body)) == (400, "invalid_request")
    assert ok(sandbox.get("/sessions")) == {"sessions": []}


def test_missing_bash_is_named(server):
    with Sandbox(server, env={"PATH": "/nowhere"}) as sandbox:
        assert "needs bash" in sandbox.run("true")["error"]["message"]


def test_session_recovers_from_using_up_the_processes(server):
    with Sandbox(server, limits={"processes": 8}) as sandbox:
        reply = sandbox.run("kept=1; for i in {1..20}; do sleep 600 & done", timeout_s=0.5)
        assert reply["status"] == "timeout"
        wait_until(lambda: sandbox.exec("true")["status"] == "ok", "a process can start")
        assert sandbox.output("echo $kept").endswith("1\n")
