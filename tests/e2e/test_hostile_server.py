"""The keeper may be root, so it shows and gives away only what the operator has granted."""

import os
import socket
import struct
import subprocess

import pytest

from harness import PATIENCE_S

# From src/isolation/native/orders.h. An order of all zeros starts a builder.
ORDER_START = bytes(76)
NOTICE_UP, NOTICE_FAILED, NOTICE_NO_NAMESPACES = 0, 1, 2
CONTROL_ON_FD_3 = ["sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh"]


@pytest.fixture
def start_realm(each_account):
    """Speaks to a keeper of its own as the server would. Gives None, or the refusal."""
    home = each_account.home
    for folder in "granted", "private", "data/store/drafts/job", "data/interpreters":
        (home / folder).mkdir(parents=True)
    (home / "data/store/drafts/link").symlink_to(home / "private")
    programs = each_account.binary.parent / "libexec"
    command = [programs / "hutch-builder", "keep", "--programs", programs, "--cgroups", "2"]
    command += ["--data-dir", home / "data", "--grant", home / "granted"]
    control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def start(*options):
        ours, builders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, builders:
            words = b"".join(os.fsencode(word) + b"\0" for word in options)
            socket.send_fds(control, [ORDER_START + words], [builders.fileno()])
            ours.settimeout(PATIENCE_S)
            notice = ours.recv(4096)
        (kind,) = struct.unpack_from("I", notice)
        assert kind in (NOTICE_UP, NOTICE_FAILED, NOTICE_NO_NAMESPACES)
        return None if kind == NOTICE_UP else notice.decode(errors="replace")

    with theirs:
        keeper = subprocess.Popen(
            [*CONTROL_ON_FD_3, *command], stdin=theirs, **each_account.credentials
        )
    with keeper, control:
        yield start


def test_the_keeper_shows_only_granted_paths(each_account, start_realm):
    home = each_account.home
    assert start_realm("--host-path", home / "granted") is None
    for path in home / "private", home / "granted/../private", home / "data", home, "":
        assert "has not let guests see" in start_realm("--host-path", path)
    for options in (
        ["--grant", home / "private", "--host-path", home / "private"],
        ["--layer", "", "--ca-file", home / "private"],
        ["--data-dir", home],
        ["--host-path"],
    ):
        assert "not a realm's" in start_realm(*options)


def test_the_keeper_opens_and_gives_away_only_folders_of_the_store(each_account, start_realm):
    home = each_account.home
    outside = [home, home / "private", home / "data/interpreters", home / "data/store"]
    owners = [path.stat().st_uid for path in outside]
    assert start_realm("--writable-folder", "drafts/job:/.draft") is None
    for source in home / "private", "../interpreters", "drafts/link", "drafts/..", ".", "":
        assert "to the guest" in start_realm("--writable-folder", f"{source}:/.draft")
        assert "in the store" in start_realm("--folder", f"{source}:/.draft")
        assert "in the store" in start_realm("--layer", "drafts/job", "--layer", source)
    for target in "/.hutch", "/.draft/../usr", "/", "":
        assert "not a folder for guests" in start_realm("--folder", f"drafts/job:{target}")
    assert [path.stat().st_uid for path in outside] == owners
