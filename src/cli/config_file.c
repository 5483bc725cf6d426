/* The YAML file: settings and sections of settings, with plain values or lists of them. Nothing
 * cleverer. */
#include <fcntl.h>
#include <yaml.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/settings.h"

/* The environments, one of them, its preloads, and a list. */
#define MAX_ENVIRONMENTS_DEPTH 4

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *path;
    struct setting_texts *texts;
    bool seen[MAX_SETTINGS];
    struct error *err;
};

static size_t line_of(const struct reader *reader)
{
    return reader->event.start_mark.line + 1;
}

static int refuse(struct reader *reader, const char *why)
{
    return error_set(reader->err, EINVAL, "%s:%zu: %s", reader->path, line_of(reader), why);
}

static int advance(struct reader *reader)
{
    yaml_event_t *event = &reader->event;
    yaml_event_delete(event);
    if (!yaml_parser_parse(&reader->parser, event))
        return error_set(reader->err, EINVAL, "%s:%zu: not valid YAML: %s", reader->path,
                         reader->parser.problem_mark.line + 1,
                         reader->parser.problem ?: "unreadable");
    if (event->type == YAML_ALIAS_EVENT ||
        (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag))
        return refuse(reader, "aliases and tags are not supported; write the value out");
    return 0;
}

static struct span scalar_of(const struct reader *reader)
{
    const yaml_event_t *event = &reader->event;
    struct span text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                   (span_is(text, "~") || span_is_any_case(text, "null"));
    return is_null ? span_of("") : text;
}

/* A list becomes its items with commas between. */
static int read_value(struct reader *reader, struct buffer *value)
{
    if (reader->event.type == YAML_SCALAR_EVENT) {
        buffer_add_span(value, scalar_of(reader));
        return 0;
    }
    bool is_list = reader->event.type == YAML_SEQUENCE_START_EVENT;
    while (is_list) {
        if (advance(reader) < 0)
            return error_result(reader->err);
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        if (reader->event.type != YAML_SCALAR_EVENT)
            break;
        buffer_add_text(value, value->size > 0 ? "," : "");
        buffer_add_span(value, scalar_of(reader));
    }
    return refuse(reader, "expected a plain value or a list of them");
}

static int read_setting(struct reader *reader, const char *name, size_t line)
{
    AUTO(string_drop) char *source = string_format("%s:%zu: %.80s", reader->path, line, name);
    AUTO(buffer_drop) struct buffer value = {0};
    int index = setting_find(span_of(name));
    if (index < 0)
        return error_set(reader->err, EINVAL,
                         "%s is not a setting; `hutch serve --help` lists them", source);
    if (reader->seen[index])
        return error_set(reader->err, EINVAL, "%s is set twice; keep one", source);
    reader->seen[index] = true;
    bool is_list = reader->event.type == YAML_SEQUENCE_START_EVENT;
    if (read_value(reader, &value) < 0)
        return error_result(reader->err);
    if (is_list && span_trim(buffer_span(&value)).size == 0 && setting_lists_hosts(index))
        buffer_add_text(&value, "off");
    setting_offer(reader->texts, index, buffer_span(&value), source);
    return 0;
}

static int read_as_json(struct reader *reader, struct buffer *out, unsigned depth);

static int read_member(struct reader *reader, struct buffer *out, struct buffer *seen,
                       unsigned depth)
{
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "expected a name");
    AUTO(string_drop) char *name = span_copy(scalar_of(reader));
    if (span_has_entry(buffer_span(seen), name))
        return refuse(reader, "this name is given twice; keep one");
    buffer_add_entry(seen, name);
    json_write_key(out, name);
    return advance(reader) < 0 ? error_result(reader->err) : read_as_json(reader, out, depth);
}

/* Every scalar becomes a string, or null. */
static int read_as_json(struct reader *reader, struct buffer *out, unsigned depth)
{
    bool is_mapping = reader->event.type == YAML_MAPPING_START_EVENT;
    if (reader->event.type == YAML_SCALAR_EVENT) {
        if (scalar_of(reader).size > 0)
            json_write_string(out, scalar_of(reader));
        else
            buffer_add_text(out, "null");
        return 0;
    }
    if (depth == MAX_ENVIRONMENTS_DEPTH)
        return refuse(reader, "expected a plain value");
    AUTO(buffer_drop) struct buffer seen = {0};
    buffer_add_text(out, is_mapping ? "{" : "[");
    while (advance(reader) == 0) {
        if (reader->event.type == (is_mapping ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT)) {
            buffer_add_text(out, is_mapping ? "}" : "]");
            return 0;
        }
        if (!is_mapping)
            json_write_separator(out);
        if ((is_mapping ? read_member(reader, out, &seen, depth + 1)
                        : read_as_json(reader, out, depth + 1)) < 0)
            break;
    }
    return error_result(reader->err);
}

/* For the sections whose keys are the operator's own names. */
static int read_named_sections(struct reader *reader, const char *name, struct buffer *out)
{
    if (reader->event.type == YAML_SCALAR_EVENT && scalar_of(reader).size == 0)
        return 0;
    if (reader->event.type != YAML_MAPPING_START_EVENT || out->size > 0)
        return error_set(reader->err, EINVAL,
                         "%s:%zu: expected one section %s, with a section for each", reader->path,
                         line_of(reader), name);
    return read_as_json(reader, out, 0);
}

static int read_mapping(struct reader *reader, const char *section)
{
    for (;;) {
        if (advance(reader) < 0)
            return error_result(reader->err);
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return 0;
        if (reader->event.type != YAML_SCALAR_EVENT)
            return refuse(reader, "expected the name of a setting");
        size_t line = line_of(reader);
        AUTO(string_drop)
        char *name = string_format("%s%s%s", section, *section ? "." : "",
                                   (const char *)reader->event.data.scalar.value);
        if (advance(reader) < 0)
            return error_result(reader->err);
        struct buffer *named = span_is(span_of(name), "environments") ? &reader->texts->environments
                               : span_is(span_of(name), "languages")  ? &reader->texts->languages
                               : span_is(span_of(name), "keys")       ? &reader->texts->keys
                                                                      : NULL;
        if (named) {
            if (read_named_sections(reader, name, named) < 0)
                return error_result(reader->err);
            continue;
        }
        bool is_section = setting_is_section(name);
        if (is_section && reader->event.type == YAML_SCALAR_EVENT && scalar_of(reader).size == 0)
            continue;
        if ((is_section && reader->event.type == YAML_MAPPING_START_EVENT
                 ? read_mapping(reader, name)
                 : read_setting(reader, name, line)) < 0)
            return error_result(reader->err);
    }
}

static int read_stream(struct reader *reader)
{
    while (advance(reader) == 0) {
        yaml_event_type_t type = reader->event.type;
        if (type == YAML_STREAM_END_EVENT)
            return 0;
        if (type == YAML_SEQUENCE_START_EVENT ||
            (type == YAML_SCALAR_EVENT && scalar_of(reader).size > 0))
            return refuse(reader, "expected lines such as \"listen: 127.0.0.1:9385\"");
        if (type == YAML_MAPPING_START_EVENT && read_mapping(reader, "") < 0)
            break;
    }
    return error_result(reader->err);
}

int config_file_read(const char *path, struct setting_texts *texts, struct error *err)
{
    AUTO(buffer_drop) struct buffer content = {0};
    if (file_read(AT_FDCWD, path, MIB, &content, err) < 0)
        return error_context(err, "cannot read the settings");
    struct reader reader = {.path = path, .texts = texts, .err = err};
    if (!yaml_parser_initialize(&reader.parser))
        return error_set(err, ENOMEM, "cannot start the YAML parser");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)buffer_text(&content),
                                 content.size);
    int result = read_stream(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return result;
}
