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

void language_add_bash(struct buffer *out, struct span code)
{
    code = span_without_bom(code);
    const char *first_break = memchr(code.data, '\n', code.size);
    bool crlf = first_break && first_break > code.data && first_break[-1] == '\r';
    char *room = buffer_reserve(out, code.size);
    size_t size = 0;
    for (size_t i = 0; i < code.size; i++)
        if (!crlf || code.data[i] != '\r' || i + 1 == code.size || code.data[i + 1] != '\n')
            room[size++] = code.data[i];
    buffer_commit(out, size);
}
