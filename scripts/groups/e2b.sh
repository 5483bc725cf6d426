# shellcheck shell=bash disable=SC2154
# E2B's four SDKs: Python's in .tools/clients/e2b, and npm's in .tools/clients/e2b-npm.

# shellcheck source=node22.sh
source scripts/groups/node22.sh

e2b_install() {
    local folder=$tools/clients/e2b-npm
    install_python_client e2b
    node22_install
    ! cmp -s tests/clients/e2b/package-lock.json "$folder/installed.json" || return 0
    say "Installing with npm into $folder: tests/clients/e2b/package-lock.json"
    mkdir -p "$folder"
    cp tests/clients/e2b/package{,-lock}.json "$folder"
    PATH=$tools/node22/bin:$PATH npm ci --prefix "$folder" "${npm_flags[@]}"
    cp "$folder/package-lock.json" "$folder/installed.json"
}
