#include "api/run_call.h"

#include <stdlib.h>

#include "api/monitor.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/advice.h"

struct run_call {
    const struct api *api;
    struct http_request *request;
    run_replier *reply;
    struct run *run;
    struct event *patience;
};

/* Dialects say that they are busy with other statuses than 503. */
static void reply_with(const struct run_call *call, const struct run_result *result)
{
    if (result->status == RUN_BUSY)
        http_ask_to_retry(call->request, 1);
    call->reply(call->api, call->request, result);
}

static void on_done(void *context)
{
    const struct run_call *call = context;
    if (call->patience)
        (void)evtimer_del(call->patience);
    http_charge(call->request, run_result_size(run_result_of(call->run)));
    reply_with(call, run_result_of(call->run));
}

static void give_up(const struct run_call *call, enum run_status status, const char *why)
{
    AUTO(run_result_drop) struct run_result result = {0};
    run_result_fail(&result, status, "", "%s", why);
    reply_with(call, &result);
}

static void on_impatience(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct run_call *call = context;
    run_drop(&call->run);
    give_up(call, RUN_BUSY, "the server is too busy to finish this run in time; try again");
}

static void on_finished(void *context)
{
    struct run_call *call = context;
    monitor_note_run(call->request, call->run);
    run_drop(&call->run);
    if (call->patience)
        event_free(call->patience);
    free(call);
}

void run_call_start(struct api *api, struct http_request *request, struct run_request *wanted,
                    double patience_s, run_replier *reply)
{
    struct run_call *call = NEW(struct run_call);
    *call = (struct run_call){.api = api, .request = request, .reply = reply};
    http_hold(request, on_finished, call);
    struct error err;
    int result =
        engine_submit(api->engine, api_key_of(request), wanted,
                      (struct run_events){.done = on_done, .context = call}, &call->run, &err);
    if (result == -OVER_QUOTA) {
        api_refuse(request, (struct refusal){429, "quota_exceeded", err.text});
    } else if (result < 0) {
        give_up(call, err.code == EBUSY ? RUN_BUSY : RUN_UNAVAILABLE, err.text);
    } else if (patience_s > 0) {
        call->patience = evtimer_new(api->loop, on_impatience, call);
        timer_arm(call->patience, patience_s * 1e3);
    }
}

static void add_line(struct buffer *out, const char *text)
{
    buffer_end_line(out);
    buffer_printf(out, "hutch: %s\n", text);
}

void run_result_explain(struct buffer *out, const struct run_result *result, struct span err)
{
    struct span type = buffer_span(&result->error_type);
    struct span advice = advice_in(buffer_span(&result->error_message));
    buffer_add_span(out, err);
    if (span_ends_with_any_case(type, "_limit") || span_is(type, "sandbox_lost"))
        add_line(out, buffer_text(&result->error_message));
    else if (advice.size > 0)
        add_line(out, advice.data);
}
