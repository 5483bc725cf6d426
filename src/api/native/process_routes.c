/* /v1/sandboxes/{id}/exec, and the processes that it starts. */
#include "api/native/command_json.h"
#include "api/native/output_reply.h"
#include "api/native/process_socket.h"
#include "base/json.h"

struct process_call {
    struct box_call call;
    struct attachment *attachment;
    struct output_reply outputs[2];
    size_t room; /* for output that is gathered; what exceeds it is dropped from the front */
    bool trimmed;
    bool detaches; /* replies as soon as the process has started */
    /* Of a request to stdin. */
    struct error failure;
    bool closes;
    bool body_ended;
};

static void release(struct box_call *call)
{
    struct process_call *self = (struct process_call *)call;
    attachment_drop(&self->attachment);
    for (size_t i = 0; i < COUNT(self->outputs); i++)
        buffer_drop(&self->outputs[i].bytes);
}

static void hold(struct box_call *call, bool held)
{
    attachment_hold(((struct process_call *)call)->attachment, held);
}

static struct process_call *open_call(struct api *api, struct http_request *request)
{
    struct process_call *self = box_call_open(api, request, sizeof *self, release);
    if (self) {
        self->call.hold = hold;
        self->outputs[0].name = "stdout";
        self->outputs[1].name = "stderr";
    }
    return self;
}

static void on_started(void *context, const struct command_info *info)
{
    struct process_call *self = context;
    self->trimmed = info->truncated;
    if (self->detaches) {
        struct buffer body = {0};
        command_info_write(&body, info);
        attachment_drop(&self->attachment);
        box_call_reply(&self->call, 201, &body);
    } else if (self->call.events.heartbeat) {
        command_info_write(box_call_begin_event(&self->call, "started"), info);
        box_call_end_event(&self->call);
    }
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct process_call *self = context;
    struct output_reply *output = &self->outputs[stream == STREAM_STDERR];
    if (self->room == 0) {
        output_reply_add(output, &self->call, bytes);
        return;
    }
    buffer_add_span(&output->bytes, bytes);
    if (output->bytes.size > 2 * self->room) {
        buffer_consume(&output->bytes, output->bytes.size - self->room);
        self->trimmed = true;
    }
}

static void on_ended(void *context, const struct command_result *result)
{
    struct process_call *self = context;
    if (command_result_is_refusal(result)) {
        box_call_refuse(&self->call, box_refusal(&result->failure));
        return;
    }
    if (result->failure.code == ENOEXEC) {
        on_output(self, STREAM_STDERR, span_of(result->failure.text));
        on_output(self, STREAM_STDERR, span_of("\n"));
    }
    struct buffer body = {0};
    buffer_add_text(&body, "{");
    command_result_write(&body, result);
    refused_hosts_member_write(&body, self->call.visit.box);
    for (size_t i = 0; i < COUNT(self->outputs); i++)
        output_reply_conclude(&self->outputs[i], &self->call, &body);
    if (self->room > 0)
        buffer_printf(&body, ",\"truncated\":%s", self->trimmed ? "true" : "false");
    buffer_add_text(&body, "}");
    box_call_reply(&self->call, 200, &body);
}

static struct command_events events_for(struct process_call *self)
{
    return (struct command_events){
        .started = on_started, .output = on_output, .ended = on_ended, .context = self};
}

static int start(struct process_call *self, struct error *err)
{
    struct box *box = self->call.visit.box;
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_EXEC, &fields, err) < 0)
        return error_result(err);
    bool streams = box_call_offer_events(&self->call);
    self->detaches = fields.background && !streams;
    if (fields.background && streams)
        http_set_errand(self->call.request, HTTP_WATCH);
    if (!fields.background && fields.timeout_s == 0)
        fields.timeout_s = box_limits(box)->value[LIMIT_TIMEOUT_S];
    if (!fields.background && !streams && fields.output_kb == 0)
        fields.output_kb = box_limits(box)->value[LIMIT_OUTPUT_KB];
    return command_fields_start(&fields, box, events_for(self), &self->attachment, err);
}

static void exec(struct api *api, struct http_request *request)
{
    struct process_call *self = open_call(api, request);
    struct error err;
    if (self && start(self, &err) < 0)
        box_call_refuse(&self->call, box_refusal(&err));
}

static void list(struct api *api, struct http_request *request)
{
    struct box_call *call = box_call_open(api, request, sizeof *call, NULL);
    if (!call)
        return;
    struct commands *commands = box_commands(call->visit.box);
    struct buffer body = {0};
    buffer_add_text(&body, "{\"processes\":[");
    for (struct command *command = NULL; (command = commands_next(commands, command));) {
        json_write_separator(&body);
        command_info_write(&body, command_info_of(command));
    }
    buffer_add_text(&body, "]}");
    box_call_reply(call, 200, &body);
}

/* For a route with {pid}. Nothing is replied unless `act` does it or fails. */
static void act_on_process(struct api *api, struct http_request *request,
                           int (*act)(struct process_call *, struct command *, struct error *))
{
    struct process_call *self = open_call(api, request);
    if (!self)
        return;
    double pid = 0;
    struct command *command = NULL;
    struct error err;
    (void)span_to_whole(api_path_value(request, "pid"), 1, INT32_MAX, &pid);
    if (commands_find(box_commands(self->call.visit.box), (int)pid, &command, &err) < 0 ||
        act(self, command, &err) < 0)
        box_call_refuse(&self->call, box_refusal(&err));
}

static int describe(struct process_call *self, struct command *command, UNUSED struct error *err)
{
    struct buffer body = {0};
    command_info_write(&body, command_info_of(command));
    box_call_reply(&self->call, 200, &body);
    return 0;
}

static int attach(struct process_call *self, struct command *command, struct error *err)
{
    bool replay = true;
    if (query_check(self->call.request, "replay", err) < 0 ||
        query_read_flag(self->call.request, "replay", &replay, err) < 0)
        return error_result(err);
    if (!box_call_offer_events(&self->call))
        self->room = 2 * COMMAND_KEPT_OUTPUT;
    http_set_errand(self->call.request, HTTP_WATCH);
    return command_attach(command, replay, events_for(self), &self->attachment, err);
}

static int send_signal(struct process_call *self, struct command *command, struct error *err)
{
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_SIGNAL, &fields, err) < 0)
        return error_result(err);
    command_signal(command, fields.signal, fields.reach);
    box_reply_empty(self->call.request);
    return 0;
}

static int resize(struct process_call *self, struct command *command, struct error *err)
{
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_RESIZE, &fields, err) < 0 ||
        command_resize(command, fields.terminal, err) < 0)
        return error_result(err);
    box_reply_empty(self->call.request);
    return 0;
}

/* The reply to stdin waits for the backlog, so that no series of requests can pile input up. */
static void conclude_input(struct process_call *self)
{
    struct command *command = attachment_command(self->attachment);
    http_resume_body(self->call.request);
    if (!self->body_ended || (!self->failure.code && command_backlog(command) > 0))
        return;
    if (self->closes)
        command_end_input(command);
    attachment_drop(&self->attachment);
    if (self->failure.code)
        box_call_refuse(&self->call, box_refusal(&self->failure));
    else
        box_reply_empty(self->call.request);
}

static void on_input_drained(void *context)
{
    conclude_input(context);
}

static void on_input_target_ended(void *context, UNUSED const struct command_result *result)
{
    conclude_input(context);
}

static void on_input(void *context, struct span bytes)
{
    struct process_call *self = context;
    struct command *command = attachment_command(self->attachment);
    if (!self->failure.code && command_write(command, bytes, &self->failure) == 0 &&
        command_backlog(command) > 0)
        http_pause_body(self->call.request);
}

static int take_input(struct process_call *self, struct command *command, struct error *err)
{
    struct command_events events = {
        .drained = on_input_drained, .ended = on_input_target_ended, .context = self};
    if (query_check(self->call.request, "close", err) < 0 ||
        query_read_flag(self->call.request, "close", &self->closes, err) < 0 ||
        command_write(command, span_of(""), err) < 0 ||
        command_attach(command, false, events, &self->attachment, err) < 0)
        return error_result(err);
    attachment_mark_passing(self->attachment);
    http_stream_body(self->call.request, on_input);
    if (command_backlog(command) > 0)
        http_pause_body(self->call.request);
    return 0;
}

static void get_process(struct api *api, struct http_request *request)
{
    act_on_process(api, request, describe);
}

static void get_output(struct api *api, struct http_request *request)
{
    act_on_process(api, request, attach);
}

static void post_signal(struct api *api, struct http_request *request)
{
    act_on_process(api, request, send_signal);
}

static void post_resize(struct api *api, struct http_request *request)
{
    act_on_process(api, request, resize);
}

static void begin_stdin(struct api *api, struct http_request *request)
{
    act_on_process(api, request, take_input);
}

static void end_stdin(UNUSED struct api *api, struct http_request *request)
{
    struct process_call *self = http_context(request);
    self->body_ended = true;
    conclude_input(self);
}

const struct route process_routes[] = {
    BOX_ROUTE("POST", "/exec", .takes_body = true, .handle = exec),
    BOX_ROUTE("GET", "/socket", .in_drain = DRAIN_REFUSED, .handle = process_socket_open),
    BOX_ROUTE("GET", "/processes", .handle = list),
    BOX_ROUTE("GET", "/processes/{pid}", .handle = get_process),
    BOX_ROUTE("GET", "/processes/{pid}/output", .handle = get_output),
    BOX_ROUTE("POST", "/processes/{pid}/stdin", .in_drain = DRAIN_SERVED, .open_body = begin_stdin,
              .handle = end_stdin),
    BOX_ROUTE("POST", "/processes/{pid}/signal", .in_drain = DRAIN_SERVED, .takes_body = true,
              .handle = post_signal),
    BOX_ROUTE("POST", "/processes/{pid}/resize", .in_drain = DRAIN_SERVED, .takes_body = true,
              .handle = post_resize),
    {0},
};
