#!/usr/bin/env bash
# Usage: setup.sh GROUP...        (build, console, guests, test, images, lint, bench, or a file of groups/)
#
# Installs what those groups need and the machine lacks: from apt for root or a user with sudo,
# and otherwise from conda-forge into .tools/conda. HUTCH_SETUP=conda takes everything from
# conda-forge, whatever the machine has, and HUTCH_SETUP=apt takes nothing from it.
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly groups=" $* "
readonly source=${HUTCH_SETUP:-auto}
[[ $source =~ ^(auto|apt|conda)$ ]] || die "HUTCH_SETUP must be auto, apt or conda, not $source"

case $(uname -m) in
x86_64) readonly conda_platform=linux-64 ;;
aarch64) readonly conda_platform=linux-aarch64 ;;
*) die "Hutch runs on x86-64 and arm64, not $(uname -m)" ;;
esac

# conda's libraries and the system's compiler target different C libraries, so one missing piece
# brings the whole toolchain. zlib and the rest are named by the libraries' pkg-config files.
readonly conda_toolchain="gcc=13 sysroot_$conda_platform=2.34 meson ninja pkg-config libevent
    libmicrohttpd libcurl yaml libseccomp python=3.11 zlib sqlite libarchive openssl pcre2"

# The list of needs. Each row is: need "PROBE" "APT PACKAGES" "CONDA PACKAGES".
list_needs() {
    if wanted build; then
        need "has ${CC:-cc}" "gcc" "$conda_toolchain"
        need "has_static_libc" "libc6-dev" "$conda_toolchain"
        need "has meson" "meson" "$conda_toolchain"
        need "has ninja" "ninja-build" "$conda_toolchain"
        need "has pkg-config" "pkg-config" "$conda_toolchain"
        need "has_library libevent" "libevent-dev" "$conda_toolchain"
        need "has_library libmicrohttpd" "libmicrohttpd-dev" "$conda_toolchain"
        need "has_library libcurl" "libcurl4-openssl-dev" "$conda_toolchain"
        need "has_library sqlite3" "libsqlite3-dev" "$conda_toolchain"
        need "has_library libarchive" "libarchive-dev" "$conda_toolchain"
        need "has_library libcrypto" "libssl-dev" "$conda_toolchain"
        need "has_library zlib" "zlib1g-dev" "$conda_toolchain"
        need "has_library libpcre2-8" "libpcre2-dev" "$conda_toolchain"
        need "has_library yaml-0.1" "libyaml-dev" "$conda_toolchain"
        need "has_library libseccomp" "libseccomp-dev" "$conda_toolchain"
        need "has_library python3" "python3-dev" "$conda_toolchain"
    fi
    if wanted guests; then
        need "guest_python" \
            "python3 python3-numpy python3-pandas python3-matplotlib python3-requests" \
            "python=3.11 numpy pandas matplotlib-base requests"
        need "has_axios" "node-axios" "nodejs=20"
        need "has_pip" "python3-pip" "python=3.11 pip"
    fi
    if wanted guests images lint console; then
        need "guest_node" "nodejs" "nodejs=20"
        # Debian packages npm apart from Node; other builds of Node include it and conflict.
        need "has npm" "npm" "nodejs=20"
    fi
    if wanted test lint bench; then
        need "tools_python" "python3-venv ca-certificates" "python=3.11"
    fi
    if wanted test; then
        need "has_library cmocka" "libcmocka-dev" "$conda_toolchain cmocka"
        need "has_library jansson" "libjansson-dev" "$conda_toolchain jansson"
        need "has_cpython_tests" "libpython$(system_python_version)-testsuite" ""
        need "has ip" "iproute2" ""
        need "has tinyproxy" "tinyproxy-bin" ""
        need "has setpriv" "util-linux" ""
        need "has openssl" "openssl" "openssl"
        need "has curl" "curl" "curl"
        need "has_guest_modules httpx psycopg2 websockets" \
            "python3-httpx python3-psycopg2 python3-websockets" "httpx psycopg2 websockets"
        need "has git" "git" "git"
        need "has_postgres" "postgresql" "postgresql"
        need "has skopeo" "skopeo" ""
        need "has newuidmap" "uidmap" ""
        need "has zstd" "zstd" "zstd"
        need "has xz" "xz-utils" "xz"
        need "has bzip2" "bzip2" "bzip2"
    fi
    if wanted images; then
        need "has debootstrap" "debootstrap" ""
    fi
    if wanted lint; then
        # Debian 12's version, since each release formats a little differently.
        need "has clang-format" "clang-format" "clang-format=14"
        need "has clang-tidy" "clang-tidy" "clang-tools=14"
        need "has shellcheck" "shellcheck" "shellcheck"
    fi
    if wanted test bench; then
        need "has bwrap" "bubblewrap" "bubblewrap"
    fi
    if wanted bench; then
        need "has runsc" "runsc" ""
        need "has perf" "linux-perf" ""
    fi
    for_filed_groups needs
}

# groups/NAME.sh may define NAME_needs, with rows like those above; NAME_install; and NAME_make,
# which runs beside the installing.
for_filed_groups() {
    local group
    for group in $groups; do
        ! declare -F "${group}_$1" >/dev/null || "${group}_$1"
    done
}

wanted() {
    local group
    for group; do
        [[ $groups != *" $group "* ]] || return 0
    done
    return 1
}

has_library() { pkg-config --exists "$1"; }

has_static_libc() { [[ $(${CC:-cc} -print-file-name=libc.a) == /* ]]; }

has_axios() {
    local node
    node=$(guest_node) || return
    [[ -d ${node%/bin/*}/lib/node_modules/axios || -d /usr/share/nodejs/axios ]]
}

has_pip() { first_python 'find_spec("pip")' "$(guest_python || echo /usr/bin/python3)"; }

has_guest_modules() {
    first_python "all(map(find_spec, '$*'.split()))" "$(guest_python || echo /usr/bin/python3)"
}

has_postgres() { has postgres || compgen -G '/usr/lib/postgresql/*/bin/postgres'; }

has_cpython_tests() {
    first_python 'find_spec("test.test_json")' "$(guest_python || echo /usr/bin/python3)"
}

system_python_version() {
    /usr/bin/python3 -I -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null ||
        echo 3.11
}

conda_has_all() {
    local package
    for package; do
        compgen -G "$conda_prefix/conda-meta/${package%%=*}-[0-9]*.json" >/dev/null || return
    done
}

need() {
    local probe apt conda
    read -ra probe <<<"$1"
    read -ra apt <<<"$2"
    read -ra conda <<<"${3//$'\n'/ }"
    if "${probe[@]}" &>/dev/null; then
        if [[ $source != conda ]] || conda_has_all "${conda[@]}"; then
            return
        fi
    fi
    missing_apt+=("${apt[@]}")
    missing_conda+=("${conda[@]}")
    ((${#conda[@]})) || missing_apt_only+=("${apt[@]}")
}

find_missing() {
    missing_apt=() missing_conda=() missing_apt_only=()
    hash -r
    list_needs
}

can_use_apt() {
    [[ $source != conda ]] && has apt-get || return
    ((EUID != 0)) || return 0
    has sudo || return
    # Ask for a password only of someone whom sudo is likely to accept.
    sudo -n true 2>/dev/null || { [[ -t 0 && " $(id -nG) " =~ \ (sudo|admin|wheel)\  ]] && sudo -v; }
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# The tests start a PostgreSQL of their own. Debian's package would make a cluster, and keep it
# running, unless this file is there while it is installed.
readonly no_postgres_cluster=/etc/postgresql-common/createcluster.d/hutch-setup.conf

install_from_apt() (
    local apt=(as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
    if [[ " $* " == *" postgresql "* ]]; then
        trap 'as_root rm -f "$no_postgres_cluster"' EXIT
        as_root mkdir -p "${no_postgres_cluster%/*}"
        as_root tee "$no_postgres_cluster" <<<"create_main_cluster = false" >/dev/null
    fi
    say "Installing with apt: $*"
    # One unreachable third-party source fails the update but need not stop the installation.
    "${apt[@]}" update || say "warning: apt-get update failed; trying the lists already here"
    "${apt[@]}" install -y --no-install-recommends --no-remove "$@"
)

install_from_conda() {
    local client packages action=create
    [[ $source != apt ]] || die "these are missing or too old, and must come from apt: ${missing_apt[*]}"
    client=$(conda_client) || die "some dependencies are missing. Either have an administrator run
    apt-get install ${missing_apt[*]}
or put micromamba, mamba or conda on PATH and try again. None of them needs root: follow
\"Micromamba Installation\" in the Mamba documentation, or install Miniforge."
    mapfile -t packages < <(printf '%s\n' "$@" | sort -u)
    [[ ! -d $conda_prefix/conda-meta ]] || action=install
    say "Installing from conda-forge into $conda_prefix: ${packages[*]}"
    "$client" "$action" --yes --quiet --prefix "$conda_prefix" \
        --override-channels --channel conda-forge "${packages[@]}"
    use_conda_prefix
}

# conda-forge has no axios. This touches only the Node that set-up itself installed.
install_conda_axios() {
    [[ -x $conda_prefix/bin/npm && ! -d $conda_prefix/lib/node_modules/axios ]] || return 0
    say "Installing with npm into $conda_prefix: axios"
    npm install --global --prefix "$conda_prefix" "${npm_flags[@]}" axios@1
}

install_system_packages() {
    find_missing
    if ((${#missing_apt[@]})) && can_use_apt; then
        install_from_apt "${missing_apt[@]}"
        find_missing
    fi
    # Also reached after apt, when the distribution's version is too old. Twice, because the
    # first round may bring an interpreter or compiler that hides the one that had the packages.
    for _ in 1 2; do
        ((${#missing_conda[@]})) || break
        install_from_conda "${missing_conda[@]}"
        ! wanted guests || install_conda_axios
        find_missing
    done
    ((${#missing_conda[@]} == 0)) || die "still unusable after installation: ${missing_apt[*]}"
    if ((${#missing_apt_only[@]})); then
        say "warning: conda-forge has no equivalent of: ${missing_apt_only[*]}"
        say "         What depends on these cannot run until an administrator installs them."
    fi
}

# A copy of each list is kept beside what it installed, so an unchanged list costs nothing.
install_python_tools() {
    local list=$1 venv=$tools/venv
    local installed=$venv/${list//\//-}
    if [[ ! -x $venv/bin/pip || ! -x $venv/bin/python ]]; then
        "$(tools_python)" -m venv --clear "$venv"
    fi
    ! cmp -s "$list" "$installed" || return 0
    say "Installing with pip into $venv: $list"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$list" || return
    cp "$list" "$installed"
}

# Other projects' clients disagree about versions, so each has a virtual environment of its own:
# .tools/clients/NAME, from the complete list in tests/clients/NAME.txt.
install_python_client() {
    local list=tests/clients/$1.txt venv=$tools/clients/$1 index
    ! cmp -s "$list" "$venv/installed.txt" || return 0
    install_python_tools scripts/requirements.txt
    say "Installing with uv into $venv: $list"
    index=${PIP_INDEX_URL:-$("$tools/venv/bin/pip" config get global.index-url 2>/dev/null || true)}
    rm -rf "$venv"
    "$(tools_python)" -m venv --without-pip "$venv"
    "$tools/venv/bin/uv" pip install --quiet --no-deps --python "$venv/bin/python" \
        ${index:+--default-index "$index"} -r "$list"
    cp "$list" "$venv/installed.txt"
}

install_node_packages() {
    local list=$1/package-lock.json installed=$1/node_modules/.installed
    ! cmp -s "$list" "$installed" || return 0
    say "Installing with npm into $1/node_modules: $list"
    npm ci --prefix "$1" --include=dev "${npm_flags[@]}" || return
    cp "$list" "$installed"
}

# Unpacked and not installed, since its package starts a registry that is open to the network.
unpack_registry() {
    local folder=$tools/registry
    [[ ! -x $folder/usr/bin/docker-registry ]] || return 0
    say "Unpacking into $folder: docker-registry"
    mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download docker-registry &&
        dpkg-deb --extract docker-registry_*.deb . && rm docker-registry_*.deb)
}

readonly npm_flags=(--ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error)

for group; do
    if [[ -f scripts/groups/$group.sh ]]; then
        # shellcheck source=/dev/null
        source "scripts/groups/$group.sh"
    else
        [[ $group =~ ^(build|console|guests|test|images|lint|bench)$ ]] || die "unknown group: $group"
    fi
done
install_system_packages
# These mostly compute, and the rest mostly download.
{ ! wanted images || scripts/make-test-image.sh; } &
making=($!)
for_filed_groups make &
making+=($!)
trap wait EXIT
if wanted test lint; then
    install_python_tools scripts/requirements.txt
fi
if wanted test; then
    unpack_registry || say "warning: docker-registry could not be fetched; its tests will fail"
fi
if wanted lint; then
    install_node_packages .
fi
if wanted console; then
    install_node_packages console || say "warning: Hutch will be built without its web console"
fi
if wanted bench; then
    install_python_tools bench/requirements.txt ||
        say "warning: sandlock or ipykernel could not be installed; the benchmark will say so"
fi
for_filed_groups install
for job in "${making[@]}"; do wait "$job"; done
