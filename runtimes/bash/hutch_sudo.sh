#!/bin/sh
# Stands in for sudo. It grants nothing: the sandbox's user is root already.
refuse() {
    echo "sudo: $1" >&2
    exit 1
}

while :; do
    case ${1-} in
    -E | -H | -n | -S | --preserve-env | --non-interactive) shift ;;
    --) shift && break ;;
    -*) refuse "this sandbox has only a stand-in, which does not take $1; you are root without it" ;;
    *) break ;;
    esac
done
[ "$(id -u)" = 0 ] || refuse "a sandbox's other users cannot become root; run the command as root"
[ $# -gt 0 ] || refuse "give a command"
exec env "$@"
