#!/busybox sh
# shellcheck shell=dash disable=SC2154
# Process 1 of the machine that vm.py boots. /plan holds its variables.
set -eu
/busybox mkdir -p /bin /proc /new /lower /upper
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
trap 'poweroff -f' EXIT
mount -t devtmpfs dev /dev
# shellcheck source=/dev/null
. /plan
for module in /modules/*; do insmod "$module"; done

attach() {
    mkdir -p "/new$3"
    mount -t "$1" -o "${4:-rw}" "$2" "/new$3"
}

case $root in
host)
    attach tmpfs root / mode=755
    for name in bin sbin lib lib64; do ln -s "usr/$name" "/new/$name"; done
    mkdir -p /new/root /new/home /new/opt /new/var/tmp
    chmod 1777 /new/var/tmp
    attach ext4 /dev/vda /tmp nobarrier
    chmod 1777 /new/tmp
    ;;
folder)
    mount -t virtiofs -o ro root /lower
    mount -t tmpfs upper /upper
    mkdir -m 755 /upper/files /upper/work
    attach overlay root / lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work
    ;;
image) attach ext4 /dev/vda / ;;
esac

number=0
while read -r path; do
    attach virtiofs "share$number" "$path" ro
    number=$((number + 1))
done </shares
attach virtiofs scratch /scratch
attach devtmpfs dev /dev

if [ -z "$init" ]; then
    attach proc proc /proc
    attach sysfs sys /sys
    attach cgroup2 cgroup /sys/fs/cgroup nsdelegate,memory_recursiveprot
    attach devpts pts /dev/pts gid=5,mode=620,ptmxmode=666
    attach tmpfs shm /dev/shm
    attach tmpfs run /run mode=755
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    echo "+memory +pids +cpu" >/new/sys/fs/cgroup/cgroup.subtree_control
    [ ! -e /dev/net/tun ] || chmod 666 /dev/net/tun
    hostname vm
    ip link set lo up
    cp /busybox /command /new/run
    set -- /run/busybox sh /run/command
else
    set -- "$init"
fi
# A mere chroot would forbid user namespaces.
exec switch_root /new "$@"
