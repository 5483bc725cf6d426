/* A little program whose outcome shows whether a layer of isolation holds. */
#pragma once

#include "engine/engine.h"

#define DO_NOT_USE "Do not run untrusted code on this host. Report this output as a bug."

enum verdict { WORKS, WEAKER, FAILS, ABSENT };

struct finding {
    enum verdict verdict;
    const char *subject;
    const char *text;
    const char *fix; /* may be NULL, or have several lines; not meant for what works */
};

struct trial {
    const char *subject;
    const char *finding; /* if the outcome is the expected one */
    const char *code;
    struct limits limits; /* zero for the usual */
    const char *expected;
    const char *fix;   /* NULL for DO_NOT_USE */
    bool only_weakens; /* another outcome is a warning, and no failure */
};

/* The caller drops it. */
struct run_request trial_request(const struct engine *engine, enum language language,
                                 const struct trial *trial);
/* What the code printed, or else the type of its error, or why it did not run. */
struct span trial_outcome(const struct run_result *result);
/* The finding's text may lie in *storage. */
struct finding trial_judge(const struct trial *trial, const char *outcome, struct buffer *storage);
