#include <signal.h>
#include <stddef.h>
#include <string.h>

#include "api/native/command_json.h"
#include "base/base64.h"
#include "base/json.h"

#define MAX_NAME_SIZE 4096
#define MAX_BACKGROUND_INPUT (1 * MIB)
#define MAX_ENV_COUNT 4096
#define MAX_TERMINAL_SIDE 10000

static int read_text(struct span value, void *out, struct error *err)
{
    if (json_expect(value, JSON_IS_STRING, "a string", err) < 0)
        return error_result(err);
    (void)buffer_reserve(out, 0);
    if (!json_read_string(value, out))
        return error_set(err, EINVAL, "holds half of a surrogate pair; send whole characters");
    return 0;
}

static int read_name(struct span value, void *out, struct error *err)
{
    const struct buffer *name = out;
    if (read_text(value, out, err) < 0)
        return error_result(err);
    if (name->size == 0 || name->size >= MAX_NAME_SIZE || span_has_nul(buffer_span(name)))
        return error_set(err, EINVAL, "must be 1 to %d bytes, with no NUL", MAX_NAME_SIZE - 1);
    return 0;
}

static int read_base64(struct span value, void *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (read_text(value, &text, err) < 0)
        return error_result(err);
    (void)buffer_reserve(out, 0);
    if (!base64_decode(out, buffer_span(&text)))
        return error_set(err, EINVAL, "must be standard base64, padded and on one line");
    return 0;
}

static int read_arguments(struct span value, void *out, struct error *err)
{
    const struct buffer *words = out;
    if (json_type_of(value) != JSON_IS_ARRAY)
        return error_set(err, EINVAL,
                         "must be an array such as [\"ls\", \"-l\"]; for shell syntax, send "
                         "[\"bash\", \"-c\", TEXT] or use a session");
    for (struct span word; json_next_element(&value, &word);) {
        size_t start = words->size;
        if (read_text(word, out, err) < 0)
            return error_context(err, "each item");
        if (span_has_nul(span_from(buffer_span(words), start)))
            return error_set(err, EINVAL, "an item may not hold NUL");
        buffer_add(out, "", 1);
    }
    return *buffer_text(words) ? 0 : error_set(err, EINVAL, "must begin with the program's name");
}

static int read_variables(struct span value, void *out, struct error *err)
{
    if (json_expect(value, JSON_IS_OBJECT, "an object of names and strings", err) < 0)
        return error_result(err);
    AUTO(run_request_drop) struct run_request checked = {0};
    size_t count = 0;
    for (struct span key, item; json_next_member(&value, &key, &item);) {
        AUTO(buffer_drop) struct buffer name = {0};
        AUTO(buffer_drop) struct buffer text = {0};
        if (++count > MAX_ENV_COUNT)
            return error_set(err, EINVAL, "may hold at most %d variables", MAX_ENV_COUNT);
        if (read_text(key, &name, err) < 0 || read_text(item, &text, err) < 0)
            return error_context(err, "%.*s", SPAN_FORMAT(key));
        if (run_request_add_variable(&checked, buffer_span(&name), buffer_span(&text), err) < 0)
            return error_result(err);
    }
    buffer_add_span(out, buffer_span(&checked.variables));
    return 0;
}

static int read_flag(struct span value, void *out, struct error *err)
{
    *(bool *)out = span_is(value, "true");
    return json_expect(value, JSON_IS_BOOLEAN, "true or false", err);
}

static int read_whole(struct span value, int most, int *out, struct error *err)
{
    double number = 0;
    if (!span_to_whole(value, 1, most, &number))
        return error_set(err, EINVAL, "must be a whole number from 1 to %d", most);
    *out = (int)number;
    return 0;
}

static int read_pid(struct span value, void *out, struct error *err)
{
    return read_whole(value, INT32_MAX, out, err);
}

static int read_side(struct span value, void *out, struct error *err)
{
    int side = 0;
    int result = read_whole(value, MAX_TERMINAL_SIDE, &side, err);
    *(uint16_t *)out = (uint16_t)side;
    return result;
}

static int read_terminal(struct span value, void *out, struct error *err)
{
    struct terminal_size *size = out;
    if (json_expect(value, JSON_IS_OBJECT, "an object with columns and rows", err) < 0)
        return error_result(err);
    if (read_side(json_get(value, "columns"), &size->columns, err) < 0)
        return error_context(err, "columns");
    return read_side(json_get(value, "rows"), &size->rows, err) < 0 ? error_context(err, "rows")
                                                                    : 0;
}

static int read_timeout(struct span value, void *out, struct error *err)
{
    return limit_parse(LIMIT_TIMEOUT_S, value, out, err);
}

static int read_output_kb(struct span value, void *out, struct error *err)
{
    return limit_parse(LIMIT_OUTPUT_KB, value, out, err);
}

static int read_signal(struct span value, void *out, struct error *err)
{
    if (json_type_of(value) != JSON_IS_STRING)
        return read_whole(value, NSIG - 1, out, err);
    AUTO(buffer_drop) struct buffer text = {0};
    (void)json_read_string(value, &text);
    struct span name = buffer_span(&text);
    name = span_from(name, span_starts_with(name, "SIG") ? 3 : 0);
    for (int number = 1; number < NSIG; number++)
        if (sigabbrev_np(number) && span_is(name, sigabbrev_np(number))) {
            *(int *)out = number;
            return 0;
        }
    return error_set(err, EINVAL, "%.*s is unknown; use a name such as \"SIGTERM\", or a number",
                     SPAN_FORMAT(value));
}

static int read_reach(struct span value, void *out, struct error *err)
{
    static const char *const names[] = {
        [REACH_PROCESS] = "process", [REACH_GROUP] = "group", [REACH_FAMILY] = "tree"};
    for (size_t reach = 0; reach < COUNT(names); reach++)
        if (json_string_is(value, names[reach])) {
            *(enum signal_reach *)out = (enum signal_reach)reach;
            return 0;
        }
    return error_set(err, EINVAL, "must be \"process\", \"group\" or \"tree\"");
}

#define AT(member) offsetof(struct command_fields, member)

static const struct field {
    const char *name;
    unsigned forms;
    int (*read)(struct span value, void *out, struct error *err);
    size_t offset; /* fields that share one exclude each other */
    bool required;
} fields[] = {
    {"command", FORM_EXEC, read_arguments, AT(arguments), .required = true},
    {"command", FORM_SESSION_RUN, read_text, AT(text), .required = true},
    {"name", FORM_SESSION, read_name, AT(name), .required = true},
    {"code", FORM_CELL, read_text, AT(text), .required = true},
    {"name", FORM_CONTEXT | FORM_BRANCH, read_name, .offset = AT(name)},
    {"language", FORM_CONTEXT | FORM_CELL, read_name, .offset = AT(language)},
    {"cwd", FORM_EXEC | FORM_SESSION | FORM_CONTEXT, read_name, .offset = AT(folder)},
    {"env", FORM_EXEC | FORM_SESSION | FORM_CONTEXT | FORM_CELL, read_variables,
     .offset = AT(variables)},
    {"user", FORM_EXEC | FORM_SESSION, read_name, .offset = AT(user)},
    {"stdin", FORM_EXEC, read_text, .offset = AT(input)},
    {"stdin_base64", FORM_EXEC, read_base64, .offset = AT(input)},
    {"keep_stdin", FORM_EXEC, read_flag, .offset = AT(keep_stdin)},
    {"terminal", FORM_EXEC, read_terminal, .offset = AT(terminal)},
    {"background", FORM_EXEC, read_flag, .offset = AT(background)},
    {"tag", FORM_EXEC, read_name, .offset = AT(tag)},
    {"timeout_s", FORM_EXEC | FORM_SESSION_RUN | FORM_CELL, read_timeout, .offset = AT(timeout_s)},
    {"output_kb", FORM_EXEC | FORM_SESSION_RUN | FORM_CELL, read_output_kb,
     .offset = AT(output_kb)},
    {"signal", FORM_SIGNAL, read_signal, AT(signal), .required = true},
    {"target", FORM_SIGNAL, read_reach, .offset = AT(reach)},
    {"columns", FORM_RESIZE, read_side, AT(terminal.columns), .required = true},
    {"rows", FORM_RESIZE, read_side, AT(terminal.rows), .required = true},
    {"pid", FORM_ATTACH, read_pid, AT(pid), .required = true},
    {"replay", FORM_ATTACH, read_flag, .offset = AT(replay)},
};

static int refuse_unknown(struct span key, enum command_form form, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (size_t i = 0; i < COUNT(fields); i++)
        if (fields[i].forms & form)
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "", fields[i].name);
    return error_set(err, EINVAL, "%.*s is not a field here; use %s", SPAN_FORMAT(key), names.data);
}

static int read_members(struct span object, enum command_form form, struct command_fields *out,
                        struct error *err)
{
    bool given[COUNT(fields)] = {0};
    for (struct span key, value; json_next_member(&object, &key, &value);) {
        size_t i = 0;
        while (i < COUNT(fields) &&
               (!(fields[i].forms & form) || !json_string_is(key, fields[i].name)))
            i++;
        if (i == COUNT(fields))
            return refuse_unknown(key, form, err);
        if (json_type_of(value) == JSON_IS_NULL)
            continue;
        for (size_t other = 0; other < COUNT(fields); other++)
            if (given[other] && fields[other].offset == fields[i].offset)
                return error_set(err, EINVAL, "%s: %s is given already; send just one",
                                 fields[i].name, fields[other].name);
        given[i] = true;
        if (fields[i].read(value, (char *)out + fields[i].offset, err) < 0)
            return error_context(err, "%s", fields[i].name);
    }
    for (size_t i = 0; i < COUNT(fields); i++)
        if ((fields[i].forms & form) && fields[i].required && !given[i])
            return error_set(err, EINVAL, "%s: is missing", fields[i].name);
    return 0;
}

int command_fields_read(struct span body, enum command_form form,
                        const struct engine_config *config, struct command_fields *out,
                        struct error *err)
{
    *out = (struct command_fields){.replay = true};
    struct span object;
    struct json_fault fault;
    if (!json_check(span_without_bom(body), &object, &fault))
        return error_set(err, EBADMSG, "the body is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    if (json_expect(object, JSON_IS_OBJECT, "an object", err) < 0)
        return error_context(err, "the body");
    if (read_members(object, form, out, err) < 0)
        return error_result(err);
    /* It would wait in the server's memory, with no request to be counted against. */
    if (out->background && out->input.size > MAX_BACKGROUND_INPUT)
        return error_set(err, EINVAL,
                         "stdin: a background process takes at most %zu MiB here; set keep_stdin, "
                         "and send the rest to its stdin route",
                         MAX_BACKGROUND_INPUT / MIB);
    double ceiling = config->ceilings.value[LIMIT_OUTPUT_KB];
    if (out->output_kb > ceiling)
        return error_set(err, ERANGE,
                         "output_kb is %.10g, above this server's %.10g; stream the output, or "
                         "raise the setting max_limits.output_kb",
                         out->output_kb, ceiling);
    return 0;
}

int box_call_read_fields(const struct box_call *call, enum command_form form,
                         struct command_fields *out, struct error *err)
{
    struct span body = http_body(call->request);
    bool may_be_empty = form & (FORM_CONTEXT | FORM_CELL | FORM_BRANCH);
    return command_fields_read(body.size == 0 && may_be_empty ? span_of("{}") : body, form,
                               engine_status_of(call->api->engine).config, out, err);
}

void command_fields_drop(struct command_fields *given)
{
    struct buffer *buffers[] = {&given->arguments, &given->text,     &given->variables,
                                &given->folder,    &given->user,     &given->tag,
                                &given->name,      &given->language, &given->input};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffer_drop(buffers[i]);
}

struct process_spec command_fields_spec(const struct command_fields *given)
{
    return (struct process_spec){
        .arguments = buffer_span(&given->arguments),
        .variables = buffer_span(&given->variables),
        .folder = given->folder.data,
        .user = given->user.data,
        .options = {.terminal = given->terminal,
                    .has_input = given->input.data || given->keep_stdin || given->terminal.rows},
    };
}

int command_fields_start(const struct command_fields *given, struct box *box,
                         struct command_events events, struct attachment **out, struct error *err)
{
    struct command_request request = {.process = command_fields_spec(given),
                                      .tag = given->tag.data,
                                      .timeout_s = given->timeout_s,
                                      .output_limit = (size_t)given->output_kb * KIB,
                                      .background = given->background};
    if (service_check_room(box_service(box), given->input.size, err) < 0 ||
        command_start(box_commands(box), &request, events, out, err) < 0)
        return error_result(err);
    struct command *command = attachment_command(*out);
    if (given->input.data)
        (void)command_write(command, buffer_span(&given->input), err);
    if (given->input.data && !given->keep_stdin && !given->terminal.rows)
        command_end_input(command);
    return 0;
}
