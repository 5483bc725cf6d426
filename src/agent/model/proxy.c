/* Calls that an upstream answers. The agent's own key and headers are not passed on. */
#include <string.h>

#include "agent/model/parts.h"

/* How much may wait for the agent before the upstream is no longer read. */
#define BACKLOG (256 * KIB)

/* A reply up to this size always finds room, however much its service holds. */
#define SURE_REPLY_SIZE (256 * KIB)

static bool may_keep(void *context, size_t size)
{
    struct call *call = context;
    call->reply_size = size;
    return connection_has_room(call->connection) || size <= SURE_REPLY_SIZE;
}

static void on_streaming(void *context)
{
    struct call *call = context;
    call->http_status = 200;
    wire_begin_stream(&call->connection->out, &call->connection->request);
    connection_send(call->connection);
}

static void add_piece(struct connection *connection, const struct buffer *piece)
{
    if (piece->size > 0)
        wire_write_piece(&connection->out, &connection->request, buffer_span(piece));
}

/* It is too late for a status, so a failure becomes the event that clients raise. */
static void end_stream(struct call *call, const char *failure)
{
    struct connection *connection = call->connection;
    AUTO(buffer_drop) struct buffer event = {0};
    AUTO(buffer_drop) struct buffer response = {0};
    if (failure) {
        buffer_add_text(&event, "event: error\ndata: ");
        wire_write_fault_body(&event, (struct wire_fault){502, "upstream_failed", failure, false});
        buffer_add_text(&event, "\n\n");
    }
    add_piece(connection, &event);
    wire_write_piece(&connection->out, &connection->request, span_of(""));
    stream_write_response(&call->stream, &response);
    call_conclude(call, buffer_span(&response), call->stream.error ?: failure);
}

static int pass_on(struct call *call, struct span bytes, struct error *err)
{
    AUTO(buffer_drop) struct buffer events = {0};
    int result = stream_read(&call->stream, bytes, &events, err);
    add_piece(call->connection, &events);
    return result;
}

static void on_data(void *context, struct span bytes)
{
    struct call *call = context;
    struct error err;
    if (pass_on(call, bytes, &err) < 0) {
        end_stream(call, err.text);
        return;
    }
    if (!connection_has_room(call->connection) &&
        call->stream.size + call->stream.unread.size > SURE_REPLY_SIZE) {
        end_stream(call, UPSTREAM_NO_ROOM);
        return;
    }
    connection_send(call->connection);
    if (connection_backlog(call->connection) > BACKLOG) {
        call->is_held = true;
        upstream_call_hold(call->upstream, true);
    }
}

void proxy_resume(struct call *call)
{
    if (call->is_held)
        upstream_call_hold(call->upstream, false);
    call->is_held = false;
}

static void conclude_stream(struct call *call, const struct upstream_reply *reply)
{
    struct error err;
    /* Some servers leave out the blank line after their last event. */
    if (upstream_reply_check(reply, &err) == 0 &&
        (call->stream.unread.size == 0 || pass_on(call, span_of("\n\n"), &err) == 0))
        (void)error_set(&err, EIO, "the model's stream ended before its answer did");
    end_stream(call, call->stream.is_complete || call->stream.error ? NULL : err.text);
}

/* The upstream's own words and advice reach the agent, which may act on them. */
static void pass_refusal(struct call *call, const struct upstream_reply *reply, const char *words)
{
    static const char *const advice[] = {"Retry-After", "retry-after-ms", "x-should-retry"};
    AUTO(buffer_drop) struct buffer headers = {0};
    AUTO(buffer_drop) struct buffer wrapped = {0};
    for (size_t i = 0; i < COUNT(advice); i++) {
        struct span value = upstream_call_header(call->upstream, advice[i]);
        if (value.size > 0 && !memchr(value.data, '\r', value.size))
            buffer_printf(&headers, "%s: %.*s\r\n", advice[i], SPAN_FORMAT(value));
    }
    struct span body;
    if (!json_check(reply->body, &body, &(struct json_fault){0})) {
        wire_write_fault_body(&wrapped,
                              (struct wire_fault){reply->status, "upstream_failed", words, false});
        body = buffer_span(&wrapped);
    }
    call->http_status = reply->status;
    wire_write_reply(
        &call->connection->out, &call->connection->request,
        (struct wire_reply){.status = reply->status, .headers = headers.data, .body = body});
    call_conclude(call, (struct span){0}, words);
}

static void on_ended(void *context, const struct upstream_reply *reply)
{
    struct call *call = context;
    struct span response;
    struct error err;
    if (call->http_status) {
        conclude_stream(call, reply);
    } else if (upstream_reply_check(reply, &err) < 0) {
        call->wasted = reply->status / 100 == 2 ? reply->body.size : 0;
        if (!reply->failure.code && reply->status >= 400 && reply->status <= 599)
            pass_refusal(call, reply, err.text);
        else if (reply->failure.code == ENOBUFS)
            call_fail(call, (struct wire_fault){503, "busy", UPSTREAM_NO_ROOM, false});
        else
            call_fail(call, (struct wire_fault){err.code == ETIMEDOUT ? 504 : 502,
                                                "upstream_failed", err.text, false});
    } else if (json_check_part(span_without_bom(reply->body), &response, &(struct json_fault){0}) &&
               json_type_of(response) == JSON_IS_OBJECT) {
        call_succeed(call, response);
    } else {
        call->wasted = reply->body.size;
        call_fail(call, (struct wire_fault){502, "upstream_failed",
                                            "the model's reply is not a JSON object; check that "
                                            "its URL ends in /v1",
                                            false});
    }
}

void proxy_begin(struct call *call)
{
    const struct model_spec *spec = &call->service->spec;
    const struct models *models = call->service->models;
    const struct intake_result *given = &call->given;
    const struct call_form *form = &given->form;
    call->stream = (struct stream_reader){.api = form->api, .hides_usage = given->asks_for_usage};
    struct upstream_request request = {
        .choice = {given->model, spec->url, spec->key},
        .path = model_api_paths[form->api] + strlen("/v1"),
        .body = given->rewritten.data ? buffer_span(&given->rewritten) : form->request,
        .headers = buffer_span(&call->connection->request.options)};
    struct upstream_events events = {.streaming = form->streams ? on_streaming : NULL,
                                     .data = form->streams ? on_data : NULL,
                                     .may_keep = may_keep,
                                     .ended = on_ended,
                                     .context = call};
    struct error err;
    if (upstream_call_start(models->upstreams, &request, events, &call->upstream, &err) < 0)
        call_fail(call, (struct wire_fault){404, "model_not_found", err.text, true});
}
