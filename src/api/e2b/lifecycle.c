/* The control plane: the life of a sandbox, as against the work inside it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "api/callers.h"
#include "api/e2b/control.h"
#include "api/monitor.h"
#include "base/clock.h"
#include "base/memory.h"

#define IDEMPOTENCY_LABEL E2B_LABEL_PREFIX "idempotency_key"
#define REQUEST_LABEL E2B_LABEL_PREFIX "request"
#define MAX_IDEMPOTENCY_KEY 255

enum answer { ANSWER_NOTHING, ANSWER_SANDBOX, ANSWER_METRICS, ANSWER_SNAPSHOT };

struct exchange {
    struct api *api;
    struct http_request *request;
    struct box_task *task;
    enum answer answer;
    unsigned status;
};

static int find(struct api *api, struct http_request *request, struct span id, struct box **out,
                struct error *err)
{
    if (api_find_box(api, request, id, out, err) < 0)
        return error_set(err, ENOENT,
                         "the sandbox \"%.*s\" was not found; it may have been killed, or have "
                         "reached its timeout",
                         SPAN_FORMAT(id));
    return 0;
}

/* Hutch keeps no history, so the one measurement is of now. */
static bool range_holds_now(const struct http_request *request)
{
    double now_s = (double)wall_clock_us() / 1e6;
    double start_s = 0;
    double end_s = now_s;
    (void)span_to_number(http_query(request, "start"), &start_s);
    (void)span_to_number(http_query(request, "end"), &end_s);
    /* A client's own "now" is rounded down, and a little old. */
    return start_s <= now_s && now_s <= end_s + 2;
}

static int write_answer(const struct exchange *exchange, struct span json, struct buffer *out,
                        struct error *err)
{
    if (exchange->answer == ANSWER_SNAPSHOT) {
        e2b_write_snapshot(out, json);
        return 0;
    }
    AUTO(string_drop) char *id = json_copy_string(json_get(json, "id"));
    struct box *box = NULL;
    if (find(exchange->api, exchange->request, span_of(id), &box, err) < 0)
        return error_result(err);
    if (exchange->answer == ANSWER_SANDBOX) {
        e2b_write_sandbox(out, exchange->api, box);
        return 0;
    }
    buffer_add_text(out, "[");
    if (range_holds_now(exchange->request))
        e2b_write_metric(out, exchange->api, box);
    buffer_add_text(out, "]");
    return 0;
}

static void on_done(void *context, const struct error *failure, struct span json)
{
    struct exchange *exchange = context;
    struct buffer body = {0};
    struct error err;
    exchange->task = NULL;
    if (failure) {
        err = *failure;
        err.code = err.code == ESHUTDOWN ? ENOENT : err.code;
        e2b_refuse(exchange->request, e2b_refusal(&err));
    } else if (exchange->answer == ANSWER_NOTHING) {
        e2b_reply_no_content(exchange->request);
    } else if (write_answer(exchange, json, &body, &err) < 0) {
        e2b_refuse(exchange->request, e2b_refusal(&err));
    } else {
        api_reply_json(exchange->request, exchange->status, &body);
    }
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    box_task_drop(&exchange->task);
    free(exchange);
}

static struct exchange *hold(struct api *api, struct http_request *request)
{
    struct exchange *exchange = NEW(struct exchange);
    *exchange = (struct exchange){.api = api, .request = request};
    http_hold(request, on_finished, exchange);
    return exchange;
}

static struct box_task_events expect(struct exchange *exchange, enum answer answer, unsigned status)
{
    exchange->answer = answer;
    exchange->status = status;
    return (struct box_task_events){.done = on_done, .context = exchange};
}

static struct box_task_events expect_nothing(struct exchange *exchange)
{
    return expect(exchange, ANSWER_NOTHING, 204);
}

static const struct engine_config *config_of(const struct exchange *exchange)
{
    return engine_status_of(exchange->api->engine).config;
}

/*
 * Yields the sandbox that an earlier try of this request made, or labels the new one for a later.
 */
static int recall_creation(const struct exchange *exchange, struct buffer *labels, struct box **out,
                           struct error *err)
{
    struct span key = http_header(exchange->request, "Idempotency-Key");
    struct boxes *boxes = engine_boxes(exchange->api->engine);
    if (key.size == 0)
        return 0;
    if (key.size > MAX_IDEMPOTENCY_KEY)
        return error_set(err, EINVAL, "Idempotency-Key: use up to %d bytes", MAX_IDEMPOTENCY_KEY);
    AUTO(string_drop)
    char *hash = string_format("%016" PRIx64, span_hash(http_body(exchange->request)));
    buffer_printf(labels, IDEMPOTENCY_LABEL "=%s%c" REQUEST_LABEL "=%s%c", key.data, 0, hash, 0);
    while ((*out = boxes_next(boxes, api_key_of(exchange->request), *out)))
        if (span_is(span_of(box_label(*out, IDEMPOTENCY_LABEL)), key.data))
            break;
    if (*out && !span_is(span_of(box_label(*out, REQUEST_LABEL)), hash))
        return error_set(err, EEXIST, "Idempotency-Key: another request has used it; choose anew");
    if (*out && box_facts_of(*out).is_new)
        return error_set(err, EBUSY, "the sandbox is still being created; try again shortly");
    return 0;
}

static void create(struct api *api, struct http_request *request)
{
    struct exchange *exchange = hold(api, request);
    struct box_task_events events = expect(exchange, ANSWER_SANDBOX, 201);
    AUTO(box_request_drop) struct box_request wanted = {0};
    struct box *earlier = NULL;
    struct error err;
    if (e2b_read_creation(api->engine, api_key_of(request), http_body(request), &wanted, &err) ==
            0 &&
        recall_creation(exchange, &wanted.labels, &earlier, &err) == 0)
        exchange->task = earlier ? box_act(earlier, BOX_INSPECT, events)
                                 : box_create(engine_boxes(api->engine), api_key_of(request),
                                              &wanted, events, &err);
    http_note(request, NOTE_SANDBOX, earlier ? box_id(earlier) : box_task_creation(exchange->task));
    if (!exchange->task)
        e2b_refuse(request, e2b_refusal(&err));
}

/* Returns the task that the reply waits for, or NULL with an error. */
typedef struct box_task *action(struct exchange *exchange, struct box *box, struct fields *body,
                                struct error *err);

static void serve(struct api *api, struct http_request *request, const char *members, action *act)
{
    struct exchange *exchange = hold(api, request);
    AUTO(fields_drop) struct fields body = e2b_fields_open(http_body(request));
    struct box *box = NULL;
    struct error err;
    if (find(api, request, api_path_value(request, "id"), &box, &err) == 0 &&
        e2b_fields_check(&body, &err) == 0 && e2b_fields_refuse_others(&body, members, &err) == 0)
        exchange->task = act(exchange, box, &body, &err);
    if (!exchange->task)
        e2b_refuse(request, e2b_refusal(&err));
}

static struct box_task *extend(struct box *box, double timeout_s, struct box_task_events events)
{
    struct lifetime lifetime = box_lifetime(box);
    lifetime.ttl_s = timeout_s;
    return box_extend(box, lifetime, events);
}

static struct box_task *reconnect(struct exchange *exchange, struct box *box, struct fields *body,
                                  struct error *err)
{
    double timeout_s = e2b_read_timeout(body, config_of(exchange), 1);
    bool was_paused = e2b_is_paused(box);
    bool reboots = e2b_fields_deny(body, "memory") && was_paused;
    if (e2b_fields_check(body, err) < 0)
        return NULL;
    struct box_task_events events = expect(exchange, ANSWER_SANDBOX, was_paused ? 201 : 200);
    if ((double)wall_clock_us() + timeout_s * 1e6 > (double)box_facts_of(box).expires_us) {
        /* The task below ends later, and so answers for this one too. */
        struct box_task *extension = extend(box, timeout_s, events);
        box_task_drop(&extension);
    }
    return box_act(box, reboots ? BOX_RESTART : BOX_RESUME, events);
}

static int require_running(const struct box *box, struct error *err)
{
    return e2b_is_paused(box)
               ? error_set(err, EHOSTDOWN, "the sandbox is paused; connect to it to resume it")
               : 0;
}

static struct box_task *set_timeout(struct exchange *exchange, struct box *box, struct fields *body,
                                    struct error *err)
{
    (void)fields_get(body, "timeout", JSON_IS_NUMBER, REQUIRED);
    double timeout_s = e2b_read_timeout(body, config_of(exchange), 0);
    if (e2b_fields_check(body, err) < 0 || require_running(box, err) < 0)
        return NULL;
    return extend(box, timeout_s, expect_nothing(exchange));
}

static struct box_task *suspend(struct exchange *exchange, struct box *box, struct fields *body,
                                struct error *err)
{
    bool drops_memory = e2b_fields_deny(body, "memory");
    if (e2b_fields_check(body, err) < 0 || require_running(box, err) < 0)
        return NULL;
    box_stop_clock(box);
    return box_act(box, drops_memory ? BOX_STOP : BOX_PAUSE, expect_nothing(exchange));
}

static struct box_task *destroy(struct exchange *exchange, struct box *box,
                                UNUSED struct fields *body, UNUSED struct error *err)
{
    return box_act(box, BOX_DELETE, expect_nothing(exchange));
}

static struct box_task *measure(struct exchange *exchange, struct box *box,
                                UNUSED struct fields *body, UNUSED struct error *err)
{
    return box_act(box, BOX_INSPECT, expect(exchange, ANSWER_METRICS, 200));
}

static struct box_task *change_network(struct exchange *exchange, struct box *box,
                                       struct fields *body, struct error *err)
{
    AUTO(run_request_drop) struct run_request wanted = {.allowed = config_of(exchange)->network};
    if (e2b_read_egress(body, e2b_fields_deny(body, "allow_internet_access"), &wanted, err) < 0)
        return NULL;
    return box_set_network(box, &wanted.narrowed, expect_nothing(exchange));
}

static struct box_task *take_snapshot(struct exchange *exchange, struct box *box,
                                      struct fields *body, struct error *err)
{
    const char *name = fields_string(body, "name", OPTIONAL);
    if (fields_flag(body, "memory")) {
        (void)error_set(err, ENOTSUP,
                        "memory snapshots are not supported by Hutch; ask for one of the file "
                        "system alone");
        return NULL;
    }
    if (e2b_fields_check(body, err) < 0)
        return NULL;
    return box_snapshot(box, name, expect(exchange, ANSWER_SNAPSHOT, 201), err);
}

#define HANDLER(name, members, act)                                                                \
    static void name(struct api *api, struct http_request *request)                                \
    {                                                                                              \
        serve(api, request, members, act);                                                         \
    }

HANDLER(post_connect, "timeout memory", reconnect)
HANDLER(post_timeout, "timeout", set_timeout)
HANDLER(post_pause, "memory", suspend)
HANDLER(delete_sandbox, "", destroy)
HANDLER(get_metrics, "", measure)
HANDLER(put_network, "allowOut denyOut allow_internet_access", change_network)
HANDLER(post_snapshot, "name memory", take_snapshot)

static void get_sandbox(struct api *api, struct http_request *request)
{
    struct box *box = NULL;
    struct buffer body = {0};
    struct error err;
    if (find(api, request, api_path_value(request, "id"), &box, &err) < 0) {
        e2b_refuse(request, e2b_refusal(&err));
        return;
    }
    e2b_write_detail(&body, api, box);
    api_reply_json(request, 200, &body);
}

static void delete_snapshot(struct api *api, struct http_request *request)
{
    struct exchange *exchange = hold(api, request);
    struct error err;
    exchange->task = snapshot_delete(engine_boxes(api->engine), api_key_of(request),
                                     api_path_value(request, "id"), expect_nothing(exchange), &err);
    if (!exchange->task)
        e2b_refuse(request, e2b_refusal(&err));
}

#define ROUTE(verb, pattern, handler) E2B_CONTROL_ROUTE(verb, pattern, .handle = (handler))
#define BODY_ROUTE(verb, pattern, handler)                                                         \
    E2B_CONTROL_ROUTE(verb, pattern, .takes_body = true, .handle = (handler))

const struct route e2b_lifecycle_routes[] = {
    BODY_ROUTE("POST", "/v2/sandboxes", create),
    BODY_ROUTE("POST", "/sandboxes", create),
    ROUTE("GET", "/v2/sandboxes", e2b_list_sandboxes),
    ROUTE("GET", "/sandboxes", e2b_list_running_sandboxes),
    ROUTE("GET", "/sandboxes/{id}", get_sandbox),
    ROUTE("DELETE", "/sandboxes/{id}", delete_sandbox),
    BODY_ROUTE("POST", "/v2/sandboxes/{id}/connect", post_connect),
    BODY_ROUTE("POST", "/sandboxes/{id}/connect", post_connect),
    BODY_ROUTE("POST", "/sandboxes/{id}/resume", post_connect),
    BODY_ROUTE("POST", "/sandboxes/{id}/timeout", post_timeout),
    BODY_ROUTE("POST", "/sandboxes/{id}/pause", post_pause),
    BODY_ROUTE("PUT", "/sandboxes/{id}/network", put_network),
    ROUTE("GET", "/sandboxes/{id}/metrics", get_metrics),
    BODY_ROUTE("POST", "/sandboxes/{id}/snapshots", post_snapshot),
    ROUTE("GET", "/snapshots", e2b_list_snapshots),
    ROUTE("DELETE", "/templates/{id}", delete_snapshot),
    {0},
};
