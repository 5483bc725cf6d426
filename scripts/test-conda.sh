#!/usr/bin/env bash
# Checks set-up without root: `make run` in a copy of the checkout, as an ordinary user, with
# every dependency from conda-forge.
set -euo pipefail
source "$(dirname "$0")/common.sh"

client=$(conda_client) || die "this needs micromamba, mamba or conda on PATH"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch"/{bin,home,hutch}
tar --create --exclude=./{.git,.tools,build,'build-*',node_modules} . |
    tar --extract --directory "$scratch/hutch"

# micromamba is one file, and its copy works even if the original is in a private home.
if [[ $client == */micromamba ]]; then
    cp "$client" "$scratch/bin/"
else
    ln -s "$client" "$scratch/bin/"
fi

# Only what is needed to reach the package servers is passed on.
environment=("HOME=$scratch/home" "PATH=$scratch/bin:/usr/bin:/bin" HUTCH_SETUP=conda)
environment+=("CFLAGS=-Og -g0") # the same libraries, compiled in half the time
for name in {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY SSL_CERT_{FILE,DIR} \
    {CURL,REQUESTS}_CA_BUNDLE NODE_EXTRA_CA_CERTS; do
    [[ -z ${!name:-} ]] || environment+=("$name=${!name}")
done

# no_new_privs also disarms sudo.
become=(setpriv --no-new-privs)
if ((EUID == 0)); then
    readonly nobody=65534
    chown -R "$nobody:$nobody" "$scratch"
    become+=(--reuid "$nobody" --regid "$nobody" --clear-groups)
fi

cd "$scratch/hutch"
as_user() { "${become[@]}" env -i "${environment[@]}" "$@"; }
expect() { [[ $2 == *"$3"* ]] || die "$1: expected $3 in: $2"; }

as_user make run

prefix=$(pwd -P)/.tools/conda
expect "libraries" "$(as_user ldd build/hutch | grep libmicrohttpd)" "$prefix/"
expect "Python" "$(as_user build/hutch run - --lang python <<<'import pandas; print(pandas)')" \
    "$prefix/"
expect "Node" "$(as_user build/hutch run - --lang javascript \
    <<<'console.log(require.resolve("axios"))')" "$prefix/"
say "Set-up from conda-forge works without root ($SECONDS s)."
