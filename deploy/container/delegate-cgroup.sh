#!/bin/sh
# The image's entry point for hard limits. Started as root, it gives the container's cgroup to
# Hutch's user, and becomes that user with no capabilities.
set -eu

readonly cgroup=/sys/fs/cgroup

die() {
    echo "hutch: $*; see \"Hard limits\" in docs/containers.md" >&2
    exit 1
}

# The host's own root cgroup has no such file.
[ -e $cgroup/memory.max ] ||
    die "hard limits need cgroup v2 with its memory controller, and --cgroupns=private"
chown hutch $cgroup $cgroup/cgroup.procs $cgroup/cgroup.subtree_control ||
    die "hard limits need root, CAP_CHOWN, and a writable $cgroup"
export HOME=/var/lib/hutch HUTCH_CGROUPS=require
exec setpriv --reuid hutch --regid hutch --clear-groups --inh-caps -all hutch "$@"
