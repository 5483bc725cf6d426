#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/plan/schema_parts.h"
#include "base/clock.h"
#include "base/memory.h"

#define MAX_DEPTH 512
#define MAX_MATCH_HEAP_KIB 16384
/* Work is counted in bytes walked, and the clock is read once for so many. */
#define WORK_PER_LOOK (256 * KIB)
#define WORK_PER_VISIT 64
#define WORK_PER_PLACEHOLDER (16 * KIB)
/* A pattern's item cannot be interrupted, and may try all of a long class on each character. */
#define MAX_WORK_PER_ITEM (256 * MIB)
#define LEAST_INEXACT 9007199254740992.0

struct checker {
    const struct placeholders *placeholders;
    /* How often a placeholder has been given the benefit of the doubt. */
    size_t doubts;
    size_t work;
    double deadline_ms;
    bool exhausted;
    unsigned depth;
    unsigned trials; /* under way; a misfit within one is not worth describing */
    struct buffer path;
    struct error *err;
};

static bool fits(struct checker *checker, const struct schema_node *node, struct span value);

/* False once the time is up. */
static bool spend(struct checker *checker, size_t bytes)
{
    checker->work += bytes + WORK_PER_VISIT;
    if (checker->work >= WORK_PER_LOOK) {
        double now_ms = cpu_clock_ms();
        checker->deadline_ms =
            checker->deadline_ms > 0 ? checker->deadline_ms : now_ms + MAX_CHECK_CPU_MS;
        checker->exhausted |= now_ms > checker->deadline_ms;
        checker->work = 0;
    }
    return !checker->exhausted;
}

PRINTF(2, 3) static bool misfit(struct checker *checker, const char *format, ...)
{
    if (checker->trials > 0)
        return false;
    char reason[320];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    error_format(checker->err, EINVAL, 0, "%.160s %s",
                 checker->path.size > 0 ? checker->path.data + 1 : "the value", reason);
    return false;
}

enum verdict { NO, YES, PERHAPS };

static enum verdict try_fit(struct checker *checker, const struct schema_node *node,
                            struct span value)
{
    size_t doubts = checker->doubts;
    checker->trials++;
    bool fitted = fits(checker, node, value);
    checker->trials--;
    return !fitted ? NO : checker->doubts == doubts ? YES : PERHAPS;
}

static bool fits_inside(struct checker *checker, const struct schema_node *node, struct span name,
                        struct span value)
{
    size_t size = checker->path.size;
    buffer_add_text(&checker->path, ".");
    buffer_add_span(&checker->path, name);
    bool fitted = fits(checker, node, value);
    buffer_truncate(&checker->path, size);
    return fitted;
}

static unsigned placeholder_types(struct checker *checker, struct span value)
{
    const struct placeholders *placeholders = checker->placeholders;
    unsigned types = placeholders && json_type_of(value) == JSON_IS_STRING
                         ? placeholders->types_of(placeholders->context, value)
                         : 0;
    checker->doubts += types != 0;
    if (types)
        (void)spend(checker, WORK_PER_PLACEHOLDER);
    return types;
}

static double number_of(struct span value)
{
    AUTO(string_drop) char *text = span_copy(value);
    return strtod(text, NULL);
}

static double distance_to_whole(double number)
{
    double size = fabs(number);
    return size >= LEAST_INEXACT ? 0 : fabs(size - (double)(uint64_t)(size + 0.5));
}

static size_t count_of(struct span container)
{
    size_t count = 0;
    for (struct span item; json_next_element(&container, &item);)
        count++;
    return count;
}

static bool strings_equal(struct span left, struct span right)
{
    if (!memchr(left.data, '\\', left.size) && !memchr(right.data, '\\', right.size))
        return span_equals(left, right);
    AUTO(buffer_drop) struct buffer left_text = {0};
    AUTO(buffer_drop) struct buffer right_text = {0};
    (void)json_read_string(left, &left_text);
    (void)json_read_string(right, &right_text);
    return span_equals(buffer_span(&left_text), buffer_span(&right_text));
}

/* Two long integers can differ and still round to the same double. */
static bool numbers_equal(struct span left, struct span right)
{
    AUTO(string_drop) char *both = string_format("%.*s%.*s", SPAN_FORMAT(left), SPAN_FORMAT(right));
    double number = number_of(left);
    if (number != number_of(right))
        return false;
    return fabs(number) < LEAST_INEXACT || strpbrk(both, ".eE") || span_equals(left, right);
}

static bool equal(struct checker *checker, struct span left, struct span right);

static bool members_equal(struct checker *checker, struct span left, struct span right)
{
    for (struct span key, value; json_next_member(&left, &key, &value);) {
        struct span match = {0};
        for (struct span rest = right, name, member; json_next_member(&rest, &name, &member);)
            if (spend(checker, key.size + name.size + member.size) && strings_equal(key, name))
                match = member;
        if (match.size == 0 || !equal(checker, value, match))
            return false;
    }
    return true;
}

static bool equal(struct checker *checker, struct span left, struct span right)
{
    if (!spend(checker, left.size + right.size))
        return false;
    if (placeholder_types(checker, left) || placeholder_types(checker, right))
        return true;
    enum json_type type = json_type_of(left);
    if (type != json_type_of(right))
        return false;
    if (type == JSON_IS_NUMBER)
        return numbers_equal(left, right);
    if (type == JSON_IS_STRING)
        return strings_equal(left, right);
    if (type != JSON_IS_ARRAY && type != JSON_IS_OBJECT)
        return span_equals(left, right);
    if (count_of(left) != count_of(right))
        return false;
    if (type == JSON_IS_OBJECT)
        return members_equal(checker, left, right);
    for (struct span one, other;
         json_next_element(&left, &one) && json_next_element(&right, &other);)
        if (!equal(checker, one, other))
            return false;
    return true;
}

static int on_callout(pcre2_callout_block *block, void *checker)
{
    size_t work = block->subject_length * (block->next_item_length + 1);
    return work <= MAX_WORK_PER_ITEM && spend(checker, work / 32) ? 0 : PCRE2_ERROR_CALLOUT;
}

static bool matches(struct checker *checker, const pcre2_code *pattern, struct span text)
{
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    if (!context || !data)
        abort();
    (void)pcre2_set_callout(context, on_callout, checker);
    (void)pcre2_set_heap_limit(context, MAX_MATCH_HEAP_KIB);
    int result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, 0, 0, data, context);
    pcre2_match_data_free(data);
    pcre2_match_context_free(context);
    checker->exhausted |= result < PCRE2_ERROR_NOMATCH;
    return spend(checker, text.size) && result >= 0;
}

/* One keyword of a node, and the value that it is applied to. */
struct test {
    const struct schema_node *node;
    const struct schema_rule *rule;
    struct span value;
};

static bool check_type(struct checker *checker, struct test test)
{
    unsigned wanted = test.rule->types;
    unsigned future = placeholder_types(checker, test.value);
    enum json_type type = json_type_of(test.value);
    if (future)
        return future & (wanted | (wanted & INTEGER_BIT ? TYPE_BIT(JSON_IS_NUMBER) : 0)) ||
               misfit(checker, "must be of type %.*s, which %.*s cannot be",
                      SPAN_FORMAT(test.rule->value), SPAN_FORMAT(test.value));
    return wanted & TYPE_BIT(type) ||
           (wanted & INTEGER_BIT && type == JSON_IS_NUMBER &&
            distance_to_whole(number_of(test.value)) == 0) ||
           misfit(checker, "must be of type %.*s, but is the %s %.*s",
                  SPAN_FORMAT(test.rule->value), json_type_name(type), SPAN_FORMAT(test.value));
}

static bool check_enum(struct checker *checker, struct test test)
{
    for (struct span rest = test.rule->value, choice; json_next_element(&rest, &choice);)
        if (equal(checker, test.value, choice))
            return true;
    return misfit(checker, "must be one of %.*s", SPAN_FORMAT(test.rule->value));
}

static bool check_const(struct checker *checker, struct test test)
{
    return equal(checker, test.value, test.rule->value) ||
           misfit(checker, "must be %.*s", SPAN_FORMAT(test.rule->value));
}

static bool check_bound(struct checker *checker, struct test test)
{
    double number = number_of(test.value);
    double bound = test.rule->number;
    switch (test.rule->keyword) {
    case KEYWORD_MINIMUM:
        return number >= bound || misfit(checker, "must be at least %.16g", bound);
    case KEYWORD_MAXIMUM:
        return number <= bound || misfit(checker, "must be at most %.16g", bound);
    case KEYWORD_EXCLUSIVE_MINIMUM:
        return number > bound || misfit(checker, "must be above %.16g", bound);
    case KEYWORD_EXCLUSIVE_MAXIMUM:
        return number < bound || misfit(checker, "must be below %.16g", bound);
    default:
        /* In binary, 0.3 is not quite three tenths. */
        return distance_to_whole(number / bound) <= fabs(number / bound) * 1e-15 ||
               misfit(checker, "must be a multiple of %.16g", bound);
    }
}

static bool check_size(struct checker *checker, struct test test)
{
    enum json_type type = json_type_of(test.value);
    enum keyword keyword = test.rule->keyword;
    size_t size = 0;
    if (type == JSON_IS_STRING) {
        AUTO(buffer_drop) struct buffer text = {0};
        (void)json_read_string(test.value, &text);
        for (size_t i = 0; i < text.size; i++)
            size += (text.data[i] & 0xC0) != 0x80;
    } else {
        size = count_of(test.value) / (type == JSON_IS_OBJECT ? 2 : 1);
    }
    bool is_least = keyword == KEYWORD_MIN_LENGTH || keyword == KEYWORD_MIN_ITEMS ||
                    keyword == KEYWORD_MIN_PROPERTIES;
    return (is_least ? (double)size >= test.rule->number : (double)size <= test.rule->number) ||
           misfit(checker, "must have at %s %.16g %s, not %zu", is_least ? "least" : "most",
                  test.rule->number,
                  type == JSON_IS_STRING  ? "characters"
                  : type == JSON_IS_ARRAY ? "items"
                                          : "properties",
                  size);
}

static bool check_pattern(struct checker *checker, struct test test)
{
    AUTO(buffer_drop) struct buffer text = {0};
    (void)json_read_string(test.value, &text);
    return matches(checker, test.rule->branches->pattern, buffer_span(&text)) ||
           misfit(checker, "must match the pattern %.*s", SPAN_FORMAT(test.rule->value));
}

static bool check_items(struct checker *checker, struct test test)
{
    const struct schema_rule *prefix = schema_rule_of(test.node, KEYWORD_PREFIX_ITEMS);
    size_t prefix_size = prefix ? prefix->branch_count : 0;
    size_t index = 0;
    for (struct span item; json_next_element(&test.value, &item); index++) {
        char name[24];
        (void)snprintf(name, sizeof name, "%zu", index);
        if ((index < prefix_size) == (test.rule->keyword == KEYWORD_PREFIX_ITEMS) &&
            !fits_inside(checker, schema_item_at(test.node, index), span_of(name), item))
            return false;
    }
    return true;
}

static bool check_unique(struct checker *checker, struct test test)
{
    if (!span_is(test.rule->value, "true"))
        return true;
    for (struct span item; !checker->exhausted && json_next_element(&test.value, &item);)
        for (struct span rest = test.value, later; json_next_element(&rest, &later);) {
            size_t doubts = checker->doubts;
            if (equal(checker, item, later) && checker->doubts == doubts)
                return misfit(checker, "must not hold %.*s twice", SPAN_FORMAT(item));
        }
    return true;
}

static bool check_contains(struct checker *checker, struct test test)
{
    const struct schema_rule *least = schema_rule_of(test.node, KEYWORD_MIN_CONTAINS);
    const struct schema_rule *most = schema_rule_of(test.node, KEYWORD_MAX_CONTAINS);
    double counts[PERHAPS + 1] = {0};
    for (struct span item; json_next_element(&test.value, &item);)
        counts[try_fit(checker, test.rule->branches->node, item)]++;
    bool too_few = counts[YES] + counts[PERHAPS] < (least ? least->number : 1);
    return (!too_few && (!most || counts[YES] <= most->number)) ||
           misfit(checker, "has too %s items that fit %.*s", too_few ? "few" : "many",
                  SPAN_FORMAT(test.rule->value));
}

static bool has_member(struct checker *checker, struct span object, const struct buffer *name)
{
    return spend(checker, object.size) && json_get(object, buffer_text(name)).size > 0;
}

static bool check_required(struct checker *checker, struct test test)
{
    for (size_t i = 0; i < test.rule->branch_count; i++)
        if (!has_member(checker, test.value, &test.rule->branches[i].name))
            return misfit(checker, "lacks the required property \"%.80s\"",
                          buffer_text(&test.rule->branches[i].name));
    return true;
}

static bool check_dependencies(struct checker *checker, struct test test)
{
    for (size_t i = 0; i < test.rule->branch_count; i++)
        if (has_member(checker, test.value, &test.rule->branches[i].name) &&
            !fits(checker, test.rule->branches[i].node, test.value))
            return false;
    return true;
}

static bool is_additional(struct checker *checker, const struct schema_node *node, struct span name)
{
    const struct schema_rule *patterns = schema_rule_of(node, KEYWORD_PATTERN_PROPERTIES);
    for (size_t i = 0; patterns && i < patterns->branch_count; i++)
        if (matches(checker, patterns->branches[i].pattern, name))
            return false;
    return !schema_branch_named(schema_rule_of(node, KEYWORD_PROPERTIES), name);
}

static bool branch_covers(struct checker *checker, struct test test,
                          const struct schema_branch *branch, struct span name)
{
    if (test.rule->keyword == KEYWORD_ADDITIONAL_PROPERTIES)
        return is_additional(checker, test.node, name);
    return branch->pattern ? matches(checker, branch->pattern, name)
                           : span_equals(buffer_span(&branch->name), name);
}

static bool check_members(struct checker *checker, struct test test)
{
    const struct schema_rule *declared = schema_rule_of(test.node, KEYWORD_PROPERTIES);
    AUTO(buffer_drop) struct buffer name = {0};
    for (struct span key, member; json_next_member(&test.value, &key, &member);) {
        buffer_truncate(&name, 0);
        (void)json_read_string(key, &name);
        if (!spend(checker, declared ? declared->branch_count : 0))
            return false;
        for (size_t i = 0; i < test.rule->branch_count && !checker->exhausted; i++)
            if (branch_covers(checker, test, &test.rule->branches[i], buffer_span(&name)) &&
                !fits_inside(checker, test.rule->branches[i].node, buffer_span(&name), member))
                return false;
    }
    return true;
}

static bool check_names(struct checker *checker, struct test test)
{
    for (struct span key, member; json_next_member(&test.value, &key, &member);)
        if (try_fit(checker, test.rule->branches->node, key) == NO)
            return misfit(checker, "has a property named %.*s, which does not fit %.*s",
                          SPAN_FORMAT(key), SPAN_FORMAT(test.rule->value));
    return true;
}

static bool check_all(struct checker *checker, struct test test)
{
    for (size_t i = 0; i < test.rule->branch_count; i++)
        if (!fits(checker, test.rule->branches[i].node, test.value))
            return false;
    return true;
}

static bool check_choices(struct checker *checker, struct test test)
{
    size_t counts[PERHAPS + 1] = {0};
    for (size_t i = 0; i < test.rule->branch_count; i++) {
        counts[try_fit(checker, test.rule->branches[i].node, test.value)]++;
        if (counts[YES] > 0 && test.rule->keyword == KEYWORD_ANY_OF)
            return true;
    }
    return (counts[YES] + counts[PERHAPS] > 0 && counts[YES] <= 1) ||
           misfit(checker, "fits %s of %.*s", counts[YES] > 0 ? "more than one" : "none",
                  SPAN_FORMAT(test.rule->value));
}

static bool check_not(struct checker *checker, struct test test)
{
    return try_fit(checker, test.rule->branches->node, test.value) != YES ||
           misfit(checker, "must not fit %.*s", SPAN_FORMAT(test.rule->value));
}

static bool check_if(struct checker *checker, struct test test)
{
    enum verdict verdict = try_fit(checker, test.rule->branches->node, test.value);
    const struct schema_rule *rule =
        schema_rule_of(test.node, verdict == YES ? KEYWORD_THEN : KEYWORD_ELSE);
    return verdict == PERHAPS || !rule || fits(checker, rule->branches->node, test.value);
}

#define FOR(type) .types = TYPE_BIT(JSON_IS_##type)

/* A keyword that is missing here is read by a sibling. */
static const struct {
    bool (*check)(struct checker *checker, struct test test);
    unsigned types; /* that it applies to; zero is all, and placeholders too */
} checks[KEYWORD_COUNT] = {
    [KEYWORD_TYPE] = {.check = check_type},
    [KEYWORD_ENUM] = {.check = check_enum},
    [KEYWORD_CONST] = {.check = check_const},
    [KEYWORD_MINIMUM] = {.check = check_bound, FOR(NUMBER)},
    [KEYWORD_MAXIMUM] = {.check = check_bound, FOR(NUMBER)},
    [KEYWORD_EXCLUSIVE_MINIMUM] = {.check = check_bound, FOR(NUMBER)},
    [KEYWORD_EXCLUSIVE_MAXIMUM] = {.check = check_bound, FOR(NUMBER)},
    [KEYWORD_MULTIPLE_OF] = {.check = check_bound, FOR(NUMBER)},
    [KEYWORD_MIN_LENGTH] = {.check = check_size, FOR(STRING)},
    [KEYWORD_MAX_LENGTH] = {.check = check_size, FOR(STRING)},
    [KEYWORD_PATTERN] = {.check = check_pattern, FOR(STRING)},
    [KEYWORD_PREFIX_ITEMS] = {.check = check_items, FOR(ARRAY)},
    [KEYWORD_ITEMS] = {.check = check_items, FOR(ARRAY)},
    [KEYWORD_MIN_ITEMS] = {.check = check_size, FOR(ARRAY)},
    [KEYWORD_MAX_ITEMS] = {.check = check_size, FOR(ARRAY)},
    [KEYWORD_UNIQUE_ITEMS] = {.check = check_unique, FOR(ARRAY)},
    [KEYWORD_CONTAINS] = {.check = check_contains, FOR(ARRAY)},
    [KEYWORD_REQUIRED] = {.check = check_required, FOR(OBJECT)},
    [KEYWORD_PROPERTIES] = {.check = check_members, FOR(OBJECT)},
    [KEYWORD_PATTERN_PROPERTIES] = {.check = check_members, FOR(OBJECT)},
    [KEYWORD_ADDITIONAL_PROPERTIES] = {.check = check_members, FOR(OBJECT)},
    [KEYWORD_PROPERTY_NAMES] = {.check = check_names, FOR(OBJECT)},
    [KEYWORD_MIN_PROPERTIES] = {.check = check_size, FOR(OBJECT)},
    [KEYWORD_MAX_PROPERTIES] = {.check = check_size, FOR(OBJECT)},
    [KEYWORD_DEPENDENCIES] = {.check = check_dependencies, FOR(OBJECT)},
    [KEYWORD_REF] = {.check = check_all},
    [KEYWORD_ALL_OF] = {.check = check_all},
    [KEYWORD_ANY_OF] = {.check = check_choices},
    [KEYWORD_ONE_OF] = {.check = check_choices},
    [KEYWORD_NOT] = {.check = check_not},
    [KEYWORD_IF] = {.check = check_if},
};

static bool fits(struct checker *checker, const struct schema_node *node, struct span value)
{
    checker->exhausted |= checker->depth == MAX_DEPTH;
    if (!spend(checker, 0))
        return false;
    if (node->is_false)
        return misfit(checker, "is not allowed");
    unsigned type = placeholder_types(checker, value) ? 0 : TYPE_BIT(json_type_of(value));
    bool fitted = true;
    checker->depth++;
    for (size_t i = 0; fitted && i < node->rule_count; i++) {
        enum keyword keyword = node->rules[i].keyword;
        if (checks[keyword].check && (!checks[keyword].types || checks[keyword].types & type))
            fitted = spend(checker, value.size) &&
                     checks[keyword].check(checker, (struct test){node, &node->rules[i], value});
    }
    checker->depth--;
    return fitted;
}

int schema_check(const struct schema *schema, struct span value,
                 const struct placeholders *placeholders, struct error *err)
{
    struct checker checker = {.placeholders = placeholders, .err = err};
    bool fitted = fits(&checker, schema->root, value);
    buffer_drop(&checker.path);
    if (checker.exhausted)
        return error_set(err, E2BIG, "the schema is too costly to check against this value");
    return fitted ? 0 : error_result(err);
}
