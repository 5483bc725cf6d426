/*
 * A reply as server-sent events, for a client that accepts them. It begins only with its first
 * news, so that a refusal before then can still have its own status.
 */
#pragma once

#include "net/http_server.h"

struct event_stream {
    struct http_request *request;
    bool (*produce)(void *context, struct buffer *out); /* as for http_stream */
    void *context;
    struct event *heartbeat; /* NULL unless it has been opened */
    bool begun;
    bool beat_due;
};

bool event_stream_is_wanted(const struct http_request *request);
/* For a held request. From now on a comment is sent every 15 s, so that no proxy gives up. */
void event_stream_open(struct event_stream *stream, struct event_base *loop,
                       struct http_request *request,
                       bool (*produce)(void *context, struct buffer *out), void *context);
/* There is something to produce. */
void event_stream_stir(struct event_stream *stream);
/* Suits a zeroed one too. */
void event_stream_drop(struct event_stream *stream);
