"""Whether the start of a run grows with the size of its image."""

import io
import random
import re
import subprocess
import tarfile
from pathlib import Path
from typing import Any

from latency import Variant, median_latencies
from peers import Host, find_program
from report import Comparison
from servers import BenchError, Server, serve_hutch

DATA_DIR = "images"
FILE_SIZE = 16 << 10
FILES_PER_FOLDER = 100
# Of the small image's latency. A difference below this is taken for none.
NO_GROWTH = 0.1


def write_image(path: Path, filler_mib: int) -> str:
    """Writes a root with this machine's bash and that much filler, and describes it."""
    bash = find_program("bash")
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", bash], text=True))
    content = random.Random(0).randbytes(FILE_SIZE)
    with tarfile.open(path, "w", dereference=True) as image:
        for name in "bin/bash", "bin/sh":
            image.add(bash, name)
        for library in libraries:
            image.add(library)
        for number in range((filler_mib << 20) // FILE_SIZE):
            entry = tarfile.TarInfo(f"usr/share/filler/{number // FILES_PER_FOLDER}/{number}")
            entry.size = FILE_SIZE
            image.addfile(entry, io.BytesIO(content))
        files = len(image.getmembers())
    return f"{path.stat().st_size >> 20} MiB in {files:,} files"


def create_environment(host: Host, name: str, filler_mib: int) -> str:
    path = host.scratch / f"{name}.tar"
    description = write_image(path, filler_mib)
    command = [str(host.binary), "env", "create", name, "--image", str(path)]
    command += ["--data-dir", str(host.scratch / DATA_DIR)]
    outcome = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    path.unlink()
    if outcome.returncode != 0:
        raise BenchError(f"cannot import the {name} image: {outcome.stderr.strip()}")
    return description


def variant(server: Server, environment: str, on_demand: bool) -> Variant:
    def request(number: int) -> dict[str, Any]:
        run: dict[str, Any] = {"language": "bash", "code": f"echo {number}"}
        # No sandbox is kept ready for limits that have not been asked for before.
        limits = {"open_files": 100 + number % 3000} if on_demand else {}
        return run | {"environment": environment, "limits": limits}

    return Variant(server, request)


def measure_images(host: Host, seconds: float, large_mib: int) -> list[Comparison]:
    comparisons = []
    with serve_hutch(host.binary, host.scratch / DATA_DIR) as server:
        sizes = {"small": 0, "large": large_mib}
        described = {name: create_environment(host, name, mib) for name, mib in sizes.items()}
        for how, on_demand in ("sandbox ready", False), ("sandbox built on demand", True):
            variants = {name: variant(server, name, on_demand) for name in sizes}
            p50 = median_latencies(variants, seconds / 2)
            comparisons.append(
                Comparison.of_latency(
                    f"Image of {described['large']}, {how}",
                    p50["large"],
                    described["small"],
                    p50["small"],
                    NO_GROWTH * p50["small"],
                )
            )
    return comparisons
