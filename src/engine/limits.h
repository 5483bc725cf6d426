#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum limit {
    LIMIT_TIMEOUT_S,
    LIMIT_CPU_S,
    LIMIT_MEMORY_MB,
    LIMIT_PROCESSES,
    LIMIT_DISK_MB,
    LIMIT_OPEN_FILES,
    LIMIT_OUTPUT_KB,
    LIMIT_COUNT
};

struct limits {
    double value[LIMIT_COUNT];
};

struct limit_rule {
    const char *name;
    const char *meaning;
    double least;
    double most;
    double usual;         /* what a run gets, unless the operator says otherwise */
    double usual_ceiling; /* what a run may ask for, likewise */
    bool fractional;
};

extern const struct limit_rule limit_rules[LIMIT_COUNT];

/* LIMIT_COUNT if there is none of that name. */
enum limit limit_find(struct span name);
/* The error says what the value must be; the caller says where it stood. */
int limit_parse(enum limit limit, struct span text, double *out, struct error *err);
/* A JSON member whose value is an object of all the limits. */
void limits_write_member(struct buffer *out, const char *name, const struct limits *limits);
