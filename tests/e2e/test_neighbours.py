"""One guest must not be able to hold up the server or another run."""

import os
import resource
import signal

from guests import Guest
from harness import wait_until
from host import builder_of, system_call_number

CLONE_PARENT = 0x8000


def test_guest_cannot_give_its_template_a_child(each_server):
    probe = """
        def probe(number, flags):
            me = os.getpid()
            outcome = attempt(system_call, number, flags, 0, 0, 0, 0)
            if os.getpid() != me:
                os._exit(0)
            return outcome
    """
    flags = CLONE_PARENT | int(signal.SIGCHLD)
    outcome = Guest.on(each_server).probe(probe, number=system_call_number("clone"), flags=flags)
    assert outcome == "EPERM"


def test_guest_cannot_take_a_lease(each_server):
    """Its own file stands in for a shared one, which the same filter rule covers."""
    probe = """
        import fcntl
        def probe():
            with open("mine", "w") as file:
                return attempt(fcntl.fcntl, file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    """
    assert Guest.on(each_server).probe(probe) == "EPERM"


def test_guest_cannot_reopen_the_way_to_the_crash_reporter(each_server):
    probe = """
        import resource
        def probe():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            return resource.getrlimit(resource.RLIMIT_CORE)[0]
    """
    host_forbids_cores = resource.getrlimit(resource.RLIMIT_CORE)[1] == 0
    assert Guest.on(each_server).probe(probe) == (0 if host_forbids_cores else 1)


def test_health_returns_without_traffic_after_a_rare_pool_fails(start_server):
    server = start_server()
    builder = builder_of(server)
    for _ in range(2):
        server.output("true", "bash", limits={"open_files": 99})

    def idle_init():
        return [each for each in builder.named("init") if " 99 " in open_files_limit(each)]

    def open_files_limit(process):
        return "".join(line for line in process.read("limits").splitlines() if "open files" in line)

    wait_until(lambda: len(idle_init()) == 2 and server.status()["running"] == 0, "the pool fills")
    for init in idle_init():
        os.kill(init.pid, signal.SIGKILL)
    wait_until(lambda: "cannot prepare a sandbox" in server.log, "the failure is noticed")
    wait_until(lambda: server.get("/healthz").status == 200, "health returns")
