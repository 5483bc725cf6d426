"""The sandboxes that are compared, each as a target for the load client."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from servers import BenchError, Server, serve
from workloads import BASELINE_ENVIRONMENT, Workload, cold_command

SYSTEM_FOLDERS = ["/usr", "/bin", "/lib", "/lib64", "/etc"]


@dataclass(frozen=True)
class Target:
    """The end of the load client's command line, and its whole environment."""

    words: list[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class Host:
    binary: Path
    hutch: Server
    interpreters: dict[str, str]
    scratch: Path

    def readable_folders(self) -> list[str]:
        """The system, and the prefix of any interpreter that is installed outside it."""
        folders = {folder for folder in SYSTEM_FOLDERS if os.path.exists(folder)}
        for path in map(Path, filter(None, self.interpreters.values())):
            folders |= {str(path.parent.parent), str(path.resolve().parent.parent)}
        return sorted(folders - {"/"})

    def cold_target(self, wrapper: list[str], workload: Workload) -> Target:
        interpreter = self.interpreters[workload.language]
        command = cold_command(interpreter, workload.language, workload.code)
        return Target(["exec", *wrapper, *command], BASELINE_ENVIRONMENT)


def http_target(server: Server, workload: Workload) -> Target:
    words = ["http", str(server.port), workload.language, workload.code]
    return Target(words, {"HUTCH_API_KEY": server.key})


def find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise BenchError(f"{name} is not installed")
    return path


@contextmanager
def hutch(host: Host, workload: Workload) -> Iterator[Target]:
    yield http_target(host.hutch, workload)


def bubblewrap_words(host: Host) -> list[str]:
    wrapper = [find_program("bwrap"), "--unshare-all", "--die-with-parent", "--new-session"]
    wrapper += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/tmp"]
    for folder in host.readable_folders():
        if folder in SYSTEM_FOLDERS and os.path.islink(folder):
            wrapper += ["--symlink", os.readlink(folder), folder]
        else:
            wrapper += ["--ro-bind", folder, folder]
    return wrapper


@contextmanager
def bubblewrap(host: Host, workload: Workload) -> Iterator[Target]:
    yield host.cold_target(bubblewrap_words(host), workload)


@contextmanager
def runsc(host: Host, workload: Workload) -> Iterator[Target]:
    wrapper = [find_program("runsc"), "--network=none", "--ignore-cgroups"]
    wrapper.append(f"--root={host.scratch / 'runsc'}")
    if os.geteuid() != 0:
        wrapper.append("--rootless")
    yield host.cold_target([*wrapper, "do"], workload)


@contextmanager
def sandlock(host: Host, workload: Workload) -> Iterator[Target]:
    settings = {
        "interpreters": host.interpreters,
        "readable": [*host.readable_folders(), "/proc", "/dev"],
    }
    script = Path(__file__).with_name("sandlock_server.py")
    command = [sys.executable, str(script), json.dumps(settings)]
    with serve(command, host.scratch / "sandlock.log") as server:
        yield http_target(server, workload)


PEERS: dict[str, Callable[[Host, Workload], AbstractContextManager[Target]]] = {
    "hutch": hutch,
    "bubblewrap": bubblewrap,
    "runsc": runsc,
    "sandlock": sandlock,
}
