"""E2B's Python SDKs. Sandboxes may reach only TARGET_PORT, a server on loopback."""

import asyncio
import contextlib
import datetime
import io
import os
import time
import urllib.error
import urllib.request
import uuid

import e2b_code_interpreter

import e2b
from e2b import Sandbox, SandboxQuery, SandboxState
from e2b import exceptions as errors

Interpreter = e2b_code_interpreter.Sandbox
TARGET_PORT = os.environ["TARGET_PORT"]

CONFIG = e2b.ConnectionConfig()
for url in [CONFIG.api_url, CONFIG.get_sandbox_url("", ""), CONFIG.get_sandbox_direct_url("", "")]:
    assert url == os.environ["E2B_API_URL"] and url.startswith("http://127.0.0.1:"), url


@contextlib.contextmanager
def raises(kind, mention=""):
    try:
        yield
    except kind as error:
        assert mention in str(error), repr(error)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def same(actual, expected):
    assert actual == expected, f"{actual!r:.500} is not {expected!r:.500}"


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def everything(paginator):
    items = []
    while paginator.has_next:
        items += paginator.next_items()
    return items


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def reaches_target(sandbox):
    greeting = sandbox.commands.run(f"head -1 </dev/tcp/127.0.0.1/{TARGET_PORT} || true")
    return greeting.stdout == "127.0.0.1\n"


def check_create_info_and_kill():
    sandbox = Sandbox.create(metadata={"team": "é"}, envs={"A": "b c"}, memory_mb=300, timeout=500)
    info = sandbox.get_info()
    same((info.template_id, info.metadata, info.memory_mb), ("base", {"team": "é"}, 300))
    same((info.state, info.allow_internet_access), (SandboxState.RUNNING, False))
    same(round((info.end_at - info.started_at).total_seconds()), 500)
    same(sandbox.commands.run("echo $A $HOME $PWD").stdout, "b c /home/user /home/user\n")
    same([sandbox.is_running(), sandbox.kill()], [True, True])
    same([sandbox.is_running(), sandbox.kill()], [False, False])
    with raises(errors.SandboxNotFoundException):
        Sandbox.connect(sandbox.sandbox_id)
    with raises(errors.SandboxNotRunningException):
        sandbox.commands.run("true")
    with raises(errors.SandboxNotRunningException):
        sandbox.files.read("a")
    with raises(errors.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)


def check_timeouts():
    with Sandbox.create(timeout=1000) as sandbox:
        Sandbox.connect(sandbox.sandbox_id, timeout=100)
        assert 800 < seconds_left(sandbox) <= 1000
        Sandbox.connect(sandbox.sandbox_id, timeout=2000)
        assert 1800 < seconds_left(sandbox) <= 2000
        sandbox.set_timeout(1)
        until(lambda: not sandbox.is_running())


def check_a_repeated_creation_gives_the_same_sandbox():
    key = str(uuid.uuid4())
    with Sandbox.create(idempotency_key=key) as sandbox:
        same(Sandbox.create(idempotency_key=key).sandbox_id, sandbox.sandbox_id)
        same(sandbox.get_info().metadata, {})
        with raises(errors.SandboxException, "Idempotency-Key"):
            Sandbox.create(idempotency_key=key, timeout=99)


def check_list():
    mark = {"a b&c": f"{uuid.uuid4()} =+%20/é"}
    with contextlib.ExitStack() as stack:
        made = [stack.enter_context(Sandbox.create(metadata=mark)) for _ in range(3)]
        stack.enter_context(Sandbox.create(metadata={"a b&c": "other"}))
        ids = [sandbox.sandbox_id for sandbox in made]
        made[1].pause()

        def listed(order=None, **query):
            pages = Sandbox.list(SandboxQuery(metadata=mark, **query), limit=2, order=order)
            return [info.sandbox_id for info in everything(pages)]

        same(listed(), ids[::-1])
        same(listed("asc"), ids)
        same(listed(state=[SandboxState.PAUSED]), [ids[1]])
        same(listed("asc", started_after=made[1].get_info().started_at), ids[1:])
        same(listed(template="another"), [])


def check_pause_and_resume():
    with Interpreter.create() as sandbox:
        sandbox.run_code("kept = 7")
        sandbox.files.write("file", "kept")
        same([sandbox.pause(), sandbox.pause(), sandbox.is_running()], [True, False, False])
        same(sandbox.get_info().state, SandboxState.PAUSED)
        same(Interpreter.connect(sandbox.sandbox_id).run_code("kept").text, "7")
        sandbox.pause(mode="filesystem")
        sandbox.connect()
        same(sandbox.run_code("kept").error.name, "NameError")
        same(sandbox.files.read("file"), "kept")


def check_a_timeout_can_pause():
    with Sandbox.create(lifecycle={"on_timeout": "pause"}) as sandbox:
        sandbox.set_timeout(0)
        until(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        same(sandbox.connect().commands.run("echo back").stdout, "back\n")


def check_metrics():
    with Sandbox.create() as sandbox:
        sandbox.files.write("large", bytes(1 << 20))
        (metric,) = sandbox.get_metrics()
        assert 0 < metric.mem_used < metric.mem_total, metric
        assert 1 << 20 <= metric.disk_used < metric.disk_total, metric
        same(sandbox.get_metrics(end=datetime.datetime(2020, 1, 1)), [])


def check_network():
    target = f"127.0.0.1:{TARGET_PORT}"
    with Sandbox.create(allow_internet_access=False) as sandbox:
        assert not reaches_target(sandbox)
        sandbox.update_network({"allow_out": [target], "deny_out": [e2b.ALL_TRAFFIC]})
        assert reaches_target(sandbox)
        same(sandbox.get_info().network["allow_out"], [target])
        sandbox.update_network({"deny_out": [e2b.ALL_TRAFFIC]})
        assert not reaches_target(sandbox)
        sandbox.update_network({})
        assert reaches_target(sandbox)
        with raises(errors.SandboxException, "more than this server allows"):
            sandbox.update_network({"allow_out": ["example.com"], "deny_out": [e2b.ALL_TRAFFIC]})
        with raises(errors.SandboxException, "denyOut"):
            sandbox.update_network({"deny_out": ["127.0.0.0/8"]})


def check_snapshots():
    name = f"base-{uuid.uuid4()}"
    with Sandbox.create() as sandbox:
        sandbox.files.write("file", "first")
        first = sandbox.create_snapshot(name)
        sandbox.files.write("file", "second")
        second = sandbox.create_snapshot(mode="filesystem")
        same(first.names, [name])
        same(everything(sandbox.list_snapshots(limit=1)), [second, first])
    for template, content in [(name, "first"), (second.snapshot_id, "second")]:
        with Sandbox.create(template) as copy:
            same(copy.files.read("file"), content)
        same([Sandbox.delete_snapshot(template) for _ in range(2)], [True, False])


def check_what_is_missing_is_refused_by_name():
    with Sandbox.create() as sandbox:
        attempts = {
            "memory snapshots": lambda: sandbox.create_snapshot(mode="full"),
            "fork": sandbox.fork,
            "paused retention": lambda: sandbox.set_paused_retention(3600),
            "template builds": lambda: e2b.Template.build(e2b.Template().from_base_image(), "x"),
            "volumes": lambda: e2b.Volume.create("data"),
            "volumeMounts": lambda: Sandbox.create(volume_mounts={"/mnt": "data"}),
            "autoResume": lambda: Sandbox.create(
                lifecycle={"on_timeout": "pause", "auto_resume": True}
            ),
            "hutch env create": lambda: Sandbox.create("no-such-template"),
        }
        for mention, attempt in attempts.items():
            with raises(Exception, mention):
                attempt()


def check_commands():
    with Sandbox.create() as sandbox:
        run = sandbox.commands.run
        result = run("echo $A; pwd >&2", envs={"A": "é"}, cwd="/tmp")
        same((result.stdout, result.stderr, result.exit_code), ("é\n", "/tmp\n", 0))
        same(run("echo $HOME", user="root").stdout, "/root\n")
        same(run("cat; pwd", user="user", cwd="~").stdout, "/home/user\n")
        same(len(run("head -c 3000000 /dev/zero").stdout), 3000000)
        assert "/home/user/.local/bin" in run("echo $PATH").stdout
        with raises(e2b.CommandExitException, "code 3"):
            run("exit 3")
        with raises(errors.InvalidArgumentException, "/missing"):
            run("true", cwd="/missing")
        with raises(errors.InvalidArgumentException, "nemo"):
            run("true", user="nemo")
        with raises(errors.TimeoutException):
            run("sleep 600", timeout=0.3)
        until(lambda: sandbox.commands.list() == [])


def check_background_commands():
    with Sandbox.create() as sandbox:
        commands = sandbox.commands
        first = commands.run("cat", background=True, stdin=True, envs={"A": "b"})
        first.disconnect()
        (listed,) = commands.list()
        same((listed.pid, listed.args, listed.envs), (first.pid, ["-l", "-c", "cat"], {"A": "b"}))
        again = commands.connect(first.pid)
        commands.send_stdin(first.pid, "one ")
        commands.stream_input(first.pid, iter([b"two ", b"three"]))
        commands.close_stdin(first.pid)
        same(again.wait().stdout, "one two three")

        counter = commands.run("wc -c", background=True, stdin=True)
        commands.send_stdin(counter.pid, bytes(2 << 20))
        commands.stream_input(counter.pid, (bytes(1 << 20) for _ in range(3)))
        counter.close_stdin()
        same(counter.wait().stdout, f"{5 << 20}\n")

        sleeper = commands.run("sleep 600", background=True)
        assert sleeper.kill()
        with raises(e2b.CommandExitException, "code -1"):
            sleeper.wait()
        assert not sleeper.kill()
        with raises(errors.NotFoundException):
            commands.connect(sleeper.pid)


def check_terminal():
    with Sandbox.create() as sandbox:
        terminal = sandbox.pty.create(e2b.PtySize(rows=24, cols=80), envs={"A": "7"})
        sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=101))
        sandbox.pty.send_stdin(terminal.pid, b"stty size; echo $((A * 6)); exit\n")
        pieces = []
        same(terminal.wait(on_pty=pieces.append).exit_code, 0)
        assert b"31 101\r\n42\r\n" in b"".join(pieces), pieces


def check_files():
    with Sandbox.create() as sandbox:
        files = sandbox.files
        written = files.write("a/b é.txt", "héllo", metadata={"Origin": "test"})
        same((written.name, written.path), ("b é.txt", "/home/user/a/b é.txt"))
        same(files.read("~/a/b é.txt"), "héllo")
        info = files.get_info("a/b é.txt")
        same((info.size, info.mode, info.permissions), (6, 0o644, "-rw-r--r--"))
        same((info.type, info.metadata), (e2b.FileType.FILE, {"origin": "test"}))
        files.write_files(
            [{"path": "a/c/empty", "data": ""}, {"path": "/tmp/d", "data": b"\0\xff"}]
        )
        same((files.read("a/c/empty"), files.read("/tmp/d", "bytes")), ("", b"\0\xff"))
        sandbox.commands.run("ln -s c a/link")
        link = files.get_info("a/link")
        same((link.symlink_target, link.symlink_target_type), ("c", e2b.FileType.DIR))
        same([entry.name for entry in files.list("a", depth=2)], ["b é.txt", "c", "empty", "link"])
        same([files.make_dir("x/y"), files.make_dir("x/y")], [True, False])
        same(files.rename("a", "z/a").path, "/home/user/z/a")
        files.remove("z")
        files.remove("z")
        same([files.exists(path) for path in ["x", "z", "/tmp/d/e"]], [True, False, False])
        with raises(errors.FileNotFoundException):
            files.read("z")
        for attempt in [files.read, lambda path: files.write(path, bytes(1 << 20))]:
            with raises(errors.InvalidArgumentException):
                attempt("x")


def check_large_transfers():
    content = os.urandom(1 << 20) + bytes(3 << 20)
    with Sandbox.create() as sandbox:
        for index, options in enumerate([{}, {"use_octet_stream": True}, {"gzip": True}]):
            sandbox.files.write(f"{index}", content, **options)
            sandbox.files.write(f"{index}-streamed", io.BytesIO(content), **options)
        sandbox.files.write_files([{"path": name, "data": content} for name in "ab"])
        same(sandbox.commands.run("md5sum * | uniq -cw32").stdout.split()[0], "8")
        assert b"".join(sandbox.files.read("b", "stream")) == content


def check_signed_urls():
    with Sandbox.create() as sandbox, Sandbox.create():
        headers = {"Content-Type": "application/octet-stream"}
        upload = sandbox.upload_url("a b+c", use_signature_expiration=600)
        urllib.request.urlopen(urllib.request.Request(upload, b"signed", headers)).close()
        same(urllib.request.urlopen(sandbox.download_url("a b+c")).read(), b"signed")
        with raises(urllib.error.HTTPError, "401"):
            urllib.request.urlopen(upload)


def check_polled_watch():
    with Sandbox.create() as sandbox:
        sandbox.files.make_dir("top/sub")
        watcher = sandbox.files.watch_dir("top", recursive=True, include_entry=True)
        sandbox.files.write("top/sub/new", "abc")
        event = until(watcher.get_new_events)[0]
        same((event.name, event.type.value, event.entry.size), ("sub/new", "create", 3))
        watcher.stop()
        with raises(errors.FileNotFoundException):
            sandbox.files.watch_dir("missing")
        sandbox.files.watch_dir("top")


async def check_asynchronous_client():
    async with await e2b_code_interpreter.AsyncSandbox.create() as sandbox:
        events = asyncio.Queue()
        watcher = await sandbox.files.watch_dir(".", events.put_nowait)
        await sandbox.commands.run("mkdir made")
        same((await events.get()).name, "made")
        await watcher.stop()
        cells = await asyncio.gather(*(sandbox.run_code(f"{n} * 2") for n in range(5)))
        same([cell.text for cell in cells], ["0", "2", "4", "6", "8"])


def check_cells():
    with Interpreter.create(envs={"A": "own"}) as sandbox:
        run = sandbox.run_code
        cell = run("import os, sys\nprint('a', 1)\nprint('b', file=sys.stderr)\n'text'")
        same((cell.logs.stdout, cell.logs.stderr), (["a 1\n"], ["b\n"]))
        same((cell.text, cell.execution_count, cell.results[0].is_main_result), ("text", 1, True))
        same(run("os.environ['A']", envs={"A": "once"}).text, "once")
        same(run("    os.environ['A']").text, "own")
        same(run("!pwd").logs.stdout, ["/home/user\n"])
        same("".join(run("print('a\\u2028b\\x85c\\x0b', end='')").logs.stdout), "a\u2028b\x85c\x0b")
        error = run("1 / 0").error
        same((error.name, error.value), ("ZeroDivisionError", "division by zero"))
        assert "1 / 0" in error.traceback
        same(run("await Promise.resolve(6 * 7)", language="js").text, "42")
        run("cd /tmp", language="bash")
        cell = run("pwd; false", language="bash")
        same((cell.logs.stdout, cell.error.value), (["/tmp\n"], "1"))
        with raises(errors.SandboxException, '"java" is not supported'):
            run("1", language="java")


def check_rich_results():
    with Interpreter.create() as sandbox:
        cell = sandbox.run_code("""
            import matplotlib.pyplot as plt, pandas
            display({"application/json": {"a": 1}, "text/x-own": "b"}, raw=True)
            plt.plot([1, 2])
            plt.show()
            pandas.DataFrame({"n": [1, 2], "s": ["x", None]})
        """)
        shown, plot, frame = cell.results
        same([result.is_main_result for result in cell.results], [False, False, True])
        same((shown.json, shown.extra), ({"a": 1}, {"text/x-own": "b"}))
        assert plot.png.startswith("iVBORw0KGgo") and "<table" in frame.html
        same(frame.data, {"n": [1, 2], "s": ["x", None]})


def check_contexts():
    with Interpreter.create() as sandbox:
        context = sandbox.create_code_context(cwd="/tmp")
        shell = sandbox.create_code_context(language="bash")
        same((context.language, context.cwd, shell.cwd), ("python", "/tmp", "/home/user"))
        same(sandbox.run_code("import os; x = 1; os.getcwd()", context=context).text, "/tmp")
        same(sandbox.run_code("x").error.name, "NameError")
        listed = {each.id for each in sandbox.list_code_contexts()}
        same(listed, {"python", "javascript", context.id, shell.id})
        sandbox.run_code("x=1", context=shell)
        for each in [context, shell]:
            sandbox.restart_code_context(each)
        same(sandbox.run_code("x", context=context).error.name, "NameError")
        same(sandbox.run_code("echo [$x]", context=shell).logs.stdout, ["[]\n"])
        sandbox.remove_code_context(context)
        with raises(errors.NotFoundException):
            sandbox.run_code("1", context=context)
        with raises(errors.SandboxException, "400"):
            sandbox.create_code_context(cwd="/missing")


def check_output_streams_and_a_hang_up_interrupts():
    with Interpreter.create() as sandbox:
        waiting = "while not os.path.exists('go'): time.sleep(0.01)"
        sandbox.run_code(
            f"import os, time; kept = 1; print('no newline', end='', flush=True)\n{waiting}",
            on_stdout=lambda _: sandbox.files.write("go", ""),
        )
        with raises(errors.TimeoutException):
            sandbox.run_code("time.sleep(600)", timeout=0.5)
        same(sandbox.run_code("kept", timeout=60).text, "1")


def check_a_kill_in_the_middle_of_a_stream():
    sandbox = Sandbox.create()
    with raises(errors.SandboxNotRunningException, "killed"):
        sandbox.commands.run("echo begun; sleep 600", on_stdout=lambda _: sandbox.kill())
    sandbox = Interpreter.create()
    with raises(errors.TimeoutException, "killed"):
        sandbox.run_code("print(1)\n!sleep 600", on_stdout=lambda _: sandbox.kill())
