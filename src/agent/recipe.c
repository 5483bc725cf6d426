#include "agent/recipe.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "agent/template.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "engine/record.h"

#define USUAL_INSTALL_S 1800
#define USUAL_SETUP_S 600
#define USUAL_RUN_S 1800
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

const char *const recipe_phase_names[RECIPE_PHASE_COUNT] = {"pre_init", "install", "post_init",
                                                            "before_run"};

const struct shipped_recipe shipped_recipes[] = {
#include "agents/shipped_recipes.h"
    {0},
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct span text;
    const char *origin;
    struct buffer key; /* with dots, from the top to the value at hand */
    struct error *err;
};

/* Each begins on a value's first event, and ends on its last. */
typedef int value_reader(struct reader *reader, void *target);

struct field {
    const char *name; /* NULL ends a table */
    value_reader *read;
    size_t offset;
};

static int refuse_at(struct reader *reader, size_t line, const char *why)
{
    AUTO(string_drop) char *copy = span_copy(span_of(why));
    return error_set(reader->err, EINVAL, "%.200s:%zu: %.100s%s%s", reader->origin, line + 1,
                     buffer_text(&reader->key), reader->key.size > 0 ? ": " : "", copy);
}

static int refuse(struct reader *reader, const char *why)
{
    return refuse_at(reader, reader->event.start_mark.line, why);
}

static int refuse_syntax(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    size_t line = parser->problem_mark.line;
    if (parser->error == YAML_READER_ERROR)
        for (size_t i = 0; i < parser->problem_offset && i < reader->text.size; i++)
            line += reader->text.data[i] == '\n';
    AUTO(string_drop)
    char *why = string_format("not valid YAML: %s", parser->problem ?: "unreadable");
    return refuse_at(reader, line, why);
}

static int advance(struct reader *reader)
{
    yaml_event_t *event = &reader->event;
    yaml_event_delete(event);
    if (!yaml_parser_parse(&reader->parser, event))
        return refuse_syntax(reader);
    if (event->type == YAML_ALIAS_EVENT ||
        (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag))
        return refuse(reader, "aliases and tags are not supported; write the value out, in quotes "
                              "if it begins with * or !");
    return 0;
}

static struct span scalar_of(const struct reader *reader)
{
    if (reader->event.type != YAML_SCALAR_EVENT)
        return span_of("");
    return (struct span){(const char *)reader->event.data.scalar.value,
                         reader->event.data.scalar.length};
}

static bool is_null(const struct reader *reader)
{
    struct span text = scalar_of(reader);
    return reader->event.type == YAML_SCALAR_EVENT &&
           reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text.size == 0 || span_is(text, "~") || span_is(text, "null"));
}

static int check_text(struct reader *reader)
{
    if (reader->event.type != YAML_SCALAR_EVENT)
        return refuse(reader, "must be text; put it in quotes if it holds \": \" or begins with a "
                              "bracket");
    return span_has_nul(scalar_of(reader)) ? refuse(reader, "must not hold NUL") : 0;
}

static int read_text(struct reader *reader, void *target)
{
    if (check_text(reader) < 0)
        return error_result(reader->err);
    *(char **)target = span_copy(scalar_of(reader));
    return 0;
}

static int read_template(struct reader *reader, void *list)
{
    static const char *const blanks[VALUE_COUNT];
    AUTO(buffer_drop) struct buffer rendered = {0};
    if (check_text(reader) < 0)
        return error_result(reader->err);
    if (template_render(scalar_of(reader), blanks, &rendered, reader->err) < 0)
        return refuse(reader, reader->err->text);
    buffer_add_entry(list, scalar_of(reader).data);
    return 0;
}

static int read_seconds(struct reader *reader, void *target)
{
    double *seconds = target;
    if (!span_to_number(scalar_of(reader), seconds) || *seconds < RECIPE_MIN_TIMEOUT_S ||
        *seconds > RECIPE_MAX_TIMEOUT_S)
        return refuse(reader, "must be a number of seconds, from 0.1 to 604800");
    return 0;
}

static int read_port(struct reader *reader, void *target)
{
    if (!span_to_whole(scalar_of(reader), 1024, UINT16_MAX, target))
        return refuse(reader, "must be a port from 1024 to 65535");
    return 0;
}

static int read_format(struct reader *reader, UNUSED void *target)
{
    double format = 0;
    return span_to_number(scalar_of(reader), &format) && format == RECIPE_FORMAT
               ? 0
               : refuse(reader, "must be 1; a later one needs a newer Hutch");
}

static int read_type(struct reader *reader, void *target)
{
    return span_is(scalar_of(reader), "python") || span_is(scalar_of(reader), "node")
               ? read_text(reader, target)
               : refuse(reader, "must be python or node");
}

static int read_version(struct reader *reader, void *target)
{
    struct span text = scalar_of(reader);
    text = span_from(text, span_starts_with(text, ">=") ? 2 : 0);
    return text.size > 0 && text.size < 16 && strspn(text.data, DIGITS) > 0 &&
                   strspn(text.data, DIGITS ".") == text.size
               ? read_text(reader, target)
               : refuse(reader, "must be like \"3.12\" or \">=22\"");
}

static int read_environment(struct reader *reader, void *target)
{
    return environment_name_is_valid(scalar_of(reader))
               ? read_text(reader, target)
               : refuse(reader, "must be the name of an environment; `hutch env list` shows them");
}

int recipe_check_source(const char *source, struct error *err)
{
    struct span text = span_of(source);
    if ((span_starts_with(text, "https://") || span_starts_with(text, "http://") ||
         span_starts_with(text, "git://")) &&
        text.size < 2 * KIB && !span_contains(text, "#-"))
        return 0;
    return error_set(err, EINVAL,
                     "must be a git URL, like https://example.com/agent.git or the same with "
                     "#REF; a folder is given with --source or source_upload");
}

static int read_source(struct reader *reader, void *target)
{
    return recipe_check_source(scalar_of(reader).data, reader->err) < 0
               ? refuse(reader, reader->err->text)
               : read_text(reader, target);
}

/* `read` begins on each key, and ends on its value's last event. */
static int read_mapping(struct reader *reader, value_reader *read, void *target)
{
    if (reader->event.type != YAML_MAPPING_START_EVENT)
        return refuse(reader, "must be lines of the form \"key: value\"");
    AUTO(buffer_drop) struct buffer seen = {0};
    size_t outer = reader->key.size;
    for (size_t count = 0; advance(reader) == 0; count++) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return 0;
        if (check_text(reader) < 0)
            break;
        const char *name = scalar_of(reader).data;
        buffer_printf(&reader->key, "%s%s", outer > 0 ? "." : "", name);
        if (span_has_entry(buffer_span(&seen), name))
            return refuse(reader, "it is given twice; keep one");
        if (count == RECIPE_MAX_ITEMS)
            return refuse(reader, "a section takes at most 64 entries");
        buffer_add_entry(&seen, name);
        if (read(reader, target) < 0)
            break;
        buffer_truncate(&reader->key, outer);
    }
    return error_result(reader->err);
}

/* One item may stand for a list of it. */
static int read_list(struct reader *reader, value_reader *read, void *target)
{
    if (reader->event.type != YAML_SEQUENCE_START_EVENT)
        return read(reader, target);
    for (size_t count = 0; advance(reader) == 0; count++) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        if (count == RECIPE_MAX_ITEMS)
            return refuse(reader, "a list takes at most 64 items");
        if (read(reader, target) < 0)
            break;
    }
    return error_result(reader->err);
}

struct section {
    const struct field *fields;
    char *base;
};

static int read_field(struct reader *reader, void *target)
{
    const struct section *section = target;
    AUTO(buffer_drop) struct buffer why = {0};
    buffer_add_text(&why, "there is no such key; use ");
    for (const struct field *field = section->fields; field->name; field++) {
        if (span_is(scalar_of(reader), field->name))
            return advance(reader) < 0 ? error_result(reader->err)
                   : is_null(reader)   ? 0
                                       : field->read(reader, section->base + field->offset);
        buffer_printf(&why, "%s%s", field == section->fields ? "" : ", ", field->name);
    }
    return refuse(reader, why.data);
}

static int read_section(struct reader *reader, const struct field *fields, void *base)
{
    return read_mapping(reader, read_field, &(struct section){fields, base});
}

static int read_command(struct reader *reader, void *target)
{
    static const struct field fields[] = {
        {"command", read_text, offsetof(struct recipe_command, text)},
        {"timeout_s", read_seconds, offsetof(struct recipe_command, timeout_s)},
        {0},
    };
    struct recipe_commands *commands = target;
    size_t line = reader->event.start_mark.line;
    APPEND(commands->items, commands->count) = (struct recipe_command){0};
    struct recipe_command *command = &commands->items[commands->count - 1];
    if ((reader->event.type == YAML_MAPPING_START_EVENT ? read_section(reader, fields, command)
                                                        : read_text(reader, &command->text)) < 0)
        return error_result(reader->err);
    return command->text ? 0 : refuse_at(reader, line, "this item has no command");
}

static int read_commands(struct reader *reader, void *target)
{
    return read_list(reader, read_command, target);
}

static int read_file(struct reader *reader, void *list)
{
    if (scalar_of(reader).size == 0)
        return refuse(reader, "a file needs a path");
    return read_template(reader, list) < 0 || advance(reader) < 0 ? error_result(reader->err)
                                                                  : read_template(reader, list);
}

static int read_files(struct reader *reader, void *list)
{
    return read_mapping(reader, read_file, list);
}

static int read_variable(struct reader *reader, void *list)
{
    struct span name = scalar_of(reader);
    if (strspn(name.data, LETTERS "_") == 0 || strspn(name.data, LETTERS DIGITS "_") != name.size)
        return refuse(reader, "a variable's name has letters, digits and _, and no digit first");
    return read_file(reader, list);
}

static int read_variables(struct reader *reader, void *list)
{
    return read_mapping(reader, read_variable, list);
}

static int read_results(struct reader *reader, void *list)
{
    return read_list(reader, read_template, list);
}

#define AT(member) offsetof(struct recipe, member)

static int read_runtime(struct reader *reader, void *target)
{
    static const struct field fields[] = {
        {"type", read_type, AT(runtime.type)},
        {"version", read_version, AT(runtime.version)},
        {"environment", read_environment, AT(runtime.environment)},
        {0},
    };
    struct recipe *recipe = target;
    size_t line = reader->event.start_mark.line;
    if (reader->event.type == YAML_SCALAR_EVENT)
        return read_type(reader, &recipe->runtime.type);
    if (read_section(reader, fields, recipe) < 0)
        return error_result(reader->err);
    return recipe->runtime.version && !recipe->runtime.type
               ? refuse_at(reader, line, "a version needs a type, python or node")
               : 0;
}

static int read_timeouts(struct reader *reader, void *recipe)
{
    static const struct field fields[] = {
        {"install_s", read_seconds, AT(timeouts.install_s)},
        {"setup_s", read_seconds, AT(timeouts.setup_s)},
        {"run_s", read_seconds, AT(timeouts.run_s)},
        {0},
    };
    return read_section(reader, fields, recipe);
}

static const struct field recipe_fields[] = {
    {"format", read_format, 0},
    {"description", read_text, AT(description)},
    {"runtime", read_runtime, 0},
    {"source", read_source, AT(source)},
    {"pre_init", read_commands, AT(phases[RECIPE_PRE_INIT])},
    {"install", read_commands, AT(phases[RECIPE_INSTALL])},
    {"post_init", read_commands, AT(phases[RECIPE_POST_INIT])},
    {"files", read_files, AT(files)},
    {"env", read_variables, AT(variables)},
    {"before_run", read_commands, AT(phases[RECIPE_BEFORE_RUN])},
    {"run", read_text, AT(run)},
    {"results", read_results, AT(results)},
    {"timeouts", read_timeouts, 0},
    {"model_port", read_port, AT(model_port)},
    {0},
};

static int read_stream(struct reader *reader, struct recipe *recipe)
{
    for (unsigned documents = 0; advance(reader) == 0;) {
        yaml_event_type_t type = reader->event.type;
        if (type == YAML_STREAM_END_EVENT)
            return span_trim(span_of(recipe->run)).size > 0
                       ? 0
                       : refuse_at(reader, 0, "run: it is missing; give the agent's command");
        if (type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (documents++ > 0)
            return refuse(reader, "a second document begins; keep one recipe in a file");
        if (advance(reader) < 0 || read_section(reader, recipe_fields, recipe) < 0)
            break;
    }
    return error_result(reader->err);
}

int recipe_read(struct span text, const char *origin, struct recipe *out, struct error *err)
{
    *out = (struct recipe){.timeouts = {USUAL_INSTALL_S, USUAL_SETUP_S, USUAL_RUN_S}};
    if (text.size > RECIPE_MAX_SIZE)
        return error_set(err, EINVAL, "%.200s: it is over %zu KiB; put large files in its source",
                         origin, RECIPE_MAX_SIZE / KIB);
    AUTO(buffer_drop) struct buffer plain = {0};
    utf8_from_saved_text(&plain, text);
    struct reader reader = {.text = buffer_span(&plain), .origin = origin, .err = err};
    if (!yaml_parser_initialize(&reader.parser))
        return error_set(err, ENOMEM, "cannot start the YAML parser");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)reader.text.data,
                                 reader.text.size);
    int result = read_stream(&reader, out);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    buffer_drop(&reader.key);
    out->uses_model = span_contains(reader.text, recipe_value_names[VALUE_MODEL_URL]);
    return result;
}

void recipe_drop(struct recipe *recipe)
{
    char *texts[] = {recipe->description,         recipe->runtime.type, recipe->runtime.version,
                     recipe->runtime.environment, recipe->source,       recipe->run};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    for (enum recipe_phase phase = 0; phase < RECIPE_PHASE_COUNT; phase++) {
        for (size_t i = 0; i < recipe->phases[phase].count; i++)
            free(recipe->phases[phase].items[i].text);
        free(recipe->phases[phase].items);
    }
    buffer_drop(&recipe->files);
    buffer_drop(&recipe->variables);
    buffer_drop(&recipe->results);
    *recipe = (struct recipe){0};
}

const struct shipped_recipe *shipped_recipe_find(struct span name, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (const struct shipped_recipe *recipe = shipped_recipes; recipe->name; recipe++) {
        if (span_is(name, recipe->name))
            return recipe;
        buffer_printf(&names, "%s, ", recipe->name);
    }
    (void)error_set(err, ENOENT, "there is no agent \"%.*s\"; use %sor a recipe of your own",
                    SPAN_FORMAT(name), buffer_text(&names));
    return NULL;
}
