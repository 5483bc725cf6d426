#!/usr/bin/env bash
# Puts Wasmtime, and CPython compiled for it, into the folder given, for `hutch setup wasm`.
set -euo pipefail

programs=$(realpath "$(dirname "$0")")
readonly programs
# WASM_FOLDER in isolation.h
readonly installation=$1/1 draft=$1/draft
readonly snapshots_kept=4

die() {
    echo "hutch: $*" >&2
    exit 1
}

take_step() (
    cd "$2" && exec "$programs/hutch-wasm" "$1" "$programs"
)

# Debian's python3 has no pip until a virtual environment gives it one.
# A plain -m would run a pip.py of the current folder, and -I would hide a pip of the user's own.
find_pip() {
    pip=(python3 -c 'import sys; sys.path = [each for each in sys.path if each]
import runpy; runpy.run_module("pip", run_name="__main__", alter_sys=True)')
    ! "${pip[@]}" --version &>/dev/null || return 0
    pip=("$draft/wheels/venv/bin/python" -I -m pip)
    python3 -I -m venv "$draft/wheels/venv" &>/dev/null ||
        die "setting up wasm needs python3 with pip; install python3-pip and try again"
}

install() {
    command -v zstd >/dev/null || die "setting up wasm needs zstd; install it and try again"
    rm -rf "$draft"
    mkdir -p "$draft/wheels"
    trap 'rm -rf "$draft"' EXIT
    find_pip
    echo "Fetching Wasmtime and CPython for WebAssembly, about 25 MB" >&2
    "${pip[@]}" download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
        --require-hashes --requirement "$programs/wasm-requirements.txt" --dest "$draft/wheels" ||
        die "pip cannot fetch them. Offline, name a folder with both wheels in PIP_FIND_LINKS"
    python3 -I "$programs/unpack_wasm.py" "$draft"
    echo "Compiling them for this processor, which takes about half a minute" >&2
    take_step compile "$draft"
    take_step pack "$draft"
    rm -r "${draft:?}"/{wheels,usr,*.wasm}
    chmod -R a+rX,go-w "$draft"
    rm -rf "$installation"
    mv "$draft" "$installation"
}

# Compiled code suits only processors that have what this one had, so a failure starts afresh.
if ! snapshot=$(take_step snapshot "$installation" 2>/dev/null); then
    install
    snapshot=$(take_step snapshot "$installation")
fi

# Each build of Hutch's runtime has its own, and several builds may share the folder.
touch "$installation/$snapshot"
find "$installation" -name '*.snapshot' -printf '%T@ %p\0' | sort -zrn |
    tail -zn "+$((snapshots_kept + 1))" | cut -zd ' ' -f 2- | xargs -0r rm --
