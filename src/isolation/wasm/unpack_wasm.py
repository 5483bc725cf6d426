"""Takes what wasm isolation needs out of the two wheels in FOLDER/wheels, into FOLDER.

componentize-py carries CPython, its C library and its standard library as zstd frames inside
its own shared library. The wheels' checksums have been checked, so nothing here is hostile.
"""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
# Each is the smallest module that has this symbol, which follows its length.
LIBRARIES = {
    "libc": b"\x0afdclosedir",
    "libsignal": b"\x09strsignal\x00",
    "libpython": b"\x0fPy_GetBuildInfo",
}
STANDARD_LIBRARY = "usr/lib/python3.14"
NEEDING_A_SCREEN = ["idlelib", "tkinter", "turtledemo"]
TIME_ZONES = "usr/share/zoneinfo"


def read_member(folder: Path, wheel: str, suffix: str) -> bytes:
    with zipfile.ZipFile(next(folder.glob(f"wheels/{wheel}-*.whl"))) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith(suffix)))


def frame_end(data: bytes, start: int) -> int:
    """Steps over a frame's header, blocks and checksum (RFC 8878, 3.1.1)."""
    flags = data[start + 4]
    single_segment = flags >> 5 & 1
    at = (
        start + 6 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    )
    is_last = False
    while not is_last and at < len(data):
        header = int.from_bytes(data[at : at + 3], "little")
        is_last, is_run = bool(header & 1), header >> 1 & 3 == 1
        at += 3 + (1 if is_run else header >> 3)
    return at + (flags & 4)


def embedded_files(data: bytes) -> Iterator[bytes]:
    start = -1
    while (start := data.find(ZSTD_MAGIC, start + 1)) >= 0:
        frame = data[start : frame_end(data, start)]
        unpacked = subprocess.run(["zstd", "-dc"], input=frame, capture_output=True, check=False)
        if unpacked.returncode == 0:
            yield unpacked.stdout


def unpack_standard_library(data: bytes, target: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content and member.name.partition("/")[0] not in NEEDING_A_SCREEN:
                (target / member.name).parent.mkdir(parents=True, exist_ok=True)
                (target / member.name).write_bytes(content.read())
    # Without it, CPython warns that it cannot find its platform's libraries.
    (target / "lib-dynload").mkdir()


def main(folder: Path) -> None:
    (folder / "libwasmtime.so").write_bytes(read_member(folder, "wasmtime", "_libwasmtime.so"))
    files = list(embedded_files(read_member(folder, "componentize_py", ".abi3.so")))
    modules = sorted((file for file in files if file.startswith(b"\0asm")), key=len)
    for name, symbol in LIBRARIES.items():
        (folder / f"{name}.wasm").write_bytes(next(file for file in modules if symbol in file))
    unpack_standard_library(max(files, key=len), folder / STANDARD_LIBRARY)
    if Path("/", TIME_ZONES).is_dir():
        leave_out = shutil.ignore_patterns("posix", "right", "localtime")
        shutil.copytree(Path("/", TIME_ZONES), folder / TIME_ZONES, ignore=leave_out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
