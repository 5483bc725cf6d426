#!/usr/bin/env python3
"""Shows where the whole machine's CPU time goes under sustained load. Needs root and perf."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from options import new_parser
from peers import find_program, http_target
from report import table
from rows import report_text
from servers import BUILD, Server, serve_hutch
from workloads import WORKLOADS, Workload

SAMPLES_PER_SECOND = 1999
# A sample goes to the first row that matches its process's name and its stack.
PARTS = {
    "The network namespace: making and freeing": r"copy_net_ns|cleanup_net|dev_change_flags",
    "Cgroups": r"cgroup_(mk|rm)dir|css_\w+_work|kernfs_",
    "Other namespaces, and mounts": r"sys_unshare|sys_mount|cleanup_mnt|put_mnt_ns|free_ipc",
    "Seccomp, Landlock and capabilities": r"do_seccomp|landlock|sys_prctl",
    "The fork: copying page tables, and freeing them": r"^(python|node).*(dup_mmap|exit_mmap)",
    "The fork: page faults": r"^(python|node).*page_fault",
    "The fork: running, and the rest": r"^(python|node)",
    "The rest of the builder": r"^hutch-builder",
    "`init`": r"^hutch-init",
    "The server": r"^hutch\s",
    "The client, and other work of the kernel's": r"^(?!swapper)",
}


def profile(server: Server, workload: Workload, seconds: float, data: Path) -> list[str]:
    perf, target = find_program("perf"), http_target(server, workload)
    record = [perf, "record", "--quiet", "-a", "-g", f"-F{SAMPLES_PER_SECOND}", "-o", str(data)]
    load = [str(BUILD / "bench/hutch-load"), "8", str(seconds), "0", *target.words]
    figures = subprocess.check_output([*record, *load], env=target.environment, text=True)
    calls = int(re.findall(r'"calls":(\d+)', figures)[0])
    samples = subprocess.check_output([perf, "script", "-i", data, "-F", "comm,ip,sym"], text=True)
    counts = Counter(
        next((part for part, sign in PARTS.items() if re.search(sign, sample, re.DOTALL)), None)
        for sample in map(str.strip, samples.split("\n\n"))
    )
    each_ms = [counts[part] * 1e3 / SAMPLES_PER_SECOND / calls for part in PARTS]
    return [f"{ms:.1f}" for ms in (*each_ms, sum(each_ms))]


def benchmark(options: argparse.Namespace, scratch: Path) -> str:
    with serve_hutch(options.binary, scratch / "data") as server:
        server.settled_status()
        columns = [
            profile(server, workload, options.seconds, scratch / name)
            for name, workload in WORKLOADS.items()
        ]
    head = ["CPU ms for each run", *(workload.title for workload in WORKLOADS.values())]
    return table(head, zip([*PARTS, "The whole"], *columns, strict=True))


def main() -> int:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=5, help="length of each profile")
    options = parser.parse_args()
    return report_text("Where the CPU goes", lambda scratch: benchmark(options, scratch))


if __name__ == "__main__":
    sys.exit(main())
