# shellcheck shell=bash
# What `make deb` needs besides the build.

deb_needs() {
    need "has dpkg-shlibdeps" "dpkg-dev" ""
}
