#!/usr/bin/env bash
# Usage: make-deb.sh [BUILD_FOLDER OUTPUT_FOLDER]
# Makes a package for this machine's release of Debian or Ubuntu, and prints its path. Given a
# build folder, it packs that as it is.
set -euo pipefail
# A package uses the system's libraries, whatever the checkout has from conda-forge.
export HUTCH_CONDA_PREFIX=/nonexistent
source "$(dirname "$0")/common.sh"

readonly build=${1:-build-deb} output=${2:-build-deb}
has dpkg-deb || die "a .deb is made on Debian or Ubuntu; elsewhere, use \`make install\`"
if (($# == 0)); then
    HUTCH_SETUP=apt scripts/setup.sh build console deb >&2
    scripts/build.sh "$build" -Dpython=/usr/bin/python3 -Dnode=/usr/bin/node >&2
fi

umask 022
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
readonly root=$scratch/debian/hutch
architecture=$(dpkg --print-architecture)
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
# With the commit's time, so that apt takes a later build for an upgrade.
version=$("$build/hutch" --version | cut -d ' ' -f 2)+$(date -ud "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S)

lay_out() {
    scripts/install.sh install /usr "$root" "$build" 2>"$scratch/log" || die "$(<"$scratch/log")"
    install -D -m 644 -t "$root/usr/share/doc/hutch" deploy/debian/copyright
    install -D -m 644 deploy/debian/lintian-overrides "$root/usr/share/lintian/overrides/hutch"
    install -D -m 755 -t "$root/DEBIAN" deploy/debian/{postinst,prerm,postrm}
    mkdir -p "$root/etc/hutch"
    mv "$root/usr/lib/hutch/hutch.yaml" "$root/etc/hutch"
    echo /etc/hutch/hutch.yaml >"$root/DEBIAN/conffiles"
    mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
    gzip -9n "$root/usr/share/man/man1/hutch.1"
    printf 'hutch (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' \
        "$version" "$(sed -n 's/^Maintainer: //p' deploy/debian/control)" \
        "$(date -uRd "@$SOURCE_DATE_EPOCH")" | gzip -9n >"$root/usr/share/doc/hutch/changelog.gz"
}

describe() {
    local file programs=() libraries
    for file in "$root"/usr/{bin,libexec/hutch}/*; do
        cmp -s -n 4 "$file" <(printf '\177ELF') || continue
        strip --strip-unneeded --remove-section=.comment "$file"
        [[ $(readelf --dynamic "$file") != *NEEDED* ]] || programs+=("$file")
    done
    chmod a-x "$root"/usr/libexec/hutch/*.{so,node}
    touch "$scratch/debian/control"
    libraries=$(cd "$scratch" && dpkg-shlibdeps -O --warnings=0 "${programs[@]}")
    sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" \
        -e "s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f 1)/" \
        -e "s/@LIBRARIES@/${libraries#*=}/" deploy/debian/control >"$root/DEBIAN/control"
    (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
}

lay_out
describe
readonly package=$output/hutch_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$package" >/dev/null
echo "$package"
