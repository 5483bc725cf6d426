/*
 * References to earlier results. A string "%@_2.a.0" in a step's arguments, at any depth, stands
 * for that part of step 2's result. "%%@_" is the text "%@_".
 */
#pragma once

#include "base/json.h"

#define REFERENCE_MARK "%@_"

/* Of a step's arguments and of its result, so that references cannot multiply them. */
#define MAX_VALUE_SIZE MIB
#define MAX_VALUE_DEPTH 64

struct reference {
    size_t step;
    struct buffer path; /* names and indexes, each NUL-terminated */
};

void reference_drop(struct reference *reference);

/* Whether the JSON string is a reference. If so, it is added to *out, which must be empty. */
bool reference_read(struct span string, struct reference *out);

/* Gives the JSON that a reference, spelled as `string`, stands for. */
typedef int reference_lookup(void *context, struct span string, const struct reference *reference,
                             struct span *value, struct error *err);

/*
 * Copies the value with each reference replaced. What replaces one is never searched for more.
 * Fails as `lookup` does, with EINVAL for a reference amid other text, or as value_check_limits.
 */
int references_replace(struct span value, reference_lookup *lookup, void *context,
                       struct buffer *out, struct error *err);

/* The member or item of that name; empty if there is none. */
struct span reference_descend(struct span value, const char *name);
bool reference_read_index(struct span text, size_t *out);

/* Fails with E2BIG. */
int value_check_limits(struct span value, struct error *err);
