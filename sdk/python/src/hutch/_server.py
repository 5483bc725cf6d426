"""Finds the server, or starts a private one."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from ._http import Address, Exchange, connect_own_socket, parse_json
from ._modes import finish
from .errors import HutchError, NotInstalledError, UnavailableError

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 30
NOT_INSTALLED = (
    "no Hutch server is up, and `hutch` is not installed. Run `make` in a checkout of Hutch, then "
    "add its build folder to PATH or set HUTCH_BINARY to build/hutch; or set HUTCH_URL to a server"
)


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _local_address() -> Address | None:
    if sys.platform != "linux":
        return None
    data_home = _variable("XDG_DATA_HOME") or ""
    if not data_home.startswith("/"):
        data_home = os.path.expanduser("~/.local/share")
    path = str(Path(_variable("HUTCH_DATA_DIR") or f"{data_home}/hutch", "hutch.sock").absolute())
    try:
        connect_own_socket(path).close()
    except OSError:
        return None
    return Address(socket_path=path)


async def _serves_url(local: Address, url: str) -> bool:
    with contextlib.closing(Exchange(local, blocking=True)) as exchange:
        await exchange.send("GET", "/v1/status", {}, b"")
        own: str = parse_json(await exchange.read_all())["url"]
    port = own.rpartition(":")[2]
    return url.removesuffix("/") in (own, f"http://localhost:{port}", f"http://127.0.0.1:{port}")


def _stop(process: subprocess.Popen[bytes], owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        return
    # The signal is for when a fork of this program still holds the pipe.
    process.terminate()
    try:
        process.communicate(timeout=STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Server:
    """Its methods block, and any thread may call them."""

    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._url = url or _variable("HUTCH_URL")
        self._key = api_key or _variable("HUTCH_API_KEY")
        self._lock = threading.Lock()
        self._closed = False
        self._stop_private: Callable[[], object] | None = None
        self.address: Address | None = None
        self.may_be_private = True

    @property
    def is_private(self) -> bool:
        return self._stop_private is not None

    def find(self) -> Address:
        with self._lock:
            if self._closed:
                raise HutchError("the client is closed")
            self.address = self.address or self._choose()
            return self.address

    def close(self) -> None:
        with self._lock:
            self._closed, self.address = True, None
            if self._stop_private:
                self._stop_private()

    def _choose(self) -> Address:
        # The stored key is never read, so a squatter on the port cannot get it.
        if not self._url:
            return _local_address() or self._start_private()
        local = None if self._key else _local_address()
        if local and finish(_serves_url(local, self._url)):
            return local
        return Address.of_url(self._url, self._key)

    def _start_private(self) -> Address:
        if not self.may_be_private:
            raise UnavailableError("its server is down; start it again")
        binary = shutil.which(_variable("HUTCH_BINARY") or "hutch")
        if not binary:
            raise NotInstalledError(NOT_INSTALLED)
        pipe = subprocess.PIPE
        try:
            command = [binary, "serve", "--private"]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise UnavailableError(f"cannot start {binary}: {error}") from error
        assert process.stdout and process.stderr
        self._stop_private = weakref.finalize(self, _stop, process, os.getpid())
        impatience = threading.Timer(START_TIMEOUT_S, process.kill)
        impatience.start()
        try:
            if path := process.stdout.readline().removesuffix(b"\n"):
                return Address(socket_path=os.fsdecode(path))
            why = process.stderr.read().decode(errors="replace").strip()
        finally:
            impatience.cancel()
        self._stop_private()
        raise UnavailableError(f"a private server did not start: {why or 'it gave no reason'}")
