# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout and puts what set-up installed on PATH.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
readonly tools=$PWD/.tools
# `make install` names another, which outlasts the checkout.
readonly conda_prefix=${HUTCH_CONDA_PREFIX:-$tools/conda}

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

has() { command -v "$1" >/dev/null; }

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

use_conda_prefix() {
    [[ -d $conda_prefix/bin ]] || return 0
    [[ $PATH == "$conda_prefix/bin:"* ]] || export PATH=$conda_prefix/bin:$PATH
    if [[ -x $conda_prefix/bin/gcc ]]; then
        export CC=$conda_prefix/bin/gcc
        export PKG_CONFIG_PATH=$conda_prefix/lib/pkgconfig:$conda_prefix/share/pkgconfig
        # The rpath lets the binary run with no environment activated.
        export LDFLAGS="-Wl,-rpath,$conda_prefix/lib"
    fi
}

# Prints the path of the first python3 for which the expression is true. Isolated mode hides
# PYTHONPATH and the user's site folder, which a sandbox does not see either.
first_python() {
    local expression=$1 candidate
    shift
    for candidate; do
        "$candidate" -I -c "import sys
from importlib.util import find_spec
print(sys.executable) if $expression else sys.exit(1)" 2>/dev/null && return
    done
    return 1
}

guest_python() {
    first_python 'all(map(find_spec, ["numpy", "pandas", "matplotlib", "requests"]))' \
        python3 /usr/bin/python3
}

# The system's comes before PATH's, which may be in a home that a test's other user cannot read.
tools_python() {
    first_python 'sys.version_info >= (3, 11) and find_spec("ensurepip")' \
        /usr/bin/python3 python3
}

guest_node() {
    node -e 'if (parseInt(process.versions.node) < 18) process.exit(1);
        console.log(process.execPath)' 2>/dev/null
}

# Debian keeps ip in sbin, which is not on an ordinary user's PATH.
export PATH=$PATH:/usr/sbin:/sbin
use_conda_prefix
