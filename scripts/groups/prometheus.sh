# shellcheck shell=bash disable=SC2154
# Prometheus and promtool, which scrape and check /metrics in the tests.

prometheus_needs() {
    :
}

# Unpacked and not installed, since its package starts a server that is open to the network.
prometheus_install() {
    local folder=$tools/prometheus
    [[ ! -x $folder/usr/bin/promtool ]] || return 0
    say "Unpacking into $folder: prometheus"
    mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download prometheus &&
        dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb)
}
