/* The default environment: the host's interpreters and their packages. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "engine/language.h"

/* Each list holds NUL-terminated strings. */
struct environment {
    char *
        interpreters[LANGUAGE_COUNT]; /* absolute, and the same inside a sandbox; NULL if missing */
    struct error missing[LANGUAGE_COUNT];
    struct buffer host_paths; /* what they need from outside /usr */
    struct buffer node_modules;
    struct buffer variables; /* every guest's, before the request's own */
};

/*
 * chosen holds the operator's path or program name for each language, or NULL for the usual one.
 * A missing interpreter is an error only if it was chosen.
 */
int environment_discover(const char *const chosen[LANGUAGE_COUNT], struct environment *out,
                         struct error *err);
/* Whether guests could read this host path. */
bool environment_shows(const struct environment *environment, const char *path);
void environment_drop(struct environment *environment);
