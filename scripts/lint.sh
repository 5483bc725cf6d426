#!/usr/bin/env bash
# Usage: lint.sh [CHECK]...       (c_format, c_tidy, python, javascript, sdks, shell; default: all)
#        lint.sh format           rewrites the sources instead
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly python_bin=$tools/venv/bin node_bin=node_modules/.bin
readonly prettier_sources=(console/src console/build.mjs)
readonly wide_prettier_sources=(sdk/typescript/src tests/sdk/*.ts examples/sdk/*.ts deploy/nginx/*.js)

# Prints the project's files whose names match, each ended by a NUL.
sources() {
    find . \( -name '.?*' -o -name node_modules -o -path ./build -o -path './build-*' \) -prune \
        -o -type f -name "$1" -print0
}

check_c_format() { sources '*.[ch]' | xargs -0 clang-format --dry-run --Werror; }

check_c_tidy() {
    # The compile commands are gcc's, and clang does not know all of its options.
    sources '*.c' | xargs -0 -n 4 -P "$(nproc)" clang-tidy -p build --quiet \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-ignored-optimization-argument \
        --extra-arg=-Wno-error --extra-arg=-fno-caret-diagnostics
}

check_python() {
    local status=0
    "$python_bin/ruff" check --quiet . || status=1
    "$python_bin/ruff" format --quiet --diff . || status=1
    "$python_bin/mypy" --python-version 3.8 runtimes/python || status=1
    "$python_bin/mypy" bench examples/trainer.py scripts src/isolation/wasm || status=1
    return $status
}

check_javascript() {
    local status=0
    "$node_bin/eslint" --max-warnings 0 . || status=1
    "$node_bin/tsc" --project tsconfig.json || status=1
    "$node_bin/tsc" --project console || status=1
    "$node_bin/prettier" --log-level warn --check "${prettier_sources[@]}" || status=1
    "$node_bin/prettier" --log-level warn --check --print-width 100 "${wide_prettier_sources[@]}" ||
        status=1
    return $status
}

# Compilers and Roslyn's analysers run, with warnings as errors, when the tests build the SDKs.
check_sdks() {
    local status=0
    "$python_bin/mypy" --python-version 3.10 sdk/python/src/hutch examples/sdk/barn.py \
        examples/rollouts.py || status=1
    "$node_bin/tsc" --project sdk/typescript --noEmit || status=1
    scripts/maven.sh --offline --file sdk/jvm/lint checkstyle:check ktlint:check || status=1
    scripts/dotnet.sh format whitespace --folder --verify-no-changes \
        --include sdk/csharp tests/sdk examples/sdk || status=1
    return $status
}

check_shell() {
    sources '*.sh' | xargs -0 shellcheck -x --source-path=SCRIPTDIR .ci/run \
        deploy/completion/hutch.bash deploy/debian/{postinst,prerm,postrm}
}

format() {
    sources '*.[ch]' | xargs -0 clang-format -i
    "$python_bin/ruff" check --quiet --select I --fix .
    "$python_bin/ruff" format --quiet .
    "$node_bin/eslint" --fix .
    "$node_bin/prettier" --log-level warn --write "${prettier_sources[@]}"
    "$node_bin/prettier" --log-level warn --write --print-width 100 "${wide_prettier_sources[@]}"
}

if [[ $* == format ]]; then
    format
    exit
fi

(($#)) || set -- c_format python javascript sdks shell c_tidy
failed=()
for name; do
    declare -F "check_$name" >/dev/null || die "unknown check: $name"
    say "lint: $name"
    "check_$name" || failed+=("$name")
done
((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
