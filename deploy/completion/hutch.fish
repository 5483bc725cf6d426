# Completion for fish. The program answers from its own tables of commands and settings.

function __hutch_complete
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l typed (commandline --current-token --cut-at-cursor)
    $words[1] --complete $words[2..] "$typed" 2>/dev/null
    if test $status -eq 3
        set -l flag (string match --regex -- '^--[^=]*=' "$typed")
        set -l paths (__fish_complete_path (string replace --regex -- '^--[^=]*=' '' "$typed"))
        string join \n -- "$flag"$paths
    end
end

complete --command hutch --no-files --arguments '(__hutch_complete)'
