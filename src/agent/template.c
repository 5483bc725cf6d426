#include "agent/template.h"

#include <string.h>

#include "base/json.h"

const char *const recipe_value_names[VALUE_COUNT] = {
    [VALUE_AGENT_DIR] = "agent_dir",
    [VALUE_BIN_DIR] = "bin_dir",
    [VALUE_SOURCE_DIR] = "source_dir",
    [VALUE_RESULTS_DIR] = "results_dir",
    [VALUE_TASK] = "task",
    [VALUE_TASK_FILE] = "task_file",
    [VALUE_PROJECT] = "project",
    [VALUE_MODEL] = "model",
    [VALUE_MODEL_URL] = "model_url",
    [VALUE_RUN_ID] = "run_id",
};

/* The character at the start, if YAML would refuse it or take it for a line break; else zero. */
static unsigned troubles_yaml(const unsigned char *text, size_t *size)
{
    *size = text[0] == 0xc2 ? 2 : text[0] == 0xe2 || text[0] == 0xef ? 3 : 1;
    unsigned code = *size == 1 ? (text[0] == 0x7f ? 0x7f : 0)
                    : *size == 2
                        ? text[1]
                        : (text[0] & 0xfU) << 12 | (text[1] & 0x3fU) << 6 | (text[2] & 0x3fU);
    bool troubles =
        code < 0xa0 || code == 0x2028 || code == 0x2029 || code == 0xfeff || code >= 0xfffe;
    return troubles ? code : 0;
}

/* A JSON string that YAML reads the same way. */
static void add_quoted(struct buffer *out, struct span text)
{
    AUTO(buffer_drop) struct buffer json = {0};
    json_write_string(&json, text);
    for (size_t at = 0, size = 0; at < json.size; at += size) {
        unsigned code = troubles_yaml((const unsigned char *)json.data + at, &size);
        if (code)
            buffer_printf(out, "\\u%04x", code);
        else
            buffer_add(out, json.data + at, size);
    }
}

static int add_value(struct span name, const char *const values[VALUE_COUNT], struct buffer *out,
                     struct error *err)
{
    bool is_quoted = span_ends_with_any_case(name, ":json");
    struct span bare = {name.data, name.size - (is_quoted ? strlen(":json") : 0)};
    AUTO(buffer_drop) struct buffer names = {0};
    for (enum recipe_value value = 0; value < VALUE_COUNT; value++) {
        if (span_is(bare, recipe_value_names[value])) {
            (is_quoted ? add_quoted : buffer_add_span)(out, span_of(values[value]));
            return 0;
        }
        buffer_printf(&names, "%s, ", recipe_value_names[value]);
    }
    return error_set(err, EINVAL, "${%.*s} is unknown; use %sor write $${ for those two characters",
                     SPAN_FORMAT(name), names.data);
}

int template_render(struct span text, const char *const values[VALUE_COUNT], struct buffer *out,
                    struct error *err)
{
    size_t start = out->size;
    for (const char *at; text.size > 0 && (at = memmem(text.data, text.size, "${", 2));) {
        bool is_escaped = at > text.data && at[-1] == '$';
        buffer_add(out, text.data, (size_t)(at - text.data));
        text = span_from(text, (size_t)(at - text.data) + 2);
        struct span name = {0};
        if (is_escaped)
            buffer_add_text(out, "{");
        else if (!span_contains(text, "}") || !span_split(&text, '}', &name))
            return error_set(err, EINVAL, "a ${ has no }; write $${ for those two characters");
        else if (add_value(name, values, out, err) < 0)
            return error_result(err);
        if (out->size - start > TEMPLATE_MAX_OUTPUT)
            return error_set(err, E2BIG,
                             "it comes to more than %zu MiB; use task_file for the task",
                             TEMPLATE_MAX_OUTPUT / MIB);
    }
    buffer_add_span(out, text);
    return 0;
}

void bash_add_word(struct buffer *out, struct span text)
{
    /* In ASCII alone, so that the shell's locale cannot matter. */
    buffer_add_text(out, "$'");
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        char escape[] = {'\\', (char)('0' + (byte >> 6)), (char)('0' + (byte >> 3 & 7)),
                         (char)('0' + (byte & 7))};
        if (byte < ' ' || byte > '~' || byte == '\'' || byte == '\\')
            buffer_add(out, escape, sizeof escape);
        else
            buffer_add(out, &byte, 1);
    }
    buffer_add_text(out, "'");
}
