# shellcheck shell=bash disable=SC2154
# The packages of mini-swe-agent and Qwen Code, in .tools/agents. The tests serve them from an index
# of their own, from which Hutch installs them.

# shellcheck source=node22.sh
source scripts/groups/node22.sh

agents_needs() {
    need "has git" "git" "git"
}

agents_install() {
    local folder=$tools/agents list=tests/clients/mini-swe-agent.txt qwen
    node22_install
    mkdir -p "$folder"
    if ! cmp -s "$list" "$folder/wheels.txt"; then
        say "Downloading with pip into $folder/wheels: $list"
        rm -rf "$folder/wheels"
        "$(guest_python)" -m pip download --quiet --no-deps --only-binary :all: \
            --dest "$folder/wheels" -r "$list"
        cp "$list" "$folder/wheels.txt"
    fi
    qwen=$(grep -o '@qwen-code/qwen-code@[0-9.]*' agents/qwen-code.yaml)
    [[ ! -f $folder/qwen-code-qwen-code-${qwen##*@}.tgz ]] || return 0
    say "Downloading with npm into $folder: $qwen"
    rm -f "$folder"/*.tgz
    npm pack "$qwen" --pack-destination "$folder" "${npm_flags[@]}" >/dev/null
}
