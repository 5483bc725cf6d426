/* How a controller fetches agents' requests, and answers them. */
#include <inttypes.h>
#include <stdlib.h>

#include "agent/model/feed.h"
#include "api/native/box_call.h"
#include "api/native/model_routes.h"
#include "base/memory.h"
#include "base/timer.h"

#define USUAL_WAIT_S 30
#define MAX_WAIT_S 3600
/* A page, or a piece of a stream, ends with the event that passes this. */
#define PAGE_SIZE (4 * MIB)
#define PIECE_SIZE (64 * KIB)

struct reading {
    struct http_request *request;
    struct feed_reader *reader;
    struct event_stream stream;
    bool is_greeted;
    struct event *deadline; /* of a page */
};

static bool produce(void *context, struct buffer *out)
{
    struct reading *reading = context;
    /* So that the client has its status at once. */
    if (!reading->is_greeted)
        buffer_add_text(out, ": open\n\n");
    reading->is_greeted = true;
    while (out->size < PIECE_SIZE && feed_next(reading->reader, true, out)) {
    }
    return true;
}

static void on_stream_stirred(void *context)
{
    struct reading *reading = context;
    event_stream_stir(&reading->stream);
}

static void send_page(struct reading *reading, bool even_if_empty)
{
    AUTO(buffer_drop) struct buffer page = {0};
    size_t count = 0;
    buffer_add_text(&page, "{\"events\":[");
    while (page.size < PAGE_SIZE && feed_next(reading->reader, false, &page))
        count++;
    if (count == 0 && !even_if_empty)
        return;
    buffer_printf(&page, "],\"next\":%" PRIu64 "}", feed_position(reading->reader));
    feed_reader_drop(&reading->reader);
    (void)evtimer_del(reading->deadline);
    api_reply_json(reading->request, 200, &page);
}

static void on_page_stirred(void *reading)
{
    send_page(reading, false);
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *reading)
{
    send_page(reading, true);
}

static void on_finished(void *context)
{
    struct reading *reading = context;
    feed_reader_drop(&reading->reader);
    event_stream_drop(&reading->stream);
    event_free(reading->deadline);
    free(reading);
}

static int read_query(const struct http_request *request, struct feed_filter *filter,
                      double *wait_s, struct error *err)
{
    struct span resumed = http_header(request, "Last-Event-ID");
    struct span after = resumed.size > 0 ? resumed : http_query(request, "after");
    struct span wait = http_query(request, "wait_s");
    double sequence = 0;
    if (query_check(request, "batch sandbox agent_run after wait_s", err) < 0)
        return error_result(err);
    if (after.data && !span_to_whole(after, 0, 1e18, &sequence))
        return error_set(err, EINVAL, "after: must be an event's `sequence`, or a page's `next`");
    if (wait.data && (!span_to_number(wait, wait_s) || *wait_s < 0 || *wait_s > MAX_WAIT_S))
        return error_set(err, EINVAL, "wait_s: must be a number from 0 to %d", MAX_WAIT_S);
    *filter = (struct feed_filter){.batch = http_query(request, "batch").data,
                                   .sandbox = http_query(request, "sandbox").data,
                                   .agent_run = http_query(request, "agent_run").data,
                                   .after = (uint64_t)sequence,
                                   .repeats_requests = event_stream_is_wanted(request)};
    return 0;
}

static void read_events(struct api *api, struct http_request *request)
{
    struct feed_filter filter;
    double wait_s = USUAL_WAIT_S;
    struct error err;
    if (read_query(request, &filter, &wait_s, &err) < 0) {
        model_refuse(request, &err);
        return;
    }
    bool streams = event_stream_is_wanted(request);
    struct reading *reading = NEW(struct reading);
    *reading = (struct reading){
        .request = request,
        .reader = feed_read(models_feed(api->models), api_key_of(request), &filter,
                            streams ? on_stream_stirred : on_page_stirred, reading),
        .deadline = evtimer_new(api->loop, on_deadline, reading)};
    http_hold(request, on_finished, reading);
    http_set_errand(request, HTTP_WATCH);
    if (streams) {
        event_stream_open(&reading->stream, api->loop, request, produce, reading);
        event_stream_stir(&reading->stream);
    } else {
        timer_arm(reading->deadline, wait_s * 1e3);
        send_page(reading, false);
    }
}

static void answer(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    struct span object;
    struct error err;
    int delivered = native_read_object(http_body(request), MODEL_ANSWER_FIELDS, &object, &err);
    if (delivered == 0)
        delivered = models_answer(api->models, api_key_of(request), api_path_value(request, "id"),
                                  object, &err);
    if (delivered < 0) {
        model_refuse(request, &err);
        return;
    }
    buffer_printf(&body, "{\"delivered\":%s}", delivered ? "true" : "false");
    api_reply_json(request, 200, &body);
}

const struct route controller_routes[] = {
    {.method = "GET", .path = "/v1/model-events", .handle = read_events, .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/model-requests/{id}/answer",
     .in_drain = DRAIN_SERVED,
     .takes_body = true,
     .handle = answer,
     .refuse = native_refuse},
    {0},
};
