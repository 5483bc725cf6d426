/* A schema as schema_read.c leaves it for schema_check.c. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "agent/plan/schema.h"

#define INTEGER_BIT TYPE_BIT(JSON_IS_OBJECT + 1)

enum keyword {
    KEYWORD_TYPE,
    KEYWORD_ENUM,
    KEYWORD_CONST,
    KEYWORD_MINIMUM,
    KEYWORD_MAXIMUM,
    KEYWORD_EXCLUSIVE_MINIMUM,
    KEYWORD_EXCLUSIVE_MAXIMUM,
    KEYWORD_MULTIPLE_OF,
    KEYWORD_MIN_LENGTH,
    KEYWORD_MAX_LENGTH,
    KEYWORD_PATTERN,
    KEYWORD_PREFIX_ITEMS,
    KEYWORD_ITEMS,
    KEYWORD_MIN_ITEMS,
    KEYWORD_MAX_ITEMS,
    KEYWORD_UNIQUE_ITEMS,
    KEYWORD_CONTAINS,
    KEYWORD_MIN_CONTAINS,
    KEYWORD_MAX_CONTAINS,
    KEYWORD_REQUIRED,
    KEYWORD_PROPERTIES,
    KEYWORD_PATTERN_PROPERTIES,
    KEYWORD_ADDITIONAL_PROPERTIES,
    KEYWORD_PROPERTY_NAMES,
    KEYWORD_MIN_PROPERTIES,
    KEYWORD_MAX_PROPERTIES,
    KEYWORD_DEPENDENCIES,
    KEYWORD_REF,
    KEYWORD_ALL_OF,
    KEYWORD_ANY_OF,
    KEYWORD_ONE_OF,
    KEYWORD_NOT,
    KEYWORD_IF,
    KEYWORD_THEN,
    KEYWORD_ELSE,
    KEYWORD_COUNT
};

/* One of a keyword's subschemas, names or patterns. Each keyword fills what it has. */
struct schema_branch {
    struct buffer name;
    pcre2_code *pattern;
    const struct schema_node *node;
};

struct schema_rule {
    enum keyword keyword;
    struct span value;
    double number;
    unsigned types;
    struct schema_branch *branches;
    size_t branch_count;
};

struct schema_node {
    bool is_false;
    struct schema_rule *rules;
    size_t rule_count;
    struct schema_node *next; /* in the schema's list of all its nodes */
};

struct schema {
    struct buffer text;
    const struct schema_node *root;
    struct schema_node *nodes;
};

/* NULL if the node lacks it. */
const struct schema_rule *schema_rule_of(const struct schema_node *node, enum keyword keyword);
/* NULL if the rule, which may be NULL, has no branch of that name. */
const struct schema_node *schema_branch_named(const struct schema_rule *rule, struct span name);
/* The schema of an array's item, or NULL if anything goes. */
const struct schema_node *schema_item_at(const struct schema_node *node, size_t index);
