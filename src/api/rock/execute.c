/* POST /execute. */
#include "api/rock/call.h"
#include "api/rock/text.h"
#include "base/memory.h"

#define NO_EXIT_CODE (-1)

struct execution_call {
    struct rock_call call;
    struct attachment *attachment;
    struct buffer out;
    struct buffer err;
    bool checks;
};

static void release(struct rock_call *call)
{
    struct execution_call *self = (struct execution_call *)call;
    attachment_drop(&self->attachment);
    buffer_drop(&self->out);
    buffer_drop(&self->err);
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct execution_call *self = context;
    http_charge(self->call.request, bytes.size);
    buffer_add_span(stream == STREAM_STDERR ? &self->err : &self->out, bytes);
}

static void write_output(struct buffer *out, const char *name, const struct buffer *bytes)
{
    AUTO(buffer_drop) struct buffer text = {0};
    rock_decode_output(&text, buffer_span(bytes));
    json_write_key(out, name);
    json_write_string(out, buffer_span(&text));
}

/* The protocol has no other place for why a program did not end by itself. */
static int explain(const struct command_result *result, struct buffer *err)
{
    bool was_stopped = result->status == RUN_TIMEOUT || result->status == RUN_OUTPUT_LIMIT;
    if (result->failure.code)
        buffer_printf(err, "hutch: %s\n", result->failure.text);
    else if (was_stopped || result->status == RUN_MEMORY_LIMIT)
        buffer_printf(err, "hutch: the command was ended: %s\n", run_status_name(result->status));
    return result->failure.code || was_stopped ? NO_EXIT_CODE
           : result->exit.signal               ? -result->exit.signal
                                               : result->exit.code;
}

static void on_ended(void *context, const struct command_result *result)
{
    struct execution_call *self = context;
    if (result->failure.code && result->failure.code != ENOEXEC && result->failure.code != EINVAL) {
        rock_fail_for(&self->call, &result->failure);
        return;
    }
    int exit_code = explain(result, &self->err);
    AUTO(buffer_drop) struct buffer json = {0};
    buffer_printf(&json, "{\"exit_code\":%d", exit_code);
    write_output(&json, "stdout", &self->out);
    write_output(&json, "stderr", &self->err);
    buffer_add_text(&json, "}");
    AUTO(string_drop) char *detail = string_format("Command failed with exit code %d", exit_code);
    if (self->checks && exit_code != 0)
        rock_fail_with_result(&self->call, detail, buffer_span(&json));
    else
        rock_succeed(&self->call, buffer_span(&json));
}

static void read_arguments(struct fields *fields, struct buffer *out)
{
    if (fields_flag(fields, "shell"))
        buffer_add(out, "/bin/sh\0-c", sizeof "/bin/sh\0-c");
    size_t size = out->size;
    if (json_type_of(json_get(fields->object, "command")) == JSON_IS_ARRAY)
        fields_read_strings(fields, "command", out);
    else
        buffer_add_entry(out, fields_string(fields, "command", REQUIRED) ?: "");
    if (out->size == size || !out->data[size])
        fields_reject(fields, "command", "must name a program");
}

static void execute(struct api *api, struct http_request *request)
{
    struct execution_call *self = rock_call_open(api, request, sizeof *self, release);
    struct fields *fields = &self->call.fields;
    AUTO(buffer_drop) struct buffer arguments = {0};
    AUTO(buffer_drop) struct buffer variables = {0};
    read_arguments(fields, &arguments);
    rock_read_variables(fields, &variables);
    self->checks = fields_flag(fields, "check");
    struct command_request wanted = {
        .process = {.arguments = buffer_span(&arguments),
                    .variables = buffer_span(&variables),
                    .folder = fields_string(fields, "cwd", OPTIONAL)},
        .timeout_s =
            fields_number(fields, "timeout", 0.001, ROCK_MAX_TIMEOUT_S, ROCK_USUAL_TIMEOUT_S)};
    struct box *box = rock_enter(&self->call);
    if (!box)
        return;
    wanted.output_limit = box_output_limit(box);
    struct command_events events = {.output = on_output, .ended = on_ended, .context = self};
    struct error err;
    if (command_start(box_commands(box), &wanted, events, &self->attachment, &err) < 0)
        rock_fail_for(&self->call, &err);
}

const struct route rock_execute_routes[] = {
    ROCK_ROUTE("POST", "/execute", .takes_body = true, .handle = execute),
    {0},
};
