"""A fork takes nothing from its template or siblings, and init is no stronger than its guest."""

import itertools
import os
import re
import uuid

import pytest

from guests import Guest
from harness import files, wait_until
from host import Process, builder_of, keeper_of, system_call, templates_of

FORKS = ["python-fork", "pandas-fork", "node-fork"]


@pytest.fixture(params=FORKS)
def fork(request, each_server):
    return Guest.on(each_server, request.param)


def parent_of(process):
    return Process(int(process.status["PPid"]))


def shared_descriptions(one, other):
    same_file = 0
    pairs = list(itertools.product(one.descriptors(), other.descriptors()))
    orders = [system_call("kcmp", one.pid, other.pid, same_file, *pair) for pair in pairs]
    if max(orders) < 0:
        pytest.skip("comparing descriptors needs the kcmp system call")
    return [pair for pair, order in zip(pairs, orders, strict=True) if order == 0]


def channels(process):
    return {name for name in process.descriptors().values() if re.match("pipe:|socket:", name)}


def filters_expected(guest, init_status):
    """A fork has its template's as well."""
    return str(int(init_status["Seccomp_filters"]) + (guest.start.kind == "fork"))


def test_sandbox_is_never_reused(guest):
    source = """
        import sys
        def probe():
            marks = ["/workspace/mark", "/tmp/mark", "/dev/shm/mark"]
            found = [*filter(os.path.exists, marks), hasattr(sys, "mark"), os.getenv("MARK")]
            for mark in marks:
                write(mark)
            sys.mark = os.environ["MARK"] = "left"
            return found
    """
    assert [guest.probe(source) for _ in range(6)] == [[False, None]] * 6


def test_javascript_state_does_not_carry_over(each_server):
    code = "function main() { return (Object.prototype.runs = ({}.runs ?? 0) + 1); }"
    assert [each_server.call(code, "javascript") for _ in range(10)] == [1] * 10


def test_no_request_byte_reaches_a_template_or_the_builder(each_server):
    secret = uuid.uuid4().hex
    request = {"stdin": secret, "env": {"A": secret}, "files": files({secret: secret})}
    for name in *FORKS, "bash":
        with Guest.on(each_server, name).hold(f'a="{secret}"\n', **request) as run:
            assert run.program.memory_holds(secret.encode())
    trusted = [keeper_of(each_server), builder_of(each_server), *templates_of(each_server)]
    assert [each.command for each in trusted if each.memory_holds(secret.encode())] == []


def test_fork_is_a_child_of_its_template(fork):
    with fork.hold() as run:
        assert parent_of(run.program) in templates_of(fork.server)


def test_program_shares_no_open_file_with_its_parent_or_siblings(guest):
    with guest.hold() as one, guest.hold() as sibling:
        others = [sibling.program, *templates_of(guest.server)]
        for other in others:
            assert shared_descriptions(one.program, other) == []
            assert channels(one.program) & channels(other) == set()


def test_program_has_no_shared_writable_mapping(guest):
    with guest.hold() as run:
        permissions = [line.split()[1] for line in run.program.read("maps").splitlines()]
    assert permissions
    assert [each for each in permissions if re.fullmatch(".w.s", each)] == []


def code_at(process, addresses):
    with open(process / "mem", "rb", buffering=0) as memory:
        return [os.pread(memory.fileno(), 1, address) for address in addresses]


def test_a_fork_that_patches_its_code_changes_no_other(fork):
    """The template may have moved that code to huge pages of its own, which its forks share."""
    with fork.hold() as one, fork.hold() as sibling:
        template = parent_of(one.program)
        starts = re.findall(r"^(\w+)-\w+ r-x. .{10,}(?<!\])$", template.read("maps"), re.MULTILINE)
        addresses = [int(start, 16) for start in starts]
        before = code_at(template, addresses)
        patched = [bytes([byte ^ 1]) for (byte,) in before]
        with open(one.program / "mem", "r+b", buffering=0) as memory:
            for bytes_written in patched, before:
                for address, byte in zip(addresses, bytes_written, strict=True):
                    os.pwrite(memory.fileno(), byte, address)
                assert code_at(one.program, addresses) == bytes_written != []
                assert code_at(template, addresses) == code_at(sibling.program, addresses) == before


def test_program_leads_its_own_session_and_group(guest):
    with guest.hold() as run:
        pid = run.program.pid
        assert (os.getsid(pid), os.getpgid(pid)) == (pid, pid)


def test_every_thread_is_locked_down(guest):
    with guest.hold() as run:
        threads = [Process(int(task.name)).status for task in (run.program / "task").iterdir()]
        filters = filters_expected(guest, run.init.status)
    assert {(int(each["CapPrm"], 16), each["Seccomp_filters"]) for each in threads} == {
        (0, filters)
    }


def test_templates_have_read_only_mounts(each_server):
    templates = templates_of(each_server)
    assert len(templates) >= len(FORKS)
    for template in templates:
        mounts = [line.split() for line in template.read("mountinfo").splitlines()]
        writable = {fields[4] for fields in mounts if fields[5].startswith("rw")}
        assert writable <= {"/workspace", "/tmp", "/dev/shm", "/proc"}
        assert not (template / "root" / each_server.account.home.relative_to("/")).exists()


def test_templates_are_confined(each_server):
    for template in templates_of(each_server):
        assert 0 not in template.uids
        assert (template.status["NoNewPrivs"], template.status["Seccomp"]) == ("1", "2")
        for kind in "user", "pid", "mnt", "net":
            assert template.namespace(kind) not in (None, Process(os.getpid()).namespace(kind))


def test_templates_have_a_clean_environment(start_server):
    server = start_server(env={"CANARY": "canary", "PYTHONPATH": "/canary", "NODE_DEBUG": "canary"})
    for template in templates_of(server):
        variables = template.read("environ")
        assert "PATH=" in variables
        assert "canary" not in variables
        assert not template.memory_holds(server.key.encode())


def test_init_is_a_program_of_its_own(guest):
    with guest.hold() as run:
        assert run.init.inner_pids[-1] == 1
        assert os.readlink(run.init / "exe") == "/.hutch/hutch-init"
        assert ".so" not in run.init.read("maps")


def test_init_is_closed_to_its_guest(guest):
    outcomes = guest.evaluate(
        "[attempt(os.open, '/proc/1/' + name, os.O_RDONLY) for name in names]",
        names=["environ", "mem", "exe", "fd", "fd/3", "root/etc/passwd"],
    )
    assert outcomes == ["EACCES"] * 6


def test_init_is_no_more_capable_than_its_guest(guest):
    fields = ["Uid", "Gid", "CapPrm", "CapEff", "CapBnd", "NoNewPrivs"]
    with guest.hold() as run:
        init, program = run.init.status, run.program.status
    assert [init[name] for name in fields] == [program[name] for name in fields]
    assert program["Seccomp_filters"] == filters_expected(guest, init)


def test_guest_cannot_signal_init(guest):
    assert guest.evaluate("[os.kill(1, number) for number in (2, 9, 15, 19)]") == [None] * 4


def test_dead_forks_are_reaped(fork):
    with fork.hold() as run:
        program = run.program
    wait_until(lambda: not program.status, "the fork is reaped")
