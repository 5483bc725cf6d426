# shellcheck shell=bash disable=SC2154
# OpenAI's clients and Anthropic's: Python's in .tools/clients/openai, and npm's beside them.

# shellcheck source=node22.sh
source scripts/groups/node22.sh

models_install() {
    install_python_client openai
    install_npm_client openai
}
