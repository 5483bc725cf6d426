/* The code interpreter. A cell has no timeout: its client hangs up, and that interrupts it. */
#include <string.h>

#include "api/e2b/call.h"
#include "api/e2b/kernels.h"
#include "api/e2b/results.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/utf8.h"

#define KEEPALIVE_S 5
/* How long the start of a line waits for its end, so that one print is one item. */
#define LINE_PATIENCE_S 0.1
#define MAX_WITHHELD (64 * KIB)

enum extent { WHOLE_LINES, WHOLE_CHARACTERS, EVERYTHING };

struct cell_call {
    struct e2b_call call;
    struct cell *cell;
    size_t out_sent;
    size_t err_sent;
    size_t displays_sent;
    bool has_begun;
    bool withholds;               /* the start of a line, or what a slow client has no room for */
    struct session_call *command; /* in place of a cell, for bash */
    struct buffer command_output; /* that has not been sent */
};

static void release(struct e2b_call *call)
{
    struct cell_call *self = (struct cell_call *)call;
    cell_drop(&self->cell);
    session_call_drop(&self->command);
    buffer_drop(&self->command_output);
}

static void hold(struct e2b_call *call, bool held)
{
    struct cell_call *self = (struct cell_call *)call;
    if (self->command)
        session_call_hold(self->command, held);
}

static const struct e2b_service service = {sizeof(struct cell_call), release, hold};

/* Returns how many of the bytes it sent. */
static size_t send_output(struct e2b_call *call, const char *stream, struct span bytes,
                          enum extent extent)
{
    AUTO(buffer_drop) struct buffer line = {0};
    if (extent == WHOLE_LINES && bytes.size <= MAX_WITHHELD) {
        const char *last = memrchr(bytes.data, '\n', bytes.size);
        bytes.size = last ? (size_t)(last + 1 - bytes.data) : 0;
    } else if (extent != EVERYTHING) {
        bytes.size = utf8_complete_size(bytes);
    }
    if (bytes.size == 0)
        return 0;
    buffer_printf(&line, "{\"type\":\"%s\",\"text\":", stream);
    json_write_string(&line, bytes);
    buffer_printf(&line, ",\"timestamp\":%llu000}", (unsigned long long)wall_clock_us());
    e2b_call_send(call, buffer_span(&line));
    return bytes.size;
}

static void send_outputs(struct cell_call *self, size_t out_end, size_t err_end, enum extent extent)
{
    const struct run_result *run = &cell_result_of(self->cell)->run;
    struct span out = {buffer_text(&run->out), out_end};
    struct span err = {buffer_text(&run->err), err_end};
    self->out_sent += send_output(&self->call, "stdout", span_from(out, self->out_sent), extent);
    self->err_sent += send_output(&self->call, "stderr", span_from(err, self->err_sent), extent);
}

static void on_beat(struct e2b_call *call);

static void withhold(struct cell_call *self, bool withholds)
{
    if (withholds != self->withholds)
        e2b_call_beat(&self->call, withholds ? LINE_PATIENCE_S : KEEPALIVE_S, on_beat);
    self->withholds = withholds;
}

static void send_news(struct cell_call *self, enum extent extent)
{
    const struct cell_result *result = cell_result_of(self->cell);
    AUTO(buffer_drop) struct buffer line = {0};
    if (!self->has_begun && result->execution_count > 0) {
        buffer_printf(&line, "{\"type\":\"number_of_executions\",\"execution_count\":%u}",
                      result->execution_count);
        e2b_call_send(&self->call, buffer_span(&line));
        self->has_begun = true;
    }
    for (; self->displays_sent < result->display_count; self->displays_sent++) {
        const struct display *display = &result->displays[self->displays_sent];
        send_outputs(self, display->out_before, display->err_before, EVERYTHING);
        buffer_truncate(&line, 0);
        e2b_write_result(&line, buffer_span(&display->bundle), display->is_result);
        e2b_call_send(&self->call, buffer_span(&line));
        http_charge(self->call.base.request, line.size);
    }
    send_outputs(self, result->run.out.size, result->run.err.size, extent);
    withhold(self, extent == WHOLE_LINES && (self->out_sent < result->run.out.size ||
                                             self->err_sent < result->run.err.size));
}

static void on_beat(struct e2b_call *call)
{
    struct cell_call *self = (struct cell_call *)call;
    if (self->withholds)
        send_news(self, WHOLE_CHARACTERS);
    else
        e2b_call_send(call, span_of("{\"type\":\"keepalive\"}"));
}

static void on_progress(void *context)
{
    struct cell_call *self = context;
    if (self->call.base.unsent.size > BOX_CALL_BACKLOG)
        withhold(self, true);
    else
        send_news(self, WHOLE_LINES);
}

static void send_error(struct e2b_call *call, const char *name, struct span value,
                       struct span traceback)
{
    AUTO(buffer_drop) struct buffer line = {0};
    buffer_add_text(&line, "{\"type\":\"error\"");
    json_write_text_member(&line, "name", name);
    json_write_key(&line, "value");
    json_write_string(&line, value);
    json_write_key(&line, "traceback");
    json_write_string(&line, traceback);
    buffer_add_text(&line, "}");
    e2b_call_send(call, buffer_span(&line));
}

static void end_execution(struct e2b_call *call)
{
    e2b_call_send(call, span_of("{\"type\":\"end_of_execution\"}"));
    e2b_call_end_stream(call);
}

static bool has_lost_sandbox(struct e2b_call *call)
{
    bool lost = !call->base.visit.box;
    if (lost)
        e2b_call_fail(call, &(struct error){ESHUTDOWN, E2B_ENDED});
    return lost;
}

static void on_ran(void *context)
{
    struct cell_call *self = context;
    const struct cell_result *result = cell_result_of(self->cell);
    const struct run_result *run = &result->run;
    if (has_lost_sandbox(&self->call))
        return;
    http_charge(self->call.base.request, cell_result_size(result));
    send_news(self, EVERYTHING);
    if (run->status != RUN_OK)
        send_error(&self->call, buffer_text(&run->error_type), buffer_span(&run->error_message),
                   buffer_span(&run->traceback));
    end_execution(&self->call);
}

static void on_command_output(void *context, struct span bytes)
{
    struct cell_call *self = context;
    struct buffer *unsent = &self->command_output;
    buffer_add_span(unsent, bytes);
    buffer_consume(unsent,
                   send_output(&self->call, "stdout", buffer_span(unsent), WHOLE_CHARACTERS));
}

static void on_command_ended(void *context, const struct command_result *result)
{
    struct cell_call *self = context;
    if (has_lost_sandbox(&self->call))
        return;
    (void)send_output(&self->call, "stdout", buffer_span(&self->command_output), EVERYTHING);
    AUTO(string_drop) char *code = string_format("%d", result->exit.code);
    if (result->failure.code)
        send_error(&self->call, "start_failed", span_of(result->failure.text), span_of(""));
    else if (result->status != RUN_OK)
        send_error(&self->call, "nonzero_exit", span_of(code), span_of(""));
    end_execution(&self->call);
}

static int submit(struct cell_call *self, struct kernel kernel, struct span code,
                  struct span variables, struct error *err)
{
    if (kernel.session && variables.size > 0)
        return error_set(err, ENOTSUP,
                         "env_vars for bash are not supported by Hutch; export them in the code");
    if (kernel.session)
        return session_run(kernel.session, &(struct session_command){.text = code},
                           (struct session_events){on_command_output, on_command_ended, self},
                           &self->command, err);
    struct cell_request request = {.code = code,
                                   .variables = variables,
                                   .output_limit = box_output_limit(self->call.base.visit.box)};
    return context_submit(kernel.context, &request, (struct cell_events){on_progress, on_ran, self},
                          &self->cell, err);
}

static int execute(void *context, struct fields *message, struct error *err)
{
    struct cell_call *self = context;
    AUTO(buffer_drop) struct buffer code = {0};
    AUTO(buffer_drop) struct buffer variables = {0};
    const char *id = fields_string(message, "context_id", OPTIONAL);
    const char *language_name = fields_string(message, "language", OPTIONAL);
    fields_read_text(message, "code", REQUIRED, &code);
    e2b_fields_read_pairs(message, "env_vars", &variables);
    if (id && language_name)
        fields_reject(message, "language", "only one of context_id and language can be given");
    enum language language = LANGUAGE_PYTHON;
    struct kernel kernel;
    if (e2b_fields_check(message, err) < 0 ||
        kernel_read_language(language_name, &language, err) < 0 ||
        kernel_find(self->call.base.visit.box, span_of(id ?: languages[language].name), &kernel,
                    err) < 0 ||
        submit(self, kernel, buffer_span(&code), buffer_span(&variables), err) < 0)
        return error_result(err);
    /*
     * The client's request timer runs until the headers come, even while the cell waits its turn.
     */
    e2b_call_beat(&self->call, KEEPALIVE_S, on_beat);
    on_beat(&self->call);
    return 0;
}

static void reply_with(struct e2b_call *call, struct kernel kernel)
{
    kernel_write(&call->base.unsent, call->base.visit.box, kernel);
    e2b_call_reply(call, span_of(""));
}

static void on_started(void *context)
{
    struct cell_call *self = context;
    const struct cell_result *result = cell_result_of(self->cell);
    struct kernel kernel;
    struct error err;
    if (has_lost_sandbox(&self->call))
        return;
    if (result->run.status != RUN_OK)
        (void)error_set(&err,
                        span_is(buffer_span(&result->run.error_type), "bad_folder") ? EINVAL : EIO,
                        "%s", buffer_text(&result->run.error_message));
    if (result->run.status != RUN_OK ||
        kernel_find(self->call.base.visit.box, span_of(result->context), &kernel, &err) < 0)
        e2b_call_fail(&self->call, &err);
    else
        reply_with(&self->call, kernel);
}

static int create(void *context, struct fields *message, struct error *err)
{
    struct cell_call *self = context;
    const char *folder = fields_string(message, "cwd", OPTIONAL);
    const char *language_name = fields_string(message, "language", OPTIONAL);
    enum language language = LANGUAGE_PYTHON;
    struct kernel kernel;
    if (e2b_fields_check(message, err) < 0 ||
        kernel_read_language(language_name, &language, err) < 0 ||
        kernel_add(self->call.base.visit.box, language, NULL, folder, &kernel, err) < 0)
        return error_result(err);
    if (kernel.context)
        return context_submit(kernel.context, &(struct cell_request){.kind = CELL_START},
                              (struct cell_events){.done = on_started, .context = self},
                              &self->cell, err);
    reply_with(&self->call, kernel);
    return 0;
}

static int list(void *context, UNUSED struct fields *message, UNUSED struct error *err)
{
    struct e2b_call *call = context;
    kernels_write(&call->base.unsent, call->base.visit.box);
    e2b_call_reply(call, span_of(""));
    return 0;
}

static int find(const struct box_call *call, struct kernel *out, struct error *err)
{
    return kernel_find(call->visit.box, api_path_value(call->request, "id"), out, err);
}

static int restart(void *context, UNUSED struct fields *message, struct error *err)
{
    struct e2b_call *call = context;
    struct kernel kernel;
    if (find(&call->base, &kernel, err) < 0 ||
        kernel_restart(call->base.visit.box, kernel, err) < 0)
        return error_result(err);
    e2b_call_reply(call, span_of("null"));
    return 0;
}

static int end(void *context, UNUSED struct fields *message, struct error *err)
{
    struct kernel kernel;
    if (find(context, &kernel, err) < 0)
        return error_result(err);
    kernel_delete(kernel);
    e2b_call_reply(context, span_of("null"));
    return 0;
}

E2B_HANDLER(post_execute, service, E2B_INTERPRETER, execute)
E2B_HANDLER(post_context, service, E2B_INTERPRETER, create)
E2B_HANDLER(get_contexts, service, E2B_INTERPRETER, list)
E2B_HANDLER(post_restart, service, E2B_INTERPRETER, restart)
E2B_HANDLER(delete_context, service, E2B_INTERPRETER, end)

#define ROUTE(verb, pattern, check, ...)                                                           \
    {                                                                                              \
        .method = verb, .path = pattern, .access = ACCESS_OWN_CHECK, .admit = check,               \
        .refuse = e2b_refuse_in_text, __VA_ARGS__                                                  \
    }

const struct route e2b_interpreter_routes[] = {
    ROUTE("POST", "/execute", e2b_admit_execution, .takes_body = true, .handle = post_execute),
    ROUTE("POST", "/contexts", e2b_admit_contexts, .takes_body = true, .handle = post_context),
    ROUTE("GET", "/contexts", e2b_admit_contexts, .handle = get_contexts),
    ROUTE("POST", "/contexts/{id}/restart", e2b_admit_contexts, .handle = post_restart),
    ROUTE("DELETE", "/contexts/{id}", e2b_admit_contexts, .handle = delete_context),
    {0},
};
