#!/usr/bin/env bash
# Makes .tools/test-image.tar, the root file system that the tests of images run: this machine's
# distribution from its own apt mirror, with pip, Node and npm.
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly image=$tools/test-image.tar
readonly packages=python3,python3-pip,python3-venv,nodejs
# From npm's registry, since Debian's package of it needs several hundred others.
readonly npm=npm@9.9.4
readonly recipe="$packages $npm"

# Runs as root in a mount namespace of its own, and writes the tar to stdout.
bootstrap() {
    local suite=$1 mirror=$2 components=$3 root=$4/root npm_tarball=$4/npm.tgz
    # In memory, where dpkg's many syncs cost nothing.
    mount -t tmpfs -o mode=755 root "$root"
    # "lxc" has it do without device nodes of its own.
    container=lxc debootstrap --variant=minbase \
        --components="$components" --include="$packages" "$suite" "$root" "$mirror" >&2
    mkdir -p "$root/usr/local/lib/node_modules/npm"
    tar --extract --gzip --strip-components 1 --no-same-owner --file "$npm_tarball" \
        --directory "$root/usr/local/lib/node_modules/npm"
    ln -s ../lib/node_modules/npm/bin/npm-cli.js "$root/usr/local/bin/npm"
    rm -rf "$root"/var/{cache/apt/archives/*.deb,lib/apt/lists/*_*} "$root"/usr/share/{doc,locale,man}/*
    tar --create --numeric-owner --one-file-system --directory "$root" .
}

if [[ ${1:-} == --bootstrap ]]; then
    bootstrap "${@:2}"
    exit
fi
[[ ! -f $image || $(cat "$image.recipe" 2>/dev/null) != "$recipe" ]] || exit 0

has debootstrap || die "the test image needs debootstrap"
if ((EUID == 0)); then
    become=()
elif unshare --map-auto --map-root-user true 2>/dev/null; then
    become=(unshare --map-auto --map-root-user)
elif has sudo; then
    become=(sudo)
else
    die "debootstrap needs root, sudo, or newuidmap and a range in /etc/subuid"
fi

# shellcheck source=/dev/null
read -r distribution suite < <(source /etc/os-release && echo "$ID ${VERSION_CODENAME:-}")
components=main
[[ $distribution != ubuntu ]] || components=main,universe
# Each is one of apt's fields. Without lists there is no answer, and debootstrap has a default.
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" "Component: main" |
    grep '^http' | sed -n 1p || true)

scratch=$(mktemp -d "$tools/test-image.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
say "Making $image with debootstrap: $suite from ${mirror:-the default mirror}"
mkdir "$scratch/root"
(cd "$scratch" && npm pack --no-update-notifier --loglevel=error "$npm" >/dev/null &&
    mv npm-*.tgz npm.tgz)
"${become[@]}" unshare --mount --pid --fork scripts/make-test-image.sh --bootstrap \
    "$suite" "$mirror" "$components" "$scratch" >"$scratch/image.tar" 2>"$scratch/log" ||
    die "debootstrap failed: $(tail -n 20 "$scratch/log")"
mv "$scratch/image.tar" "$image"
echo "$recipe" >"$image.recipe"
