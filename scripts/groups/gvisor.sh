# shellcheck shell=bash disable=SC2154
# A current runsc in .tools/setup, and Debian's old one in .tools/setup-debian, each put there by
# the installer of `hutch setup gvisor`. Go's own cache makes a second checkout's build quick.

gvisor_make() {
    local installer=src/isolation/gvisor/setup-gvisor.sh prefix=$tools/go client
    mkdir -p "$tools"/setup{,-debian}/gvisor
    if ! has go && [[ ! -x $prefix/bin/go ]]; then
        client=$(conda_client) || die "the tests build gVisor, which needs Go. Put go, micromamba,
mamba or conda on PATH and try again."
        say "Installing from conda-forge into $prefix: go-nocgo"
        "$client" create --yes --quiet --prefix "$prefix" \
            --override-channels --channel conda-forge "go-nocgo>=1.26,<1.27"
    fi
    PATH=$PATH:$prefix/bin HUTCH_RUNSC=source bash "$installer" "$tools/setup/gvisor"
    HUTCH_RUNSC=debian bash "$installer" "$tools/setup-debian/gvisor"
}
