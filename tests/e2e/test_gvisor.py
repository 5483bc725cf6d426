"""What is gVisor's alone. test_conformance.py has what it shares with the others."""

import json
import os
import re
import textwrap
import time

import pytest

from conftest import serving
from harness import BINARY, IS_ROOT, REPOSITORY, b64, wait_until
from host import Process, cgroup_homes, wait_for_death
from isolations import SETUP_DIR, Under, setup_dir_for
from operators import KINDS, Operator
from sandboxes import Sandbox, ok
from targets import Target
from test_network import reach

pytestmark = pytest.mark.slow

RUNSC = SETUP_DIR / "gvisor/runsc"
DEBIAN_SETUP_DIR = REPOSITORY / ".tools/setup-debian"
ADD = "def main(a): return a + 1"


def offering(account, source=SETUP_DIR, **settings):
    setup_dir = setup_dir_for(account, "gvisor", source)
    return serving(account=account, warm=False, setup_dir=setup_dir, pool_size=1, **settings)


@pytest.fixture(scope="module")
def server():
    with serving(warm=False, setup_dir=SETUP_DIR, pool_size=1) as started:
        yield Under(started, "gvisor")


def sentries(server):
    return Process(server.pid).named("runsc-sandbox")


def guests_ticks(server):
    """The CPU time of the sentries' helpers, which is where guests' code runs."""

    def children(process):
        listed = (
            process.read(f"task/{task.name}/children") for task in (process / "task").glob("*")
        )
        return [Process(int(pid)) for pid in " ".join(listed).split()]

    helpers = [child for sentry in sentries(server) for child in children(sentry)]
    for helper in helpers:
        helpers += children(helper)
    return sum(int(ticks) for helper in helpers for ticks in helper.read("stat").split()[13:15])


def is_still(server):
    before = guests_ticks(server)
    time.sleep(0.3)
    return guests_ticks(server) == before


@pytest.mark.parametrize("kind", KINDS[1:] or KINDS)
def test_it_works_without_root(kind):
    operator = Operator(kind)
    with Target() as target, offering(operator, network=f"localhost:{target.port}") as started:
        server = Under(started, "gvisor")
        assert server.call(ADD, arguments={"a": 1}, network="off") == 2
        with Sandbox(server) as sandbox:
            assert sandbox.sh(f"head -1 </dev/tcp/127.0.0.1/{target.port}") == "127.0.0.1\n"
            sandbox.sh("touch /a; chown 12:34 /a")
            sandbox.act("restart")
            assert sandbox.sh("stat -c %u /a") == ("12\n" if operator.many_uids else "0\n")
    operator.remove()


def test_without_cgroups_memory_counts_even_if_nothing_maps_it(account):
    code = """
        import os, time
        hidden = os.memfd_create("hidden")
        for _ in range(200):
            os.write(hidden, bytes(1 << 20))
        time.sleep(30)
    """
    with offering(account, cgroups="off") as started:
        limits = {"memory_mb": 32, "timeout_s": 50}
        reply = Under(started, "gvisor").run(textwrap.dedent(code), limits=limits)
    assert (reply["status"], reply["usage"]["enforcement"]) == ("memory_limit", "soft")


def test_debians_old_release_runs_and_the_doctor_says_its_age(account):
    with Target() as target:
        with offering(account, DEBIAN_SETUP_DIR, network=f"localhost:{target.port}") as started:
            server = Under(started, "gvisor")
            reply = server.run(ADD, arguments={"a": 1}, network="off")
            assert (reply["result"], reply["usage"]["start"]) == (2, "standby")
            assert reach(server, ("localhost", target.port))[0] == ["127.0.0.1"]
            with Sandbox(server) as sandbox:
                sandbox.act("pause")
                sandbox.act("resume")
                assert sandbox.output("echo $((6 * 7)) | cat") == "42\n"
    old = {"HUTCH_RUNSC": DEBIAN_SETUP_DIR / "gvisor/runsc"}
    done = account.hutch("setup", "gvisor", env=old)
    assert done.returncode == 0, done
    assert "This runsc is old" in done.stdout


def test_restored_copies_share_no_random_state(server):
    code = """
        import os, random, ssl, uuid
        import numpy, pandas
        def main():
            drawn = [random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex()]
            return hash("word"), [*drawn, os.urandom(8).hex(), str(uuid.uuid4())]
    """
    (seed, first), (same_seed, second) = server.call(code), server.call(code)
    assert seed == same_seed, "they were booted, not restored"
    assert all(one != other for one, other in zip(first, second, strict=True))


def test_other_limits_than_the_checkpoints_still_hold(server):
    code = "import resource\ndef main(): return resource.getrlimit(resource.RLIMIT_NOFILE)"
    assert server.call(code, limits={"open_files": 99}) == [99, 99]


def test_booting_is_not_charged_to_the_run(server):
    reply = server.run("import pandas", limits={"cpu_s": 0.5, "open_files": 100})
    assert (reply["status"], reply["usage"]["template"]) == ("ok", "python-data"), reply


def test_a_pooled_sandbox_dozes_and_wakes_with_the_right_time(account):
    code = "import os, time\ndef main(): return os.popen('echo a | cat').read(), time.time()"
    with offering(account) as started:
        server = Under(started, "gvisor")
        for _ in range(2):
            began = time.time()
            printed, now = server.call(code)
            assert (printed, began - 0.1 < now < time.time() + 0.1) == ("a\n", True)
            wait_until(
                lambda: any(each.status.get("State", "X")[0] == "T" for each in sentries(server)),
                "the next one dozes",
            )


def test_the_sentry_is_itself_confined(server):
    canary = server.account.write("canary", "secret")
    with server.stream("echo up; sleep 600", "bash") as events:
        next(events)
        supervisors = Process(server.pid).named("/.hutch/hutch-gvisor")
        sentry = next(each for one in supervisors for each in one.named("runsc-sandbox"))
        assert sentry.status["Seccomp"] == "2"
        for kind in "user", "pid", "mnt", "net", "ipc":
            assert sentry.namespace(kind) != Process(os.getpid()).namespace(kind)
        if IS_ROOT:
            assert min(sentry.uids) > 65535
            assert cgroup_homes(sentry) or server.status()["enforcement"] == "soft"
            guest_root = supervisors[0] / "root/guest"
            assert (guest_root / "usr").is_dir()
            assert not (guest_root / canary.relative_to("/")).exists()
            assert not os.listdir(guest_root / "proc")


def test_links_that_an_earlier_guest_left_lead_runsc_nowhere(server):
    with Sandbox(server) as sandbox:
        sandbox.sh("ln -s /proc /link; ln -s /state /var; rm /etc/localtime; mkdir /etc/localtime")
        sandbox.act("restart")
        assert sandbox.sh("cat /link/1/comm; ls /var/ 2>/dev/null; true") == "hutch-service\n"


def test_a_root_guest_cannot_replace_what_runs_outside_gvisor(server):
    programs = "/.hutch/hutch-gvisor /.hutch/gvisor/runsc"
    with Sandbox(server) as sandbox:
        before = sandbox.sh(f"stat -c %s {programs}")
        tampering = f"for each in {programs}; do echo >>$each; rm -f $each; done"
        # mv would copy what it cannot rename.
        rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
        sandbox.sh(f"{tampering}; ! {rename} /.hutch/gvisor /.hutch/old && ! {rename} /.hutch /old")
        sandbox.act("restart")
        assert sandbox.sh(f"stat -c %s {programs}") == before


def test_a_pause_stops_even_code_that_makes_no_system_call(server):
    with Sandbox(server) as sandbox:
        sandbox.start("touch begun; while :; do :; done")
        sandbox.wait_for_file("begun")
        for _ in range(2):
            wait_until(lambda: not is_still(server), "it uses the CPU")
            sandbox.act("pause")
            wait_until(lambda: is_still(server), "it uses no CPU")
            sandbox.act("resume")
            assert sandbox.sh("echo on | cat | cat") == "on\n"


def test_a_host_folder_shows_changes_from_either_side(account):
    folder = account.home / "lent"
    folder.mkdir()
    folder.chmod(0o777)
    with offering(account, sandboxes_mounts=f"lent={folder}:rw") as started:
        mounts = [{"name": "lent", "path": "/mnt", "writable": True}]
        with Sandbox(Under(started, "gvisor"), mounts=mounts) as sandbox:
            sandbox.sh("test ! -e /mnt/in; echo guest >/mnt/out")
            (folder / "in").write_text("host")
            assert (sandbox.sh("cat /mnt/in"), (folder / "out").read_text()) == ("host", "guest\n")


def test_nothing_outlives_a_killed_server(account):
    with offering(account) as started:
        Sandbox(Under(started, "gvisor"))
        everything = Process(started.pid).descendants()
        assert sentries(started)
        started.kill()
        wait_for_death(everything)


def test_ragflows_runs_use_it_when_it_is_the_usual_one(account):
    code = "def main():\n    return 'gVisor' in __import__('subprocess').getoutput('dmesg')"
    with offering(account, isolation="gvisor") as server:
        wait_until(lambda: server.get("/healthz").status == 200, "the server is healthy")
        reply = ok(server.post("/run", {"code_b64": b64(code), "language": "python"}))
    assert reply["result"]["value"] is True, reply


def test_unless_it_is_set_up_it_is_refused_with_the_fix(account):
    done = account.hutch("run", "-", "--isolation", "gvisor", stdin="print('ran')")
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert "hutch setup gvisor" in done.stderr


def test_setup_installs_and_tries_the_operators_runsc(account):
    done = account.hutch("setup", "gvisor", env={"HUTCH_RUNSC": RUNSC})
    assert done.returncode == 0, done
    assert {line.split()[0] for line in done.stdout.splitlines()} == {"ok"}
    # A later set-up that names no other keeps it.
    assert account.hutch("setup", "gvisor", "--no-trial").returncode == 0
    assert (account.data_dir / "setup/gvisor/origin").read_text().startswith("path ")


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ("newest", "use source, debian or"),
        ("/bin/true", "does not give a working runsc"),
        ("debian", "wrong checksum"),
        ("source", "wrong checksum"),
    ],
)
def test_setup_refuses_what_is_not_the_pinned_runsc(account, choice, complaint):
    account.write("apt-get", "#!/bin/sh\necho forged >runsc_1.deb\n").chmod(0o755)
    account.write("go", """#!/bin/sh\necho '{"Sum": "h1:forged"}'\n""").chmod(0o755)
    variables = {"HUTCH_RUNSC": choice, "PATH": f"{account.home}:/usr/bin:/bin"}
    done = account.hutch("setup", "gvisor", env=variables)
    assert (done.returncode, complaint in done.stderr) == (1, True), done
    assert not os.listdir(account.data_dir / "setup/gvisor")


def test_setup_holds_gvisors_dependencies_to_their_checksums(account):
    pinned = re.search("h1:.*", (BINARY.parent / "libexec/setup-gvisor.sh").read_text())[0]
    found = json.dumps({"Dir": str(account.home), "Sum": pinned}, indent="\t")
    account.write("go", f"#!/bin/sh\necho '{found}'\n[ $1 != list ]\n").chmod(0o755)
    variables = {"HUTCH_RUNSC": "source", "PATH": f"{account.home}:/usr/bin:/bin"}
    done = account.hutch("setup", "gvisor", env=variables)
    assert (done.returncode, "a module that gVisor needs" in done.stderr) == (1, True), done


def test_a_runsc_that_fails_runs_nothing_and_says_so(account):
    folder = account.data_dir / "setup/gvisor"
    folder.mkdir(parents=True)
    (folder / "runsc").write_text("not a program")
    (folder / "runsc").chmod(0o755)
    done = account.hutch("run", "-", "--isolation", "gvisor", stdin="print('ran')")
    assert (done.stdout, "runsc ended with code 127" in done.stderr) == ("", True), done
