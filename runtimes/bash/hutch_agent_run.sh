# shellcheck shell=bash
# Hutch's own steps around an agent's run: `bash THIS STEP PROJECT [ARGUMENT]...`.
# Of the image, they need only mkdir and rm.
set -euo pipefail
shopt -s nullglob dotglob globstar

readonly work=/.agent/work project=$2

fail() {
    echo "$*" >&2
    exit 1
}

# With none of the image's or the agent's settings.
isolate_git() {
    local name
    for name in "${!GIT_@}" XDG_CONFIG_HOME; do unset "$name"; done
    export HOME=$work GIT_CONFIG_NOSYSTEM=1 PATH=/.agent/tools:$PATH
    mkdir -p "$work"
    printf '[safe]\ndirectory = *\n[core]\ncompression = 0\nfsync = none\n' >"$work/.gitconfig"
    type -P git >/dev/null || fail "there is no git; install it on the server's machine"
}

step_checkout() {
    isolate_git
    local commit
    commit=$(git rev-parse --quiet --verify "$1^{commit}") ||
        fail "the project has no commit $1; check base_commit"
    git checkout --quiet --force --detach "$commit"
    git clean --quiet --force -d
}

# Writes the recipe's files, from paths and contents by turns, each ended by a NUL.
step_files() {
    local LC_ALL=C path text
    rm -rf /.agent/results
    mkdir /.agent/results
    [[ -f /.agent/staged ]] || return 0
    while IFS= read -r -d '' path && IFS= read -r -d '' text; do
        [[ $path != \~/* ]] || path=~/${path:2}
        [[ $path != */* || -d ${path%/*}/ ]] || mkdir -p -- "${path%/*}"
        printf %s "$text" >"$path"
    done </.agent/staged
    rm /.agent/staged
}

# A repository of our own, so that the project needs none, and the agent may commit or stash.
stage_project() {
    export GIT_DIR=$work/git GIT_WORK_TREE=$project
    # 1 means that something was left out, such as an inner repository with no commit.
    git -c advice.addEmbeddedRepo=false add --all --ignore-errors || (($? == 1))
}

step_baseline() {
    isolate_git
    rm -rf "$work/git"
    git init --quiet --bare --template= "$work/git"
    mkdir "$work/git/info"
    # The patch must hold the bytes that are on the disk.
    echo '* -text -filter -ident -working-tree-encoding !eol !diff' >"$work/git/info/attributes"
    echo __pycache__/ >"$work/git/info/exclude"
    [[ ! -f .git/info/exclude ]] || echo "$(<.git/info/exclude)" >>"$work/git/info/exclude"
    git ls-files -z --cached --ignored --exclude-standard >"$work/tracked" 2>/dev/null || true
    stage_project
    git update-index --add --remove -z --stdin <"$work/tracked"
    git write-tree >"$work/baseline"
}

step_patch() {
    isolate_git
    stage_project
    rm -rf "$work/patch"
    git diff --cached --binary --no-renames --ignore-submodules "$(<"$work/baseline")" >"$work/patch"
}

# Lists the files that match the patterns, or are in a folder that does, each ended by a NUL.
step_results() {
    local IFS='' pattern match file
    rm -rf "$work/results"
    for pattern; do
        for match in $pattern; do
            for file in "$match" "$match"/**; do
                [[ ! -f $file ]] || printf '%s\0' "$file"
            done
        done
    done >"$work/results"
}

# The result files are worth having even if the agent has removed the project.
cd -- "$project" 2>/dev/null || [[ $1 == results ]] ||
    fail "there is no folder $project; check project_path"
"step_$1" "${@:3}"
