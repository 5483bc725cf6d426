#!/usr/bin/env bash
# Calls each example's function in a real sandbox.
set -euo pipefail
source "$(dirname "$0")/common.sh"

show() {
    local word line="\$ build/hutch run"
    for word; do
        [[ $word =~ ^[[:alnum:]./=_-]+$ ]] || word="'$word'"
        line+=" $word"
    done
    printf '\n%s\n' "$line"
    build/hutch run "$@" </dev/null || die "the run failed; \`build/hutch doctor\` can say why"
}

show examples/greet.py --arg name=Ada
show examples/greet.js --arg name=Grace
show examples/sales.py --args '{"sales": [["north", 120], ["south", 80], ["north", 45]]}'
show examples/fetch.js --args '{"path": "/hello"}'

cat <<'END'

Each call had a sandbox of its own. To take calls over HTTP, on 127.0.0.1:9385:

    build/hutch serve
END
