#pragma once

#include "base/buffer.h"

/* Without it, Node aborts when a context stops a busy timer. */
#define NODE_CONTEXT_OPTION "--no-force-async-hooks-checks"

enum language { LANGUAGE_PYTHON, LANGUAGE_JAVASCRIPT, LANGUAGE_BASH, LANGUAGE_COUNT };

struct language_traits {
    const char *name;
    const char *program;   /* looked for on PATH */
    const char *suffixes;  /* of its files, separated by spaces; the first is given to the code */
    const char *runtime;   /* the script that starts the code, or NULL if the program does */
    const char *installer; /* NULL if it has no packages */
    const char *packages;  /* where guests see those */
    unsigned own_threads;  /* the interpreter's, which do not count against `processes` */
};

extern const struct language_traits languages[LANGUAGE_COUNT];

/* Each gives LANGUAGE_COUNT if there is no such language. */
enum language language_named(struct span name);
enum language language_of_file(const char *path);

/* Python and Node accept code saved on Windows; bash has to be helped. */
void language_add_bash(struct buffer *out, struct span code);
