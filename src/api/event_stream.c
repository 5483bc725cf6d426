#include "api/event_stream.h"

#include <event2/event.h>

#define HEARTBEAT_S 15

bool event_stream_is_wanted(const struct http_request *request)
{
    return span_contains(http_header(request, "Accept"), "text/event-stream");
}

static bool produce_or_beat(void *context, struct buffer *out)
{
    struct event_stream *stream = context;
    bool more = stream->produce(stream->context, out);
    if (more && stream->beat_due)
        buffer_add_text(out, ": waiting\n\n");
    stream->beat_due = false;
    return more;
}

void event_stream_stir(struct event_stream *stream)
{
    if (!stream->begun)
        http_stream(stream->request, "text/event-stream", produce_or_beat, stream);
    stream->begun = true;
    http_wake(stream->request);
}

static void on_heartbeat(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct event_stream *stream = context;
    stream->beat_due = true;
    event_stream_stir(stream);
}

void event_stream_open(struct event_stream *stream, struct event_base *loop,
                       struct http_request *request,
                       bool (*produce)(void *context, struct buffer *out), void *context)
{
    *stream = (struct event_stream){.request = request, .produce = produce, .context = context};
    stream->heartbeat = event_new(loop, -1, EV_PERSIST, on_heartbeat, stream);
    (void)event_add(stream->heartbeat, &(struct timeval){.tv_sec = HEARTBEAT_S});
}

void event_stream_drop(struct event_stream *stream)
{
    if (stream->heartbeat)
        event_free(stream->heartbeat);
    stream->heartbeat = NULL;
}
