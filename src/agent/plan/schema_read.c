#include <stdlib.h>
#include <string.h>

#include "agent/plan/reference.h"
#include "agent/plan/schema_parts.h"
#include "base/memory.h"
#include "base/percent.h"

#define MAX_NODES 4096
#define MAX_TARGETS 256
/* Compiled patterns, and parts that are read again for a $ref, may take so many times its size. */
#define MAX_GROWTH 16
/* For schema_types_at, which can always answer "anything". */
#define MAX_VISITS 256

struct reader {
    struct schema *schema;
    size_t node_count;
    size_t growth;
    /* What each $ref leads to, so that a schema can hold itself. */
    struct target {
        struct span ref;
        const struct schema_node *node;
    } targets[MAX_TARGETS];
    size_t target_count;
    struct error *err;
};

static int fill_node(struct reader *reader, struct schema_node *node, struct span value);

static struct schema_node *add_node(struct reader *reader)
{
    struct schema_node *node = NEW(struct schema_node);
    node->next = reader->schema->nodes;
    reader->schema->nodes = node;
    reader->node_count++;
    return node;
}

static int grow(struct reader *reader, size_t size)
{
    reader->growth += size;
    if (reader->growth > MAX_SCHEMA_SIZE + MAX_GROWTH * reader->schema->text.size)
        return error_set(reader->err, EINVAL,
                         "the schema's patterns and references unfold too far; simplify them");
    return 0;
}

static struct schema_branch *add_branch(struct schema_rule *rule, struct span name)
{
    APPEND(rule->branches, rule->branch_count) = (struct schema_branch){0};
    struct schema_branch *branch = &rule->branches[rule->branch_count - 1];
    if (name.size > 0)
        (void)json_read_string(name, &branch->name);
    return branch;
}

static int read_subschema(struct reader *reader, struct schema_branch *branch, struct span value)
{
    struct schema_node *node = add_node(reader);
    branch->node = node;
    return fill_node(reader, node, value);
}

static int read_value(UNUSED struct reader *reader, UNUSED struct schema_rule *rule)
{
    return 0;
}

static int expect(struct reader *reader, struct span value, enum json_type type, const char *what)
{
    return json_type_of(value) == type ? 0 : error_set(reader->err, EINVAL, "must be %s", what);
}

static int read_values(struct reader *reader, struct schema_rule *rule)
{
    return expect(reader, rule->value, JSON_IS_ARRAY, "an array");
}

static int read_flag(struct reader *reader, struct schema_rule *rule)
{
    return expect(reader, rule->value, JSON_IS_BOOLEAN, "true or false");
}

static int read_number(struct reader *reader, struct schema_rule *rule)
{
    if (!span_to_number(rule->value, &rule->number))
        return error_set(reader->err, EINVAL, "must be a number");
    if (rule->keyword == KEYWORD_MULTIPLE_OF && rule->number <= 0)
        return error_set(reader->err, EINVAL, "must be above zero");
    return 0;
}

static unsigned type_named(struct span name)
{
    for (enum json_type type = JSON_IS_NULL; type <= JSON_IS_OBJECT; type++)
        if (json_string_is(name, json_type_name(type)))
            return TYPE_BIT(type);
    return json_string_is(name, "integer") ? INTEGER_BIT : 0;
}

static int read_types(struct reader *reader, struct schema_rule *rule)
{
    rule->types = type_named(rule->value);
    bool known = true;
    for (struct span rest = json_or_empty(rule->value, JSON_IS_ARRAY), name;
         json_next_element(&rest, &name);) {
        rule->types |= type_named(name);
        known &= type_named(name) != 0;
    }
    if (!known || rule->types == 0)
        return error_set(reader->err, EINVAL,
                         "%.*s is unknown; use string, number, integer, boolean, array, object or "
                         "null",
                         SPAN_FORMAT(rule->value));
    return 0;
}

static int compile_pattern(struct reader *reader, struct schema_branch *branch)
{
    /* As near to ECMAScript as PCRE2 comes. The callouts let a match be given up in time. */
    const uint32_t options = PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY |
                             PCRE2_ALLOW_EMPTY_CLASS | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
    int code = 0;
    PCRE2_SIZE offset = 0;
    branch->pattern = pcre2_compile((PCRE2_SPTR)buffer_text(&branch->name), branch->name.size,
                                    options, &code, &offset, NULL);
    if (branch->pattern) {
        size_t size = 0;
        (void)pcre2_pattern_info(branch->pattern, PCRE2_INFO_SIZE, &size);
        return grow(reader, size);
    }
    PCRE2_UCHAR reason[128];
    (void)pcre2_get_error_message(code, reason, sizeof reason);
    return error_set(reader->err, EINVAL, "is not a regular expression: %s", (char *)reason);
}

static int read_pattern(struct reader *reader, struct schema_rule *rule)
{
    if (expect(reader, rule->value, JSON_IS_STRING, "a string") < 0)
        return error_result(reader->err);
    return compile_pattern(reader, add_branch(rule, rule->value));
}

static int read_names(struct reader *reader, struct schema_rule *rule)
{
    for (struct span rest = json_or_empty(rule->value, JSON_IS_ARRAY), name;
         json_next_element(&rest, &name);) {
        if (expect(reader, name, JSON_IS_STRING, "an array of names") < 0)
            return error_result(reader->err);
        (void)add_branch(rule, name);
    }
    return expect(reader, rule->value, JSON_IS_ARRAY, "an array of names");
}

static int read_one(struct reader *reader, struct schema_rule *rule)
{
    return read_subschema(reader, add_branch(rule, (struct span){0}), rule->value);
}

static int read_list(struct reader *reader, struct schema_rule *rule)
{
    if (expect(reader, rule->value, JSON_IS_ARRAY, "an array of schemas") < 0)
        return error_result(reader->err);
    for (struct span rest = rule->value, item; json_next_element(&rest, &item);)
        if (read_subschema(reader, add_branch(rule, (struct span){0}), item) < 0)
            return error_context(reader->err, "item %zu", rule->branch_count - 1);
    return 0;
}

static struct schema_rule *add_rule(struct schema_node *node, enum keyword keyword,
                                    struct span value)
{
    APPEND(node->rules, node->rule_count) =
        (struct schema_rule){.keyword = keyword, .value = value};
    return &node->rules[node->rule_count - 1];
}

static int read_member(struct reader *reader, enum keyword keyword, struct schema_branch *branch,
                       struct span value)
{
    if (keyword == KEYWORD_PATTERN_PROPERTIES && compile_pattern(reader, branch) < 0)
        return error_result(reader->err);
    if (keyword != KEYWORD_DEPENDENCIES || json_type_of(value) != JSON_IS_ARRAY)
        return read_subschema(reader, branch, value);
    struct schema_node *node = add_node(reader);
    branch->node = node;
    return read_names(reader, add_rule(node, KEYWORD_REQUIRED, value));
}

static int read_map(struct reader *reader, struct schema_rule *rule)
{
    if (expect(reader, rule->value, JSON_IS_OBJECT, "an object") < 0)
        return error_result(reader->err);
    for (struct span rest = rule->value, key, value; json_next_member(&rest, &key, &value);)
        if (read_member(reader, rule->keyword, add_branch(rule, key), value) < 0)
            return error_context(reader->err, "%.*s", SPAN_FORMAT(key));
    return 0;
}

/* A JSON pointer's segment as it stands in a URI fragment. */
static void unescape_segment(struct span text, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer decoded = {0};
    (void)percent_decode(&decoded, text);
    for (size_t at = 0; at < decoded.size; at++) {
        char byte = decoded.data[at];
        if (byte == '~' && (decoded.data[at + 1] == '0' || decoded.data[at + 1] == '1'))
            byte = decoded.data[++at] == '0' ? '~' : '/';
        buffer_add(out, &byte, 1);
    }
}

static struct span find_target(struct span root, struct span ref)
{
    AUTO(string_drop) char *text = json_copy_string(ref);
    struct span pointer = span_of(text);
    if (!span_is(pointer, "#") && !span_starts_with(pointer, "#/"))
        return (struct span){0};
    pointer = span_from(pointer, 2);
    for (struct span segment; root.size > 0 && span_split(&pointer, '/', &segment);) {
        AUTO(buffer_drop) struct buffer name = {0};
        unescape_segment(segment, &name);
        root = reference_descend(root, buffer_text(&name));
    }
    return root;
}

static int read_ref(struct reader *reader, struct schema_rule *rule)
{
    struct schema_branch *branch = add_branch(rule, (struct span){0});
    for (size_t i = 0; i < reader->target_count; i++)
        if (span_equals(reader->targets[i].ref, rule->value)) {
            branch->node = reader->targets[i].node;
            return 0;
        }
    if (reader->target_count == MAX_TARGETS)
        return error_set(reader->err, EINVAL, "a schema may refer to at most %d parts of itself",
                         MAX_TARGETS);
    struct span target = find_target(schema_text(reader->schema), rule->value);
    if (target.size == 0)
        return error_set(reader->err, EINVAL,
                         "%.*s is not in this schema; point to a part of it, as \"#/$defs/NAME\"",
                         SPAN_FORMAT(rule->value));
    if (grow(reader, target.size) < 0)
        return error_result(reader->err);
    struct schema_node *node = add_node(reader);
    branch->node = node;
    reader->targets[reader->target_count++] = (struct target){rule->value, node};
    return fill_node(reader, node, target);
}

static int refuse(struct reader *reader, UNUSED struct schema_rule *rule)
{
    return error_set(reader->err, EINVAL, "cannot be checked here; leave it out");
}

static const struct spelling {
    const char *name;
    enum keyword keyword;
    int (*read)(struct reader *reader, struct schema_rule *rule);
    enum { ALWAYS, WITH_TUPLE, WITHOUT_TUPLE } when; /* draft 7's tuple: `items` as an array */
} spellings[] = {
    {"type", KEYWORD_TYPE, read_types, ALWAYS},
    {"enum", KEYWORD_ENUM, read_values, ALWAYS},
    {"const", KEYWORD_CONST, read_value, ALWAYS},
    {"minimum", KEYWORD_MINIMUM, read_number, ALWAYS},
    {"maximum", KEYWORD_MAXIMUM, read_number, ALWAYS},
    {"exclusiveMinimum", KEYWORD_EXCLUSIVE_MINIMUM, read_number, ALWAYS},
    {"exclusiveMaximum", KEYWORD_EXCLUSIVE_MAXIMUM, read_number, ALWAYS},
    {"multipleOf", KEYWORD_MULTIPLE_OF, read_number, ALWAYS},
    {"minLength", KEYWORD_MIN_LENGTH, read_number, ALWAYS},
    {"maxLength", KEYWORD_MAX_LENGTH, read_number, ALWAYS},
    {"pattern", KEYWORD_PATTERN, read_pattern, ALWAYS},
    {"prefixItems", KEYWORD_PREFIX_ITEMS, read_list, WITHOUT_TUPLE},
    {"items", KEYWORD_ITEMS, read_one, WITHOUT_TUPLE},
    {"items", KEYWORD_PREFIX_ITEMS, read_list, WITH_TUPLE},
    {"additionalItems", KEYWORD_ITEMS, read_one, WITH_TUPLE},
    {"minItems", KEYWORD_MIN_ITEMS, read_number, ALWAYS},
    {"maxItems", KEYWORD_MAX_ITEMS, read_number, ALWAYS},
    {"uniqueItems", KEYWORD_UNIQUE_ITEMS, read_flag, ALWAYS},
    {"contains", KEYWORD_CONTAINS, read_one, ALWAYS},
    {"minContains", KEYWORD_MIN_CONTAINS, read_number, ALWAYS},
    {"maxContains", KEYWORD_MAX_CONTAINS, read_number, ALWAYS},
    {"required", KEYWORD_REQUIRED, read_names, ALWAYS},
    {"properties", KEYWORD_PROPERTIES, read_map, ALWAYS},
    {"patternProperties", KEYWORD_PATTERN_PROPERTIES, read_map, ALWAYS},
    {"additionalProperties", KEYWORD_ADDITIONAL_PROPERTIES, read_one, ALWAYS},
    {"propertyNames", KEYWORD_PROPERTY_NAMES, read_one, ALWAYS},
    {"minProperties", KEYWORD_MIN_PROPERTIES, read_number, ALWAYS},
    {"maxProperties", KEYWORD_MAX_PROPERTIES, read_number, ALWAYS},
    {"dependencies", KEYWORD_DEPENDENCIES, read_map, ALWAYS},
    {"dependentRequired", KEYWORD_DEPENDENCIES, read_map, ALWAYS},
    {"dependentSchemas", KEYWORD_DEPENDENCIES, read_map, ALWAYS},
    {"$ref", KEYWORD_REF, read_ref, ALWAYS},
    {"allOf", KEYWORD_ALL_OF, read_list, ALWAYS},
    {"anyOf", KEYWORD_ANY_OF, read_list, ALWAYS},
    {"oneOf", KEYWORD_ONE_OF, read_list, ALWAYS},
    {"not", KEYWORD_NOT, read_one, ALWAYS},
    {"if", KEYWORD_IF, read_one, ALWAYS},
    {"then", KEYWORD_THEN, read_one, ALWAYS},
    {"else", KEYWORD_ELSE, read_one, ALWAYS},
    {"unevaluatedItems", KEYWORD_COUNT, refuse, ALWAYS},
    {"unevaluatedProperties", KEYWORD_COUNT, refuse, ALWAYS},
    {"$dynamicRef", KEYWORD_COUNT, refuse, ALWAYS},
    {"$recursiveRef", KEYWORD_COUNT, refuse, ALWAYS},
};

static const struct spelling *spelling_of(struct span key, bool has_tuple)
{
    for (size_t i = 0; i < COUNT(spellings); i++)
        if (spellings[i].when != (has_tuple ? WITHOUT_TUPLE : WITH_TUPLE) &&
            json_string_is(key, spellings[i].name))
            return &spellings[i];
    return NULL;
}

static int fill_node(struct reader *reader, struct schema_node *node, struct span value)
{
    if (reader->node_count > MAX_NODES)
        return error_set(reader->err, EINVAL, "a schema may have at most %d parts", MAX_NODES);
    node->is_false = span_is(value, "false");
    if (json_type_of(value) == JSON_IS_BOOLEAN)
        return 0;
    if (expect(reader, value, JSON_IS_OBJECT, "a JSON Schema, such as {\"type\": \"string\"}") < 0)
        return error_result(reader->err);
    bool has_tuple = json_type_of(json_get(value, "items")) == JSON_IS_ARRAY;
    for (struct span key, member; json_next_member(&value, &key, &member);) {
        const struct spelling *spelling = spelling_of(key, has_tuple);
        if (spelling && spelling->read(reader, add_rule(node, spelling->keyword, member)) < 0)
            return error_context(reader->err, "%s", spelling->name);
    }
    return 0;
}

int schema_read(struct span text, struct schema **out, struct error *err)
{
    if (text.size > MAX_SCHEMA_SIZE)
        return error_set(err, EINVAL, "a schema may be at most %zu KiB", MAX_SCHEMA_SIZE / KIB);
    struct reader reader = {.schema = NEW(struct schema), .err = err};
    json_write_compact(&reader.schema->text, text);
    struct schema_node *root = add_node(&reader);
    reader.schema->root = root;
    if (fill_node(&reader, root, schema_text(reader.schema)) < 0) {
        schema_drop(&reader.schema);
        return error_result(err);
    }
    *out = reader.schema;
    return 0;
}

static void drop_rule(struct schema_rule *rule)
{
    for (size_t i = 0; i < rule->branch_count; i++) {
        buffer_drop(&rule->branches[i].name);
        pcre2_code_free(rule->branches[i].pattern);
    }
    free(rule->branches);
}

void schema_drop(struct schema **schema)
{
    if (!*schema)
        return;
    for (struct schema_node *node = (*schema)->nodes, *next; node; node = next) {
        next = node->next;
        for (size_t i = 0; i < node->rule_count; i++)
            drop_rule(&node->rules[i]);
        free(node->rules);
        free(node);
    }
    buffer_drop(&(*schema)->text);
    free(*schema);
    *schema = NULL;
}

struct span schema_text(const struct schema *schema)
{
    return buffer_span(&schema->text);
}

const struct schema_rule *schema_rule_of(const struct schema_node *node, enum keyword keyword)
{
    for (size_t i = 0; i < node->rule_count; i++)
        if (node->rules[i].keyword == keyword)
            return &node->rules[i];
    return NULL;
}

const struct schema_node *schema_branch_named(const struct schema_rule *rule, struct span name)
{
    for (size_t i = 0; rule && i < rule->branch_count; i++)
        if (span_equals(buffer_span(&rule->branches[i].name), name))
            return rule->branches[i].node;
    return NULL;
}

const struct schema_node *schema_item_at(const struct schema_node *node, size_t index)
{
    const struct schema_rule *prefix = schema_rule_of(node, KEYWORD_PREFIX_ITEMS);
    const struct schema_rule *rest = schema_rule_of(node, KEYWORD_ITEMS);
    if (prefix && index < prefix->branch_count)
        return prefix->branches[index].node;
    return rest ? rest->branches->node : NULL;
}

static const struct schema_node *property_named(const struct schema_node *node, struct span name)
{
    const struct schema_node *declared =
        schema_branch_named(schema_rule_of(node, KEYWORD_PROPERTIES), name);
    const struct schema_rule *rest = schema_rule_of(node, KEYWORD_ADDITIONAL_PROPERTIES);
    if (declared || !rest || schema_rule_of(node, KEYWORD_PATTERN_PROPERTIES))
        return declared;
    return rest->branches->node;
}

static unsigned types_at(const struct schema_node *node, struct span path, unsigned *visits);

static unsigned own_types_at(const struct schema_node *node, struct span path, unsigned *visits)
{
    const struct schema_rule *rule = schema_rule_of(node, KEYWORD_TYPE);
    unsigned types = rule ? rule->types : ANY_TYPE;
    struct span name;
    size_t index = 0;
    if (!span_split(&path, '\0', &name))
        return (types & ANY_TYPE) | (types & INTEGER_BIT ? TYPE_BIT(JSON_IS_NUMBER) : 0);
    unsigned inner = 0;
    if (types & TYPE_BIT(JSON_IS_OBJECT))
        inner |= types_at(property_named(node, name), path, visits);
    if (types & TYPE_BIT(JSON_IS_ARRAY) && reference_read_index(name, &index))
        inner |= types_at(schema_item_at(node, index), path, visits);
    return inner;
}

static unsigned types_at(const struct schema_node *node, struct span path, unsigned *visits)
{
    if (!node || ++*visits > MAX_VISITS)
        return ANY_TYPE;
    unsigned types = node->is_false ? 0 : own_types_at(node, path, visits);
    for (size_t i = 0; i < node->rule_count; i++) {
        const struct schema_rule *rule = &node->rules[i];
        bool needs_all = rule->keyword == KEYWORD_REF || rule->keyword == KEYWORD_ALL_OF;
        if (!needs_all && rule->keyword != KEYWORD_ANY_OF && rule->keyword != KEYWORD_ONE_OF)
            continue;
        if (*visits > MAX_VISITS)
            break;
        unsigned joint = needs_all ? ANY_TYPE : 0;
        for (size_t j = 0; j < rule->branch_count; j++) {
            unsigned branch = types_at(rule->branches[j].node, path, visits);
            joint = needs_all ? joint & branch : joint | branch;
        }
        types &= joint;
    }
    return types;
}

unsigned schema_types_at(const struct schema *schema, struct span path)
{
    return types_at(schema->root, path, &(unsigned){0});
}
