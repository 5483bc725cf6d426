#include "api/e2b/call.h"

#include "api/e2b/wire.h"
#include "base/memory.h"
#include "base/timer.h"

#define JSON_TYPE "application/json"
#define STREAM_TYPE "application/connect+json"
#define LINES_TYPE "application/x-ndjson"
#define MAX_PING_INTERVAL_S 50

static void release(struct box_call *base)
{
    struct e2b_call *call = (struct e2b_call *)base;
    if (call->service->release)
        call->service->release(call);
    if (call->beat)
        event_free(call->beat);
    string_drop(&call->user);
}

static void hold(struct box_call *base, bool held)
{
    struct e2b_call *call = (struct e2b_call *)base;
    if (call->service->hold)
        call->service->hold(call, held);
}

static void refuse(struct http_request *request, enum e2b_protocol protocol,
                   const struct error *failure)
{
    if (failure->code == ESHUTDOWN || failure->code == EHOSTDOWN)
        e2b_refuse_gone(request, failure->text);
    else if (protocol == E2B_FILES)
        e2b_refuse(request, e2b_refusal(failure));
    else if (protocol == E2B_INTERPRETER)
        e2b_refuse_in_text(request, e2b_refusal(failure));
    else
        e2b_refuse_rpc(request, e2b_refusal(failure));
}

static struct e2b_call *open_call(struct api *api, struct http_request *request,
                                  const struct e2b_service *service, enum e2b_protocol protocol)
{
    struct box *box = e2b_find_target(api, request);
    struct error err = {ESHUTDOWN, E2B_ENDED};
    struct e2b_call *call =
        box ? box_call_enter(api, request, box, service->record_size, release, &err) : NULL;
    if (!call) {
        refuse(request, protocol, &err);
        return NULL;
    }
    call->base.hold = hold;
    call->service = service;
    call->protocol = protocol;
    return call;
}

static int read_user(struct e2b_call *call, struct error *err)
{
    const struct http_request *request = call->base.request;
    AUTO(buffer_drop) struct buffer name = {0};
    if (call->protocol == E2B_FILES)
        buffer_add_span(&name, http_query(request, "username"));
    else if (!e2b_read_basic_user(http_header(request, "Authorization"), &name))
        return error_set(err, EINVAL, "Authorization: must be Basic, with NAME: in base64");
    if (span_has_nul(buffer_span(&name)))
        return error_set(err, EINVAL, "username: must not hold NUL");
    if (name.size > 0 && !span_is(buffer_span(&name), "user"))
        call->user = buffer_take(&name).data;
    return 0;
}

static int check_codec(const struct e2b_call *call, struct error *err)
{
    const char *wanted = call->protocol == E2B_STREAM ? STREAM_TYPE : JSON_TYPE;
    struct span given = http_header(call->base.request, "Content-Type");
    struct span type = {0};
    (void)span_split(&given, ';', &type);
    if (call->protocol == E2B_FILES || call->protocol == E2B_INTERPRETER ||
        span_is_any_case(span_trim(type), wanted))
        return 0;
    return error_set(err, ENOTSUP, "Content-Type \"%.*s\" is not supported by Hutch; send %s",
                     SPAN_FORMAT(type), wanted);
}

static int unframe(struct span *body, struct error *err)
{
    struct span rest = *body;
    int found = connect_frame_next(&rest, body, err);
    if (found == 0 || (found > 0 && rest.size > 0))
        return error_set(err, EBADMSG, "the body must be exactly one whole frame");
    return found;
}

static int perform(struct e2b_call *call, bool has_body, e2b_method *method, struct error *err)
{
    struct span body = http_body(call->base.request);
    if (read_user(call, err) < 0 || check_codec(call, err) < 0 ||
        (has_body && call->protocol == E2B_STREAM && unframe(&body, err) < 0))
        return error_result(err);
    AUTO(fields_drop) struct fields message = e2b_fields_open(body);
    return e2b_fields_check(&message, err) < 0 ? error_result(err) : method(call, &message, err);
}

void e2b_serve(struct api *api, struct http_request *request, const struct e2b_service *service,
               enum e2b_protocol protocol, e2b_method *method)
{
    struct e2b_call *call = open_call(api, request, service, protocol);
    struct error err;
    if (call && perform(call, true, method, &err) < 0)
        e2b_call_fail(call, &err);
}

void e2b_serve_early(struct api *api, struct http_request *request,
                     const struct e2b_service *service, enum e2b_protocol protocol,
                     e2b_method *method)
{
    struct e2b_call *call = open_call(api, request, service, protocol);
    struct error err;
    if (call && perform(call, false, method, &err) < 0)
        e2b_call_fail(call, &err);
}

struct span e2b_call_path(const struct e2b_call *call, struct span path, struct buffer *storage)
{
    /* The default user's home is the sandbox's folder, whatever its accounts say. */
    bool is_at_home = !call->user && (span_is(path, "~") || span_starts_with(path, "~/"));
    buffer_add_text(storage, is_at_home || path.size == 0 ? "." : "");
    buffer_add_span(storage, span_from(path, is_at_home));
    return buffer_span(storage);
}

void e2b_call_send(struct e2b_call *call, struct span json)
{
    if (call->protocol == E2B_STREAM)
        connect_frame_add(&call->base.unsent, CONNECT_MESSAGE, json);
    else
        e2b_write_line(&call->base.unsent, json);
    if (call->beat)
        timer_arm(call->beat, call->beat_ms);
    box_call_send(&call->base, call->protocol == E2B_STREAM ? STREAM_TYPE : LINES_TYPE);
}

static void on_silence(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct e2b_call *call = context;
    timer_arm(call->beat, call->beat_ms);
    if (!call->base.complete && call->base.unsent.size == 0)
        call->on_beat(call);
}

void e2b_call_beat(struct e2b_call *call, double interval_s, void (*on_beat)(struct e2b_call *call))
{
    call->beat = call->beat ?: evtimer_new(call->base.api->loop, on_silence, call);
    call->beat_ms = interval_s * 1e3;
    call->on_beat = on_beat;
    timer_arm(call->beat, call->beat_ms);
}

double e2b_call_ping_interval_s(const struct e2b_call *call)
{
    double asked = 0;
    return span_to_number(http_header(call->base.request, "Keepalive-Ping-Interval"), &asked) &&
                   asked >= 1 && asked < MAX_PING_INTERVAL_S
               ? asked
               : MAX_PING_INTERVAL_S;
}

void e2b_call_reply(struct e2b_call *call, struct span json)
{
    buffer_add_span(&call->base.unsent, json);
    box_call_finish(&call->base, JSON_TYPE);
}

void e2b_call_end_stream(struct e2b_call *call)
{
    if (call->protocol == E2B_STREAM)
        connect_frame_add(&call->base.unsent, CONNECT_END, span_of("{}"));
    box_call_finish(&call->base, call->protocol == E2B_STREAM ? STREAM_TYPE : LINES_TYPE);
}

void e2b_call_fail(struct e2b_call *call, const struct error *failure)
{
    if (call->protocol == E2B_STREAM && failure->code != ESHUTDOWN) {
        AUTO(buffer_drop) struct buffer end = {0};
        buffer_add_text(&end, "{\"error\":");
        e2b_write_rpc_error(&end, e2b_refusal(failure));
        buffer_add_text(&end, "}");
        connect_frame_add(&call->base.unsent, CONNECT_END, buffer_span(&end));
        box_call_finish(&call->base, STREAM_TYPE);
    } else if (call->base.streaming) {
        /* The SDKs then ask /health, and so learn whether the sandbox was killed. */
        http_abort(call->base.request);
    } else {
        call->base.complete = true;
        refuse(call->base.request, call->protocol, failure);
    }
}
