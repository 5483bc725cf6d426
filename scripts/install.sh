#!/usr/bin/env bash
# Usage: install.sh install|uninstall PREFIX [DESTDIR [BUILD_FOLDER]]
# Given a build folder, it installs that as it is. Otherwise it first sets up and builds.
set -euo pipefail

readonly action=${1:-} prefix=${2%/} destination=${3:+$(realpath -m "$3")}
build=${4:-}
# What conda-forge has to supply must outlast the checkout, and cannot be moved once it is installed.
[[ -n $destination ]] || export HUTCH_CONDA_PREFIX=$prefix/lib/hutch/conda
source "$(dirname "$0")/common.sh"

[[ $2 =~ ^/[[:alnum:]/._+-]*$ ]] ||
    die "PREFIX must be an absolute path of letters, digits and ._+-, such as \$HOME/.local, not $2"
readonly root=$destination$prefix

# Nothing goes into share/hutch, which under ~/.local is the data folder.
readonly own_folders=(libexec/hutch lib/hutch share/doc/hutch)
declare -rA shared_files=(
    [lib/systemd/system/hutch.service]=deploy/systemd/hutch.service
    [share/bash-completion/completions/hutch]=deploy/completion/hutch.bash
    [share/fish/vendor_completions.d/hutch.fish]=deploy/completion/hutch.fish
    [share/zsh/site-functions/_hutch]=deploy/completion/hutch.zsh
)
readonly program=bin/hutch manual=share/man/man1/hutch.1

set_up_and_build() {
    scripts/setup.sh build console
    [[ -n $destination ]] || scripts/setup.sh guests
    build=build
    [[ -n $destination || ! (-d $conda_prefix || -d $tools/conda) ]] || build="build-install"
    scripts/build.sh "$build"
}

write_file() { install -D -m 644 /dev/stdin "$root/$1"; }

write_with_prefix() { sed "s|@PREFIX@|$prefix|" "$2" | write_file "$1"; }

install_files() {
    local file mode
    if grep -F -e "\"$PWD/" -e "\"$(realpath -m "$tools")/" "$build/build_info.h" >&2; then
        die "the build relies on that part of the checkout. Install its dependencies from the
system's packages, or leave out DESTDIR so that conda-forge's can go under PREFIX."
    fi
    # Guests are given the whole folder, so nothing of an older version may stay.
    rm -rf "$root/libexec/hutch" "$root/share/doc/hutch"
    for file in "$build"/libexec/*; do
        [[ -x $file || $file == *.sh && $(head -c 2 "$file") == '#!' ]] && mode=755 || mode=644
        install -D -m "$mode" -t "$root/libexec/hutch" "$file"
    done
    install -D -m 755 "$build/hutch" "$root/$program"
    "$build/hutch" --manual | write_file "$manual"
    for file in "${!shared_files[@]}"; do write_with_prefix "$file" "${shared_files[$file]}"; done
    write_with_prefix lib/hutch/apparmor-profile deploy/apparmor/hutch
    write_file lib/hutch/hutch.yaml <deploy/systemd/hutch.yaml
    write_file share/doc/hutch/README.md <README.md
    for file in docs/*.* examples/*.* examples/sdk/*.* deploy/{container,nginx,prometheus}/*.*; do
        write_file "share/doc/hutch/$file" <"$file"
    done
}

case $action in
install)
    umask 022
    mkdir -p "$root/bin" 2>/dev/null || true
    [[ -w $root/bin ]] || die "$root/bin cannot be written; use sudo, or PREFIX=\$HOME/.local"
    [[ -n $build ]] || set_up_and_build
    install_files
    say "Installed $root/$program"
    ;;
uninstall)
    for file in "$program" "$manual" "${!shared_files[@]}" "${own_folders[@]}"; do
        rm -rf "${root:?}/$file"
    done
    say "Removed Hutch from $root. Data folders and /etc/hutch are left as they are."
    ;;
*) die "usage: install.sh install|uninstall PREFIX [DESTDIR [BUILD_FOLDER]]" ;;
esac
