"""Builds the programs of tests/fuzz, and runs their targets under libFuzzer."""

import fcntl
import os
import re
import subprocess
import sys

from harness import REPOSITORY

sys.path.append(str(REPOSITORY / "tests/fuzz"))
from seeds import FAULTS, TARGETS

BUILD = REPOSITORY / "build-fuzz"
COMPILER = "clang-14"
# Unoptimised code is built in a third of the time, which is most of what the short form costs.
OPTIONS = [
    *("-Dtests=true", "-Doptimization=0", "-Ddebug=false", "-Db_lundef=false"),
    "-Db_sanitize=address,undefined",
    "-Dc_args=-gline-tables-only -fsanitize=fuzzer-no-link,float-cast-overflow "
    # That check objects to NULL + 0, with which loops over empty arrays begin.
    "-fno-sanitize=pointer-overflow -fno-sanitize-recover=all -fno-sanitize-coverage=stack-depth",
]
LITERAL = re.compile(r'"((?:[^"\\\n%]|\\["\\]){2,40})"')
FUNCTION = re.compile(r"^(?:UN)?COVERED_FUNC: hits: \d+ edges: (\d+)/(\d+) \S+ (\S+):\d+$", re.M)


def build():
    BUILD.mkdir(exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (BUILD / "build.ninja").exists():
            runtime = subprocess.check_output([COMPILER, "-print-runtime-dir"], text=True).strip()
            command = ["meson", "setup", BUILD, REPOSITORY, *OPTIONS, f"-Dc_link_args=-L{runtime}"]
            subprocess.run(command, env=os.environ | {"CC": COMPILER}, check=True)
        subprocess.run(["ninja", "-C", BUILD, "fuzzers"], check=True)


def program(name):
    return BUILD / f"tests/fuzz/fuzz-{name}"


class Fuzzer:
    """One target, with its corpus and whatever it finds in a folder of its own."""

    def __init__(self, name, folder):
        self.name, self.folder, self.target = name, folder, TARGETS[name]
        matches = [sorted((REPOSITORY / "src").glob(each)) for each in self.target.sources]
        assert all(matches), f"{name} names a source that is gone"
        self.sources = {path for paths in matches for path in paths}
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        (folder / "seeds").mkdir(exist_ok=True)
        for number, seed in enumerate([*self.target.seeds, *FAULTS.get(name, [])]):
            (folder / f"seeds/{number}").write_bytes(seed)
        (folder / "dictionary").write_text("".join(f'"{word}"\n' for word in self.words()))

    def words(self):
        """The short strings of its sources, and values that are often mishandled."""
        text = "".join(path.read_text() for path in sorted(self.sources))
        words = {word for word in LITERAL.findall(re.sub("#include.*", "", text)) if word.isascii()}
        edges = r"null true [] {} \"\" \\u0000 \\ud800 -1 1e99 1e999 4294967296 ../ \x0a~"
        return sorted(words | set(edges.split()))

    def run(self, *options):
        """Returns libFuzzer's report. Each run begins by replaying the seeds and past faults."""
        command = [program(self.target.program), self.name, "corpus", "seeds", *options]
        command += ["-dict=dictionary", "-max_len=8192", "-timeout=60", "-close_fd_mask=3"]
        command += ["-len_control=50", "-mutate_depth=2"]
        # Looking for leaks after each input is slow. ASan still does as the program exits.
        command += ["-detect_leaks=0", "-print_final_stats=1", "-print_funcs=0", "-reload=0"]
        variables = {
            "ASAN_SYMBOLIZER_PATH": "/usr/bin/llvm-symbolizer-14",
            "ASAN_OPTIONS": "handle_abort=1:quarantine_size_mb=32",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True)
        report = done.stderr.decode(errors="replace")
        without_coverage = re.sub(r"^ *(UN)?COVERED_.*\n", "", report, flags=re.M)
        assert done.returncode == 0, f"in {self.folder}:\n{without_coverage[-8000:]}"
        return report

    def coverage(self, report):
        """Of its sources: functions entered, all functions, edges covered, and all edges."""
        counts = [
            (int(covered) > 0, 1, int(covered), int(total))
            for covered, total, path in FUNCTION.findall(report)
            if (BUILD / path).resolve() in self.sources
        ]
        return [sum(column) for column in zip(*counts, strict=True)]


def statistic(report, name):
    return int(re.search(rf"^stat::{name}: +(\d+)$", report, re.M)[1])
