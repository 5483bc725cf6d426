# shellcheck shell=bash disable=SC2154
# Node 22 in .tools/node22, for third-party clients that refuse an older one. It stays off PATH,
# where it would become the guests' Node.

node22_install() {
    local prefix=$tools/node22 client
    [[ ! -x $prefix/bin/node ]] || return 0
    client=$(conda_client) || die "the tests need Node 22 from conda-forge. Put micromamba, mamba or
conda on PATH and try again, or unpack Node 22.19 or newer so that $prefix/bin/node exists."
    say "Installing from conda-forge into $prefix: nodejs=22"
    "$client" create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "nodejs>=22.19,<23"
}

# Installs tests/clients/NAME/package-lock.json into .tools/clients/NAME-npm.
install_npm_client() {
    local lock=tests/clients/$1/package-lock.json folder=$tools/clients/$1-npm
    node22_install
    ! cmp -s "$lock" "$folder/installed.json" || return 0
    say "Installing with npm into $folder: $lock"
    mkdir -p "$folder"
    cp "$lock" "tests/clients/$1/package.json" "$folder"
    PATH=$tools/node22/bin:$PATH npm ci --prefix "$folder" "${npm_flags[@]}"
    cp "$lock" "$folder/installed.json"
}
