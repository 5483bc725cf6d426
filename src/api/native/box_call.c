#include "api/native/box_call.h"

#include <stdlib.h>

#include "api/callers.h"
#include "base/memory.h"

#define USUAL_PAGE_SIZE 100
#define MAX_PAGE_SIZE 1000

struct refusal box_refusal(const struct error *err)
{
    static const struct refusal_rule refusals[] = {
        {EBADMSG, 400, "invalid_json"},       {EINVAL, 400, "invalid_request"},
        {E2BIG, 400, "invalid_request"},      {ERANGE, 400, "limit_too_high"},
        {ENOENT, 404, "not_found"},           {EEXIST, 409, "exists"},
        {EPIPE, 409, "stdin_closed"},         {EAGAIN, 409, "sandbox_full"},
        {ENOEXEC, 409, "cannot_start"},       {ECANCELED, 409, "session_deleted"},
        {ESHUTDOWN, 410, "sandbox_lost"},     {EBUSY, 503, "busy"},
        {ETIMEDOUT, 504, "no_answer"},        {EHOSTDOWN, 409, "not_running"},
        {EHOSTUNREACH, 503, "unavailable"},   {ENOSPC, 507, "disk_full"},
        {ENONET, 400, "network_not_allowed"}, {EIO, 500, "failed"},
        {OVER_QUOTA, 429, "quota_exceeded"},  {KEY_FORBIDS, 403, "forbidden"},
    };
    return refusal_by_rules(refusals, COUNT(refusals), err,
                            (struct refusal){409, "failed", err->text});
}

void box_reply_empty(struct http_request *request)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{}");
    api_reply_json(request, 200, &body);
}

static void on_finished(void *context)
{
    struct box_call *call = context;
    if (call->release)
        call->release(call);
    box_leave(&call->visit);
    event_stream_drop(&call->events);
    buffer_drop(&call->unsent);
    free(call);
}

void *box_call_enter(struct api *api, struct http_request *request, struct box *box,
                     size_t record_size, void (*release)(struct box_call *call), struct error *err)
{
    struct box_call *call = memory_zeroed(record_size);
    if (box_enter(box, &call->visit, err) < 0) {
        free(call);
        return NULL;
    }
    call->api = api;
    call->request = request;
    call->release = release;
    http_hold(request, on_finished, call);
    return call;
}

void *box_call_open(struct api *api, struct http_request *request, size_t record_size,
                    void (*release)(struct box_call *call))
{
    struct box *box = NULL;
    struct box_call *call = NULL;
    struct error err;
    if (api_find_box(api, request, api_path_value(request, "id"), &box, &err) == 0)
        call = box_call_enter(api, request, box, record_size, release, &err);
    if (!call)
        native_refuse(request, box_refusal(&err));
    return call;
}

static bool produce(void *context, struct buffer *out)
{
    struct box_call *call = context;
    struct buffer spare = *out;
    *out = call->unsent;
    call->unsent = spare;
    if (!call->complete)
        call->hold(call, false);
    return !call->complete;
}

void box_call_open_events(struct box_call *call)
{
    event_stream_open(&call->events, call->api->loop, call->request, produce, call);
}

bool box_call_offer_events(struct box_call *call)
{
    bool wanted = event_stream_is_wanted(call->request);
    if (wanted)
        box_call_open_events(call);
    return wanted;
}

void box_call_send(struct box_call *call, const char *content_type)
{
    if (!call->complete && call->unsent.size > BOX_CALL_BACKLOG)
        call->hold(call, true);
    if (call->events.heartbeat)
        event_stream_stir(&call->events);
    else if (!call->streaming)
        http_stream(call->request, content_type, produce, call);
    else
        http_wake(call->request);
    call->streaming = true;
}

struct buffer *box_call_begin_event(struct box_call *call, const char *name)
{
    buffer_printf(&call->unsent, "event: %s\ndata: ", name);
    return &call->unsent;
}

void box_call_end_event(struct box_call *call)
{
    buffer_add_text(&call->unsent, "\n\n");
    box_call_send(call, NULL);
}

void box_call_finish(struct box_call *call, const char *content_type)
{
    call->complete = true;
    if (call->streaming || call->events.heartbeat)
        box_call_send(call, content_type);
    else
        http_reply(call->request, 200, content_type, &call->unsent);
}

void box_call_reply(struct box_call *call, unsigned status, struct buffer *json)
{
    if (!call->events.heartbeat) {
        api_reply_json(call->request, status, json);
        return;
    }
    call->complete = true;
    buffer_add_span(box_call_begin_event(call, "result"), buffer_span(json));
    buffer_drop(json);
    box_call_end_event(call);
}

void box_call_refuse(struct box_call *call, struct refusal refusal)
{
    if (call->events.begun) {
        call->complete = true;
        native_write_refusal(box_call_begin_event(call, "error"), refusal.code, refusal.message);
        box_call_end_event(call);
    } else if (call->streaming) {
        /* Too late for a status. The client must not take a part for the whole. */
        http_abort(call->request);
    } else {
        event_stream_drop(&call->events);
        native_refuse(call->request, refusal);
    }
}

int query_check(const struct http_request *request, const char *names, struct error *err)
{
    struct span stranger = http_query_other_than(request, names);
    if (stranger.data)
        return error_set(err, EINVAL, "\"%.*s\" is not an argument of this route, which takes: %s",
                         SPAN_FORMAT(stranger), names);
    return 0;
}

int query_read_flag(const struct http_request *request, const char *name, bool *out,
                    struct error *err)
{
    struct span value = http_query(request, name);
    if (!value.data)
        return 0;
    if (!span_list_has(span_of("true false 1 0"), ' ', value))
        return error_set(err, EINVAL, "%s: must be true or false", name);
    *out = span_list_has(span_of("true 1"), ' ', value);
    return 0;
}

int query_read_page(const struct http_request *request, unsigned *limit, uint64_t *after,
                    struct error *err)
{
    struct span size_text = http_query(request, "limit");
    struct span cursor_text = http_query(request, "after");
    double size = USUAL_PAGE_SIZE;
    double cursor = 0;
    if (size_text.data && !span_to_whole(size_text, 1, MAX_PAGE_SIZE, &size))
        return error_set(err, EINVAL, "limit: must be a whole number from 1 to %d", MAX_PAGE_SIZE);
    if (cursor_text.data && !span_to_whole(cursor_text, 1, 1e18, &cursor))
        return error_set(err, EINVAL, "after: must be the `next` of an earlier page");
    *limit = (unsigned)size;
    *after = (uint64_t)cursor;
    return 0;
}

int query_read_states(const struct http_request *request, const char *const *names, unsigned count,
                      unsigned *out, struct error *err)
{
    for (struct span rest = http_query(request, "state"), name; span_split(&rest, ',', &name);) {
        AUTO(buffer_drop) struct buffer choices = {0};
        unsigned state = 0;
        for (; state < count && !span_is(name, names[state]); state++)
            buffer_printf(&choices, "%s%s",
                          state == 0          ? ""
                          : state + 1 < count ? ", "
                                              : " or ",
                          names[state]);
        if (state == count)
            return error_set(err, EINVAL, "state: use %s, with commas", buffer_text(&choices));
        *out |= 1U << state;
    }
    return 0;
}
