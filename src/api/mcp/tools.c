#include "api/mcp/tools.h"

#include <string.h>

#include "agent/plan/schema.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "engine/files.h"

#define SHELL_NAME "mcp"

static struct span argument(const struct tool_call *call, const char *name)
{
    return json_get(buffer_span(&call->arguments), name);
}

static struct span read_text(const struct tool_call *call, const char *name, struct buffer *out)
{
    (void)json_read_string(argument(call, name), out);
    return buffer_span(out);
}

static double timeout_of(const struct tool_call *call, const struct box *box)
{
    double seconds = box_limits(box)->value[LIMIT_TIMEOUT_S];
    double most = call->config->sandboxes.ceilings.value[LIMIT_TIMEOUT_S];
    if (json_type_of(argument(call, "timeout_s")) == JSON_IS_NUMBER &&
        !span_to_number(argument(call, "timeout_s"), &seconds))
        return most;
    return seconds < most ? seconds : most;
}

/* Says which limit stopped the work, if one did, and what could not be reached. */
static bool note_limits(struct tool_call *call, enum run_status status)
{
    struct content *content = &call->content;
    struct box *box = call->visit.box;
    AUTO(refused_hosts_drop) struct refused_hosts refused = box_take_refused(box);
    AUTO(buffer_drop) struct buffer lines = {0};
    refused_hosts_write(&lines, &refused);
    content_add(content, "network", buffer_span(&lines), MAX_ERROR_TEXT);
    content->is_error = status != RUN_OK;
    if (box && status == RUN_TIMEOUT)
        content_note(content, "stopped after %g s; timeout_s may be up to %g",
                     timeout_of(call, box),
                     call->config->sandboxes.ceilings.value[LIMIT_TIMEOUT_S]);
    else if (box && status == RUN_OUTPUT_LIMIT)
        content_note(content, "stopped after %zu KiB of output; write to a file instead",
                     box_output_limit(box) / KIB);
    else if (box && status == RUN_MEMORY_LIMIT)
        content_note(content, "killed at the sandbox's %g MB of memory",
                     box_limits(box)->value[LIMIT_MEMORY_MB]);
    else
        return false;
    return true;
}

static bool add_picture(struct content *content, struct span bundle)
{
    static const char *const types[] = {"image/png", "image/jpeg", "image/gif", "image/webp"};
    for (size_t i = 0; i < COUNT(types); i++) {
        AUTO(string_drop) char *encoded = json_copy_string(json_get(bundle, types[i]));
        AUTO(buffer_drop) struct buffer bytes = {0};
        if (encoded && base64_decode(&bytes, span_trim(span_of(encoded))) &&
            content_add_image(content, buffer_span(&bytes)))
            return true;
    }
    return false;
}

static void add_display_text(struct buffer *out, struct span bundle)
{
    static const char *const types[] = {"text/markdown", "text/plain", "text/html"};
    for (size_t i = 0; i < COUNT(types); i++) {
        struct span text = json_get(bundle, types[i]);
        if (json_type_of(text) != JSON_IS_STRING)
            continue;
        buffer_end_line(out);
        (void)json_read_string(text, out);
        buffer_add_text(out, "\n");
        return;
    }
}

/* What was printed and displayed, in the order of a notebook. */
static void add_cell_output(struct content *content, const struct cell_result *result)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span printed = buffer_span(&result->run.out);
    size_t passed = 0;
    for (size_t i = 0; i < result->display_count; i++) {
        const struct display *display = &result->displays[i];
        buffer_add(&text, printed.data + passed, display->out_before - passed);
        passed = display->out_before;
        if (!add_picture(content, buffer_span(&display->bundle)))
            add_display_text(&text, buffer_span(&display->bundle));
    }
    buffer_add_span(&text, span_from(printed, passed));
    content_add(content, NULL, buffer_span(&text), MAX_OUTPUT_TEXT);
    content_add(content, "stderr", buffer_span(&result->run.err), MAX_ERROR_TEXT);
}

static void on_cell_done(void *context)
{
    struct tool_call *call = context;
    struct content *content = &call->content;
    const struct cell_result *result = cell_result_of(call->cell);
    const struct run_result *run = &result->run;
    if (result->restarted)
        content_note(content, "this ran in a new interpreter, without earlier variables");
    add_cell_output(content, result);
    if (!note_limits(call, run->status) && run->status != RUN_OK)
        content_add(content, "error",
                    buffer_span(run->traceback.size > 0 ? &run->traceback : &run->error_message),
                    MAX_ERROR_TEXT);
    if (result->state_lost)
        content_note(content, "the interpreter ended: its variables are gone, but files are kept");
    tool_call_end(call, NULL);
}

static int run_code(struct tool_call *call, struct box *box, struct error *err)
{
    AUTO(buffer_drop) struct buffer code = {0};
    enum language language = json_string_is(argument(call, "language"), "javascript")
                                 ? LANGUAGE_JAVASCRIPT
                                 : LANGUAGE_PYTHON;
    struct context_spec spec = {.name = span_of(languages[language].name), .language = language};
    struct context *context = contexts_find(box_contexts(box), spec.name);
    if (!context && context_add(box_contexts(box), &spec, &context, err) < 0)
        return error_result(err);
    struct cell_request request = {.code = read_text(call, "code", &code),
                                   .timeout_s = timeout_of(call, box),
                                   .output_limit = box_output_limit(box)};
    struct cell_events events = {.done = on_cell_done, .context = call};
    return context_submit(context, &request, events, &call->cell, err);
}

static void on_command_output(void *context, struct span bytes)
{
    struct tool_call *call = context;
    buffer_add_span(&call->bytes, bytes);
}

static void on_command_ended(void *context, const struct command_result *result)
{
    struct tool_call *call = context;
    content_add(&call->content, NULL, buffer_span(&call->bytes), MAX_OUTPUT_TEXT);
    if (!note_limits(call, result->status) && result->exit.code != 0 && !result->failure.code)
        content_note(&call->content, "exit code %d", result->exit.code);
    if (result->shell_ended)
        content_note(&call->content, "the shell ended; the next command gets a new one");
    tool_call_end(call, result->failure.code ? &result->failure : NULL);
}

static int run_command(struct tool_call *call, struct box *box, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct session *shell = sessions_find(box_sessions(box), SHELL_NAME);
    if (!shell &&
        session_create(box_sessions(box), SHELL_NAME, &(struct process_spec){0}, &shell, err) < 0)
        return error_result(err);
    struct session_command command = {.text = read_text(call, "command", &text),
                                      .timeout_s = timeout_of(call, box),
                                      .output_limit = box_output_limit(box)};
    struct session_events events = {
        .output = on_command_output, .ended = on_command_ended, .context = call};
    return session_run(shell, &command, events, &call->command, err);
}

static int start_file_task(struct tool_call *call, struct box *box, enum file_operation operation,
                           struct file_events events, struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    struct file_request request = {.operation = operation, .path = read_text(call, "path", &path)};
    events.context = call;
    return file_task_start(box_service(box), &request, events, &call->file, err);
}

static void on_file_data(void *context, struct span bytes)
{
    static const struct error too_large = {
        EFBIG, "the file is over 16 MiB; use run_command or run_code to read a part of it"};
    struct tool_call *call = context;
    if (call->bytes.size + bytes.size > MAX_READ_SIZE)
        tool_call_end(call, &too_large);
    else
        buffer_add_span(&call->bytes, bytes);
}

static void add_file(struct content *content, struct span bytes)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (content_add_image(content, bytes))
        return;
    utf8_from_saved_text(&text, bytes);
    content->is_error = span_has_nul(buffer_span(&text));
    if (content->is_error)
        content_note(content, "%zu bytes that are neither text nor an image; use run_code on it",
                     bytes.size);
    else if (text.size == 0)
        content_note(content, "the file is empty");
    else
        content_add(content, NULL, buffer_span(&text), MAX_OUTPUT_TEXT);
}

static void on_file_read(void *context, const struct error *failure)
{
    struct tool_call *call = context;
    if (!failure)
        add_file(&call->content, buffer_span(&call->bytes));
    tool_call_end(call, failure);
}

static int read_file(struct tool_call *call, struct box *box, struct error *err)
{
    struct file_events events = {.data = on_file_data, .ended = on_file_read};
    return start_file_task(call, box, FILE_READ, events, err);
}

static void on_file_written(void *context, const struct error *failure)
{
    struct tool_call *call = context;
    if (!failure)
        content_note(&call->content, "wrote %zu bytes", call->bytes.size);
    tool_call_end(call, failure);
}

static int write_file(struct tool_call *call, struct box *box, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (!json_string_is(argument(call, "encoding"), "base64"))
        (void)read_text(call, "content", &call->bytes);
    else if (!base64_decode(&call->bytes, read_text(call, "content", &text)))
        return error_set(err, EINVAL, "content: is not padded base64 on one line");
    if (start_file_task(call, box, FILE_WRITE, (struct file_events){.ended = on_file_written},
                        err) < 0)
        return error_result(err);
    (void)file_task_write(call->file, buffer_span(&call->bytes));
    file_task_finish(call->file);
    return 0;
}

static bool keeps_files(const struct tool_call *call)
{
    return span_is(argument(call, "keep_files"), "true");
}

static void on_reset(void *context, const struct error *failure, UNUSED struct span json)
{
    struct tool_call *call = context;
    call->task = NULL;
    if (!failure)
        content_note(&call->content, "reset: variables and processes are gone, %s",
                     keeps_files(call) ? "but files are kept" : "and so are files");
    tool_call_end(call, failure);
}

static int reset(struct tool_call *call, struct box *box, UNUSED struct error *err)
{
    if (box)
        call->task = box_act(box, keeps_files(call) ? BOX_RESTART : BOX_DELETE,
                             (struct box_task_events){.done = on_reset, .context = call});
    else
        on_reset(call, NULL, (struct span){0});
    return 0;
}

#define SCHEMA(properties, required)                                                               \
    "{\"type\":\"object\",\"properties\":{" properties "},\"required\":[" required                 \
    "],\"additionalProperties\":false}"
#define PROPERTY(name, type, more, description)                                                    \
    "\"" name "\":{\"type\":\"" type "\"," more "\"description\":\"" description "\"}"
#define TIMEOUT                                                                                    \
    PROPERTY("timeout_s", "number", "\"minimum\":0.01,",                                           \
             "Seconds before it is stopped. Give it for work that may take over 30.")
#define PATH PROPERTY("path", "string", "", "Absolute, or from the sandbox's starting folder")

static const struct tool tools[] = {
    {
        .name = "run_code",
        .title = "Run code",
        .description =
            "Runs Python or JavaScript in the sandbox, like a notebook cell. Variables, imports "
            "and functions last from one call to the next. Returns what was printed, the value of "
            "the last expression, and any traceback. matplotlib figures come back as images. "
            "Top-level await works. Long output is cut in the middle.",
        .schema = SCHEMA(PROPERTY("code", "string", "", "The source") "," PROPERTY(
                             "language", "string", "\"enum\":[\"python\",\"javascript\"],",
                             "python by default. Each has its own variables.") "," TIMEOUT,
                         "\"code\""),
        .start = run_code,
    },
    {
        .name = "run_command",
        .title = "Run a shell command",
        .description =
            "Runs a command in the sandbox's bash. The current folder and variables last from one "
            "call to the next. Returns stdout and stderr together, and the exit code unless it is "
            "0. There is no input, so avoid prompts. End a command with & to leave it running. "
            "Long output is cut in the middle.",
        .schema = SCHEMA(PROPERTY("command", "string", "", "One line or a script") "," TIMEOUT,
                         "\"command\""),
        .start = run_command,
    },
    {
        .name = "read_file",
        .title = "Read a file",
        .description =
            "Returns a file of the sandbox: text, or a PNG, JPEG, GIF or WebP image. Long "
            "text is cut in the middle. For a part of a file, or to list a folder, use "
            "run_command.",
        .schema = SCHEMA(PATH, "\"path\""),
        .only_reads = true,
        .start = read_file,
    },
    {
        .name = "write_file",
        .title = "Write a file",
        .description = "Creates or replaces a file in the sandbox, and makes any missing folders.",
        .schema = SCHEMA(PATH "," PROPERTY("content", "string", "", "All of it") "," PROPERTY(
                             "encoding", "string", "\"enum\":[\"text\",\"base64\"],",
                             "text by default; base64 for binary content"),
                         "\"path\",\"content\""),
        .start = write_file,
    },
    {
        .name = "reset",
        .title = "Reset the sandbox",
        .description =
            "Starts afresh: ends every process and forgets all variables. It also deletes "
            "the sandbox's files and installed packages, unless keep_files is true.",
        .schema = SCHEMA(PROPERTY("keep_files", "boolean", "", "false by default"), ""),
        .discards_sandbox = true,
        .start = reset,
    },
};

int tool_find(struct span name, const struct tool **out, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (size_t i = 0; i < COUNT(tools); i++) {
        *out = &tools[i];
        if (json_string_is(name, tools[i].name))
            return 0;
        buffer_printf(&names, "%s%s", i ? ", " : "", tools[i].name);
    }
    return error_set(err, ENOENT, "there is no tool %.*s; use one of: %s", SPAN_FORMAT(name),
                     names.data);
}

int tool_check_arguments(const struct tool *tool, struct span arguments, struct error *err)
{
    AUTO(schema_drop) struct schema *schema = NULL;
    if (schema_read(span_of(tool->schema), &schema, err) < 0 ||
        schema_check(schema, arguments, NULL, err) < 0)
        return error_context(err, "the arguments of %s", tool->name);
    return 0;
}

void tools_write(struct buffer *out)
{
    for (size_t i = 0; i < COUNT(tools); i++) {
        buffer_add_text(out, i ? ",{" : "[{");
        json_write_text_member(out, "name", tools[i].name);
        json_write_text_member(out, "title", tools[i].title);
        json_write_text_member(out, "description", tools[i].description);
        buffer_printf(out, ",\"inputSchema\":%s,\"annotations\":{\"readOnlyHint\":%s}}",
                      tools[i].schema, tools[i].only_reads ? "true" : "false");
    }
    buffer_add_text(out, "]");
}
