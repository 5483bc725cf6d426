# shellcheck shell=bash
# For the tests of the package and the container: the other shells, Podman and its Compose.

deploy_needs() {
    need "has zsh" "zsh" "zsh"
    need "has fish" "fish" "fish"
    need "has man" "man-db" ""
    need "has systemd-analyze" "systemd" ""
    need "has podman" "podman" ""
    need "has crun" "crun" ""
    need "test -x /usr/lib/cni/bridge -o -x /usr/lib/podman/netavark" "containernetworking-plugins" ""
    need "has iptables" "iptables" ""
}

deploy_install() {
    install_python_client podman-compose
}
