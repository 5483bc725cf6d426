"""Sets wasm isolation up for the tests, and hosts that forbid user namespaces."""

import functools
import os
import shutil
import subprocess

from harness import BINARY, guest_python
from isolations import SETUP_DIR

# The limit is that of a new user namespace, so the machine's own stays as it is.
FORBIDDING = ["sh", "-ec", 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
WITHOUT_NAMESPACES = ["unshare", "--map-root-user", *FORBIDDING]
# The same for root, which Hutch refuses to stay, so that its namespace must have other users.
MAP_EVERY_ID = """
    (until [ "$(readlink /proc/$$/ns/user)" != "$(readlink /proc/self/ns/user)" ]; do :; done
     for map in gid_map uid_map; do echo 0 0 4294967295 >/proc/$$/$map; done) &
    exec unshare --user sh -c 'until grep -q 0 /proc/self/uid_map; do :; done; exec "$@"' sh "$@"
"""
ROOT_WITHOUT_NAMESPACES = ["sh", "-c", MAP_EVERY_ID, "sh", *FORBIDDING]


@functools.cache
def set_up_wasm():
    """Quick but for the first time, and `hutch setup` lets one worker in at once."""
    command = [BINARY, "setup", "wasm", "--no-trial", "--setup-dir", SETUP_DIR]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return SETUP_DIR


def share_wasm(account):
    """Puts the installation where the account's own set-up would have, wherever the checkout is."""

    def link(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)

    folder = account.home / "setup"
    shutil.copytree(set_up_wasm() / "wasm", folder / "wasm", copy_function=link)
    return folder


def refusing(*calls):
    """A wrapper under which those system calls fail, as under a container's or AppArmor's rules."""
    program = f"""if True:
        import ctypes, errno, os, sys
        seccomp = ctypes.CDLL("libseccomp.so.2")
        seccomp.seccomp_init.restype = ctypes.c_void_p
        rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
        for name in {calls!r}:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            assert seccomp.seccomp_rule_add(rules, 0x50000 | errno.EPERM, number, 0) == 0
        assert seccomp.seccomp_load(rules) == 0
        os.execv(sys.argv[1], sys.argv[1:])
    """
    return [guest_python(), "-c", program]
