#include <stdlib.h>

#include "api/native/native_api.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/checkup.h"

struct doctor_call {
    struct http_request *request;
    struct checkup *checkup;
    struct buffer body;
};

static void on_finding(void *context, const struct finding *finding)
{
    static const char *const verdicts[] = {
        [WORKS] = "ok", [WEAKER] = "warning", [FAILS] = "failed", [ABSENT] = "absent"};
    struct buffer *out = &((struct doctor_call *)context)->body;
    json_write_separator(out);
    buffer_add_text(out, "{");
    json_write_text_member(out, "verdict", verdicts[finding->verdict]);
    json_write_text_member(out, "subject", finding->subject);
    json_write_text_member(out, "finding", finding->text);
    json_write_text_member(out, "fix", finding->verdict == WORKS ? NULL : finding->fix);
    buffer_add_text(out, "}");
}

static void on_done(void *context)
{
    struct doctor_call *call = context;
    struct buffer body = call->body;
    call->body = (struct buffer){0};
    buffer_add_text(&body, "]}");
    api_reply_json(call->request, 200, &body);
}

static void on_busy(void *context)
{
    const struct doctor_call *call = context;
    native_refuse(call->request,
                  (struct refusal){503, "busy",
                                   "the queue has no room for the trial runs; try again shortly"});
}

static void on_finished(void *context)
{
    struct doctor_call *call = context;
    checkup_drop(&call->checkup);
    buffer_drop(&call->body);
    free(call);
}

void native_post_doctor(struct api *api, struct http_request *request)
{
    struct doctor_call *call = NEW(struct doctor_call);
    struct checkup_plan plan = {.covers_others = true,
                                .cgroups_fix = "`hutch doctor` says how to get a cgroup here.",
                                .found = on_finding,
                                .done = on_done,
                                .busy = on_busy,
                                .context = call};
    call->request = request;
    buffer_add_text(&call->body, "{\"findings\":[");
    call->checkup = checkup_start(api->loop, api->engine, plan);
    http_hold(request, on_finished, call);
}
