/* What a checkup tries, in order, and what it makes of each outcome. */
#pragma once

#include "engine/checkup.h"

struct evidence {
    const struct engine *engine;
    const struct checkup_plan *plan; /* hears the findings */
    const struct run_result *result; /* NULL if no run was submitted, or it was refused */
    const char *outcome;
};

struct check {
    struct trial trial; /* without code, nothing is run */
    enum language language;
    enum isolation_kind isolation;
    const char *installer;
    void (*judge)(const struct check *check, const struct evidence *evidence);
};

size_t check_count(void);
struct check check_at(size_t index);
