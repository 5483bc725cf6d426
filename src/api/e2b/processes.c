/* envd's process service. Every process is in the background: a client that hangs up spares it. */
#include <signal.h>
#include <string.h>

#include "api/e2b/call.h"
#include "api/e2b/wire.h"
#include "base/base64.h"
#include "base/memory.h"

struct process_call {
    struct e2b_call call;
    struct attachment *attachment;
    bool has_terminal;
    /* Of a call that brings input. No reply can be given before the end of its body. */
    struct buffer frames;
    size_t charged;      /* the most that they have held */
    struct buffer input; /* that waits for its turn */
    bool body_ended;
    struct error failure;
};

static void release(struct e2b_call *call)
{
    struct process_call *self = (struct process_call *)call;
    attachment_drop(&self->attachment);
    buffer_drop(&self->frames);
    buffer_drop(&self->input);
}

static void hold(struct e2b_call *call, bool held)
{
    struct process_call *self = (struct process_call *)call;
    if (self->attachment)
        attachment_hold(self->attachment, held);
}

static const struct e2b_service service = {sizeof(struct process_call), release, hold};

static void send_keepalive(struct e2b_call *call)
{
    e2b_call_send(call, span_of("{\"event\":{\"keepalive\":{}}}"));
}

static void on_started(void *context, const struct command_info *info)
{
    struct process_call *self = context;
    AUTO(string_drop)
    char *event = string_format("{\"event\":{\"start\":{\"pid\":%d}}}", info->pid);
    self->has_terminal = info->options.terminal.columns > 0;
    e2b_call_beat(&self->call, e2b_call_ping_interval_s(&self->call), send_keepalive);
    e2b_call_send(&self->call, span_of(event));
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct process_call *self = context;
    AUTO(buffer_drop) struct buffer event = {0};
    const char *name = stream == STREAM_STDERR ? "stderr" : "stdout";
    buffer_printf(&event, "{\"event\":{\"data\":{\"%s\":", self->has_terminal ? "pty" : name);
    json_write_base64(&event, bytes);
    buffer_add_text(&event, "}}}");
    e2b_call_send(&self->call, buffer_span(&event));
}

static void write_end(struct buffer *out, const struct command_result *result)
{
    int signal = result->exit.signal;
    AUTO(string_drop)
    char *status =
        signal ? string_format("signal: %s%s", signal == SIGKILL ? "killed" : strsignal(signal),
                               result->status == RUN_MEMORY_LIMIT ? " (out of memory)" : "")
               : string_format("exit status %d", result->exit.code);
    buffer_printf(out, "{\"event\":{\"end\":{\"exitCode\":%d,\"exited\":%s",
                  signal ? -1 : result->exit.code, signal ? "false" : "true");
    json_write_text_member(out, "status", status);
    if (result->status != RUN_OK)
        json_write_text_member(out, "error", status);
    buffer_add_text(out, "}}}");
}

static void on_ended(void *context, const struct command_result *result)
{
    static const struct error too_late = {ETIMEDOUT, "the process was killed at its timeout"};
    struct process_call *self = context;
    AUTO(buffer_drop) struct buffer event = {0};
    if (result->failure.code || result->status == RUN_TIMEOUT) {
        e2b_call_fail(&self->call, result->failure.code ? &result->failure : &too_late);
        return;
    }
    write_end(&event, result);
    e2b_call_send(&self->call, buffer_span(&event));
    e2b_call_end_stream(&self->call);
}

static struct command_events events_for(struct process_call *self)
{
    return (struct command_events){
        .started = on_started, .output = on_output, .ended = on_ended, .context = self};
}

/* Leaves *out alone unless the message has `pty`. */
static int read_terminal(struct fields *message, struct terminal_size *out, struct error *err)
{
    AUTO(fields_drop) struct fields pty = e2b_fields_within(message, "pty");
    AUTO(fields_drop) struct fields size = e2b_fields_within(&pty, "size");
    if (json_type_of(json_get(message->object, "pty")) == JSON_IS_OBJECT)
        *out = (struct terminal_size){(uint16_t)fields_number(&size, "cols", 1, UINT16_MAX, 80),
                                      (uint16_t)fields_number(&size, "rows", 1, UINT16_MAX, 24)};
    return e2b_fields_check(&size, err);
}

static int read_timeout(const struct e2b_call *call, double *timeout_s, struct error *err)
{
    struct span header = http_header(call->base.request, "Connect-Timeout-Ms");
    double ms = 0;
    if (header.data && (!span_to_number(header, &ms) || ms < 0 || ms >= 1e10))
        return error_set(err, EINVAL, "Connect-Timeout-Ms: must be up to 10 digits");
    *timeout_s = ms / 1e3;
    return 0;
}

static int start(void *context, struct fields *message, struct error *err)
{
    struct process_call *self = context;
    AUTO(fields_drop) struct fields config = e2b_fields_within(message, "process");
    AUTO(buffer_drop) struct buffer arguments = {0};
    AUTO(buffer_drop) struct buffer variables = {0};
    AUTO(buffer_drop) struct buffer folder = {0};
    buffer_add_entry(&arguments, fields_string(&config, "cmd", REQUIRED) ?: "");
    fields_read_strings(&config, "args", &arguments);
    e2b_fields_read_pairs(&config, "envs", &variables);
    struct span cwd = span_of(fields_string(&config, "cwd", OPTIONAL));
    struct command_request request = {
        .process = {.arguments = buffer_span(&arguments),
                    .variables = buffer_span(&variables),
                    .folder = cwd.size > 0 ? e2b_call_path(&self->call, cwd, &folder).data : NULL,
                    .user = self->call.user,
                    .options.has_input = !e2b_fields_deny(message, "stdin")},
        .tag = fields_string(message, "tag", OPTIONAL),
        .background = true,
    };
    struct process_options *options = &request.process.options;
    if (e2b_fields_check(&config, err) < 0 || read_terminal(message, &options->terminal, err) < 0 ||
        read_timeout(&self->call, &request.timeout_s, err) < 0)
        return error_result(err);
    options->has_input |= options->terminal.columns > 0;
    if (options->terminal.columns > 0)
        http_set_errand(self->call.base.request, HTTP_WATCH);
    return command_start(box_commands(self->call.base.visit.box), &request, events_for(self),
                         &self->attachment, err);
}

/* The running process that the message's `process` selects. */
static int find(const struct process_call *self, struct fields *message, struct command **out,
                struct error *err)
{
    struct box *box = self->call.base.visit.box;
    AUTO(fields_drop) struct fields selector = e2b_fields_within(message, "process");
    const char *tag = fields_string(&selector, "tag", OPTIONAL);
    double pid = fields_number(&selector, "pid", 0, UINT32_MAX, -1);
    if (!tag && pid < 0)
        fields_reject(&selector, "process", "must have a pid or a tag");
    if (e2b_fields_check(&selector, err) < 0)
        return error_result(err);
    if (!box)
        return error_set(err, ESHUTDOWN, E2B_ENDED);
    for (*out = NULL; (*out = commands_next(box_commands(box), *out));) {
        const struct command_info *info = command_info_of(*out);
        if (!info->ended && (tag ? info->tag && strcmp(info->tag, tag) == 0 : info->pid == pid))
            return 0;
    }
    return tag ? error_set(err, ENOENT, "process with tag %.80s not found", tag)
               : error_set(err, ENOENT, "process with pid %.0f not found", pid);
}

static int attach(void *context, struct fields *message, struct error *err)
{
    struct process_call *self = context;
    struct command *command = NULL;
    if (find(self, message, &command, err) < 0)
        return error_result(err);
    http_set_errand(self->call.base.request, HTTP_WATCH);
    return command_attach(command, false, events_for(self), &self->attachment, err);
}

static void write_process(struct buffer *out, const struct command_info *info)
{
    const char *program = buffer_text(&info->arguments);
    buffer_printf(out, "{\"pid\":%d", info->pid);
    if (info->tag)
        json_write_text_member(out, "tag", info->tag);
    buffer_add_text(out, ",\"config\":{");
    json_write_text_member(out, "cmd", program);
    json_write_entries_member(out, "args",
                              span_from(buffer_span(&info->arguments), strlen(program) + 1));
    json_write_pairs_member(out, "envs", buffer_span(&info->variables), "");
    if (info->folder)
        json_write_text_member(out, "cwd", info->folder);
    buffer_add_text(out, "}}");
}

static int list(void *context, UNUSED struct fields *message, UNUSED struct error *err)
{
    struct e2b_call *call = context;
    struct commands *commands = box_commands(call->base.visit.box);
    struct buffer *out = &call->base.unsent;
    buffer_add_text(out, "{\"processes\":[");
    for (struct command *command = NULL; (command = commands_next(commands, command));) {
        if (command_info_of(command)->ended)
            continue;
        json_write_separator(out);
        write_process(out, command_info_of(command));
    }
    e2b_call_reply(call, span_of("]}"));
    return 0;
}

static int acknowledge(struct process_call *self)
{
    e2b_call_reply(&self->call, span_of("{}"));
    return 0;
}

static int send_signal(void *self, struct fields *message, struct error *err)
{
    struct span name = json_get(message->object, "signal");
    bool kills = json_string_is(name, "SIGNAL_SIGKILL") || span_is(name, "9");
    struct command *command = NULL;
    if (!kills && !json_string_is(name, "SIGNAL_SIGTERM") && !span_is(name, "15"))
        return error_set(err, EINVAL, "signal: must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    if (find(self, message, &command, err) < 0)
        return error_result(err);
    /* A shell that is killed cannot pass that on to what it has started. */
    command_signal(command, kills ? SIGKILL : SIGTERM, kills ? REACH_FAMILY : REACH_PROCESS);
    return acknowledge(self);
}

static int resize(void *self, struct fields *message, struct error *err)
{
    struct terminal_size size = {0};
    struct command *command = NULL;
    if (read_terminal(message, &size, err) < 0 || find(self, message, &command, err) < 0 ||
        (size.columns > 0 && command_resize(command, size, err) < 0))
        return error_result(err);
    return acknowledge(self);
}

static int close_stdin(void *self, struct fields *message, struct error *err)
{
    struct command *command = NULL;
    if (find(self, message, &command, err) < 0)
        return error_result(err);
    command_end_input(command);
    return acknowledge(self);
}

static bool has_backlog(const struct process_call *self)
{
    return !self->failure.code && self->attachment &&
           command_backlog(attachment_command(self->attachment)) > 0;
}

/* Input stays with its request while there is a backlog, so that hanging up cannot pile it up. */
static void pass_input(struct process_call *self)
{
    if (self->input.size == 0 || has_backlog(self))
        return;
    if (!self->failure.code)
        (void)command_write(attachment_command(self->attachment), buffer_span(&self->input),
                            &self->failure);
    buffer_drop(&self->input);
}

static void conclude_input(void *context)
{
    struct process_call *self = context;
    pass_input(self);
    if (has_backlog(self))
        return;
    http_resume_body(self->call.base.request);
    if (!self->body_ended)
        return;
    attachment_drop(&self->attachment);
    if (self->failure.code) {
        e2b_call_fail(&self->call, &self->failure);
    } else if (self->call.protocol == E2B_UNARY) {
        (void)acknowledge(self);
    } else {
        e2b_call_send(&self->call, span_of("{}"));
        e2b_call_end_stream(&self->call);
    }
}

static void on_reader_ended(void *context, const struct command_result *result)
{
    struct process_call *self = context;
    if (result->failure.code)
        self->failure = result->failure;
    conclude_input(self);
}

static int choose_reader(struct process_call *self, struct fields *message, struct error *err)
{
    struct command_events events = {
        .drained = conclude_input, .ended = on_reader_ended, .context = self};
    struct command *command = NULL;
    if (find(self, message, &command, err) < 0 ||
        command_attach(command, false, events, &self->attachment, err) < 0)
        return error_result(err);
    attachment_mark_passing(self->attachment);
    return 0;
}

static int read_input(struct process_call *self, struct fields *message, struct error *err)
{
    AUTO(fields_drop) struct fields input = e2b_fields_within(message, "input");
    AUTO(buffer_drop) struct buffer encoded = {0};
    AUTO(buffer_drop) struct buffer bytes = {0};
    fields_read_text(&input, "stdin", OPTIONAL, &encoded);
    fields_read_text(&input, "pty", OPTIONAL, &encoded);
    if (!base64_decode(&bytes, buffer_span(&encoded)))
        fields_reject(&input, "input", "must have stdin or pty, in padded base64");
    if (e2b_fields_check(&input, err) < 0)
        return error_result(err);
    buffer_add_span(&self->input, buffer_span(&bytes));
    /* A closed stdin is refused at once. */
    return command_write(attachment_command(self->attachment), span_of(""), err);
}

static int send_input(void *context, struct fields *message, struct error *err)
{
    struct process_call *self = context;
    if (choose_reader(self, message, err) == 0 && read_input(self, message, err) == 0) {
        self->body_ended = true;
        conclude_input(self);
        return 0;
    }
    attachment_drop(&self->attachment);
    return error_result(err);
}

static int take_input_frame(struct process_call *self, struct span frame, struct error *err)
{
    AUTO(fields_drop) struct fields message = e2b_fields_open(frame);
    AUTO(fields_drop) struct fields first = e2b_fields_within(&message, "start");
    AUTO(fields_drop) struct fields data = e2b_fields_within(&message, "data");
    bool starts = json_type_of(json_get(message.object, "start")) == JSON_IS_OBJECT;
    if (e2b_fields_check(&message, err) < 0)
        return error_result(err);
    if (starts == (self->attachment != NULL))
        return error_set(err, EINVAL, "the first frame, and no other, must be `start`");
    return starts ? choose_reader(self, &first, err) : read_input(self, &data, err);
}

/* A frame is kept until it is whole, so it counts as a body does. */
static int keep_bytes(struct process_call *self, struct span bytes, struct error *err)
{
    struct http_request *request = self->call.base.request;
    size_t size = self->frames.size + bytes.size;
    size_t more = size > self->charged ? size - self->charged : 0;
    if (!http_has_room(request, more))
        return error_set(err, EBUSY, "the server holds too many bodies; try again shortly");
    http_charge(request, more);
    self->charged += more;
    buffer_add_span(&self->frames, bytes);
    return 0;
}

static void on_input_bytes(void *context, struct span bytes)
{
    struct process_call *self = context;
    if (self->failure.code || keep_bytes(self, bytes, &self->failure) < 0)
        return;
    struct span rest = buffer_span(&self->frames);
    for (struct span frame; connect_frame_next(&rest, &frame, &self->failure) > 0;)
        if (take_input_frame(self, frame, &self->failure) < 0)
            break;
    if (rest.size < self->frames.size)
        buffer_consume(&self->frames, self->frames.size - rest.size);
    pass_input(self);
    if (has_backlog(self))
        http_pause_body(self->call.base.request);
}

static int stream_input(void *context, UNUSED struct fields *message, UNUSED struct error *err)
{
    http_stream_body(((struct e2b_call *)context)->base.request, on_input_bytes);
    return 0;
}

static void begin_input_stream(struct api *api, struct http_request *request)
{
    e2b_serve_early(api, request, &service, E2B_STREAM, stream_input);
}

static void end_input_stream(UNUSED struct api *api, struct http_request *request)
{
    struct process_call *self = http_context(request);
    if (!self->failure.code && self->frames.size > 0)
        (void)error_set(&self->failure, EBADMSG, "the body ends in the middle of a frame");
    self->body_ended = true;
    conclude_input(self);
}

/* Like envd's, it takes no token, and tells only someone who knows the id. */
static void get_health(struct api *api, struct http_request *request)
{
    const struct box *box = e2b_find_target(api, request);
    if (box && box_facts_of(box).wanted == BOX_RUNNING)
        e2b_reply_no_content(request);
    else
        e2b_refuse_gone(request, box ? "it is paused" : E2B_ENDED);
}

E2B_HANDLER(post_start, service, E2B_STREAM, start)
E2B_HANDLER(post_connect, service, E2B_STREAM, attach)
E2B_HANDLER(post_list, service, E2B_UNARY, list)
E2B_HANDLER(post_signal, service, E2B_UNARY, send_signal)
E2B_HANDLER(post_update, service, E2B_UNARY, resize)
E2B_HANDLER(post_close_stdin, service, E2B_UNARY, close_stdin)
E2B_HANDLER(post_input, service, E2B_UNARY, send_input)

const struct route e2b_process_routes[] = {
    {.method = "GET",
     .path = "/health",
     .marked_by = E2B_SANDBOX_HEADER,
     .access = ACCESS_PUBLIC,
     .handle = get_health,
     .refuse = e2b_refuse},
    E2B_RPC_ROUTE("/process.Process/Start", .handle = post_start),
    E2B_RPC_ROUTE("/process.Process/Connect", .handle = post_connect),
    E2B_RPC_ROUTE("/process.Process/List", .in_drain = DRAIN_SERVED, .handle = post_list),
    E2B_RPC_ROUTE("/process.Process/SendSignal", .in_drain = DRAIN_SERVED, .handle = post_signal),
    E2B_RPC_ROUTE("/process.Process/Update", .in_drain = DRAIN_SERVED, .handle = post_update),
    E2B_RPC_ROUTE("/process.Process/CloseStdin", .in_drain = DRAIN_SERVED,
                  .handle = post_close_stdin),
    E2B_RPC_ROUTE("/process.Process/SendInput", .in_drain = DRAIN_SERVED, .handle = post_input),
    E2B_RPC_ROUTE("/process.Process/StreamInput", .in_drain = DRAIN_SERVED,
                  .open_body = begin_input_stream, .handle = end_input_stream),
    {0},
};
