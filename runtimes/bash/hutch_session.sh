# shellcheck shell=bash
# What a session's shell needs in order to take commands. The loop itself is in
# src/engine/shell.c, since it must run at the top level.
#
# On the channel, a command arrives as A (for ASCII) or B, eight digits, and that many bytes.
# A report ends in a NUL:
#   D<status> <folder>   the shell is waiting for a command
#   S<script>            the shell is ending, and this gives the next one its state
#
# A command may have changed any option, variable or function, so this code relies on few.

# Bash can make a descriptor close-on-exec only by copying one that is, such as the one in which it
# saves a descriptor during a redirection.
{ exec 61<&10; } 60<&-
exec 60<&-

shopt -s expand_aliases
__hutch_running=

__hutch_next() {
    __hutch_status=$?
    builtin local __hutch_flags=$- __hutch_last=$__hutch_running __hutch_header
    __hutch_running=
    builtin set +xv
    [[ ! ${TMOUT-} ]] || builtin local TMOUT=0 || builtin :
    builtin printf 'D%d %s\0' "$__hutch_status" "${PWD-}" >&61
    builtin read -r -N 9 -u 61 __hutch_header || builtin exit
    # `read` counts characters. A change of locale is dear, so ASCII is spared it.
    [[ $__hutch_header == A* ]] || builtin local LC_ALL=C || builtin :
    builtin read -r -N "$((10#${__hutch_header:1}))" -u 61 __hutch_command || builtin exit
    builtin export -n __hutch_command
    [[ $__hutch_last != unwinding ]] || __hutch_forget_jobs
    __hutch_older_job=${!:-0}
    # Tracing resumes within the command, so that none of this shows.
    [[ $__hutch_flags != *[xv]* ]] ||
        __hutch_command="builtin set -${__hutch_flags//[^xv]/}; $__hutch_command"
    __hutch_running=yes
}

# Keeps the notices about what was killed out of the next command's output. A job may yet have to
# die, so those of the abandoned command are disowned: their pids lie between two values of $!.
__hutch_forget_jobs() {
    builtin local __hutch_pid=${!:-0}
    while ((__hutch_pid > ${__hutch_older_job:-0} && __hutch_pid > ${!:-0} - 4096)); do
        builtin disown "$((__hutch_pid--))" || builtin :
    done
    builtin jobs >&2
}

# Gives the next command the last one's $?.
__hutch_recall() { builtin return "$__hutch_status"; }

# SIGURG abandons the command. That is sourced, so `return` in a trap can jump out of it, even from
# the middle of a read or an expansion. A DEBUG trap then returns from each caller in turn.
# shellcheck disable=SC2016
__hutch_unwind='
    [[ ! ${BASH_SOURCE+set} ]] || builtin return 0
    builtin trap - DEBUG
    [[ $__hutch_former_flags == *T* ]] || builtin set +T'
trap -- '
    if [[ $__hutch_running && ${BASH_SOURCE+set} && ${FUNCNAME-} != __hutch_* ]]; then
        [[ $__hutch_running == unwinding ]] || __hutch_former_flags=$-
        __hutch_running=unwinding
        builtin set -T
        builtin trap -- "$__hutch_unwind" DEBUG
        builtin return 0
    fi' URG
# Older gVisor hangs up on the whole group when one member ends while another is stopped.
trap -- 'builtin :' HUP

# Gives a builtin each variable that is not bash's own or ours. Forks nothing, as none may be left.
__hutch_each_variable() {
    builtin local __hutch_name __hutch_names
    builtin set -B
    # shellcheck disable=SC2016
    builtin eval '__hutch_names=(' '"${!'{_,{a..z},{A..Z}}'@}"' ')'
    for __hutch_name in "${__hutch_names[@]}"; do
        case $__hutch_name in
        _ | __hutch_* | BASH | BASHOPTS | BASHPID | BASH_* | COMP_WORDBREAKS | DIRSTACK) ;;
        EPOCHREALTIME | EPOCHSECONDS | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO | PIPESTATUS) ;;
        PPID | PWD | RANDOM | SECONDS | SHELLOPTS | SRANDOM | UID) ;;
        *) builtin "$@" "$__hutch_name" ;;
        esac
    done
}

__hutch_bequeath() {
    builtin trap - DEBUG ERR RETURN
    builtin set +aeuxv
    builtin printf 'Sbuiltin cd -- %q\n__hutch_each_variable unset -v\n' "${PWD-}"
    builtin shopt -p
    builtin umask -p
    builtin declare -f
    __hutch_each_variable declare -p
    builtin alias -p
    builtin printf '\0'
}
trap -- '{ __hutch_bequeath >&61; } 2>/dev/null' EXIT
