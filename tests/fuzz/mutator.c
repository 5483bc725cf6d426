/*
 * Nearly every change to the bytes of JSON leaves it malformed, and so tests only the scanner. Half
 * of the time, this changes a whole member instead, wherever in the input it finds one.
 */
#include "base/fd.h"
#include "base/json.h"
#include "fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static const char *const awkward_values[] = {
    "null",         "true",   "false",       "[]",       "{}",         "[[]]",        "[{}]",
    "[null]",       "[\"\"]", "{\"\":\"\"}", "0",        "-0",         "1",           "2",
    "-1",           "0.5",    "255",         "65536",    "2147483648", "4294967296",  "1e19",
    "-1e19",        "1e300",  "1e999",       "1e-999",   "\"\"",       "\"\\u0000\"", "\"\\ud800\"",
    "\"a\\r\\nb\"", "\"/\"",  "\"../..\"",   "\"%s%n\"", "\"é\"",      "\"1e300\"",
};

/* Up to the comma or bracket that ends it. It need not be well formed. */
static struct span value_at(struct span text)
{
    size_t size = 0;
    bool in_string = false;
    for (int depth = 0; size < text.size; size++) {
        char next = text.data[size];
        if (in_string && next == '\\' && size + 1 < text.size)
            size++;
        else if (next == '"')
            in_string = !in_string;
        else if (!in_string && (next == '{' || next == '['))
            depth++;
        else if (!in_string && (next == '}' || next == ']' ? depth-- == 0 : next == ',' && !depth))
            break;
    }
    return span_trim((struct span){text.data, size});
}

/* What follows one of the marks, chosen evenly. NULL data if there is none. */
static struct span choose_after(struct span text, const char *mark, unsigned *seed)
{
    struct span chosen = {0};
    int count = 0;
    for (const char *at; (at = memmem(text.data, text.size, mark, strlen(mark)));) {
        text = span_from(text, (size_t)(at - text.data) + strlen(mark));
        if (text.size > 0 && rand_r(seed) % ++count == 0)
            chosen = text;
    }
    return chosen;
}

/* The dictionary has a quoted word on each line. */
static void add_word(struct buffer *out, unsigned *seed)
{
    static struct buffer dictionary;
    if (dictionary.size == 0 &&
        file_read(AT_FDCWD, "dictionary", MIB, &dictionary, &(struct error){0}) < 0)
        buffer_add_text(&dictionary, "\"a\"\n");
    struct span rest = span_from(buffer_span(&dictionary), rand_r(seed) % dictionary.size);
    struct span word = span_of("\"a\"");
    (void)(span_split(&rest, '\n', &(struct span){0}) && span_split(&rest, '\n', &word));
    buffer_add_span(out, word);
}

static void add_mutated_string(struct buffer *out, struct span value)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (json_check(value, &value, &(struct json_fault){0}) && json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, &text);
    (void)buffer_reserve(&text, KIB);
    size_t size = LLVMFuzzerMutate((uint8_t *)text.data, text.size, text.size + KIB);
    json_write_string(out, (struct span){text.data, size});
}

static void add_new_value(struct buffer *out, struct span input, struct span old, unsigned *seed)
{
    switch (rand_r(seed) % 7) {
    case 0:
        buffer_add_span(out, value_at(choose_after(input, "\":", seed)));
        break;
    case 1:
        add_word(out, seed);
        break;
    case 2:
        buffer_printf(out, "[%.*s,%.*s]", (int)old.size, old.data, (int)old.size, old.data);
        break;
    case 3:
    case 4:
        add_mutated_string(out, old);
        break;
    default:
        buffer_add_text(out, awkward_values[rand_r(seed) % COUNT(awkward_values)]);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct span input = {(const char *)data, size};
    struct span rest = choose_after(input, rand_r(&seed) % 8 ? "\":" : "[", &seed);
    struct span old = value_at(rest);
    if (old.size == 0 || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(data, size, max_size);

    AUTO(buffer_drop) struct buffer out = {0};
    buffer_add(&out, data, (size_t)(old.data - input.data));
    if (rand_r(&seed) % 4 == 0) {
        buffer_add_span(&out, old);
        buffer_add_text(&out, ",");
        add_word(&out, &seed);
        buffer_add_text(&out, ":");
    }
    add_new_value(&out, input, old, &seed);
    buffer_add_span(&out, span_from(input, (size_t)(old.data - input.data) + old.size));
    if (out.size > max_size)
        return LLVMFuzzerMutate(data, size, max_size);
    memcpy(data, out.data, out.size);
    return out.size;
}
