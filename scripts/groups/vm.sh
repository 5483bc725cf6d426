# shellcheck shell=bash disable=SC2154
# QEMU, and in .tools/vm what it boots: Debian's cloud kernel and a static BusyBox. Both are only
# unpacked, since installing a kernel would change how this machine starts.

vm_needs() {
    need "has qemu-system-x86_64" "qemu-system-x86" ""
    need "has mke2fs" "e2fsprogs" ""
    need "has mkfs.xfs" "xfsprogs" ""
}

vm_install() {
    local folder=$tools/vm kernel
    [[ ! -d $folder ]] || return 0
    # No version is pinned: Debian withdraws a kernel's package when later ones replace it.
    kernel=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null |
        awk '$1 == "Depends:" { print $2; exit }') || true
    if [[ -z $kernel ]]; then
        say "warning: apt does not offer Debian's linux-image-cloud-amd64; the VM's tests will fail"
        return 0
    fi
    say "Unpacking into $folder: $kernel busybox-static"
    rm -rf "$folder.new"
    mkdir -p "$folder.new"
    (
        cd "$folder.new" || exit
        apt-get -qq download "$kernel" busybox-static
        dpkg-deb --extract linux-image-*.deb kernel
        dpkg-deb --extract busybox-static_*.deb package
        cp "$(find package -type f -path '*/bin/busybox')" busybox
        rm -r ./*.deb package
    )
    mv "$folder.new" "$folder"
}
