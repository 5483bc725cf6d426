"""Says so when a program has failed for want of something that wasm isolation lacks."""

from __future__ import annotations

import json
import os
import re
import sys

from hutch_channel import FRAME_ERROR, Channel

MISSING = r"No module named '(?:{})'"
NO_CALL = r"module '(?:os|posix|signal)' has no attribute '(?:{})\w*'"
# What wasm cannot do, and how a traceback shows that it was wanted.
LACKS = {
    "start processes": [
        "wasi does not support processes",
        MISSING.format("_multiprocessing|_posixsubprocess|_posixshmem"),
        NO_CALL.format("fork|system|exec|spawn|posix_spawn|popen|wait|kill"),
    ],
    "start threads": ["can't start new thread"],
    "serve TLS": ["wasm has no TLS server"],
    "read an encrypted key": ["wasm reads no encrypted TLS key"],
    "use TLS on a host without OpenSSL 3": ["Not supported: '/dev/tls'"],
    "use UDP, IPv6 or Unix sockets": [
        "(?:Protocol|Address family) not supported",
        "module 'socket' has no attribute 'AF_UNIX'",
    ],
    "use signals or timers": [NO_CALL.format("alarm|setitimer|pause|pthread_")],
    "call C libraries (ctypes)": [MISSING.format("_ctypes")],
}
MISSING_MODULE = re.compile(
    r"No module named '([\w.]+)'|cannot import name '(\w+)' from .*?'([\w.]+)'"
)


class ExplainingChannel(Channel):
    ran_out_of_memory = False
    explanation = ""

    def add(self, frame_type: int, text: str) -> None:
        super().add(frame_type, self._explain(text) if frame_type == FRAME_ERROR else text)

    def _explain(self, text: str) -> str:
        report = json.loads(text)
        self.ran_out_of_memory = report["type"] == "MemoryError"
        lack = _find_lack(report["traceback"] or "")
        if not lack:
            return text
        self.explanation = f"isolation: wasm cannot {lack}; native and gvisor can"
        message = f"{report['message']}\n{self.explanation}"
        # The flag holds back the advice to install a package.
        return json.dumps({**report, "message": message, "package_is_present": True})


def _find_lack(traceback: str) -> str | None:
    # Only the exceptions' own lines, since the indented ones quote the program.
    said = "\n".join(line for line in traceback.splitlines() if not line.startswith("  "))
    for lack, signs in LACKS.items():
        if re.search("|".join(signs), said):
            return lack
    for whole, name, package in MISSING_MODULE.findall(said):
        module = whole or f"{package}.{name}"
        if sys.version_info >= (3, 10) and whole in sys.stdlib_module_names:
            return f"import the standard module {whole.lstrip('_')}"
        if _is_compiled(module):
            return f"load compiled extensions, such as {module}"
    return None


def _is_compiled(module: str) -> bool:
    *packages, name = module.split(".")
    folders = (os.path.join(root, *packages) for root in sys.path)
    return any(
        file.partition(".")[0] == name and file.endswith(".so")
        for folder in filter(os.path.isdir, folders)
        for file in os.listdir(folder)
    )
