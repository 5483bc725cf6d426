/* POST /run_code: who may call it, and its reply. */
#include "api/callers.h"
#include "api/run_call.h"
#include "base/base64.h"

/* verl retries a 504, and counts any other failure against the program. */
static void refuse(struct http_request *request, struct refusal refusal)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "detail", refusal.message);
    buffer_add_text(&body, "}");
    bool may_pass = refusal.status == 503 || refusal.status == 429;
    if (may_pass)
        http_ask_to_retry(request, 1);
    api_reply_json(request, may_pass ? 504 : refusal.status, &body);
}

/* What a client makes of http://USER:PASSWORD@HOST. */
static struct span basic_password(const struct http_request *request, struct buffer *decoded)
{
    struct span rest = span_trim(http_header(request, "Authorization"));
    struct span word;
    if (!span_split(&rest, ' ', &word) || !span_is_any_case(word, "Basic") ||
        !base64_decode(decoded, span_trim(rest)))
        return (struct span){0};
    rest = buffer_span(decoded);
    (void)span_split(&rest, ':', &word);
    return rest;
}

static bool admit(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer decoded = {0};
    struct span offers[] = {api_bearer(request), basic_password(request, &decoded),
                            http_query(request, "key")};
    for (size_t i = 0; i < COUNT(offers); i++)
        if (api_accept_key_or_token(api, request, offers[i], api->config.sandboxfusion.token))
            return true;
    refuse(request,
           (struct refusal){.status = 401,
                            .message = "the key is missing or wrong; put it in the URL, as "
                                       "http://hutch:KEY@HOST:PORT or /run_code?key=KEY"});
    return false;
}

/* `ended` is the run's result if the run ended in this step, and NULL if it went on. */
static void write_step(struct buffer *out, const struct run_result *ended, double ms,
                       const struct buffer *output, const struct buffer *errors)
{
    AUTO(buffer_drop) struct buffer explained = {0};
    if (ended && ended->status == RUN_TIMEOUT)
        buffer_add_text(out, "{\"status\":\"TimeLimitExceeded\",\"return_code\":null");
    else
        buffer_printf(out, "{\"status\":\"Finished\",\"return_code\":%d",
                      ended ? ended->exit_code : 0);
    buffer_printf(out, ",\"execution_time\":%.6f,\"stdout\":", ms / 1e3);
    json_write_string(out, buffer_span(output));
    if (ended)
        run_result_explain(&explained, ended, buffer_span(errors));
    json_write_key(out, "stderr");
    json_write_string(out, buffer_span(ended ? &explained : errors));
    buffer_add_text(out, "}");
}

static void write_steps(struct buffer *out, const struct run_result *result)
{
    const struct compilation *compile = &result->compilation;
    bool has_run = compile->stage != COMPILATION_BEGUN;
    json_write_key(out, "compile_result");
    if (compile->stage == COMPILATION_NONE)
        buffer_add_text(out, "null");
    else
        write_step(out, has_run ? NULL : result, compile->ms, &compile->out, &compile->err);
    json_write_key(out, "run_result");
    if (has_run)
        write_step(out, result, result->usage.counted_ms, &result->out, &result->err);
    else
        buffer_add_text(out, "null");
}

static void write_files(struct buffer *out, const struct run_result *result)
{
    AUTO(buffer_drop) struct buffer message = {0};
    for (size_t i = 0; i < result->skipped_count; i++)
        buffer_printf(&message, "%s was not fetched: %s. ", result->skipped[i].path,
                      skip_reason_text(result->skipped[i].reason));
    json_write_key(out, "message");
    json_write_string(out, span_trim(buffer_span(&message)));
    buffer_add_text(out, ",\"files\":{");
    for (size_t i = 0; i < result->artifact_count; i++) {
        json_write_key(out, result->artifacts[i].path);
        json_write_base64(out, buffer_span(&result->artifacts[i].content));
    }
    buffer_add_text(out, "}");
}

static void reply(UNUSED const struct api *api, struct http_request *request,
                  const struct run_result *result)
{
    const char *message = buffer_text(&result->error_message);
    if (result->status == RUN_BUSY) {
        refuse(request, (struct refusal){.status = 504, .message = message});
        return;
    }
    struct buffer body = {0};
    buffer_add_text(&body, "{\"executor_pod_name\":null");
    if (result->status == RUN_UNAVAILABLE || result->blames_sandbox) {
        json_write_text_member(&body, "status", "SandboxError");
        json_write_text_member(&body, "message", message);
        buffer_add_text(&body, ",\"compile_result\":null,\"run_result\":null,\"files\":{}");
    } else {
        json_write_text_member(&body, "status", result->status == RUN_OK ? "Success" : "Failed");
        write_steps(&body, result);
        write_files(&body, result);
    }
    buffer_add_text(&body, "}");
    api_reply_json(request, 200, &body);
}

/* In the shape that FastAPI gives a validation error. */
static void refuse_fields(struct http_request *request, const struct fields *fields)
{
    struct buffer body = {0};
    buffer_printf(&body, "{\"detail\":[{\"type\":\"%s\",\"loc\":[\"body\"",
                  fields->fault.code == ENOENT ? "missing" : "value_error");
    if (*fields->faulty)
        buffer_printf(&body, ",\"%s\"", fields->faulty);
    buffer_add_text(&body, "]");
    json_write_text_member(&body, "msg", fields->fault.text);
    buffer_add_text(&body, ",\"input\":null}]}");
    api_reply_json(request, 422, &body);
}

static void run_code(struct api *api, struct http_request *request)
{
    AUTO(fields_drop) struct fields fields = fields_open(http_body(request));
    AUTO(run_request_drop) struct run_request wanted = {0};
    sandboxfusion_read_request(&fields, &api->config.sandboxfusion,
                               engine_status_of(api->engine).config, &wanted);
    if (fields.faulty)
        refuse_fields(request, &fields);
    else
        run_call_start(api, request, &wanted, wanted.max_cpu_wait_s, reply);
}

static void ping(UNUSED struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    buffer_add_text(&body, "\"pong\"");
    api_reply_json(request, 200, &body);
}

static void refuse_jupyter(UNUSED struct api *api, struct http_request *request)
{
    refuse(request, (struct refusal){
                        .status = 501,
                        .message = "Hutch has no run_jupyter; run cells in a sandbox's "
                                   "context, with POST /v1/sandboxes/{id}/contexts/{name}/run"});
}

const struct route sandboxfusion_routes[] = {
    {.method = "POST",
     .path = "/run_code",
     .access = ACCESS_OWN_CHECK,
     .takes_body = true,
     .admit = admit,
     .handle = run_code,
     .refuse = refuse},
    {.method = "POST",
     .path = "/run_jupyter",
     .access = ACCESS_OWN_CHECK,
     .takes_body = true,
     .admit = admit,
     .handle = refuse_jupyter,
     .refuse = refuse},
    {.method = "GET",
     .path = "/v1/ping",
     .access = ACCESS_PUBLIC,
     .any_host = true,
     .in_drain = DRAIN_REFUSED,
     .handle = ping,
     .refuse = refuse},
    {0},
};
