/* /v1/sandboxes and /v1/snapshots: the life of a sandbox, as against the work inside it. */
#include <stdlib.h>

#include "api/callers.h"
#include "api/monitor.h"
#include "api/native/box_call.h"
#include "api/native/sandbox_request.h"
#include "base/memory.h"

struct exchange {
    struct http_request *request;
    struct box_task *task;
    unsigned status;
};

static void on_done(void *context, const struct error *failure, struct span json)
{
    struct exchange *exchange = context;
    exchange->task = NULL;
    if (failure) {
        native_refuse(exchange->request, box_refusal(failure));
        return;
    }
    struct buffer body = {0};
    buffer_add_span(&body, json);
    api_reply_json(exchange->request, exchange->status, &body);
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    box_task_drop(&exchange->task);
    free(exchange);
}

static struct box_task_events hold(struct http_request *request, unsigned status)
{
    struct exchange *exchange = NEW(struct exchange);
    *exchange = (struct exchange){.request = request, .status = status};
    http_hold(request, on_finished, exchange);
    return (struct box_task_events){.done = on_done, .context = exchange};
}

/* For a request that is held. With no task, there is an error. */
static void await(struct http_request *request, struct box_task *task, const struct error *err)
{
    struct exchange *exchange = http_context(request);
    exchange->task = task;
    if (!task)
        native_refuse(request, box_refusal(err));
}

static struct box *find(struct api *api, struct http_request *request, struct error *err)
{
    struct box *box = NULL;
    return api_find_box(api, request, api_path_value(request, "id"), &box, err) < 0 ? NULL : box;
}

static void create(struct api *api, struct http_request *request)
{
    AUTO(box_request_drop) struct box_request wanted = {0};
    struct box_task_events events = hold(request, 201);
    struct error err;
    bool valid = box_request_from_json(http_body(request), engine_status_of(api->engine).config,
                                       &wanted, &err) == 0;
    struct box_task *task =
        valid ? box_create(engine_boxes(api->engine), api_key_of(request), &wanted, events, &err)
              : NULL;
    http_note(request, NOTE_SANDBOX, box_task_creation(task));
    await(request, task, &err);
}

static void act(struct api *api, struct http_request *request, enum box_action action)
{
    struct box_task_events events = hold(request, 200);
    struct error err;
    struct box *box = find(api, request, &err);
    await(request, box ? box_act(box, action, events) : NULL, &err);
}

static void inspect(struct api *api, struct http_request *request)
{
    act(api, request, BOX_INSPECT);
}

static void halt(struct api *api, struct http_request *request, enum box_action action)
{
    struct box_task_events events = hold(request, 200);
    struct error err;
    struct box *box = find(api, request, &err);
    bool stops_clock = false;
    bool valid = box && clock_choice_from_json(http_body(request), &stops_clock, &err) == 0;
    if (valid && stops_clock)
        box_stop_clock(box);
    await(request, valid ? box_act(box, action, events) : NULL, &err);
}

static void pause_sandbox(struct api *api, struct http_request *request)
{
    halt(api, request, BOX_PAUSE);
}

static void resume(struct api *api, struct http_request *request)
{
    act(api, request, BOX_RESUME);
}

static void stop(struct api *api, struct http_request *request)
{
    halt(api, request, BOX_STOP);
}

static void restart(struct api *api, struct http_request *request)
{
    act(api, request, BOX_RESTART);
}

static void delete_sandbox(struct api *api, struct http_request *request)
{
    act(api, request, BOX_DELETE);
}

static void extend(struct api *api, struct http_request *request)
{
    struct box_task_events events = hold(request, 200);
    struct error err;
    struct box *box = find(api, request, &err);
    struct lifetime lifetime = box ? box_lifetime(box) : (struct lifetime){0};
    bool valid = box && lifetime_from_json(http_body(request), engine_status_of(api->engine).config,
                                           &lifetime, &err) == 0;
    await(request, valid ? box_extend(box, lifetime, events) : NULL, &err);
}

static void change_network(struct api *api, struct http_request *request)
{
    struct box_task_events events = hold(request, 200);
    AUTO(run_request_drop) struct run_request wanted = {0};
    struct error err;
    struct box *box = find(api, request, &err);
    const struct engine_config *config = engine_status_of(api->engine).config;
    bool valid = box && network_change_from_json(http_body(request), config, &wanted, &err) == 0;
    await(request, valid ? box_set_network(box, &wanted.narrowed, events) : NULL, &err);
}

static void take_snapshot(struct api *api, struct http_request *request)
{
    struct box_task_events events = hold(request, 201);
    AUTO(string_drop) char *name = NULL;
    struct error err;
    struct box *box = find(api, request, &err);
    bool valid = box && snapshot_name_from_json(http_body(request), &name, &err) == 0;
    await(request, valid ? box_snapshot(box, name, events, &err) : NULL, &err);
}

static void delete_snapshot(struct api *api, struct http_request *request)
{
    struct box_task_events events = hold(request, 200);
    struct error err;
    await(request,
          snapshot_delete(engine_boxes(api->engine), api_key_of(request),
                          api_path_value(request, "id"), events, &err),
          &err);
}

static void list_snapshots(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    snapshots_list(engine_boxes(api->engine), api_key_of(request), &body);
    api_reply_json(request, 200, &body);
}

static int read_filter(const struct http_request *request, struct buffer *labels,
                       struct box_filter *out, struct error *err)
{
    *out = (struct box_filter){0};
    if (query_check(request, "label state limit after", err) < 0 ||
        query_read_page(request, &out->limit, &out->after, err) < 0)
        return error_result(err);
    struct span label;
    for (size_t i = 0; (label = http_query_at(request, "label", i)).data; i++) {
        if (!span_contains(label, "=") || span_has_nul(label))
            return error_set(err, EINVAL, "label: must be like team=search");
        buffer_printf(labels, "%.*s%c", (int)label.size, label.data, 0);
    }
    out->labels = buffer_span(labels);
    return query_read_states(request, box_state_names, BOX_STATE_COUNT, &out->states, err);
}

static void list(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer labels = {0};
    struct box_filter filter;
    struct error err;
    if (read_filter(request, &labels, &filter, &err) < 0) {
        native_refuse(request, box_refusal(&err));
        return;
    }
    struct buffer body = {0};
    boxes_list(engine_boxes(api->engine), api_key_of(request), &filter, &body);
    api_reply_json(request, 200, &body);
}

const struct route sandbox_routes[] = {
    {.method = "POST",
     .path = "/v1/sandboxes",
     .takes_body = true,
     .handle = create,
     .refuse = native_refuse},
    {.method = "GET", .path = "/v1/sandboxes", .handle = list, .refuse = native_refuse},
    BOX_ROUTE("GET", "", .handle = inspect),
    BOX_ROUTE("DELETE", "", .handle = delete_sandbox),
    BOX_ROUTE("POST", "/extend", .takes_body = true, .handle = extend),
    BOX_ROUTE("POST", "/pause", .takes_body = true, .handle = pause_sandbox),
    BOX_ROUTE("POST", "/resume", .takes_body = true, .handle = resume),
    BOX_ROUTE("POST", "/stop", .in_drain = DRAIN_SERVED, .takes_body = true, .handle = stop),
    BOX_ROUTE("POST", "/restart", .takes_body = true, .handle = restart),
    BOX_ROUTE("PUT", "/network", .takes_body = true, .handle = change_network),
    BOX_ROUTE("POST", "/snapshots", .takes_body = true, .handle = take_snapshot),
    {.method = "GET", .path = "/v1/snapshots", .handle = list_snapshots, .refuse = native_refuse},
    {.method = "DELETE",
     .path = "/v1/snapshots/{id}",
     .handle = delete_snapshot,
     .refuse = native_refuse},
    {0},
};
