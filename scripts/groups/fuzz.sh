# shellcheck shell=bash
# libFuzzer, with the compiler that it belongs to, and schemathesis.

has_libfuzzer() {
    compgen -G "$(clang-14 -print-runtime-dir)/libclang_rt.fuzzer*.a"
}

fuzz_needs() {
    need "has_libfuzzer" "clang-14 libclang-rt-14-dev" ""
    need "has llvm-symbolizer-14" "llvm-14" ""
}

fuzz_install() {
    install_python_client schemathesis
}
