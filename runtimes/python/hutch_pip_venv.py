"""The folder that an installation fills."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import py_compile
import shutil
import site
import stat
import sys
import sysconfig

TARGET = "/.packages/python"
PREVIOUS = "/.previous"
# /tmp counts as memory.
SCRATCH = f"{TARGET}/.scratch"
PYTHON = f"{TARGET}/bin/python3"
SITE = sysconfig.get_path(
    "purelib",
    "posix_venv" if "posix_venv" in sysconfig.get_scheme_names() else "posix_prefix",
    {"base": TARGET, "platbase": TARGET},
)
FICLONE = 0x40049409
HOME_HOOK = "hutch_pip_home"
PIP_LAUNCHER = f'#!{PYTHON}\nimport runpy\nrunpy.run_module("pip", run_name="__main__")\n'


def interpreter_identity() -> list[str]:
    return [sys.prefix, sys.base_prefix, sysconfig.get_config_var("SOABI") or sys.version]


def base_paths() -> list[str]:
    """Where the interpreter finds packages by itself."""
    return [path for path in sys.path[1:] if os.path.isdir(path)]


def copy_previous() -> None:
    for folder, folders, files in os.walk(PREVIOUS):
        for name in folders + files:
            source = f"{folder}/{name}"
            copy = TARGET + source[len(PREVIOUS) :]
            mode = os.lstat(source).st_mode
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(source), copy)
            elif stat.S_ISDIR(mode):
                os.mkdir(copy)
            elif stat.S_ISREG(mode):
                _copy_file(source, copy)


def _copy_file(source: str, copy: str) -> None:
    try:
        with open(source, "rb") as old, open(copy, "wb") as new:
            fcntl.ioctl(new, FICLONE, old.fileno())
    except OSError:
        shutil.copyfile(source, copy)
    # Bytecode is valid only while its source keeps its time.
    shutil.copystat(source, copy)


def create() -> None:
    for folder in (SITE, SCRATCH, f"{TARGET}/bin"):
        os.makedirs(folder, exist_ok=True)
    if not os.path.lexists(f"{TARGET}/lib64"):
        os.symlink("lib", f"{TARGET}/lib64")


def create_launchers() -> None:
    """Each time anew, since a package may bring files that would redirect Python or pip."""
    settings = [f"{TARGET}/bin/pyvenv.cfg", f"{TARGET}/pip.conf"]
    for path in [*settings, *glob.glob(f"{TARGET}/bin/*._pth")]:
        _remove(path)
    real = os.path.realpath(sys.executable)
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        _remove(f"{TARGET}/bin/{name}")
        os.symlink(real, f"{TARGET}/bin/{name}")

    in_venv = sys.prefix != sys.base_prefix
    replace_file(
        "pyvenv.cfg",
        f"home = {getattr(sys, '_home', None) or os.path.dirname(real)}\n"
        f"include-system-site-packages = {str(_sees_system()).lower()}\n"
        f"version = {sys.version.split()[0]}\n",
    )
    if in_venv:
        folders = filter(os.path.isdir, site.getsitepackages([sys.prefix]))
        replace_file(
            f"{os.path.relpath(SITE, TARGET)}/zz_hutch_base.pth",
            "".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders),
        )


def _sees_system() -> bool:
    """Otherwise Python ignores the home's packages too."""
    return sys.prefix == sys.base_prefix or sys.base_prefix in site.PREFIXES


def admit_home_packages(has_pip: bool) -> None:
    """Lets a guest's pip see these packages, and replace them from its home."""
    if not _sees_system():
        return
    folder = os.path.relpath(SITE, TARGET)
    with open(f"{os.path.dirname(__file__)}/{HOME_HOOK}.py", encoding="utf-8") as source:
        replace_file(f"{folder}/{HOME_HOOK}.py", source.read())
    py_compile.compile(f"{SITE}/{HOME_HOOK}.py")
    replace_file(f"{folder}/{HOME_HOOK}.pth", f"import {HOME_HOOK}\n")
    for name in ("bin/pip", "bin/pip3"):
        if has_pip and not os.path.lexists(f"{TARGET}/{name}"):
            replace_file(name, PIP_LAUNCHER)
            os.chmod(f"{TARGET}/{name}", 0o755)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def replace_file(name: str, text: str) -> None:
    _remove(f"{TARGET}/{name}")
    with open(f"{TARGET}/{name}", "w", encoding="utf-8") as file:
        file.write(text)


def publish() -> None:
    """Later guests are other users. They get plain files, folders and links, all readable."""
    for folder, folders, files in os.walk(TARGET):
        for name in folders + files:
            path = f"{folder}/{name}"
            status = os.lstat(path)
            if (status.st_uid, status.st_gid) != (os.getuid(), os.getgid()):
                os.lchown(path, os.getuid(), os.getgid())
            if stat.S_ISDIR(status.st_mode):
                os.chmod(path, 0o755)
            elif stat.S_ISREG(status.st_mode):
                os.chmod(path, 0o755 if status.st_mode & 0o111 else 0o644)
            elif not stat.S_ISLNK(status.st_mode):
                os.unlink(path)
