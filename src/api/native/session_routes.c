/* /v1/sandboxes/{id}/sessions. */
#include "api/native/command_json.h"
#include "api/native/output_reply.h"
#include "base/json.h"
#include "base/memory.h"

#define CREATE_TIMEOUT_S 30

struct session_request {
    struct box_call call;
    struct session_call *running;
    struct output_reply output;
    char *name;
};

static void release(struct box_call *call)
{
    struct session_request *self = (struct session_request *)call;
    session_call_drop(&self->running);
    buffer_drop(&self->output.bytes);
    string_drop(&self->name);
}

static void hold(struct box_call *call, bool held)
{
    session_call_hold(((struct session_request *)call)->running, held);
}

/* Nothing is replied unless `act` does it or fails. */
static void serve(struct api *api, struct http_request *request,
                  int (*act)(struct session_request *, struct sessions *, struct error *))
{
    struct session_request *self = box_call_open(api, request, sizeof *self, release);
    struct error err;
    if (!self)
        return;
    self->call.hold = hold;
    self->output.name = "output";
    self->name = span_copy(api_path_value(request, "name"));
    if (act(self, box_sessions(self->call.visit.box), &err) < 0)
        box_call_refuse(&self->call, box_refusal(&err));
}

static void on_output(void *context, struct span bytes)
{
    struct session_request *self = context;
    output_reply_add(&self->output, &self->call, bytes);
}

static void on_ended(void *context, const struct command_result *result)
{
    struct session_request *self = context;
    if (command_result_is_refusal(result)) {
        box_call_refuse(&self->call, box_refusal(&result->failure));
        return;
    }
    struct buffer body = {0};
    buffer_add_text(&body, "{");
    command_result_write(&body, result);
    refused_hosts_member_write(&body, self->call.visit.box);
    output_reply_conclude(&self->output, &self->call, &body);
    buffer_printf(&body, ",\"shell_ended\":%s}", result->shell_ended ? "true" : "false");
    box_call_reply(&self->call, 200, &body);
}

static int run(struct session_request *self, struct sessions *sessions, struct error *err)
{
    const struct limits *limits = box_limits(self->call.visit.box);
    AUTO(command_fields_drop) struct command_fields fields;
    struct session *session = sessions_find(sessions, self->name);
    bool is_new = !session;
    if (box_call_read_fields(&self->call, FORM_SESSION_RUN, &fields, err) < 0 ||
        (is_new &&
         session_create(sessions, self->name, &(struct process_spec){0}, &session, err) < 0))
        return error_result(err);
    if (!box_call_offer_events(&self->call) && fields.output_kb == 0)
        fields.output_kb = limits->value[LIMIT_OUTPUT_KB];
    struct session_command command = {
        .text = buffer_span(&fields.text),
        .timeout_s = fields.timeout_s > 0 ? fields.timeout_s : limits->value[LIMIT_TIMEOUT_S],
        .output_limit = (size_t)fields.output_kb * KIB,
    };
    struct session_events events = {.output = on_output, .ended = on_ended, .context = self};
    if (session_run(session, &command, events, &self->running, err) == 0)
        return 0;
    if (is_new)
        session_delete(session);
    return error_context(err, "command");
}

static void write_session(struct buffer *out, const char *name, bool busy)
{
    buffer_add_text(out, "{");
    json_write_text_member(out, "name", name);
    buffer_printf(out, ",\"busy\":%s}", busy ? "true" : "false");
}

static void on_created(void *context, const struct command_result *result)
{
    struct session_request *self = context;
    struct buffer body = {0};
    static const struct error silence = {ETIMEDOUT, "the session's shell does not answer"};
    if (result->failure.code || result->status == RUN_TIMEOUT) {
        box_call_refuse(&self->call,
                        box_refusal(result->failure.code ? &result->failure : &silence));
        return;
    }
    write_session(&body, self->name, false);
    box_call_reply(&self->call, 201, &body);
}

static int create(struct session_request *self, struct sessions *sessions, struct error *err)
{
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_SESSION, &fields, err) < 0)
        return error_result(err);
    struct process_spec spec = command_fields_spec(&fields);
    struct session *session = NULL;
    string_drop(&self->name);
    self->name = span_copy(buffer_span(&fields.name));
    if (session_create(sessions, self->name, &spec, &session, err) < 0)
        return error_result(err);
    /* A first command, so that a bad folder or user is refused now. */
    return session_run(
        session, &(struct session_command){.text = span_of(":"), .timeout_s = CREATE_TIMEOUT_S},
        (struct session_events){.ended = on_created, .context = self}, &self->running, err);
}

static int list(struct session_request *self, struct sessions *sessions, UNUSED struct error *err)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{\"sessions\":[");
    for (struct session *session = NULL; (session = sessions_next(sessions, session));) {
        json_write_separator(&body);
        write_session(&body, session_name(session), session_is_busy(session));
    }
    buffer_add_text(&body, "]}");
    box_call_reply(&self->call, 200, &body);
    return 0;
}

static int apply(struct session_request *self, struct sessions *sessions,
                 void (*change)(struct session *session), struct error *err)
{
    struct session *session = sessions_find(sessions, self->name);
    if (!session)
        return error_set(err, ENOENT, "the sandbox has no session \"%.80s\"", self->name);
    change(session);
    box_reply_empty(self->call.request);
    return 0;
}

static int interrupt(struct session_request *self, struct sessions *sessions, struct error *err)
{
    return apply(self, sessions, session_interrupt, err);
}

static int end(struct session_request *self, struct sessions *sessions, struct error *err)
{
    return apply(self, sessions, session_delete, err);
}

static void get_sessions(struct api *api, struct http_request *request)
{
    serve(api, request, list);
}

static void post_session(struct api *api, struct http_request *request)
{
    serve(api, request, create);
}

static void delete_session(struct api *api, struct http_request *request)
{
    serve(api, request, end);
}

static void post_run(struct api *api, struct http_request *request)
{
    serve(api, request, run);
}

static void post_interrupt(struct api *api, struct http_request *request)
{
    serve(api, request, interrupt);
}

const struct route session_routes[] = {
    BOX_ROUTE("GET", "/sessions", .handle = get_sessions),
    BOX_ROUTE("POST", "/sessions", .takes_body = true, .handle = post_session),
    BOX_ROUTE("DELETE", "/sessions/{name}", .handle = delete_session),
    BOX_ROUTE("POST", "/sessions/{name}/run", .takes_body = true, .handle = post_run),
    BOX_ROUTE("POST", "/sessions/{name}/interrupt", .in_drain = DRAIN_SERVED, .takes_body = true,
              .handle = post_interrupt),
    {0},
};
