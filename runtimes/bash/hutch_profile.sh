# shellcheck shell=bash
# An image's /etc/profile resets PATH, and then sources this. A login shell that was started with
# the sandbox's PATH gets it back, or it would miss the environment's packages.
if [ -n "${BASH-}" ] && [ -r "/proc/$$/environ" ]; then
    while IFS= read -rd '' hutch_variable; do
        case $hutch_variable in PATH=*/.hutch/*) PATH=${hutch_variable#PATH=} ;; esac
    done <"/proc/$$/environ"
    unset hutch_variable
fi
