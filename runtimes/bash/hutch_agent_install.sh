# shellcheck shell=bash
# Hutch's own steps in the sandbox where an agent is installed: `bash THIS STEP [ARGUMENT]...`.
#
# They make /.agent independent of the system around it. Each program that is copied there is
# patched to start with a copy of this system's loader, and the loader to look up libraries in a
# cache of our own. No variable is involved, so the programs that the agent starts are unaffected.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C

readonly agent=/.agent runtime=/.agent/runtime
# These two are written over "/lib64/ld-linux-x86-64.so.2" and "/etc/ld.so.cache", and must fit.
readonly loader=$runtime/lib/ld.so cache=$agent/ld.cache
# Outside what is kept.
readonly settings=/dev/shm/installer scratch=/var/tmp/installer

fail() {
    echo "$*" >&2
    exit 1
}

# Replaces each of the first `count` occurrences of a text with bytes in printf's %b form.
overwrite() {
    local file=$1 old=$2 new=$3 count=$4 offset
    for offset in $(grep -aboF -m "$count" -- "$old" "$file" | cut -d: -f1 | head -n "$count"); do
        printf %b "$new" | dd of="$file" bs=1 seek="$offset" conv=notrunc status=none
    done
}

loader_of() { ldd "$1" | grep -o '^[[:space:]]*/[^ ]*/ld-[^ ]*' | tr -d '\t '; }

# Reads the paths of programs and libraries, each ended by a NUL, and copies what they need.
take_libraries() {
    local name path
    { xargs -0 -r ldd 2>/dev/null || true; } | sed -n 's/^\t\([^ /]*\) => \(\/.*\) (0x.*/\1 \2/p' |
        sort -u | while read -r name path; do
        [[ $path == "$agent"/* || -e $runtime/lib/$name ]] || cp -L "$path" "$runtime/lib/$name"
    done
    # In a root of their own, so that the cache lists nothing of this system's.
    rm -rf "$scratch/root"
    mkdir -p "$scratch/root$runtime/lib" "$scratch/root/etc"
    ln "$runtime"/lib/lib*.so* "$scratch/root$runtime/lib"
    PATH=$PATH:/usr/sbin:/sbin ldconfig -i -X -r "$scratch/root" -f /none -C /cache \
        "$runtime/lib" 2>"$scratch/errors" || fail "ldconfig failed: $(cat "$scratch/errors")"
    mv "$scratch/root/cache" "$cache"
}

take_program() {
    local source copy=$runtime/bin/$2
    source=$(realpath "$1")
    cp "$source" "$copy"
    chmod 755 "$copy"
    printf '%s\0' "$source" | take_libraries
    # A static program has no loader.
    ! loader_of "$source" >/dev/null || overwrite "$copy" "$(loader_of "$source")" "$loader\\0" 1
}

take_loader() {
    local source
    if ! source=$(loader_of "$BASH") || ! grep -qaF /etc/ld.so.cache "$source"; then
        fail "agents are installed on a system with glibc; name one in the recipe's runtime.environment"
    fi
    cp -L "$source" "$loader"
    chmod 755 "$loader"
    overwrite "$loader" /etc/ld.so.cache "$cache\\0" 99
    # An image's LD_LIBRARY_PATH may lead to its own C library.
    overwrite "$loader" LIBRARY_ LIBRARY- 99
}

copy_tree() {
    local from=$1 to=$2
    mkdir -p "$to"
    tar --create --directory "$from" "${@:3}" . | tar --extract --no-same-owner --directory "$to"
}

step_prepare() {
    mkdir -p "$agent"/{bin,tools} "$runtime"/{bin,lib} "$scratch/bin"
    cat /.hutch/ca-bundle.crt "$settings/authorities.pem" >"$settings/bundle.pem" 2>/dev/null || true
    take_loader
    take_program "$BASH" bash
    ! type -P git >/dev/null || take_program "$(type -P git)" git
    ln -s "$runtime"/bin/* "$agent/tools"
}

step_clone() {
    local url=${1%%#*} target=$agent/source
    local options=(--no-checkout)
    [[ $1 == *#* ]] || options=(--depth 1)
    git clone --quiet "${options[@]}" -- "$url" "$target"
    # The agent can read all that is kept, so the URL's login must go.
    [[ ! $url =~ ^([a-z]+://)[^/]*@(.*) ]] ||
        git -C "$target" remote set-url origin "${BASH_REMATCH[1]}${BASH_REMATCH[2]}"
    [[ $1 == *#* ]] || return 0
    local commit
    commit=$(git -C "$target" rev-parse --quiet --verify "origin/${1#*#}^{commit}" ||
        git -C "$target" rev-parse --quiet --verify "${1#*#}^{commit}") ||
        fail "the repository has no branch, tag or commit ${1#*#}"
    git -C "$target" checkout --quiet --detach "$commit"
}

check_version() {
    local type=$1 wanted=$2 found=$3 number=${2#>=}
    echo "$type $found"
    case $wanted in
    "") return ;;
    ">="*) ! printf '%s\n' "$number" "$found" | sort -C -V || return 0 ;;
    *) [[ $found. != "$number".* ]] || return 0 ;;
    esac
    fail "the recipe needs $type $wanted, not $found; run \`hutch env create $type-$number" \
        "--image $type:$number\`, or give that command --$type PROGRAM instead"
}

step_python() {
    local program=$1 facts
    mapfile -t facts < <("$program" -I -c '
import glob, importlib.util, os, sys, sysconfig
library, pip = os.path.dirname(os.__file__), importlib.util.find_spec("pip")
folders = [library + "/ensurepip/_bundled", "/usr/share/python-wheels"]
wheels = [wheel for folder in folders for wheel in glob.glob(folder + "/pip-*.whl")]
print("%d.%d.%d" % sys.version_info[:3], library, os.path.relpath(library, sys.base_prefix),
      sysconfig.get_config_var("INCLUDEPY"),
      os.path.dirname(pip.origin) if pip else (wheels + [""])[0], sep="\n")')
    local version=${facts[0]} library=${facts[1]} headers=${facts[3]} pip=${facts[4]}
    check_version python "$2" "$version"
    [[ $pip ]] || fail "$program has no pip; install it (the package python3-pip on Debian)"

    find "$library/lib-dynload" -name '*.so' -print0 | take_libraries
    take_program "$program" python3
    copy_tree "$library" "$runtime/${facts[2]}" \
        --exclude=./{site-packages,dist-packages,test,idlelib,'config-*',sitecustomize.py}
    [[ ! -d $headers ]] || copy_tree "$headers" "$runtime/include/${headers##*/}"
    "$runtime/bin/python3" -I -m venv --without-pip "$agent"

    local site=$agent/lib/python${version%.*}/site-packages
    if [[ -d $pip ]]; then
        copy_tree "$pip" "$site/pip"
    else
        "$agent/bin/python3" -I -m zipfile -e "$pip" "$site"
    fi
    printf '#!/bin/sh\nexec %s -m pip "$@"\n' "$agent/bin/python3" >"$agent/bin/pip"
    chmod +x "$agent/bin/pip"
    ln -s pip "$agent/bin/pip3"
}

step_node() {
    local program npm
    program=$(realpath "$1")
    check_version node "$2" "$("$program" -p process.versions.node)"
    take_program "$program" node
    ln -s "$runtime/bin/node" "$agent/bin/node"
    # npm stays where it is, with the Node that knows where its modules are.
    for npm in "${program%/*/*}/lib/node_modules/npm/bin/npm-cli.js" $(type -aP npm); do
        npm=$(realpath -e "$npm" 2>/dev/null) || continue
        [[ $npm == *.js ]] || continue
        printf '#!%s\nexec %q %q "$@"\n' "$BASH" "$program" "$npm" >"$scratch/bin/npm"
        chmod +x "$scratch/bin/npm"
        return
    done
    fail "$program has no npm; install it (the package npm on Debian)"
}

step_seal() {
    local script
    find "$agent" -path "$runtime" -prune -o -type f \( -name '*.so' -o -name '*.node' \) -print0 |
        take_libraries
    # At run time PATH and PYTHONPATH are the project's.
    for script in "$agent"/bin/*; do
        [[ -f $script && $(head -c 2 "$script" | tr -d '\0') == '#!' ]] || continue
        [[ $(realpath "$script") == "$agent"/* ]] || continue
        sed -i --follow-symlinks -E "1{
            s,^#!/usr/bin/env +(-S +)?node,#!$agent/bin/node,
            s,^#!$agent/bin/python[0-9.]*\$,& -Eu,
        }" "$script"
    done
    echo "$1" >"$agent/installation"
}

"step_$1" "${@:2}"
