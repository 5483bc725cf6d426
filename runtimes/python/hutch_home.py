"""Fits a context to the sandbox around it: its variables, its folder, and packages in its home."""

from __future__ import annotations

import os
import site
import sys
from importlib.machinery import PathFinder, all_suffixes

from hutch_channel import CHANNEL_FD
from hutch_imports import RUNTIME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Opening(TypedDict):
        folder: str
        env: dict[str, str]


def settle_fork(opening: Opening) -> None:
    """Execs a fresh interpreter instead, if that would load anything else than the template did."""
    os.environ.clear()
    os.environ.update(opening["env"])
    try:
        os.chdir(opening["folder"])
    except OSError:
        os._exit(1)  # the server tries an exec next, which can say what is wrong
    if process := sys.modules.get("multiprocessing.process"):
        vars(process)["ORIGINAL_DIR"] = os.getcwd()
    site.USER_BASE = site.USER_SITE = None
    sys.path_importer_cache.clear()
    packages = site.getusersitepackages()
    if _shadows(".") or _shadows(packages) or _changes_start_up(packages):
        os.set_inheritable(CHANNEL_FD, True)
        os.execv(sys.executable, [sys.executable, f"{RUNTIME}/hutch_guest.py", "--context"])
    add_user_packages()


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _shadows(folder: str) -> bool:
    for entry in _entries(folder):
        stem, dot, suffix = entry.partition(".")
        if stem in sys.modules and stem not in sys.builtin_module_names:
            is_package = not dot and os.path.exists(f"{folder}/{entry}/__init__.py")
            if is_package or dot + suffix in all_suffixes():
                return True
    return False


def _changes_start_up(packages: str) -> bool:
    if any(name.endswith(".pth") or name == "usercustomize.py" for name in _entries(packages)):
        return True
    settings = ("matplotlibrc", os.path.expanduser("~/.config/matplotlib/matplotlibrc"))
    return "matplotlib" in sys.modules and any(map(os.path.exists, settings))


def prefer_user_packages() -> None:
    """In a virtual environment Python puts the home's packages last, where they replace nothing."""
    packages = site.getusersitepackages()
    if sys.prefix != sys.base_prefix and packages in sys.path:
        sys.path.remove(packages)
        _insert_before_installed(packages)


def _insert_before_installed(packages: str) -> None:
    is_installed = [entry.endswith("-packages") for entry in sys.path]
    sys.path.insert(is_installed.index(True) if any(is_installed) else len(sys.path), packages)


def add_user_packages() -> None:
    """Python looks for the home's packages only as it starts, when there may have been none."""
    packages = site.getusersitepackages()
    if packages in sys.path or not os.path.isdir(packages):
        return
    _insert_before_installed(packages)
    site.addsitedir(packages)
    PathFinder.invalidate_caches()
