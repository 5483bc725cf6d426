# Completion for fish. The program answers from its own tables of commands and settings.

function __hutch_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    $words[1] --complete $words[2..] "$typed" 2>/dev/null
    if test $status -eq 3
        __fish_complete_path "$typed"
    end
end

complete --command hutch --no-files --arguments '(__hutch_complete)'
