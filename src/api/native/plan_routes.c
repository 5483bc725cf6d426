#include <stdlib.h>

#include "agent/plan/reference.h"
#include "api/native/box_call.h"
#include "api/native/plan_book.h"
#include "base/memory.h"

#define PIECE_SIZE (64 * KIB)

/* A request that waits for a plan's end, or follows its events. */
struct watch {
    struct http_request *request;
    struct plan_reader reader;
    struct event_stream stream;
    size_t charged;
    bool owns_plan;
};

static void refuse(struct http_request *request, const struct error *err)
{
    static const struct refusal_rule rules[] = {{ENODEV, 400, "no_model"}};
    native_refuse(request, refusal_by_rules(rules, COUNT(rules), err, box_refusal(err)));
}

static void reply_with_plan(struct http_request *request, const struct plan_record *record)
{
    struct buffer body = {0};
    plan_record_to_json(&body, record);
    api_reply_json(request, 200, &body);
}

static bool produce(void *context, struct buffer *out)
{
    struct watch *watch = context;
    const char *name = NULL;
    for (struct span data;
         out->size < PIECE_SIZE && plan_reader_next(&watch->reader, &name, &data);)
        buffer_printf(out, "event: %s\ndata: %s\n\n", name, data.data);
    bool is_last = out->size == 0 && !plan_record_plan(watch->reader.record);
    if (is_last) {
        buffer_add_text(out, "event: result\ndata: ");
        plan_record_to_json(out, watch->reader.record);
        buffer_add_text(out, "\n\n");
    }
    /* Each follower has its own copy of the largest piece so far. */
    if (out->size > watch->charged) {
        http_charge(watch->request, out->size - watch->charged);
        watch->charged = out->size;
    }
    return !is_last;
}

static void stir_stream(void *context)
{
    struct watch *watch = context;
    event_stream_stir(&watch->stream);
}

static void reply_at_end(void *context)
{
    struct watch *watch = context;
    reply_with_plan(watch->request, watch->reader.record);
}

static void on_finished(void *context)
{
    struct watch *watch = context;
    struct plan *plan = plan_record_plan(watch->reader.record);
    if (plan && watch->owns_plan)
        plan_fail(plan, PLAN_CANCELLED, "the caller hung up");
    plan_reader_close(&watch->reader);
    event_stream_drop(&watch->stream);
    free(watch);
}

static struct watch *watch_plan(struct api *api, struct http_request *request,
                                struct plan_record *record, bool as_stream)
{
    struct watch *watch = NEW(struct watch);
    *watch = (struct watch){.request = request,
                            .reader = {.grown = as_stream ? stir_stream : NULL,
                                       .ended = as_stream ? stir_stream : reply_at_end,
                                       .context = watch}};
    plan_reader_open(&watch->reader, record);
    http_hold(request, on_finished, watch);
    if (as_stream) {
        event_stream_open(&watch->stream, api->loop, request, produce, watch);
        stir_stream(watch);
    }
    return watch;
}

static void post_plan(struct api *api, struct http_request *request)
{
    bool as_stream = event_stream_is_wanted(request);
    struct plan_record *record = NULL;
    struct error err;
    if (plan_book_start(api->plans, api_key_of(request), http_body(request), as_stream, &record,
                        &err) < 0)
        refuse(request, &err);
    else
        watch_plan(api, request, record, as_stream)->owns_plan = true;
}

static void list_plans(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    plan_book_to_json(&body, api->plans, api_key_of(request));
    api_reply_json(request, 200, &body);
}

/* NULL if it has refused the request instead. */
static struct plan_record *find_record(struct api *api, struct http_request *request)
{
    struct plan_record *record =
        plan_book_find(api->plans, api_key_of(request), api_path_value(request, "id"));
    if (!record)
        native_refuse(request, (struct refusal){404, "not_found",
                                                "there is no such plan; GET /v1/plans lists those "
                                                "that are still kept"});
    return record;
}

static void get_plan(struct api *api, struct http_request *request)
{
    struct plan_record *record = find_record(api, request);
    if (record && event_stream_is_wanted(request))
        (void)watch_plan(api, request, record, true);
    else if (record)
        reply_with_plan(request, record);
}

static void cancel_plan(struct api *api, struct http_request *request)
{
    struct plan_record *record = find_record(api, request);
    if (record && plan_record_plan(record)) {
        plan_fail(plan_record_plan(record), PLAN_CANCELLED, "the plan was cancelled");
        (void)watch_plan(api, request, record, false);
    } else if (record) {
        reply_with_plan(request, record);
    }
}

static void delete_plan(struct api *api, struct http_request *request)
{
    struct plan_record *record = find_record(api, request);
    if (!record)
        return;
    plan_record_forget(record);
    box_reply_empty(request);
}

static void answer_step(struct api *api, struct http_request *request)
{
    struct plan_record *record = find_record(api, request);
    if (!record)
        return;
    AUTO(string_drop) char *failure = NULL;
    struct plan *plan = plan_record_plan(record);
    struct span result = {0};
    size_t step = 0;
    struct error err;
    (void)reference_read_index(api_path_value(request, "step"), &step);
    if (step_answer_from_json(http_body(request), &result, &failure, &err) < 0)
        refuse(request, &err);
    else if (plan && plan_answer(plan, step, result, failure))
        box_reply_empty(request);
    else
        native_refuse(request, (struct refusal){409, "not_waiting",
                                                "that step is not waiting for an answer: it has "
                                                "had one, is yet to come, or the plan has ended"});
}

const struct route plan_routes[] = {
    {.method = "POST",
     .path = "/v1/plans",
     .takes_body = true,
     .handle = post_plan,
     .refuse = native_refuse},
    {.method = "GET", .path = "/v1/plans", .handle = list_plans, .refuse = native_refuse},
    {.method = "GET", .path = "/v1/plans/{id}", .handle = get_plan, .refuse = native_refuse},
    {.method = "DELETE", .path = "/v1/plans/{id}", .handle = delete_plan, .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/plans/{id}/cancel",
     .in_drain = DRAIN_SERVED,
     .handle = cancel_plan,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/plans/{id}/steps/{step}/answer",
     .in_drain = DRAIN_SERVED,
     .takes_body = true,
     .handle = answer_step,
     .refuse = native_refuse},
    {0},
};
