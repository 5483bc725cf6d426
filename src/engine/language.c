#include "engine/language.h"

#include <string.h>

#include "guest/protocol.h"

const struct language_traits languages[LANGUAGE_COUNT] = {
    [LANGUAGE_PYTHON] = {.name = "python",
                         .program = "python3",
                         .suffixes = ".py",
                         .runtime = GUEST_PROGRAMS "/hutch_guest.py",
                         .installer = "pip",
                         .packages = GUEST_PYTHON_PACKAGES},
    [LANGUAGE_JAVASCRIPT] = {.name = "javascript",
                             .program = "node",
                             .suffixes = ".js .mjs .cjs",
                             .runtime = GUEST_PROGRAMS "/hutch_guest.js",
                             .installer = "npm",
                             .packages = GUEST_NODE_PACKAGES,
                             .own_threads = 10},
    [LANGUAGE_BASH] = {.name = "bash", .program = "bash", .suffixes = ".sh .bash"},
};

enum language language_named(struct span name)
{
    enum language language = 0;
    while (language < LANGUAGE_COUNT && !span_is(name, languages[language].name))
        language++;
    return language;
}

enum language language_of_file(const char *path)
{
    enum language language = 0;
    while (language < LANGUAGE_COUNT &&
           !span_list_has(span_of(languages[language].suffixes), ' ', span_of(strrchr(path, '.'))))
        language++;
    return language;
}
