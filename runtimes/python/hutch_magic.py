"""The lines of a notebook that are not Python: !command, %pip and a few more."""

from __future__ import annotations

import importlib
import os
import re
import shlex
import site
import subprocess
import sys
from types import FrameType
from typing import Callable

import hutch_home

MAGIC_LINE = re.compile(
    r"(?P<head>[ \t]*(?:(?P<target>[\w.]+)[ \t]*=[ \t]*)?)"
    r"(?P<name>!|%%?[A-Za-z]\w*)(?P<text>(?:\\\n|.)*)"
)
PYTHON_TOKEN = re.compile(
    r"""
    \#.* | \\\n
    | \"\"\"(?:\\[\s\S]|[^\\])*?\"\"\" | '''(?:\\[\s\S]|[^\\])*?'''
    | "(?:\\[\s\S]|[^\\"\n])*" | '(?:\\[\s\S]|[^\\'\n])*'
    | (?P<open>[(\[{]) | (?P<close>[)\]}]) | (?P<end>\n)
    """,
    re.VERBOSE,
)
VARIABLE = re.compile(r"(?<![${])\{([A-Za-z_]\w*)\}")
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
# In a virtual environment pip refuses to replace a package from the home, since the new one would
# come later in sys.path. In a context it comes earlier. The current folder is no place for modules.
RUN_PIP = """
import sys
sys.path = [entry for entry in sys.path if entry]
import runpy, site
if site.ENABLE_USER_SITE:
    sys.base_prefix = sys.prefix
    sys.path.sort(key=lambda entry: entry.endswith("-packages") and entry != site.USER_SITE)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""


class UsageError(Exception):
    __module__ = "builtins"


def translate(source: str) -> str:
    """Makes each such line a call, and keeps every line's number."""
    pieces = []
    at = 0
    while at < len(source):
        magic = MAGIC_LINE.match(source, at)
        if not magic:
            end = _end_of_statement(source, at)
            pieces.append(source[at:end])
            at = end
            continue
        name = magic["name"]
        at = len(source) if name.startswith("%%") else magic.end()
        text = source[magic.start("text") : at]
        call = f"__hutch_magic__({name!r}, {text!r}, {bool(magic['target'])})"
        pieces.append(magic["head"] + call + "\n" * text.count("\n"))
    return "".join(pieces)


def _end_of_statement(source: str, start: int) -> int:
    depth = 0
    for token in PYTHON_TOKEN.finditer(source, start):
        depth += bool(token["open"]) - bool(token["close"])
        if token["end"] and depth <= 0:
            return token.end()
    return len(source)


def run(name: str, text: str, is_assigned: bool, caller: FrameType) -> object:
    if not name.startswith("%%"):
        known = {**caller.f_globals, **caller.f_locals}
        text = VARIABLE.sub(lambda found: str(known.get(found[1], found[0])), text).strip()
    if name == "!":
        caller.f_globals["_exit_code"], output = _call([SHELL, "-c", text], is_assigned)
        return output.splitlines() if is_assigned else None
    if name not in MAGICS:
        raise UsageError(f"{name} is unknown; a context has !command, {', '.join(MAGICS)}")
    return MAGICS[name](text)


def _call(command: list[str], captures: bool = False, **variables: str) -> tuple[int, str]:
    sys.stdout.flush()
    # So that pip installs into the home, whichever way it is called.
    place = {"PIP_USER": "1"} if site.ENABLE_USER_SITE else {"PIP_PREFIX": site.getuserbase()}
    env = {**place, "PIP_BREAK_SYSTEM_PACKAGES": "1", **variables, **os.environ}
    try:
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE if captures else None)
    finally:
        hutch_home.add_user_packages()
        importlib.invalidate_caches()
    return done.returncode, (done.stdout or b"").decode(errors="replace")


def _pip(text: str) -> None:
    words = shlex.split(text.replace("\\\n", " "), comments=True)
    exit_code, _ = _call(
        [sys.executable, "-c", RUN_PIP, *words],
        PIP_DISABLE_PIP_VERSION_CHECK="1",
        PIP_NO_INPUT="1",
        PIP_NO_WARN_SCRIPT_LOCATION="0",  # pip reads this one backwards
        PIP_ROOT_USER_ACTION="ignore",
    )
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, shlex.join(["pip", *words]))


def _change_folder(text: str) -> None:
    os.chdir(os.path.expanduser(text.strip("'\"") or "~"))
    print(os.getcwd())


def _variable(text: str) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", text, maxsplit=1)
    if not value:
        return os.environ.get(name) if name else dict(os.environ)
    os.environ[name] = value[0]
    return None


def _script(text: str) -> None:
    exit_code, _ = _call([SHELL, "-c", text.partition("\n")[2]])
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, "%%bash")


MAGICS: dict[str, Callable[[str], object]] = {
    "%pip": _pip,
    "%cd": _change_folder,
    "%env": _variable,
    "%matplotlib": lambda _: None,  # figures are always inline
    "%%bash": _script,
}
