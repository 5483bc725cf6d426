/* The three ways to reply: at once, piece by piece, or by changing the protocol. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/http_parts.h"

#define STREAM_BLOCK_SIZE (32 * KIB)

void http_add_header(struct http_request *request, const char *name, const char *value)
{
    buffer_add_entry(&request->headers, name);
    buffer_add_entry(&request->headers, value);
}

void http_ask_to_retry(struct http_request *request, unsigned seconds)
{
    if (request->summary.asks_to_retry || request->response)
        return;
    char text[16];
    (void)snprintf(text, sizeof text, "%u", seconds);
    http_add_header(request, "Retry-After", text);
    request->summary.asks_to_retry = true;
}

static void respond(struct http_request *request, unsigned status, const char *content_type,
                    struct MHD_Response *response)
{
    if (!response)
        abort();
    if (request->response) {
        MHD_destroy_response(response);
        return;
    }
    if (status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE)
        http_ask_to_retry(request, 1);
    if (content_type) {
        http_add_header(request, "Content-Type", content_type);
        http_add_header(request, "X-Content-Type-Options", "nosniff");
    }
    struct span headers = buffer_span(&request->headers);
    for (struct span name, value;
         span_split(&headers, '\0', &name) && span_split(&headers, '\0', &value);)
        (void)MHD_add_response_header(response, name.data, value.data);
    request->response = response;
    request->status = status;
    http_wake(request);
}

void http_reply(struct http_request *request, unsigned status, const char *content_type,
                struct buffer *body)
{
    struct buffer taken = buffer_take(body);
    http_charge(request, taken.size);
    respond(request, status, content_type,
            MHD_create_response_from_buffer(taken.size, taken.data, MHD_RESPMEM_MUST_FREE));
}

void http_reply_constant(struct http_request *request, const char *content_type, struct span body)
{
    respond(request, 200, content_type,
            MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_PERSISTENT));
}

static ssize_t read_stream(void *context, UNUSED uint64_t position, char *out, size_t room)
{
    struct http_request *request = context;
    if (request->abandoned)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (request->piece_sent == request->piece.size) {
        if (request->produced_all)
            return MHD_CONTENT_READER_END_OF_STREAM;
        buffer_truncate(&request->piece, 0);
        request->piece_sent = 0;
        request->produced_all = !request->produce(request->producer, &request->piece);
    }
    size_t size = request->piece.size - request->piece_sent;
    size = size < room ? size : room;
    if (size > 0)
        memcpy(out, request->piece.data + request->piece_sent, size);
    else if (!request->produced_all)
        http_suspend(request);
    request->piece_sent += size;
    return (ssize_t)size;
}

void http_stream(struct http_request *request, const char *content_type,
                 bool (*produce)(void *context, struct buffer *out), void *context)
{
    request->produce = produce;
    request->producer = context;
    http_add_header(request, "Cache-Control", "no-store");
    respond(request, 200, content_type,
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_SIZE, read_stream,
                                              request, NULL));
}

static void on_upgraded(void *context, UNUSED struct MHD_Connection *connection, UNUSED void *state,
                        const char *early, size_t early_size, MHD_socket fd,
                        struct MHD_UpgradeResponseHandle *upgrade)
{
    struct http_request *request = context;
    request->upgrade = upgrade;
    LIST_INSERT_HEAD(&request->server->suspended, request, entry);
    if (request->abandoned)
        http_abort(request);
    else
        request->upgraded(request->producer, fd, (struct span){early, early_size});
}

void http_upgrade(struct http_request *request, const char *protocol,
                  void (*upgraded)(void *context, int fd, struct span early), void *context)
{
    request->upgraded = upgraded;
    request->producer = context;
    http_add_header(request, "Upgrade", protocol);
    respond(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
            MHD_create_response_for_upgrade(on_upgraded, request));
}
