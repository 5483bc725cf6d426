#compdef hutch
# Completion for zsh. The program answers from its own tables of commands and settings.

local answer
local -a choices
answer=$(${(Q)~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)
if (($? == 3)); then
    compset -P '--*='
    _files
else
    choices=(${(f)answer})
    choices=(${choices/$'\t'/:})
    _describe hutch choices
fi
