/*
 * Reads a dialect's JSON body as its own server would: unknown members are ignored, and null is the
 * same as absent. The first fault is kept, so a caller reads everything and then checks once.
 */
#pragma once

#include "base/json.h"

struct fields {
    struct span object;
    const char *faulty; /* the member's name, or "" for the whole body; NULL while all is well */
    struct error fault; /* what is wrong with it; ENOENT if it is missing */
    char **copies;
    size_t copy_count;
};

enum presence { OPTIONAL, REQUIRED };

struct fields fields_open(struct span body);
void fields_drop(struct fields *fields);

PRINTF(3, 4) void fields_reject(struct fields *fields, const char *name, const char *format, ...);
/* Such as "body.code: must be a string". It lasts as long as the fields. */
const char *fields_describe_fault(struct fields *fields);

/* Empty if it is absent or has another type. */
struct span fields_get(struct fields *fields, const char *name, enum json_type type,
                       enum presence presence);
/* Adds a string's text, which may hold anything. */
void fields_read_text(struct fields *fields, const char *name, enum presence presence,
                      struct buffer *out);
/* A string without NUL, which lasts as long as the fields; or NULL. */
const char *fields_string(struct fields *fields, const char *name, enum presence presence);
/* Adds an array's strings, each NUL-terminated. */
void fields_read_strings(struct fields *fields, const char *name, struct buffer *out);
/* A string of digits will do. */
double fields_number(struct fields *fields, const char *name, double least, double most,
                     double otherwise);
bool fields_flag(struct fields *fields, const char *name);
