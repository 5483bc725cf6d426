# shellcheck shell=bash disable=SC2154
# E2B's four SDKs: Python's in .tools/clients/e2b, and npm's in .tools/clients/e2b-npm.

# shellcheck source=node22.sh
source scripts/groups/node22.sh

e2b_install() {
    install_python_client e2b
    install_npm_client e2b
}
