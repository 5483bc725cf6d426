#!/bin/sh
# Stands in for npm on guests' PATH. Outside a project, npm would take the root for one, since
# /node_modules is there; this has it use the working directory, as it would anywhere else.

find_npm() (
    IFS=:
    set -f
    for folder in $PATH; do
        if [ "$folder" != /.hutch/bin ] && [ -x "$folder/npm" ]; then
            echo "$folder/npm"
            return
        fi
    done
    echo "npm: command not found" >&2
    return 127
)

is_in_project() {
    folder=$PWD
    while [ -n "$folder" ]; do
        if [ -e "$folder/package.json" ] || [ -d "$folder/node_modules" ]; then
            return 0
        fi
        folder=${folder%/*}
    done
    return 1
}

# --prefix would move the global folder too.
works_locally() {
    [ -z "${npm_config_global-}${NPM_CONFIG_GLOBAL-}" ] || return 1
    verdict=1
    for word; do
        case $word in
        -g* | -[a-zA-Z]g | --global | --global=* | --location* | --prefix* | -C) return 1 ;;
        install | i | add | uninstall | remove | rm | update | ls | list | root | prefix) verdict=0 ;;
        esac
    done
    return $verdict
}

npm=$(find_npm) || exit
if works_locally "$@" && ! is_in_project; then
    exec "$npm" --prefix="$PWD" "$@"
fi
exec "$npm" "$@"
