#include "agent/plan/reference.h"

#include <ctype.h>
#include <string.h>

#define MARK_SIZE (sizeof REFERENCE_MARK - 1)
#define MAX_INDEX_DIGITS 9

void reference_drop(struct reference *reference)
{
    buffer_drop(&reference->path);
}

bool reference_read_index(struct span text, size_t *out)
{
    size_t index = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.data[i]))
            return false;
        index = index * 10 + (size_t)(text.data[i] - '0');
    }
    if (text.size == 0 || text.size > MAX_INDEX_DIGITS)
        return false;
    *out = index;
    return true;
}

struct span reference_descend(struct span value, const char *name)
{
    size_t index = 0;
    if (json_type_of(value) != JSON_IS_ARRAY || !reference_read_index(span_of(name), &index))
        return json_get(value, name);
    for (struct span item; json_next_element(&value, &item); index--)
        if (index == 0)
            return item;
    return (struct span){0};
}

/* Takes ".name" or "[0]" off *rest. Models write the second form even when told the first. */
static bool take_segment(const char **rest, struct span *segment)
{
    char opener = **rest;
    *segment = (struct span){*rest + 1, strcspn(*rest + 1, opener == '[' ? "]" : ".[")};
    *rest = segment->data + segment->size;
    if (opener == '[')
        return *(*rest)++ == ']' && reference_read_index(*segment, &(size_t){0});
    return opener == '.' && segment->size > 0;
}

static bool parse(const struct buffer *text, struct reference *out)
{
    if (!span_starts_with(buffer_span(text), REFERENCE_MARK) || span_has_nul(buffer_span(text)))
        return false;
    const char *rest = text->data + MARK_SIZE;
    struct span digits = {rest, strspn(rest, "0123456789")};
    if (!reference_read_index(digits, &out->step) || strstr(rest, REFERENCE_MARK))
        return false;
    for (rest += digits.size; *rest;) {
        struct span segment;
        if (!take_segment(&rest, &segment))
            return false;
        buffer_add_span(&out->path, segment);
        buffer_add_entry(&out->path, "");
    }
    return true;
}

bool reference_read(struct span string, struct reference *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    (void)json_read_string(string, &text);
    return parse(&text, out);
}

struct replacer {
    reference_lookup *lookup;
    void *context;
    struct buffer *out;
    struct error *err;
};

static int copy_text(struct replacer *replacer, struct span text)
{
    AUTO(buffer_drop) struct buffer plain = {0};
    for (size_t at = 0; at < text.size; at++) {
        struct span rest = span_from(text, at);
        if (span_starts_with(rest, "%" REFERENCE_MARK))
            at++;
        else if (span_starts_with(rest, REFERENCE_MARK) && rest.size > MARK_SIZE &&
                 isdigit((unsigned char)rest.data[MARK_SIZE]))
            return error_set(replacer->err, EINVAL,
                             "the reference at \"%.*s\" is part of a longer text, but must be a "
                             "whole string; code gets earlier results through its \"arguments\"",
                             SPAN_FORMAT(rest));
        buffer_add(&plain, &text.data[at], 1);
    }
    json_write_string(replacer->out, buffer_span(&plain));
    return 0;
}

static int replace_string(struct replacer *replacer, struct span string)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(reference_drop) struct reference reference = {0};
    struct span value = string;
    (void)json_read_string(string, &text);
    if (parse(&text, &reference)) {
        if (replacer->lookup(replacer->context, string, &reference, &value, replacer->err) < 0)
            return error_result(replacer->err);
    } else if (span_contains(buffer_span(&text), REFERENCE_MARK)) {
        return copy_text(replacer, buffer_span(&text));
    }
    buffer_add_span(replacer->out, value);
    return 0;
}

static int replace(struct replacer *replacer, struct span value)
{
    struct buffer *out = replacer->out;
    enum json_type type = json_type_of(value);
    if (out->size > MAX_VALUE_SIZE)
        return value_check_limits(buffer_span(out), replacer->err);
    if (type == JSON_IS_STRING)
        return replace_string(replacer, value);
    if (type != JSON_IS_ARRAY && type != JSON_IS_OBJECT) {
        buffer_add_span(out, value);
        return 0;
    }
    buffer_add(out, value.data, 1);
    for (struct span item; json_next_element(&value, &item);) {
        json_write_separator(out);
        if (type == JSON_IS_OBJECT) {
            buffer_add_span(out, item);
            buffer_add_text(out, ":");
            (void)json_next_element(&value, &item);
        }
        if (replace(replacer, item) < 0)
            return error_result(replacer->err);
    }
    buffer_add_text(out, type == JSON_IS_OBJECT ? "}" : "]");
    return 0;
}

int references_replace(struct span value, reference_lookup *lookup, void *context,
                       struct buffer *out, struct error *err)
{
    struct replacer replacer = {.lookup = lookup, .context = context, .out = out, .err = err};
    if (replace(&replacer, value) < 0)
        return error_result(err);
    return value_check_limits(buffer_span(out), err);
}

int value_check_limits(struct span value, struct error *err)
{
    if (value.size > MAX_VALUE_SIZE)
        return error_set(err, E2BIG, "more than %zu MiB of JSON; keep bulky data in files",
                         MAX_VALUE_SIZE / MIB);
    unsigned depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < value.size; at++) {
        char byte = value.data[at];
        if (byte == '\\')
            at++;
        else if (byte == '"')
            in_string = !in_string;
        else if (!in_string && (byte == ']' || byte == '}'))
            depth--;
        else if (!in_string && (byte == '[' || byte == '{') && ++depth > MAX_VALUE_DEPTH)
            return error_set(err, E2BIG, "nested more than %d levels deep", MAX_VALUE_DEPTH);
    }
    return 0;
}
