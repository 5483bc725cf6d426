/* /v1/environments, and the uploads and pruning that go with it. */
#include <stdlib.h>

#include "api/event_stream.h"
#include "api/native/native_api.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "engine/directory.h"
#include "engine/jobs.h"
#include "engine/upload.h"

struct exchange {
    struct http_request *request;
    struct job *job;
    unsigned status;
    bool done;

    struct event_stream stream;
    size_t sent;
};

static struct refusal refusal_for(const struct error *err)
{
    static const struct refusal_rule refusals[] = {
        {EBADMSG, 400, "invalid_json"}, {EINVAL, 400, "invalid_request"},
        {EPERM, 403, "forbidden"},      {ENOENT, 404, "not_found"},
        {EEXIST, 409, "exists"},        {EFBIG, 413, "body_too_large"},
        {EBUSY, 503, "busy"},           {ENOSPC, 507, "disk_full"},
    };
    return refusal_by_rules(refusals, COUNT(refusals), err,
                            (struct refusal){422, "change_failed", err->text});
}

static bool produce(void *context, struct buffer *out)
{
    struct exchange *exchange = context;
    const struct job_outcome *outcome = job_outcome_of(exchange->job);
    struct span fresh = span_from(buffer_span(&outcome->progress), exchange->sent);
    fresh.size = exchange->done ? fresh.size : utf8_complete_size(fresh);
    exchange->sent += fresh.size;
    if (fresh.size > 0) {
        buffer_add_text(out, "event: progress\ndata: {\"text\":");
        json_write_string(out, fresh);
        buffer_add_text(out, "}\n\n");
    }
    if (!exchange->done)
        return true;
    buffer_printf(out, "event: %s\ndata: ", outcome->error.code ? "error" : "result");
    if (outcome->error.code)
        native_write_refusal(out, refusal_for(&outcome->error).code, outcome->error.text);
    else
        buffer_add_span(out, buffer_span(&outcome->result));
    buffer_add_text(out, "\n\n");
    return false;
}

static void stir_stream(void *context)
{
    struct exchange *exchange = context;
    event_stream_stir(&exchange->stream);
}

static void on_done(void *context)
{
    struct exchange *exchange = context;
    const struct job_outcome *outcome = job_outcome_of(exchange->job);
    exchange->done = true;
    if (outcome->error.code && !exchange->stream.begun) {
        native_refuse(exchange->request, refusal_for(&outcome->error));
    } else if (exchange->stream.heartbeat) {
        stir_stream(exchange);
    } else {
        struct buffer body = {0};
        buffer_add_span(&body, buffer_span(&outcome->result));
        api_reply_json(exchange->request, exchange->status, &body);
    }
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    job_drop(&exchange->job);
    event_stream_drop(&exchange->stream);
    free(exchange);
}

static int read_change(const struct http_request *request, struct change *change, struct error *err)
{
    if (change_read(change->kind == CHANGE_DELETE ? span_of("{}") : http_body(request), change,
                    err) < 0)
        return error_result(err);
    AUTO(string_drop) char *id = change->upload;
    change->upload = id ? key_file_name(api_key_of(request), span_of(id)) : NULL;
    return 0;
}

static void submit(struct api *api, struct http_request *request, struct change blank)
{
    enum change_kind kind = blank.kind;
    struct span name = api_path_value(request, "name");
    AUTO(change_drop) struct change change = blank;
    change.name = name.data ? span_copy(name) : NULL;
    bool wants_stream = event_stream_is_wanted(request);
    struct exchange *exchange = NEW(struct exchange);
    *exchange = (struct exchange){.request = request, .status = kind == CHANGE_CREATE ? 201 : 200};
    struct job_events events = {
        .progress = wants_stream ? stir_stream : NULL, .done = on_done, .context = exchange};
    struct error err;
    if ((kind != CHANGE_PRUNE && read_change(request, &change, &err) < 0) ||
        jobs_submit(engine_jobs(api->engine), &change, events, &exchange->job, &err) < 0) {
        free(exchange);
        native_refuse(request, refusal_for(&err));
        return;
    }
    http_hold(request, on_finished, exchange);
    if (wants_stream)
        event_stream_open(&exchange->stream, api->loop, request, produce, exchange);
}

static void create(struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_CREATE});
}

static void create_for_operator(struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_CREATE, .is_operators = true});
}

static void add_to(struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_ADD});
}

static void remove_from(struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_REMOVE});
}

static void delete (struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_DELETE});
}

static void prune(struct api *api, struct http_request *request)
{
    submit(api, request, (struct change){.kind = CHANGE_PRUNE});
}

static void describe(struct api *api, struct http_request *request)
{
    struct span name = api_path_value(request, "name");
    AUTO(string_drop) char *wanted = name.data ? span_copy(name) : NULL;
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err;
    if (engine_describe_environments(api->engine, wanted, &body, &err) < 0)
        native_refuse(request, refusal_for(&err));
    else
        api_reply_json(request, 200, &body);
}

struct upload_call {
    struct upload upload;
    struct http_request *request;
};

static void on_upload_bytes(void *context, struct span bytes)
{
    struct upload_call *call = context;
    if (!upload_add(&call->upload, bytes))
        http_pause_body(call->request);
}

static void on_upload_progressed(void *request)
{
    http_resume_body(request);
}

static void on_upload_finished(void *context)
{
    struct upload_call *call = context;
    upload_drop(&call->upload);
    free(call);
}

static void begin_upload(struct api *api, struct http_request *request)
{
    unsigned max_mb = engine_status_of(api->engine).config->install.disk_mb;
    struct upload_call *call = NEW(struct upload_call);
    call->request = request;
    call->upload = upload_begin(engine_store(api->engine), api_key_of(request),
                                &engine_directory(api->engine)->node_prefix, max_mb);
    upload_watch(&call->upload, api->loop, on_upload_progressed, request);
    http_charge(request, 3 * UPLOAD_BATCH_SIZE);
    http_hold(request, on_upload_finished, call);
    http_stream_body(request, on_upload_bytes);
}

static void end_upload(UNUSED struct api *api, struct http_request *request)
{
    struct upload *upload = &((struct upload_call *)http_context(request))->upload;
    struct error err;
    if (upload_finish(upload, &err) < 0) {
        native_refuse(request, refusal_for(&err));
        return;
    }
    struct buffer body = {0};
    buffer_printf(&body, "{\"upload\":\"%s\"}", upload->id.text);
    api_reply_json(request, 201, &body);
}

const struct route environment_routes[] = {
    {.method = "GET", .path = "/v1/environments", .handle = describe, .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/environments",
     .takes_body = true,
     .access = ACCESS_ADMIN,
     .handle = create,
     .handle_for_operator = create_for_operator,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/v1/environments/{name}",
     .handle = describe,
     .refuse = native_refuse},
    {.method = "DELETE",
     .path = "/v1/environments/{name}",
     .access = ACCESS_ADMIN,
     .handle = delete,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/environments/{name}/add",
     .takes_body = true,
     .access = ACCESS_ADMIN,
     .handle = add_to,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/environments/{name}/remove",
     .takes_body = true,
     .access = ACCESS_ADMIN,
     .handle = remove_from,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/uploads",
     .open_body = begin_upload,
     .handle = end_upload,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/prune",
     .takes_body = true,
     .access = ACCESS_ADMIN,
     .handle = prune,
     .refuse = native_refuse},
    {0},
};
