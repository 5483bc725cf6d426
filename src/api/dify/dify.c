#include "api/callers.h"
#include "api/run_call.h"
#include "base/memory.h"

/* Dify raises on any code but 0, and shows the message. */
static void reply_with_code(struct http_request *request, unsigned status, unsigned code,
                            const char *message)
{
    struct buffer body = {0};
    buffer_printf(&body, "{\"code\":-%u", code);
    json_write_text_member(&body, "message", message);
    buffer_add_text(&body, ",\"data\":null}");
    api_reply_json(request, status, &body);
}

static void refuse(struct http_request *request, struct refusal refusal)
{
    reply_with_code(request, refusal.status, refusal.status, refusal.message);
}

static bool admit(struct api *api, struct http_request *request)
{
    struct span offered = span_trim(http_header(request, "X-Api-Key"));
    if (api_accept_key_or_token(api, request, offered, api->config.dify.token))
        return true;
    reply_with_code(request, 401, 401,
                    "X-Api-Key is missing or wrong; set Dify's CODE_EXECUTION_API_KEY to Hutch's "
                    "HUTCH_DIFY_TOKEN or its API key");
    return false;
}

void dify_read_request(struct fields *fields, const struct dify_config *config,
                       const struct engine_config *engine, struct run_request *out)
{
    *out = (struct run_request){.environment = span_copy(span_of(config->environment)),
                                .code_is_text = true,
                                .limits = engine->limits};
    out->limits.value[LIMIT_TIMEOUT_S] = config->timeout_s;
    fields_read_text(fields, "code", REQUIRED, &out->code);
    /* Dify always sends true, so that is a wish and the operator decides. */
    if (fields_flag(fields, "enable_network"))
        out->allowed = config->network ?: engine->network;
    struct span language = span_of(fields_string(fields, "language", REQUIRED));
    out->language = span_is(language, "nodejs") ? LANGUAGE_JAVASCRIPT : LANGUAGE_PYTHON;
    if (!span_is(language, "nodejs") && !span_is(language, "python3"))
        fields_reject(fields, "language", "unsupported language; use python3 or nodejs");
}

/* Anything here fails the node, so a run that succeeded has nothing, whatever its stderr. */
static void write_error(struct buffer *out, const struct run_result *result, int exit_code)
{
    if (result->status == RUN_OK)
        return;
    buffer_printf(out, "process exited with code %d\n", exit_code);
    run_result_explain(out, result, buffer_span(&result->err));
    refused_hosts_write(out, &result->refused_hosts);
    if (result->status == RUN_TIMEOUT)
        buffer_add_text(out, "error: timeout; Hutch's setting dify.timeout allows more\n");
}

static void reply(UNUSED const struct api *api, struct http_request *request,
                  const struct run_result *result)
{
    if (result->status >= RUN_BUSY) {
        bool is_busy = result->status == RUN_BUSY;
        reply_with_code(request, is_busy ? 503 : 200, is_busy ? 503 : 500,
                        buffer_text(&result->error_message));
        return;
    }
    int exit_code = result->status == RUN_TIMEOUT ? -1 : result->exit_code;
    AUTO(buffer_drop) struct buffer error = {0};
    write_error(&error, result, exit_code);
    struct buffer body = {0};
    buffer_add_text(&body, "{\"code\":0,\"message\":\"success\",\"data\":{\"stdout\":");
    json_write_string(&body, buffer_span(&result->out));
    json_write_key(&body, "stderr");
    json_write_string(&body, buffer_span(&result->err));
    json_write_key(&body, "error");
    json_write_string(&body, buffer_span(&error));
    buffer_printf(&body, ",\"exit_code\":%d}}", exit_code);
    api_reply_json(request, 200, &body);
}

static void post_run(struct api *api, struct http_request *request)
{
    AUTO(fields_drop) struct fields fields = fields_open(http_body(request));
    AUTO(run_request_drop) struct run_request wanted = {0};
    dify_read_request(&fields, &api->config.dify, engine_status_of(api->engine).config, &wanted);
    if (!fields.faulty) {
        run_call_start(api, request, &wanted, 0, reply);
        return;
    }
    bool is_unknown_language = span_starts_with(span_of(fields.fault.text), "unsupported");
    reply_with_code(request, is_unknown_language ? 400 : 200, 400, fields_describe_fault(&fields));
}

static void get_health(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    bool healthy = engine_status_of(api->engine).healthy;
    buffer_add_text(&body, healthy ? "\"ok\"" : "\"unavailable\"");
    api_reply_json(request, healthy ? 200 : 503, &body);
}

static void refuse_dependencies(UNUSED struct api *api, struct http_request *request)
{
    reply_with_code(
        request, 501, 501,
        "packages belong to Hutch's environments; see `hutch env show` and `hutch env add`");
}

#define DIFY_ROUTE(verb, tail, handler)                                                            \
    {                                                                                              \
        .method = (verb), .path = "/v1/sandbox" tail, .access = ACCESS_OWN_CHECK,                  \
        .takes_body = true, .admit = admit, .handle = (handler), .refuse = refuse                  \
    }

const struct route dify_routes[] = {
    DIFY_ROUTE("POST", "/run", post_run),
    DIFY_ROUTE("GET", "/dependencies", refuse_dependencies),
    DIFY_ROUTE("POST", "/dependencies/update", refuse_dependencies),
    DIFY_ROUTE("GET", "/dependencies/refresh", refuse_dependencies),
    {.method = "GET",
     .path = "/health",
     .access = ACCESS_PUBLIC,
     .any_host = true,
     .handle = get_health,
     .refuse = refuse},
    {0},
};
