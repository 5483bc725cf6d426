"""Boots Debian's stock kernel under QEMU's software emulation, and runs a command there.

    scripts/setup.sh vm
    python3 tests/e2e/vm.py build/hutch doctor
    python3 tests/e2e/vm.py .tools/venv/bin/pytest tests/e2e/test_limits.py -k 'memory and user'

The machine has cgroup v2 and no network. By default its root is in memory, with the host's /usr,
/etc and checkout read-only at their own paths, and an empty ext4 on /tmp. Of the host's files it
can write only one folder, which it sees as /scratch.
"""

import argparse
import contextlib
import lzma
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import BINARY, IS_ROOT, REPOSITORY, guest_node, guest_python

TOOLS = (REPOSITORY / ".tools").resolve()
KERNEL = Path(os.environ.get("HUTCH_VM_KERNEL", TOOLS / "vm/kernel"))
BUSYBOX = TOOLS / "vm/busybox"
VIRTIOFSD = "/usr/lib/qemu/virtiofsd"
MODULES = ["virtio_pci", "virtio_blk", "virtiofs", "overlay", "tun"]
KERNEL_ARGUMENTS = [
    "console=ttyS0 loglevel=3 panic=-1",
    # These only spare the emulator work. CPU feature 112 is fast string instructions.
    "mitigations=off cryptomgr.notests no_timer_check init_on_alloc=0 clearcpuid=112",
]
STATUS_FILE = ".vm-status"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


@dataclass
class Outcome:
    status: int | None  # the command's; None under an init, or if it never ended
    console: str


def make_disk(path, size_mb, *mkfs):
    """A sparse image, formatted by the command `mkfs`."""
    with open(path, "wb") as image:
        image.truncate(size_mb << 20)
    subprocess.run([*map(str, mkfs), path], check=True)
    return path


def modules_in_order(names):
    """Maps each name, after those that it depends on, to its code. Built-in ones are left out."""
    paths = {path.name.split(".")[0].replace("-", "_"): path for path in KERNEL.rglob("*.ko*")}
    ordered = {}

    def add(name):
        if name in paths and name not in ordered:
            code = paths[name].read_bytes()
            code = lzma.decompress(code) if paths[name].suffix == ".xz" else code
            needs = re.search(rb"\0depends=([^\0]*)", code)[1].decode()
            for needed in needs.replace("-", "_").split(","):
                add(needed)
            ordered[name] = code

    for name in names:
        add(name)
    return ordered


def command_script(command, env):
    variables = {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", "TERM": "dumb"}
    variables |= {"HUTCH_TEST_CGROUP": "/sys/fs/cgroup", "HUTCH_BINARY": BINARY, **env}
    words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]
    return f"""
        cd {shlex.quote(str(REPOSITORY))} 2>/dev/null
        {shlex.join(map(str, words))} </dev/null
        echo $? >/scratch/{STATUS_FILE}
        /run/busybox stty sane # waits for the console's last bytes
        /run/busybox poweroff -nf
    """


def make_initramfs(folder, texts, modules):
    tree = folder / "initramfs"
    (tree / "modules").mkdir(parents=True)
    shutil.copy(BUSYBOX, tree)
    Path(shutil.copy(Path(__file__).with_name("vm_init.sh"), tree / "init")).chmod(0o755)
    for name, text in texts.items():
        (tree / name).write_text(text)
    for number, (name, code) in enumerate(modules_in_order(modules).items()):
        (tree / f"modules/{number:02}-{name}.ko").write_bytes(code)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    archive = folder / "initramfs.cpio"
    pack = [BUSYBOX, "cpio", "-o", "-H", "newc", "-F", archive]
    subprocess.run(pack, input=names, text=True, cwd=tree, check=True, capture_output=True)
    return archive


def host_folders():
    """What the host's programs, Hutch and the tests need."""
    interpreters = [Path(path).resolve().parents[1] for path in (guest_python(), guest_node())]
    return [Path("/usr"), Path("/etc"), REPOSITORY, TOOLS, BINARY.parent, *interpreters]


def outermost(folders):
    paths = {Path(folder).resolve() for folder in folders}
    return sorted(path for path in paths if not paths & set(path.parents))


@contextlib.contextmanager
def sharing(folder, tag, work, writable=False):
    """Serves a folder over virtiofs, and yields QEMU's options for it.

    It is the daemon's own mount that is read-only, so the machine's root cannot undo that.
    """
    view, address, complaints = work / tag, work / f"{tag}.sock", work / f"{tag}.log"
    view.mkdir()
    script = 'mount --bind -o "$1" "$2" "$3" && shift 3 && exec "$@"'
    become_root = [] if IS_ROOT else ["--map-auto", "--map-root-user"]
    options = f"source={view},cache={'auto' if writable else 'always'},log_level=err"
    with socket.socket(socket.AF_UNIX) as listener, open(complaints, "w") as log:
        listener.bind(str(address))
        listener.listen()
        daemon = subprocess.Popen(
            ["unshare", *become_root, "--mount", "--pid", "--kill-child", "--mount-proc"]
            + ["sh", "-c", script, "sh", "rw" if writable else "ro", folder, view]
            + [VIRTIOFSD, f"--fd={listener.fileno()}", "--thread-pool-size=0", "-o", options],
            pass_fds=[listener.fileno()],
            stderr=log,
        )
    try:
        yield [
            *("-chardev", f"socket,id={tag},path={address}"),
            *("-device", f"vhost-user-fs-pci,chardev={tag},tag={tag}"),
        ]
    finally:
        daemon.kill()
        daemon.wait()
        # It takes every shutdown for an error.
        sys.stderr.write(re.sub(r"virtio_loop: Unexpected poll.*\n", "", complaints.read_text()))


def emulator(memory_mb, cpus, counted_clock, kernel_arguments):
    kernels = sorted(KERNEL.glob("boot/vmlinuz-*"))
    assert kernels, f"{KERNEL} holds no kernel: run `scripts/setup.sh vm`"
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"),
        *("-display", "none", "-nic", "none", "-serial", "stdio"),
        *("-machine", "q35,memory-backend=memory,sata=off", "-accel", "tcg", "-smp", str(cpus)),
        # Without AVX, which is slow to emulate.
        *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"),
        *("-m", str(memory_mb)),
        *("-object", f"memory-backend-memfd,id=memory,size={memory_mb}M,share=on"),
        *(["-icount", "shift=0"] if counted_clock else []),
        *("-kernel", kernels[-1], "-append", " ".join([*KERNEL_ARGUMENTS, *kernel_arguments])),
    ]


def boot(
    command=(),
    *,
    env=None,
    root=None,
    init=None,
    shares=(),
    scratch=None,
    disks=(),
    modules=(),
    kernel_arguments=(),
    memory_mb=2048,
    cpus=1,
    counted_clock=True,
    timeout_s=None,
    echo=False,
):
    """Runs `command` as root, or else the program `init` until it powers the machine off.

    root: a folder or an ext4 image to use instead of the host's programs. Writes to it are lost.
    shares: more folders of the host's, read-only at their own paths.
    scratch: the folder to show as /scratch.
    disks: images to show as /dev/vdb and onwards. Writes to them are lost.
    modules: to load besides MODULES. The machine cannot load any by itself.
    counted_clock: an instruction takes a nanosecond of the machine's time, so that its time limits
        hold however slow or busy the host is.
    echo: print the console as it goes, and do not keep it.
    """
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hutch-vm-")))
        if scratch is None:
            (scratch := work / "files").mkdir()
        status = Path(scratch, STATUS_FILE)
        status.unlink(missing_ok=True)
        kind = "host" if root is None else "folder" if Path(root).is_dir() else "image"
        shares = outermost([*shares, *(host_folders() if kind == "host" else [])])
        texts = {
            "plan": f"root={kind} init={shlex.quote(str(init or ''))}\n",
            "shares": "".join(f"{path}\n" for path in shares),
            "command": command_script(command, env or {}),
        }
        words = emulator(memory_mb, cpus, counted_clock, kernel_arguments)
        words += ["-initrd", make_initramfs(work, texts, [*MODULES, *modules])]

        words += stack.enter_context(sharing(scratch, "scratch", work, writable=True))
        for number, folder in enumerate(shares):
            words += stack.enter_context(sharing(folder, f"share{number}", work))
        if kind == "folder":
            words += stack.enter_context(sharing(root, "root", work))
        ext4 = ["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal"]
        first = root if kind == "image" else make_disk(work / "tmp.img", 8192, *ext4)
        for image in first, *disks:
            words += ["-drive", f"file={image},format=raw,if=virtio,snapshot=on"]

        console = work / "console"
        with open(console, "wb") as log, contextlib.suppress(subprocess.TimeoutExpired):
            streams = {} if echo else {"stdout": log, "stderr": log}
            subprocess.run(words, stdin=subprocess.DEVNULL, timeout=timeout_s, **streams)
        return Outcome(
            int(status.read_text()) if status.exists() else None,
            console.read_text(errors="replace"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", help="a folder or an ext4 image, instead of the host's programs")
    parser.add_argument("--init", help="a program of that root to run as process 1")
    parser.add_argument("--scratch", help="the folder to show as /scratch")
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--real-clock", dest="counted_clock", action="store_false")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if bool(options.command) == bool(options.init):
        parser.error("give either a command or --init")
    status = boot(**vars(options), echo=True).status
    return 0 if options.init else 125 if status is None else status


if __name__ == "__main__":
    sys.exit(main())
