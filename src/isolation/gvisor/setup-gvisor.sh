#!/usr/bin/env bash
# Puts gVisor's runsc into the folder given, for `hutch setup gvisor`. HUTCH_RUNSC chooses which:
#
#   source   gVisor's own Go module, built here; the default where Go is installed
#   debian   Debian 12's package; the default elsewhere
#   /a/path  a runsc that the operator has installed
set -euo pipefail

readonly module=gvisor.dev/gvisor
readonly module_version=v0.0.0-20260224225140-573d5e7127a8
readonly module_sum=h1:Zy8IV/+FMLxy6j6p87vk/vQGKcdnbprwjTxc8UiUtsA=
readonly debian_version=0.0~20221219.0-2+b3
readonly debian_sha256=7183537aca11632026e71d4b2140f463c8e9a433e6cf8ea81e73f82710aabcd8

die() {
    echo "hutch: $*" >&2
    exit 1
}

# The module's own go.sum, which its checksum covers, pins everything that it depends on. But
# `go install` reads no go.sum, so `go list` holds the downloads to it first.
from_source() {
    command -v go >/dev/null || die "building gVisor needs Go; install it, or set HUTCH_RUNSC=debian"
    echo "Building gVisor $module_version, which takes a few minutes" >&2
    local found
    found=$(go mod download -json "$module@$module_version") || die "cannot fetch gVisor: $found"
    [[ $found == *"\"Sum\": \"$module_sum\""* ]] || die "gVisor's source has the wrong checksum"
    (cd "$(sed -n 's/^\s*"Dir": "\(.*\)",$/\1/p' <<<"$found")" &&
        CGO_ENABLED=0 GOWORK=off go list -mod=readonly -deps ./runsc >/dev/null) ||
        die "a module that gVisor needs cannot be fetched, or has the wrong checksum"
    CGO_ENABLED=0 GOBIN=$PWD go install -trimpath \
        -ldflags="-s -w -X $module/runsc/version.version=$module_version" \
        "$module/runsc@$module_version"
}

from_debian() {
    local others="Install Go and try again, or name a runsc of your own in HUTCH_RUNSC."
    [[ $(uname -m) == x86_64 ]] || die "the pinned package is for x86-64. $others"
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "runsc=$debian_version" ||
        die "apt cannot fetch runsc $debian_version, which is Debian 12's. $others"
    [[ $(sha256sum <runsc_*.deb) == "$debian_sha256 "* ]] || die "the package has the wrong checksum"
    dpkg-deb --fsys-tarfile runsc_*.deb | tar -xO ./usr/bin/runsc >runsc
    rm runsc_*.deb
}

# Releases since mid-2026 keep further programs in a folder beside runsc.
from_path() {
    local beside
    beside=$(dirname "$(realpath "$1")")/gvisor-bin
    cp -L "$1" runsc
    [[ ! -d $beside ]] || cp -RL "$beside" gvisor-bin
}

folder=$1
choice=${HUTCH_RUNSC:-$(command -v go >/dev/null && echo source || echo debian)}
case $choice in
source) origin="source $module_version" ;;
debian) origin="debian $debian_version" ;;
/*)
    [[ -f $choice && -x $choice ]] || die "HUTCH_RUNSC names $choice, which is not a program"
    origin="path $(sha256sum <"$choice")"
    ;;
*) die "HUTCH_RUNSC is \"$choice\"; use source, debian or the absolute path of a runsc" ;;
esac
if [[ -x $folder/runsc && -f $folder/origin ]]; then
    had=$(<"$folder/origin")
    # Only a new choice replaces the operator's own.
    [[ $had != "$origin" && (-n ${HUTCH_RUNSC:-} || $had != path*) ]] || exit 0
fi

rm -rf "$folder/draft"
mkdir "$folder/draft"
trap 'rm -rf "$folder/draft"' EXIT
cd "$folder/draft"
"from_${origin%% *}" "$choice"
chmod -R a+rX,go-w .
chmod 755 runsc
[[ $(./runsc --version 2>&1) == "runsc version"* ]] || die "$choice does not give a working runsc"
rm -rf ../origin ../gvisor-bin
mv -f ./* ..
echo "$origin" >../origin
