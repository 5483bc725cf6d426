/*
 * JSON Schema, drafts 7 to 2020-12, over checked spans. A keyword that constrains a value is
 * either enforced or refused when the schema is read; `format` and unknown ones are annotations.
 */
#pragma once

#include "base/json.h"

#define MAX_SCHEMA_SIZE (64 * KIB)
#define MAX_CHECK_CPU_MS 250

/* Sets of JSON types. Any integer counts as a number here. */
#define TYPE_BIT(type) (1U << (type))
#define ANY_TYPE (TYPE_BIT(JSON_IS_OBJECT + 1) - 1)

struct schema;

/* Copies the text. Fails with EINVAL, naming the keyword. */
int schema_read(struct span text, struct schema **out, struct error *err);
/* *schema may be NULL. */
void schema_drop(struct schema **schema);
/* On one line. */
struct span schema_text(const struct schema *schema);

/* Strings that stand for values which do not exist yet. */
struct placeholders {
    /* The types that the value may turn out to have; zero if the string is just a string. */
    unsigned (*types_of)(const void *context, struct span string);
    const void *context;
};

/*
 * Fails with EINVAL, saying where and why, or with E2BIG once it has taken MAX_CHECK_CPU_MS.
 * With placeholders, which may be NULL, it fails only if no values in their places could fit.
 */
int schema_check(const struct schema *schema, struct span value,
                 const struct placeholders *placeholders, struct error *err);

/*
 * At least every type that a fitting value can have at the path, a list of NUL-terminated names
 * and indexes. Zero if nothing can be there.
 */
unsigned schema_types_at(const struct schema *schema, struct span path);
