#include "agent/plan/salvage.h"

#include <ctype.h>
#include <string.h>

#include "agent/plan/schema.h"

#define FENCE "```"
#define END_OF_REASONING "</think>"

struct span salvage_text(struct span reply)
{
    reply = span_trim(span_without_bom(reply));
    /* Some servers put the opening tag in the prompt. In JSON, the closing one is just text. */
    const char *end = NULL;
    if (reply.size > 0 && !json_check(reply, &(struct span){0}, &(struct json_fault){0}))
        end = memmem(reply.data, reply.size, END_OF_REASONING, strlen(END_OF_REASONING));
    if (!end)
        return reply;
    return span_trim(span_from(reply, (size_t)(end - reply.data) + strlen(END_OF_REASONING)));
}

/* Takes the next fenced block off *rest. One that is never closed runs to the end. */
static bool next_block(struct span *rest, struct span *block)
{
    struct span line = {0};
    while (!span_starts_with(span_trim(line), FENCE))
        if (!span_split(rest, '\n', &line))
            return false;
    *block = *rest;
    while (span_split(rest, '\n', &line))
        if (span_is(span_trim(line), FENCE)) {
            block->size = (size_t)(line.data - block->data);
            break;
        }
    return true;
}

bool python_defines_main(struct span code)
{
    for (struct span line; span_split(&code, '\n', &line);) {
        if (span_starts_with(line, "async "))
            line = span_from(line, strlen("async "));
        if (span_starts_with(line, "def main(") || span_starts_with(line, "def main ("))
            return true;
    }
    return false;
}

struct span salvage_python(struct span reply)
{
    struct span text = salvage_text(reply);
    struct span found = {0};
    for (struct span rest = text, block; next_block(&rest, &block);)
        if (python_defines_main(span_trim(block)))
            found = span_trim(block);
    return found.size == 0 && python_defines_main(text) ? text : found;
}

/* Copies the array or object that text starts with, mended, and returns how much it took. */
static size_t copy_container(struct span text, struct buffer *out)
{
    size_t depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size; at++) {
        char byte = text.data[at];
        if (in_string && (unsigned char)byte < ' ') {
            buffer_printf(out, "\\u%04x", (unsigned)byte);
        } else if (in_string && byte == '\\' && at + 1 < text.size) {
            buffer_add(out, &text.data[at++], 2);
        } else if (!in_string && (byte == ']' || byte == '}')) {
            struct span before = span_trim(buffer_span(out));
            buffer_truncate(out, before.size - span_ends_with_any_case(before, ","));
            buffer_add(out, &byte, 1);
            if (--depth == 0)
                return at + 1;
        } else {
            in_string ^= byte == '"';
            depth += !in_string && (byte == '[' || byte == '{');
            buffer_add(out, &byte, 1);
        }
    }
    return text.size;
}

/* Tells the start of JSON from a bracket in prose. */
static bool opens_container(struct span text)
{
    if (text.data[0] != '{' && text.data[0] != '[')
        return false;
    size_t at = 1;
    while (at < text.size && isspace((unsigned char)text.data[at]))
        at++;
    struct span inside = span_from(text, at);
    const char *starters = text.data[0] == '{' ? "\"}" : "\"{[]-0123456789";
    return (inside.size > 0 && inside.data[0] && strchr(starters, inside.data[0])) ||
           (text.data[0] == '[' &&
            (span_starts_with(inside, "true") || span_starts_with(inside, "false") ||
             span_starts_with(inside, "null")));
}

struct search {
    unsigned types;
    struct buffer best;
    unsigned rank;
};

static void consider(struct search *search, struct span text, bool is_fenced)
{
    unsigned rank = 1U + is_fenced + (search->types & TYPE_BIT(json_type_of(text)) ? 2U : 0U);
    if (rank > search->rank || (rank == search->rank && text.size >= search->best.size)) {
        search->rank = rank;
        buffer_truncate(&search->best, 0);
        buffer_add_span(&search->best, text);
    }
}

/* Broken JSON is a candidate too: a sound fragment of it must not pass for the whole. */
static void search_text(struct search *search, struct span text, bool is_fenced)
{
    struct span whole;
    if (json_check(text, &whole, &(struct json_fault){0})) {
        consider(search, whole, is_fenced);
        return;
    }
    while (text.size > 0) {
        AUTO(buffer_drop) struct buffer container = {0};
        text = span_from(text, opens_container(text) ? copy_container(text, &container) : 1);
        if (container.size > 0)
            consider(search, buffer_span(&container), is_fenced);
    }
}

/* Brackets in an example of code are no answer. */
static bool starts_as_json(struct span block)
{
    block = span_trim(block);
    return block.size > 0 && (opens_container(block) ||
                              json_check(block, &(struct span){0}, &(struct json_fault){0}));
}

int salvage_json(struct span reply, unsigned types, struct buffer *out, struct error *err)
{
    struct search search = {.types = types};
    struct span text = salvage_text(reply);
    search_text(&search, text, false);
    for (struct span block; next_block(&text, &block);)
        if (starts_as_json(block))
            search_text(&search, block, true);
    AUTO(buffer_drop) struct buffer best = search.best;
    struct span value;
    struct json_fault fault;
    if (best.size == 0)
        return error_set(err, EINVAL, "the reply holds no JSON");
    if (!json_check(buffer_span(&best), &value, &fault))
        return error_set(
            err, EINVAL, "the JSON is not valid: %s, at `%.*s`", fault.reason,
            SPAN_FORMAT(span_from(buffer_span(&best), fault.offset > 30 ? fault.offset - 30 : 0)));
    json_write_compact(out, value);
    return 0;
}
