#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"

#define STEPS_BEFORE_SEARCH 16

enum json_type json_type_of(struct span value)
{
    switch (value.size > 0 ? value.data[0] : 'n') {
    case 'n':
        return JSON_IS_NULL;
    case 't':
    case 'f':
        return JSON_IS_BOOLEAN;
    case '"':
        return JSON_IS_STRING;
    case '[':
        return JSON_IS_ARRAY;
    case '{':
        return JSON_IS_OBJECT;
    default:
        return JSON_IS_NUMBER;
    }
}

const char *json_type_name(enum json_type type)
{
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object"};
    return names[type];
}

static bool is_space(char character)
{
    return (unsigned char)character <= ' ';
}

static const char *string_end(const char *at)
{
    /* Most strings are short, and some are full of quotes. The rest are worth a search. */
    for (at++;;) {
        for (int i = 0; i < STEPS_BEFORE_SEARCH; i++, at += *at == '\\' ? 2 : 1)
            if (*at == '"')
                return at + 1;
        const char *quote = rawmemchr(at, '"');
        const char *escapes = quote;
        while (escapes > at && escapes[-1] == '\\')
            escapes--;
        if ((quote - escapes) % 2 == 0)
            return quote + 1;
        at = quote + 1;
    }
}

/* Only for a value inside a container, whose closing bracket stops the walk. */
static const char *value_end(const char *at)
{
    for (unsigned depth = 0;;) {
        bool closer = *at == ']' || *at == '}';
        if (depth == 0 && (closer || *at == ',' || *at == ':' || is_space(*at)))
            return at;
        if (*at == '[' || *at == '{')
            depth++;
        else if (closer)
            depth--;
        at = *at == '"' ? string_end(at) : at + 1;
    }
}

bool json_next_element(struct span *rest, struct span *value)
{
    /* *rest starts at the punctuation before the value, or at the closing bracket. */
    if (rest->size < 2)
        return false;
    const char *at = rest->data + 1;
    while (is_space(*at))
        at++;
    if (*at == ']' || *at == '}')
        return false;
    const char *end = value_end(at);
    *value = (struct span){at, (size_t)(end - at)};
    while (is_space(*end))
        end++;
    *rest = span_from(*rest, (size_t)(end - rest->data));
    return true;
}

bool json_next_member(struct span *rest, struct span *key, struct span *value)
{
    return json_next_element(rest, key) && json_next_element(rest, value);
}

struct span json_get(struct span object, const char *name)
{
    struct span found = {0};
    if (json_type_of(object) != JSON_IS_OBJECT)
        return found;
    for (struct span key, value; json_next_member(&object, &key, &value);)
        if (json_string_is(key, name))
            found = value;
    return found;
}

static uint32_t read_hex4(const char *digits)
{
    char text[5] = {0};
    memcpy(text, digits, 4);
    return (uint32_t)strtoul(text, NULL, 16);
}

/* *at is on the 'u' of an escape, and moves past it and the other half of a surrogate pair. */
static bool read_unicode_escape(const char **at, struct buffer *out)
{
    uint32_t unit = read_hex4(*at + 1);
    *at += 5;
    if (unit >= 0xD800 && unit <= 0xDBFF && (*at)[0] == '\\' && (*at)[1] == 'u') {
        uint32_t low = read_hex4(*at + 2);
        if (low >= 0xDC00 && low <= 0xDFFF) {
            unit = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
            *at += 6;
        }
    }
    bool lone = unit >= 0xD800 && unit <= 0xDFFF;
    utf8_add(out, lone ? 0xFFFD : unit);
    return !lone;
}

bool json_read_string(struct span string, struct buffer *out)
{
    static const char escapes[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *end = string.data + string.size - 1;
    bool exact = true;
    (void)buffer_reserve(out, string.size);
    for (const char *at = string.data + 1; at < end;) {
        const char *escape = memchr(at, '\\', (size_t)(end - at));
        buffer_add(out, at, (size_t)((escape ? escape : end) - at));
        if (!escape)
            break;
        at = escape + 1;
        if (*at == 'u')
            exact &= read_unicode_escape(&at, out);
        else
            buffer_add(out, &meanings[strchr(escapes, *at++) - escapes], 1);
    }
    return exact;
}

bool json_string_is(struct span value, const char *text)
{
    if (json_type_of(value) != JSON_IS_STRING)
        return false;
    if (!memchr(value.data, '\\', value.size))
        return span_is((struct span){value.data + 1, value.size - 2}, text);
    AUTO(buffer_drop) struct buffer decoded = {0};
    return json_read_string(value, &decoded) && span_is(buffer_span(&decoded), text);
}

char *json_copy_string(struct span value)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (json_type_of(value) != JSON_IS_STRING || !json_read_string(value, &text) ||
        span_has_nul(buffer_span(&text)))
        return NULL;
    return span_copy(buffer_span(&text));
}

bool json_read_entries(struct span array, struct buffer *list)
{
    if (json_type_of(array) != JSON_IS_ARRAY)
        return json_type_of(array) == JSON_IS_NULL;
    for (struct span element; json_next_element(&array, &element);) {
        AUTO(string_drop) char *text = json_copy_string(element);
        if (!text)
            return false;
        buffer_add_entry(list, text);
    }
    return true;
}

struct span json_or_empty(struct span value, enum json_type wanted)
{
    return json_type_of(value) == wanted ? value : span_of(wanted == JSON_IS_ARRAY ? "[]" : "{}");
}

int json_expect(struct span value, enum json_type type, const char *what, struct error *err)
{
    if (json_type_of(value) != type)
        return error_set(err, EINVAL, "must be %s, not %s", what,
                         json_type_name(json_type_of(value)));
    return 0;
}
