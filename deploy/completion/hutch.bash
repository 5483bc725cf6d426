# shellcheck shell=bash
# Completion for bash. The program answers from its own tables of commands and settings.

_hutch() {
    local line=${COMP_LINE:0:COMP_POINT} words answer choice
    # COMP_WORDS would have --name=value in three parts.
    # shellcheck disable=SC2162
    read -a words <<<"$line"
    [[ $line != *[^\\][[:space:]] ]] || words+=("")
    answer=$("${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)
    (($? != 3)) || compopt -o default
    COMPREPLY=()
    while IFS=$'\t' read -r choice _; do
        [[ $COMP_WORDBREAKS != *=* ]] || choice=${choice#*=}
        [[ -z $choice ]] || COMPREPLY+=("$choice")
    done <<<"$answer"
}

complete -F _hutch hutch
