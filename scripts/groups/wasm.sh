# shellcheck shell=bash
# What `hutch setup wasm` needs. The tests run that themselves, since it takes a built Hutch.

wasm_needs() {
    need "has zstd" "zstd" "zstd"
    need "has_pip" "python3-pip" "python=3.11 pip"
}
