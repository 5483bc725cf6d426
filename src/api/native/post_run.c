/* POST /v1/run, answered at once or as server-sent events. */
#include <stdlib.h>

#include "api/event_stream.h"
#include "api/monitor.h"
#include "api/native/native_api.h"
#include "api/native/run_json.h"
#include "base/json.h"
#include "base/memory.h"

struct exchange {
    struct api *api;
    struct http_request *request;
    struct run *run;
    bool done;

    /* A stream reads the run's own output from these offsets, so a slow client costs no memory. */
    struct event_stream stream;
    bool announced;
    size_t out_sent;
    size_t err_sent;
};

static void write_result(const struct exchange *exchange, struct buffer *out)
{
    run_result_to_json(out, run_result_of(exchange->run));
}

static bool produce(void *context, struct buffer *out)
{
    struct exchange *exchange = context;
    const struct run_result *result = run_result_of(exchange->run);
    if (!exchange->announced && run_id_of(exchange->run)) {
        buffer_printf(out, "event: started\ndata: {\"id\":\"%s\"}\n\n", run_id_of(exchange->run));
        exchange->announced = true;
    }
    write_output_event(out, "stdout", buffer_span(&result->out), &exchange->out_sent,
                       exchange->done);
    write_output_event(out, "stderr", buffer_span(&result->err), &exchange->err_sent,
                       exchange->done);
    if (out->size == 0 && exchange->done) {
        if (result->status >= RUN_BUSY) {
            buffer_add_text(out, "event: error\ndata: ");
            native_write_refusal(out, result->error_type.data, result->error_message.data);
        } else {
            buffer_add_text(out, "event: result\ndata: ");
            write_result(exchange, out);
            http_charge(exchange->request, out->size);
        }
        buffer_add_text(out, "\n\n");
        return false;
    }
    return true;
}

static void stir_stream(void *context)
{
    struct exchange *exchange = context;
    event_stream_stir(&exchange->stream);
}

static void on_done(void *context)
{
    struct exchange *exchange = context;
    const struct run_result *result = run_result_of(exchange->run);
    exchange->done = true;
    http_charge(exchange->request, run_result_size(result));
    if (result->status >= RUN_BUSY && !exchange->stream.begun) {
        native_refuse(exchange->request,
                      (struct refusal){503, result->error_type.data, result->error_message.data});
    } else if (exchange->stream.heartbeat) {
        stir_stream(exchange);
    } else {
        struct buffer body = {0};
        write_result(exchange, &body);
        api_reply_json(exchange->request, 200, &body);
    }
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    monitor_note_run(exchange->request, exchange->run);
    run_drop(&exchange->run);
    event_stream_drop(&exchange->stream);
    free(exchange);
}

static struct refusal refusal_for(const struct error *err)
{
    if (err->code == EBUSY)
        return (struct refusal){503, "busy", err->text};
    if (err->code == OVER_QUOTA)
        return (struct refusal){429, "quota_exceeded", err->text};
    const char *code = err->code == EBADMSG  ? "invalid_json"
                       : err->code == ERANGE ? "limit_too_high"
                       : err->code == ENONET ? "network_not_allowed"
                                             : "invalid_request";
    return (struct refusal){400, code, err->text};
}

void native_post_run(struct api *api, struct http_request *request)
{
    AUTO(run_request_drop) struct run_request wanted = {0};
    bool wants_stream = event_stream_is_wanted(request);
    struct exchange *exchange = NEW(struct exchange);
    *exchange = (struct exchange){.api = api, .request = request};
    struct run_events events = {.started = wants_stream ? stir_stream : NULL,
                                .output = wants_stream ? stir_stream : NULL,
                                .done = on_done,
                                .context = exchange};
    struct error err;
    if (run_request_from_json(http_body(request), engine_status_of(api->engine).config, &wanted,
                              &err) < 0 ||
        engine_submit(api->engine, api_key_of(request), &wanted, events, &exchange->run, &err) <
            0) {
        free(exchange);
        native_refuse(request, refusal_for(&err));
        return;
    }
    http_hold(request, on_finished, exchange);
    if (wants_stream)
        event_stream_open(&exchange->stream, api->loop, request, produce, exchange);
}
