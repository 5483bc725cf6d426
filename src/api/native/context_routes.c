/* /v1/sandboxes/{id}/contexts. */
#include "api/native/box_call.h"
#include "api/native/cell_json.h"
#include "api/native/command_json.h"
#include "base/json.h"

struct context_call {
    struct box_call call;
    struct contexts *contexts; /* only while the request is being read */
    struct cell *cell;
    const struct offer *isolation;
    struct cell_cursor cursor;
    bool is_done;
};

static void release(struct box_call *call)
{
    cell_drop(&((struct context_call *)call)->cell);
}

/* Nothing is replied unless `act` does it or fails. */
static void serve(struct api *api, struct http_request *request,
                  int (*act)(struct context_call *, struct error *))
{
    struct context_call *self = box_call_open(api, request, sizeof *self, release);
    struct error err;
    if (!self)
        return;
    self->isolation = box_isolation(self->call.visit.box);
    self->contexts = box_contexts(self->call.visit.box);
    if (act(self, &err) < 0)
        box_call_refuse(&self->call, box_refusal(&err));
}

static int find(const struct context_call *self, struct context **out, struct error *err)
{
    struct span name = api_path_value(self->call.request, "name");
    *out = contexts_find(self->contexts, name);
    return *out ? 0
                : error_set(err, ENOENT, "the sandbox has no context \"%.*s\"", SPAN_FORMAT(name));
}

static enum language language_of(const struct command_fields *fields, enum language otherwise)
{
    return fields->language.data ? language_named(buffer_span(&fields->language)) : otherwise;
}

static void reply_with(struct context_call *self, unsigned status, const struct context *context)
{
    struct buffer body = {0};
    context_to_json(&body, context);
    box_call_reply(&self->call, status, &body);
}

static void write_result(struct context_call *self, struct buffer *out)
{
    AUTO(refused_hosts_drop) struct refused_hosts refused = box_take_refused(self->call.visit.box);
    cell_result_to_json(out, cell_result_of(self->cell), &refused, self->isolation);
}

static bool produce(void *context, struct buffer *out)
{
    struct context_call *self = context;
    cell_write_events(out, cell_result_of(self->cell), &self->cursor, self->is_done);
    if (out->size > 0 || !self->is_done)
        return true;
    buffer_add_text(out, "event: result\ndata: ");
    write_result(self, out);
    buffer_add_text(out, "\n\n");
    http_charge(self->call.request, out->size);
    return false;
}

static void on_progress(void *context)
{
    struct context_call *self = context;
    if (self->call.events.heartbeat)
        event_stream_stir(&self->call.events);
}

static void on_ran(void *context)
{
    struct context_call *self = context;
    struct buffer body = {0};
    self->is_done = true;
    http_charge(self->call.request, cell_result_size(cell_result_of(self->cell)));
    if (self->call.events.heartbeat) {
        event_stream_stir(&self->call.events);
        return;
    }
    write_result(self, &body);
    box_call_reply(&self->call, 200, &body);
}

static int run(struct context_call *self, struct error *err)
{
    const struct limits *limits = box_limits(self->call.visit.box);
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_CELL, &fields, err) < 0)
        return error_result(err);
    struct context_spec spec = {.name = api_path_value(self->call.request, "name"),
                                .language = language_of(&fields, LANGUAGE_PYTHON)};
    struct context *context = contexts_find(self->contexts, spec.name);
    bool is_new = !context;
    if (is_new && context_add(self->contexts, &spec, &context, err) < 0)
        return error_result(err);
    enum language language = context_status_of(context).language;
    if (language_of(&fields, language) != language)
        return error_set(err, EINVAL,
                         "language: this context's is %s; use another name for another",
                         languages[language].name);
    struct cell_request request = {
        .code = buffer_span(&fields.text),
        .variables = buffer_span(&fields.variables),
        .timeout_s = fields.timeout_s ?: limits->value[LIMIT_TIMEOUT_S],
        .output_limit = (size_t)(fields.output_kb ?: limits->value[LIMIT_OUTPUT_KB]) * KIB,
    };
    struct cell_events events = {.progress = on_progress, .done = on_ran, .context = self};
    if (context_submit(context, &request, events, &self->cell, err) < 0) {
        if (is_new)
            context_delete(context);
        return error_result(err);
    }
    if (event_stream_is_wanted(self->call.request))
        event_stream_open(&self->call.events, self->call.api->loop, self->call.request, produce,
                          self);
    return 0;
}

/* A context has been created, or branched. */
static void on_made(void *owner)
{
    struct context_call *self = owner;
    const struct cell_result *result = cell_result_of(self->cell);
    struct box *box = self->call.visit.box;
    struct context *context =
        box ? contexts_find(box_contexts(box), span_of(result->context)) : NULL;
    struct refusal refusal = {409, "context_deleted", "the context was deleted at once"};
    if (result->run.status == RUN_OK && context) {
        reply_with(self, 201, context);
        return;
    }
    if (result->run.status != RUN_OK) {
        refusal.code = result->run.error_type.data;
        refusal.message = result->run.error_message.data;
    }
    if (span_is(span_of(refusal.code), "bad_folder"))
        refusal = (struct refusal){400, "invalid_request", refusal.message};
    else if (span_is(span_of(refusal.code), "sandbox_lost"))
        refusal.status = 410;
    box_call_refuse(&self->call, refusal);
}

static int create(struct context_call *self, struct error *err)
{
    AUTO(command_fields_drop) struct command_fields fields;
    if (box_call_read_fields(&self->call, FORM_CONTEXT, &fields, err) < 0)
        return error_result(err);
    struct context_spec spec = {.name = buffer_span(&fields.name),
                                .language = language_of(&fields, LANGUAGE_PYTHON),
                                .folder = fields.folder.data,
                                .variables = buffer_span(&fields.variables)};
    struct context *context = NULL;
    if (context_add(self->contexts, &spec, &context, err) < 0)
        return error_result(err);
    return context_submit(context, &(struct cell_request){.kind = CELL_START},
                          (struct cell_events){.done = on_made, .context = self}, &self->cell, err);
}

static int branch(struct context_call *self, struct error *err)
{
    AUTO(command_fields_drop) struct command_fields fields;
    struct context *context = NULL;
    if (box_call_read_fields(&self->call, FORM_BRANCH, &fields, err) < 0 ||
        find(self, &context, err) < 0)
        return error_result(err);
    struct cell_request request = {.kind = CELL_BRANCH, .twin = buffer_span(&fields.name)};
    return context_submit(context, &request, (struct cell_events){.done = on_made, .context = self},
                          &self->cell, err);
}

static int list(struct context_call *self, UNUSED struct error *err)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{\"contexts\":[");
    for (struct context *context = NULL; (context = contexts_next(self->contexts, context));) {
        json_write_separator(&body);
        context_to_json(&body, context);
    }
    buffer_add_text(&body, "]}");
    box_call_reply(&self->call, 200, &body);
    return 0;
}

static int show(struct context_call *self, struct error *err)
{
    struct context *context = NULL;
    if (find(self, &context, err) < 0)
        return error_result(err);
    reply_with(self, 200, context);
    return 0;
}

static int restart(struct context_call *self, struct error *err)
{
    struct context *context = NULL;
    if (find(self, &context, err) < 0)
        return error_result(err);
    context_restart(context);
    reply_with(self, 200, context);
    return 0;
}

static int interrupt(struct context_call *self, struct error *err)
{
    struct context *context = NULL;
    struct buffer body = {0};
    if (find(self, &context, err) < 0)
        return error_result(err);
    buffer_printf(&body, "{\"interrupted\":%s}", context_interrupt(context) ? "true" : "false");
    box_call_reply(&self->call, 200, &body);
    return 0;
}

static int end(struct context_call *self, struct error *err)
{
    struct context *context = NULL;
    if (find(self, &context, err) < 0)
        return error_result(err);
    context_delete(context);
    box_reply_empty(self->call.request);
    return 0;
}

#define HANDLER(name, act)                                                                         \
    static void name(struct api *api, struct http_request *request)                                \
    {                                                                                              \
        serve(api, request, act);                                                                  \
    }

HANDLER(get_contexts, list)
HANDLER(post_context, create)
HANDLER(get_context, show)
HANDLER(delete_context, end)
HANDLER(post_run, run)
HANDLER(post_interrupt, interrupt)
HANDLER(post_restart, restart)
HANDLER(post_branch, branch)

const struct route context_routes[] = {
    BOX_ROUTE("GET", "/contexts", .handle = get_contexts),
    BOX_ROUTE("POST", "/contexts", .takes_body = true, .handle = post_context),
    BOX_ROUTE("GET", "/contexts/{name}", .handle = get_context),
    BOX_ROUTE("DELETE", "/contexts/{name}", .handle = delete_context),
    BOX_ROUTE("POST", "/contexts/{name}/run", .takes_body = true, .handle = post_run),
    BOX_ROUTE("POST", "/contexts/{name}/interrupt", .in_drain = DRAIN_SERVED, .takes_body = true,
              .handle = post_interrupt),
    BOX_ROUTE("POST", "/contexts/{name}/restart", .takes_body = true, .handle = post_restart),
    BOX_ROUTE("POST", "/contexts/{name}/branch", .takes_body = true, .handle = post_branch),
    {0},
};
