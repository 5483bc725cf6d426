#include "base/span.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct span span_of(const char *string)
{
    return (struct span){string, string ? strlen(string) : 0};
}

struct span span_from(struct span span, size_t offset)
{
    if (offset >= span.size)
        return (struct span){"", 0};
    return (struct span){span.data + offset, span.size - offset};
}

struct span span_trim(struct span span)
{
    while (span.size > 0 && isspace((unsigned char)span.data[0]))
        span = span_from(span, 1);
    while (span.size > 0 && isspace((unsigned char)span.data[span.size - 1]))
        span.size--;
    return span;
}

struct span span_without_bom(struct span span)
{
    return span_starts_with(span, "\xEF\xBB\xBF") ? span_from(span, 3) : span;
}

bool span_equals(struct span left, struct span right)
{
    if (left.size == 0 || right.size == 0)
        return left.size == right.size;
    return left.size == right.size && memcmp(left.data, right.data, left.size) == 0;
}

static bool equals_any_case(struct span left, struct span right)
{
    if (left.size != right.size)
        return false;
    for (size_t i = 0; i < left.size; i++)
        if (tolower((unsigned char)left.data[i]) != tolower((unsigned char)right.data[i]))
            return false;
    return true;
}

bool span_is(struct span span, const char *string)
{
    return span_equals(span, span_of(string));
}

bool span_is_any_case(struct span span, const char *string)
{
    return equals_any_case(span, span_of(string));
}

bool span_starts_with(struct span span, const char *prefix)
{
    size_t size = strlen(prefix);
    return span.size >= size && span_is((struct span){span.data, size}, prefix);
}

bool span_ends_with_any_case(struct span span, const char *suffix)
{
    size_t size = strlen(suffix);
    return span.size >= size && span_is_any_case(span_from(span, span.size - size), suffix);
}

bool span_contains(struct span span, const char *part)
{
    return span.size > 0 && memmem(span.data, span.size, part, strlen(part));
}

bool span_has_nul(struct span span)
{
    return span.size > 0 && memchr(span.data, '\0', span.size);
}

bool span_split(struct span *rest, char separator, struct span *piece)
{
    if (rest->size == 0)
        return false;
    const char *end = memchr(rest->data, separator, rest->size);
    *piece = (struct span){rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = span_from(*rest, piece->size + 1);
    return true;
}

bool span_split_pair(struct span *rest, struct span *name, struct span *value)
{
    if (!span_split(rest, ',', value))
        return false;
    *name = (struct span){0};
    (void)span_split(value, '=', name);
    *name = span_trim(*name);
    *value = span_trim(*value);
    return true;
}

bool span_has_entry(struct span list, const char *entry)
{
    for (struct span piece; span_split(&list, '\0', &piece);)
        if (span_is(piece, entry))
            return true;
    return false;
}

bool span_list_has(struct span list, char separator, struct span item)
{
    for (struct span piece; item.size > 0 && span_split(&list, separator, &piece);)
        if (equals_any_case(span_trim(piece), item))
            return true;
    return false;
}

bool span_to_number(struct span span, double *out)
{
    char digits[64];
    if (span.size == 0 || span.size >= sizeof digits)
        return false;
    memcpy(digits, span.data, span.size);
    digits[span.size] = '\0';
    if (strspn(digits, "0123456789+-.eE") != span.size)
        return false;
    char *end = NULL;
    double number = strtod(digits, &end);
    if (*end != '\0' || !isfinite(number))
        return false;
    *out = number;
    return true;
}

bool span_to_whole(struct span span, double least, double most, double *out)
{
    double number = 0;
    if (!span_to_number(span, &number) || number < least || number > most ||
        number != (double)(int64_t)number)
        return false;
    *out = number;
    return true;
}

uint64_t span_hash(struct span span)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < span.size; i++)
        hash = (hash ^ (unsigned char)span.data[i]) * 0x100000001B3;
    return hash;
}

char *span_copy(struct span span)
{
    char *copy = memory_zeroed(span.size + 1);
    if (span.size > 0)
        memcpy(copy, span.data, span.size);
    return copy;
}
