#!/usr/bin/env bash
# Calls each example's function in a real sandbox.
set -euo pipefail
source "$(dirname "$0")/common.sh"

readonly hutch=${HUTCH_BINARY:-build/hutch}

show() {
    local word line="\$ build/hutch run"
    for word; do
        [[ $word =~ ^[[:alnum:]./=_-]+$ ]] || word="'$word'"
        line+=" $word"
    done
    printf '\n%s\n' "$line"
    "$hutch" run "$@" </dev/null || die "the run failed; \`build/hutch doctor\` can say why"
}

# Prints the doctor's fix, and fails unless it is namespaces that the host refuses.
fix_for_namespaces() {
    ! "$hutch" run - --isolation native <<<pass &>/dev/null || return 1
    { "$hutch" doctor --allowed-isolations native || true; } |
        awk '/^[^ ]/ { wanted = /^FAILED +namespaces/; next }
            wanted { print substr($0, 15); found = 1 }
            END { exit !found }'
}

if fix=$(fix_for_namespaces); then
    cat <<'END'

This host does not let Hutch create user namespaces, which its usual isolation, native, needs.
The isolation wasm does without them. It runs Python only, compiled to WebAssembly.

$ build/hutch setup wasm
END
    scripts/setup.sh wasm
    "$hutch" setup wasm --no-trial
    show examples/greet.py --arg name=Ada --isolation wasm
    cat <<END

To take such calls over HTTP, on 127.0.0.1:9385:

    build/hutch serve --isolation wasm

JavaScript, bash, pandas and long-lived sandboxes need namespaces, and so an administrator.
$fix
END
    exit
fi

show examples/greet.py --arg name=Ada
show examples/greet.js --arg name=Grace
show examples/sales.py --args '{"sales": [["north", 120], ["south", 80], ["north", 45]]}'
show examples/fetch.js --args '{"path": "/hello"}'

cat <<'END'

Each call had a sandbox of its own. To take calls over HTTP, on 127.0.0.1:9385:

    build/hutch serve
END
