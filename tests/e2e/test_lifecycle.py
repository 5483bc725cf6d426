"""Recovering from dead helpers, telling the truth about health, and leaving nothing behind."""

import os
import resource
import signal

import pytest

from guests import Guest
from harness import wait_until
from host import Process, builder_of, cgroup_homes, keeper_of, templates_of, wait_for_death

RUN = {"language": "python", "code": "print(1)"}


def wait_for_forks(server):
    def forks(language):
        response = server.post("/v1/run", {"language": language, "code": ""})
        return response.status == 200 and response.json["usage"]["start"] == "fork"

    wait_until(lambda: forks("python") and forks("javascript"), "runs are forked again")


def wait_for_health(server, status):
    wait_until(lambda: server.get("/healthz").status == status, f"health is {status}")


def test_first_run_succeeds_as_soon_as_the_server_listens(start_server):
    server = start_server(warm=False)
    assert server.get("/healthz").status == 200
    assert server.output("import pandas; print(1)") == "1\n"
    assert server.output("console.log(1)", "javascript") == "1\n"


def test_killed_templates_are_replaced(start_server):
    server = start_server()
    killed = templates_of(server)
    for template in killed:
        os.kill(template.pid, signal.SIGKILL)
    wait_for_death(killed)
    assert [server.output("print(1)") for _ in range(10)] == ["1\n"] * 10
    wait_for_forks(server)


def test_run_ends_when_its_template_is_killed(start_server):
    server = start_server()
    with Guest.on(server).hold(limits={"timeout_s": 120}) as run:
        os.kill(int(run.program.status["PPid"]), signal.SIGKILL)
        name, last = list(run.events)[-1]
    assert last["error"], name
    wait_for_death(run.processes)


def test_killed_builder_is_replaced(start_server, mode):
    server = start_server(mode=mode)
    builder = builder_of(server)
    with Guest.on(server).hold(limits={"timeout_s": 120}) as run:
        everything = [builder, *builder.descendants()]
        os.kill(builder.pid, signal.SIGKILL)
        name, last = list(run.events)[-1]
    assert last["error"], name
    wait_for_death(everything)
    wait_for_forks(server)
    wait_for_health(server, 200)


def test_health_does_not_lie(start_server):
    server = start_server(pool_size=1, queue_timeout_s=2)
    builder = builder_of(server)
    _, hard = original = resource.prlimit(builder.pid, resource.RLIMIT_NOFILE)
    for most_files in range(24, 3, -1):
        resource.prlimit(builder.pid, resource.RLIMIT_NOFILE, (most_files, hard))
        if [server.post("/v1/run", RUN).status for _ in range(4)] == [503] * 4:
            break
    assert (server.get("/healthz").status, server.get("/").status) == (503, 503)

    resource.prlimit(builder.pid, resource.RLIMIT_NOFILE, original)
    wait_for_health(server, 200)
    assert server.output("print(1)") == "1\n"


def test_server_without_its_keeper_does_not_claim_health(start_server):
    server = start_server()
    server.killed = True
    with Guest.on(server).hold() as run:
        homes = cgroup_homes(run.program)
    keeper = keeper_of(server)
    everything = keeper.descendants()
    os.kill(keeper.pid, signal.SIGKILL)
    wait_for_death(everything)

    def unhealthy():
        try:
            return server.get("/healthz").status == 503
        except ConnectionError:
            return True

    wait_until(unhealthy, "the server is unhealthy or gone")
    server.stop()
    start_server(warm=False)
    assert [home for home in homes if home.exists()] == []


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name
)
def test_nothing_outlives_the_server(start_server, mode, stop):
    server = start_server(mode=mode, drain_timeout_s=0.1)
    server.killed = stop == signal.SIGKILL
    with Guest.on(server, "bash").hold("setsid sleep 600 &") as run, Guest.on(server).hold():
        everything = Process(server.pid).descendants()
        homes = cgroup_homes(run.program)
        server.process.send_signal(stop)
        server.process.wait()
        wait_for_death(everything)
    assert [home for home in homes if home.exists()] == []
    assert str(server.account.home) not in Process(os.getpid()).read("mountinfo")


def test_server_restarts_over_a_killed_ones_data(start_server):
    first = start_server(warm=False)
    first.kill()
    assert start_server(listen=f"127.0.0.1:{first.port}", warm=False).output("print(1)") == "1\n"


def test_second_server_leaves_the_first_alone(start_server, account):
    first = start_server(warm=False)
    same_port = account.hutch("serve", "--listen", first.url[7:], "--data-dir", "other")
    same_data = account.hutch("serve", "--listen", "127.0.0.1:0")
    assert 0 not in (same_port.returncode, same_data.returncode)
    assert str(first.port) in same_port.stderr
    assert str(account.data_dir) in same_data.stderr
    assert first.output("print(1)") == "1\n"


def test_runs_leak_no_descriptors_or_processes(start_server):
    server = start_server(pool_size=1)
    helpers = [Process(server.pid), builder_of(server), *templates_of(server)]

    def footprint():
        return len(helpers[0].descendants()) + sum(len(each.descriptors()) for each in helpers)

    rounds = 30
    before = footprint()
    for _ in range(rounds):
        server.run("raise ValueError")
        server.run("", "javascript")
        server.run("yes", "bash", limits={"output_kb": 1})
        with Guest.on(server).hold():
            pass
    wait_until(lambda: footprint() < before + rounds, "the runs' resources are released")
