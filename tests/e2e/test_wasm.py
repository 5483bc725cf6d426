"""What is particular to wasm. test_conformance.py holds what it shares with the others."""

import contextlib
import json
import os
import random
import re
import shutil
import socket
import subprocess
import textwrap

import pytest

from conftest import serving
from differences import SERVE_TLS
from harness import BINARY, IS_ROOT, REPOSITORY, Account, artifacts, files, wait_until
from host import Process, wait_for_death
from indexes import Index
from targets import Target
from wasm import ROOT_WITHOUT_NAMESPACES, WITHOUT_NAMESPACES, refusing, share_wasm
from wasm_modules import EXERCISES, IMPORT_ALL

pytestmark = pytest.mark.slow

FILE_PLAY = """
    import os, random
    def main(seed):
        choose, log = random.Random(seed).choice, []
        names = ["a", "b", "a/a", "a/b", "b/a", "a/", "a/../b", "a/a/a"]
        def write(path, mode):
            with open(path, mode) as file:
                file.seek(choose([0, 0, 5000]))
                return file.write(b"x" * choose([1, 4096]))
        steps = [
            lambda p, q: os.mkdir(p), lambda p, q: os.rmdir(p), lambda p, q: os.unlink(p),
            lambda p, q: os.rename(p, q), lambda p, q: os.symlink(q, p),
            lambda p, q: os.readlink(p),
            lambda p, q: write(p, choose(["wb", "ab", "xb", "r+b"])),
            lambda p, q: os.truncate(p, choose([0, 9])), lambda p, q: sorted(os.listdir(p)),
            lambda p, q: sum(open(p, "rb").read()), lambda p, q: os.lstat(p).st_mode >> 12,
        ]
        os.makedirs("deep/down/here")
        os.chdir("deep/down/here")
        for _ in range(1500):
            step, p, q = choose(steps), choose(names), choose(names)
            try:
                outcome = step(p, q)
            except OSError:
                outcome = "fails"
            log.append([steps.index(step), p, q, outcome])
        return log
"""


@pytest.fixture(scope="module")
def target():
    with Target() as started:
        yield started


@pytest.fixture(scope="module")
def site():
    """Its certificate is for localhost and 127.0.0.1."""
    with Index(https=True) as started:
        started.path = started.wheel(
            "large", files={"data": random.Random(0).randbytes(1 << 19).hex()}
        )
        yield started


@pytest.fixture(scope="module")
def user():
    """An ordinary user who has set wasm up, and installed packages while native still worked."""
    account = Account(ordinary=True)
    account.variables = {"HUTCH_SETUP_DIR": share_wasm(account)}
    with Index() as index:
        index.wheel("greeter", files={"greeter.py": "WORD = 'hello'"})
        index.wheel("speedy", files={"speedy.cpython-311-x86_64-linux-gnu.so": "code"})
        for words in ["create", "packages"], ["add", "packages", "greeter", "speedy"]:
            done = account.hutch("env", *words, env=index.variables)
            assert done.returncode == 0, done.stderr
    yield account
    account.remove()


@pytest.fixture(scope="module", params=["wrapped", "bare"])
def either(request, user, target, site):
    """In native sandboxes, and on a host that forbids them."""
    with serving(
        account=user,
        env={**user.variables, "HOST_CANARY": "secret"},
        wrapper=WITHOUT_NAMESPACES if request.param == "bare" else (),
        isolation="wasm",
        network=",".join(
            f"{host}:{each.port}" for host in ("api.test", "127.0.0.1") for each in (target, site)
        ),
        network_ca_file=site.ca_file,
        network_hosts="api.test=127.0.0.1",
        pool_size=1,
        warm=False,
    ) as started:
        started.is_bare = request.param == "bare"
        yield started


def only(kind):
    return pytest.mark.parametrize("either", [kind], indirect=True)


def run(server, code, **fields):
    return server.run(textwrap.dedent(code), **fields)


@contextlib.contextmanager
def sleeper(server):
    """Yields the host's process of a run that is under way."""
    with server.stream("print(flush=True); import time; time.sleep(60)") as events:
        next(events)

        def sleeping():
            guests = [each for each in Process(server.pid).descendants() if is_guest(each)]
            return [each for each in guests if each.status["Seccomp_filters"] != "0"]

        yield wait_until(sleeping, "the guest is seen")


def is_guest(process):
    return process.status.get("Name") == "hutch-wasm"


def test_a_call_has_its_files_input_and_variables(either):
    code = """
        import os, sys
        def main(word):
            open("out.txt", "w").write(open("data/in.txt").read() + input())
            return word, sys.platform, os.getenv("GIVEN"), os.getenv("HOST_CANARY")
    """
    reply = run(
        either,
        code,
        arguments={"word": "é"},
        files=files({"data/in.txt": b"one "}),
        stdin="two\n",
        env={"GIVEN": "yes"},
    )
    assert reply["result"] == ["é", "wasi", "yes", None]
    assert artifacts(reply) == {"out.txt": b"one two"}
    assert reply["usage"]["isolation"] == "wasm"


def test_it_is_wrapped_wherever_it_can_be(either):
    server = Process(either.pid)
    assert ("no native sandbox around it" in either.log) == either.is_bare
    with sleeper(either) as guests:
        for guest in guests:
            assert (guest.status["NoNewPrivs"], int(guest.status["CapEff"], 16)) == ("1", 0)
            # The filter and Landlock hold only the thread that asked for them.
            assert guest.status["Threads"] == "1"
            assert not either.is_bare or re.search(r"Max data size +\d", guest.read("limits"))
            assert (len(guest.inner_pids) > len(server.inner_pids)) != either.is_bare


def test_no_file_of_the_hosts_is_there(either, user):
    canary = user.write("canary", "secret")
    code = """
        import os
        def main(path):
            os.symlink("../../../.." + path, "link")
            ways = [path, "link", "/.hutch/../.." + path, "/.packages/host/1/../../../../.." + path]
            return os.listdir("/"), any(map(os.path.exists, ways)), os.access("/.hutch", os.W_OK)
    """
    top = [".hutch", ".packages", "dev", "etc", "tmp", "usr", "workspace"]
    assert either.call(code, arguments={"path": str(canary)}) == [top, False, False]


def test_runs_share_no_randomness_or_state(either):
    code = """
        import json, os, random, secrets, sqlite3, tempfile, uuid
        def main():
            assert not hasattr(json, "mark") and not os.listdir("/tmp")
            json.mark = True
            drawn = random.random(), secrets.token_hex(), uuid.uuid4().hex, tempfile.mkstemp()[1]
            base = sqlite3.connect(":memory:")
            base.execute("create table a (b default (random()), c default (hex(randomblob(8))))")
            return *drawn, *base.execute("insert into a default values returning *").fetchone()
    """
    draws = [either.call(code) for _ in range(3)]
    assert len({value for draw in draws for value in draw}) == 18


@pytest.mark.parametrize(
    ("code", "limits", "expected"),
    [
        ("while True: pass", {"timeout_s": 0.3}, "timeout"),
        ("while True: pass", {"cpu_s": 0.2}, "cpu_limit"),
        ("b'x' * (200 << 20)", {"memory_mb": 64}, "memory_limit"),
        ("hoard = [str(n) * 99 for n in range(10**6)]", {"memory_mb": 48}, "memory_limit"),
        ("open('/tmp/a', 'wb').write(bytes(3 << 20))", {"disk_mb": 2}, "disk_limit"),
        ("for n in range(9999): open(str(n), 'w').close()", {"disk_mb": 1}, "disk_limit"),
        ("held = [open('main.py') for _ in range(99)]", {"open_files": 64}, "open_files_limit"),
        ("while True: print('x' * 999)", {"output_kb": 8}, "output_limit"),
    ],
)
def test_limits(either, code, limits, expected):
    assert run(either, code, limits=limits)["error"]["type"] == expected


def test_packages_of_the_environment_and_of_the_host(either):
    code = "import greeter, dateutil.parser\ndef main(): return greeter.WORD"
    assert either.call(code, environment="packages") == "hello"
    assert "hutch env add default greeter" in run(either, code)["error"]["message"]
    message = run(either, "import speedy", environment="packages")["error"]["message"]
    assert message.endswith(
        "wasm cannot load compiled extensions, such as speedy; native and gvisor can"
    )


def test_sockets_obey_the_policy(either, target):
    code = """
        import socket
        def main(places):
            return [greeting(*place) for place in places]
        def greeting(host, port):
            try:
                with socket.create_connection((host, port), 20) as connection:
                    return connection.makefile().readline().strip()
            except OSError as error:
                return type(error).__name__
    """
    with Target() as other:
        hosts = ["api.test", "127.0.0.1", "localhost"]
        places = [[host, each.port] for each in (target, other) for host in hosts]
        reply = run(either, code, arguments={"places": [*places, ["other.test", target.port]]})
        assert reply["result"] == ["127.0.0.1"] * 3 + ["ConnectionRefusedError"] * 3 + ["gaierror"]
        assert {each["host"] for each in reply["refused_hosts"]} == {"api.test", "other.test"}
        before = target.calls
        reply = run(either, code, arguments={"places": places[:2]}, network="off")
        assert reply["result"] == ["gaierror", "ConnectionRefusedError"]
        assert (target.calls, other.calls) == (before, 0)


def test_asyncio_serves_and_connects(either, target):
    code = """
        import asyncio
        async def relay(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("api.test", PORT)
            await far_reader.readline()
            far_writer.write(b"echo\\n" + await reader.read())
            far_writer.write_eof()
            writer.write(await far_reader.read())
            writer.close()
        async def main():
            server = await asyncio.start_server(relay, "localhost", 0)
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            sent = bytes(range(256)) * 4096
            writer.write(sent)
            writer.write_eof()
            return await reader.read() == sent
    """
    assert either.call(code.replace("PORT", str(target.port))) is True


def test_https_with_the_usual_clients(either, site):
    code = """
        import asyncio, hashlib, requests, urllib.request
        async def main(port, path):
            url = f"https://localhost:{port}{path}"
            reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=True)
            writer.write(f"GET {path} HTTP/1.0\\r\\n\\r\\n".encode())
            bodies = [(await reader.read()).partition(b"\\r\\n\\r\\n")[2]]
            bodies += urllib.request.urlopen(url).read(), requests.get(url, timeout=50).content
            return [hashlib.sha256(body).hexdigest() for body in bodies]
    """
    digests = either.call(code, arguments={"port": site.port, "path": site.path})
    assert digests == [site.sha256(site.path)] * 3


@only("wrapped")
def test_certificates_are_judged_as_natively(either, site, target):
    code = """
        import socket, ssl
        def shake(context, port, name):
            try:
                with context.wrap_socket(socket.create_connection(("127.0.0.1", port)),
                                         server_hostname=name) as connection:
                    return connection.getpeercert(), connection.version(), connection.cipher()
            except ssl.SSLError as error:
                return type(error).__name__, getattr(error, "verify_code", None)
        def main(port, plain):
            usual, older = ssl.create_default_context(), ssl.create_default_context()
            older.maximum_version = ssl.TLSVersion.TLSv1_2
            return [
                *(shake(usual, port, name) for name in ("localhost", "127.0.0.1")),
                shake(older, port, "localhost"),
                shake(ssl._create_unverified_context(), port, "api.test"),
                *(shake(usual, port, name) for name in ("api.test", "127.0.0.2")),
                shake(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), port, "localhost"),
                shake(usual, plain, "localhost"),
            ]
    """
    arguments = {"port": site.port, "plain": target.port}
    outcomes = either.call(code, arguments=arguments)
    assert outcomes == either.call(code, arguments=arguments, isolation="native")
    assert [each[0] for each in outcomes[4:]] == ["SSLCertVerificationError"] * 3 + ["SSLError"]


@only("wrapped")
def test_the_tls_device_survives_nonsense(either):
    code = """
        import os, random
        def main():
            chance, answered = random.Random(1), 0
            for _ in range(100):
                device = os.open("/dev/tls", os.O_RDWR)
                for _ in range(20):
                    order = chance.choice(b"TKSNEAC<>HRWGDP?")
                    size = chance.choice([0, 4, 24, 999])
                    os.write(device, bytes([order]) + chance.randbytes(size))
                    answered += bool(os.read(device, 1))
                os.close(device)
            return answered
    """
    assert either.call(code) == 2000


@only("wrapped")
def test_tls_settings_are_fixed_once_the_handshake_begins(either):
    code = """
        import os
        def main():
            device = os.open("/dev/tls", os.O_RDWR)
            orders = [b"CHIGH", b"H", b"CHIGH", b"Napi.test", b">"]
            return [os.write(device, order) and os.read(device, 1)[0] for order in orders]
    """
    assert either.call(code) == [0, 2, 1, 1, 0]


@only("wrapped")
def test_a_guests_listener_is_not_on_the_host(either):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        code = f"import socket\ndef main(): return socket.create_server(('', {port})).getsockname()"
        assert either.call(code) == ["0.0.0.0", port]


@only("wrapped")
@pytest.mark.parametrize("seed", range(3))
def test_files_behave_as_linuxs_do(either, seed):
    under_wasm, under_native = (
        either.call(FILE_PLAY, arguments={"seed": seed}, isolation=name)
        for name in ("wasm", "native")
    )
    assert under_wasm == under_native


@only("wrapped")
@pytest.mark.parametrize(
    ("code", "lack"),
    [
        ("import subprocess; subprocess.run('ls')", "start processes"),
        ("import os; os.system('ls')", "start processes"),
        ("import multiprocessing; multiprocessing.Pool(1)", "start processes"),
        ("import threading; threading.Thread().start()", "start threads"),
        (SERVE_TLS, "serve TLS"),
        ("import socket; socket.socket(type=socket.SOCK_DGRAM)", "use UDP, IPv6 or Unix sockets"),
        ("import signal; signal.alarm(1)", "use signals or timers"),
        ("import ctypes", "call C libraries (ctypes)"),
        ("import lzma", "import the standard module lzma"),
        ("import numpy", "load compiled extensions"),
    ],
)
def test_a_lack_is_named_with_the_isolation_that_has_it(either, code, lack):
    reply = run(either, code)
    last = reply["error"]["message"].splitlines()[-1]
    assert last.startswith(f"isolation: wasm cannot {lack}")
    assert last.endswith("native and gvisor can")
    assert reply["stderr"].endswith(last + "\n")


@only("wrapped")
@pytest.mark.parametrize(
    ("code", "stdout", "exit_code", "error"),
    [
        ("import atexit; atexit.register(print, 'last')", "last\n", 0, None),
        ("class A:\n def __del__(self): print('last')\nkept = A()", "last\n", 0, None),
        ("import os; print('first'); os._exit(7)", "first\n", 7, "nonzero_exit"),
        ("import os; os.abort()", "", 134, "nonzero_exit"),
        ("import json; json.loads('[' * 10**6)", "", 1, "RecursionError"),
        ("def down(): down()\ndown()", "", 1, "RecursionError"),
        ("import os; os.write(os.dup(1), b'a'); r, w = os.pipe(); os.write(w, b'b')", "a", 0, None),
    ],
)
def test_endings(either, code, stdout, exit_code, error):
    reply = either.run(code)
    assert (reply["stdout"], reply["exit_code"]) == (stdout, exit_code)
    assert (reply["error"] and reply["error"]["type"]) == error


@only("wrapped")
def test_a_late_syntax_error_quotes_its_line(either):
    assert "    return 1\n" in either.run("return 1")["error"]["traceback"]


@only("wrapped")
def test_what_the_snapshot_would_hide_still_counts(either):
    code = "import random\ndef main(): return hash('word'), getattr(random, 'OWN', None)"
    first, again, other = (either.call(code, env={"PYTHONHASHSEED": seed}) for seed in "112")
    assert first == again != other
    assert either.call(code, files=files({"random.py": b"OWN = 5"}))[1] == 5


@only("wrapped")
def test_the_survey_of_modules_is_as_documented(either):
    count, failing = either.call(IMPORT_ALL)
    document = " ".join((REPOSITORY / "docs/wasm.md").read_text().split())
    assert f"{count - len(failing)} of the {count} public modules" in document
    absent = document.partition("These do not import")[2].partition("These import")[0]
    assert sorted(re.findall(r"`(\w+)`", absent)) == failing
    expressions = ", ".join(expression for expression, _ in EXERCISES.values())
    code = f"import {', '.join(EXERCISES)}\ndef main(): return {expressions}"
    assert either.call(code) == [value for _, value in EXERCISES.values()]


@only("bare")
def test_native_is_an_error_there_and_never_a_fallback(either):
    response = either.post("/v1/run", {"language": "python", "code": "", "isolation": "native"})
    assert response.status == 503, response.body


@only("bare")
def test_a_bare_guest_ends_with_its_run(either):
    with sleeper(either) as guests:
        pass
    wait_until(lambda: not all(guest.alive for guest in guests), "the sleeper has gone")


def test_a_bare_guest_ends_with_a_killed_server(user):
    options = {"env": user.variables, "wrapper": WITHOUT_NAMESPACES, "isolation": "wasm"}
    with serving(account=user, data_dir=user.home / "other", warm=False, **options) as server:
        with sleeper(server) as guests:
            server.kill()
        wait_for_death(guests)


def test_a_host_that_refuses_only_mounts(each_account):
    options = {"isolation": "wasm", "setup_dir": share_wasm(each_account), "pool_size": 1}
    wrapper = refusing("mount", "open_tree", "unshare")
    with serving(account=each_account, wrapper=wrapper, warm=False, **options) as server:
        assert server.run("print(6 * 7)")["stdout"] == "42\n"
        with sleeper(server) as guests:
            assert all(0 not in guest.uids for guest in guests)
    done = each_account.hutch(
        "doctor", "--isolation", "wasm", "--setup-dir", options["setup_dir"], wrapper=wrapper
    )
    assert done.returncode == 0, done.stdout
    assert re.search("^warning +around wasm .*no native sandbox", done.stdout, re.MULTILINE)


@pytest.mark.skipif(not IS_ROOT, reason="only root can open what its own realms cannot")
def test_a_folder_that_cannot_be_shown_is_no_reason_to_run_bare(account):
    setup_dir = share_wasm(account)
    os.chown(setup_dir, 4321, 4321)
    setup_dir.chmod(0o700)
    words = ["run", "-", "--isolation", "wasm", "--setup-dir", setup_dir]
    done = account.hutch(*words, stdin="print('ran')")
    assert (done.stdout, f"{setup_dir}/wasm" in done.stderr) == ("", True), done


def test_a_keeper_that_cannot_read_a_program_is_no_reason_to_run_bare(ordinary_account):
    ordinary_account.install()
    (ordinary_account.binary.parent / "libexec/hutch_sudo.sh").chmod(0)
    words = ["run", "-", "--isolation", "wasm", "--setup-dir", share_wasm(ordinary_account)]
    done = ordinary_account.hutch(*words, stdin="print('ran')")
    assert (done.stdout, "hutch_sudo.sh" in done.stderr) == ("", True), done


def test_required_cgroups_are_not_done_without(user):
    words = ["run", "-", "--isolation", "wasm", "--cgroups", "require", "--data-dir", "alone"]
    done = user.hutch(*words, stdin="print('ran')", env=user.variables, wrapper=WITHOUT_NAMESPACES)
    assert (done.returncode, done.stdout) == (125, "")


def test_without_set_up_the_error_names_the_command(account):
    done = account.hutch("run", "-", "--isolation", "wasm", stdin="print('ran')")
    assert done.stdout == ""
    assert "hutch setup wasm" in done.stderr


def test_a_newer_hutch_works_until_its_snapshot_is_taken(account):
    account.install()
    with open(account.binary.parent / "libexec/hutch_wasm.py", "a") as runtime:
        runtime.write("# changed\n")
    setup_dir = share_wasm(account)
    words = ["--isolation", "wasm", "--setup-dir", setup_dir]
    done = account.hutch("run", "-", "--json", *words, stdin="import sys; print(sys._hutch_start)")
    assert json.loads(done.stdout)["stdout"] == "started afresh for each run\n"
    done = account.hutch("setup", "wasm", "--setup-dir", setup_dir)
    assert done.returncode == 0, done.stderr
    assert "from a snapshot" in done.stdout
    assert "warning" not in done.stdout


def test_set_up_runs_neither_a_forged_download_nor_a_pip_of_the_current_folder(account):
    account.write("pip.py", "raise SystemExit('the wrong pip')")
    with Index() as index:
        index.wheel("componentize_py", "0.25.1")
        index.wheel("wasmtime", "51.0.0")
        variables = {**index.variables, "PIP_CONFIG_FILE": os.devnull}
        done = account.hutch("setup", "wasm", env=variables)
    assert done.returncode == 1
    assert "DO NOT MATCH THE HASHES" in done.stderr
    assert list((account.data_dir / "setup/wasm").iterdir()) == []


def test_the_demo_explains_a_host_without_namespaces(account):
    variables = {"HUTCH_BINARY": BINARY, "HUTCH_SETUP_DIR": share_wasm(account)}
    wrapper = ROOT_WITHOUT_NAMESPACES if os.geteuid() == 0 else WITHOUT_NAMESPACES
    done = subprocess.run(
        [*wrapper, shutil.which("bash"), REPOSITORY / "scripts/demo.sh"],
        env=account.environment({**variables, "PATH": os.environ["PATH"]}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "--isolation wasm\n" in done.stdout
    assert "Hello, Ada!" in done.stdout
    assert done.stdout.endswith("  sudo sysctl user.max_user_namespaces=16384\n")
