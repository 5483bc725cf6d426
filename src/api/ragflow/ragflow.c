/* POST /run: who may call it, and its request. */
#include "api/callers.h"
#include "api/run_call.h"
#include "base/base64.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"

#define MAX_ECHOED_INPUT 256

static const struct artifact_rules artifact_rules = {
    .max_count = 10,
    .max_file_size = 10 * MIB,
    .max_total_size = 100 * MIB,
    .skip_empty = true,
    .folder = "artifacts",
    .suffixes = ".png .jpg .jpeg .svg .pdf .csv .json .html .xlsx .docx .txt",
};

void ragflow_refuse(struct http_request *request, struct refusal refusal)
{
    struct buffer body = {0};
    if (refusal.status == 429) {
        ragflow_write_runner_error(&body, -429, refusal.message, refusal.message);
        api_reply_json(request, 429, &body);
        return;
    }
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "detail",
                           span_is(span_of(refusal.code), "not_found") ? "Not Found"
                           : refusal.status == 405                     ? "Method Not Allowed"
                                                                       : refusal.message);
    buffer_add_text(&body, "}");
    api_reply_json(request, refusal.status, &body);
}

static bool is_within_rate(struct rate_limiter *limiter, struct rate rate,
                           struct http_request *request)
{
    static const char message[] = "Too many requests, please try again later";
    if (rate_limiter_allows(limiter, rate, http_peer(request), clock_ms()))
        return true;
    ragflow_refuse(request, (struct refusal){.status = 429, .message = message});
    return false;
}

static bool is_authenticated(struct api *api, struct http_request *request)
{
    const struct ragflow_config *config = &api->config.ragflow;
    struct span offered = api_bearer(request);
    if (!offered.data)
        offered = span_trim(http_header(request, "X-Sandbox-Token"));
    if (api_accept_key_or_token(api, request, offered, config->token))
        return true;
    if (!config->token && config->allow_unauthenticated) {
        api_accept_on_behalf(api, request, engine_default_key(api->engine));
        return true;
    }
    if (config->token)
        ragflow_refuse(
            request, (struct refusal){.status = 401,
                                      .message = "Missing or invalid sandbox executor API token"});
    else
        ragflow_refuse(request,
                       (struct refusal){
                           .status = 503,
                           .message =
                               "Set SANDBOX_EXECUTOR_MANAGER_API_TOKEN for both Hutch and RAGFlow. "
                               "For a RAGFlow too old to send a token, set "
                               "SANDBOX_EXECUTOR_MANAGER_ALLOW_UNAUTHENTICATED=true for Hutch."});
    return false;
}

static bool admit(struct api *api, struct http_request *request)
{
    const struct ragflow_config *config = &api->config.ragflow;
    return is_within_rate(&api->ragflow.attempts, config->preauth_rate_limit, request) &&
           is_authenticated(api, request) &&
           is_within_rate(&api->ragflow.runs, config->rate_limit, request);
}

/* An entry of a validation error, in the shape that FastAPI gives them. location is JSON. */
static void add_fault(struct buffer *faults, const char *type, const char *location,
                      const char *message, struct span input)
{
    buffer_printf(faults, "%s{\"type\":\"%s\",\"loc\":[\"body\"%s%s]", faults->size > 0 ? "," : "",
                  type, *location ? "," : "", location);
    json_write_text_member(faults, "msg", message);
    json_write_key(faults, "input");
    json_write_compact(faults,
                       input.size > 0 && input.size <= MAX_ECHOED_INPUT ? input : span_of("null"));
    buffer_add_text(faults, "}");
}

static void read_code(struct span code, struct run_request *wanted, struct buffer *faults)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (code.size == 0)
        add_fault(faults, "missing", "\"code_b64\"", "Field required", code);
    else if (json_type_of(code) != JSON_IS_STRING)
        add_fault(faults, "string_type", "\"code_b64\"", "Input should be a valid string", code);
    else if (!json_read_string(code, &text) || !base64_decode(&wanted->code, buffer_span(&text)))
        add_fault(faults, "value_error", "\"code_b64\"", "Value error, Invalid base64 encoding",
                  code);
    wanted->code_is_text = utf8_is_valid(buffer_span(&wanted->code));
}

static void read_request(struct span body, struct run_request *wanted, struct buffer *faults)
{
    struct span object;
    struct json_fault fault;
    if (body.size == 0) {
        add_fault(faults, "missing", "", "Field required", body);
        return;
    }
    if (!json_check(span_without_bom(body), &object, &fault)) {
        AUTO(string_drop) char *offset = string_format("%zu", fault.offset);
        AUTO(string_drop) char *message = string_format("JSON decode error: %s", fault.reason);
        add_fault(faults, "json_invalid", offset, message, span_of("{}"));
        return;
    }
    if (json_type_of(object) != JSON_IS_OBJECT) {
        add_fault(faults, "model_attributes_type", "", "Input should be an object", object);
        return;
    }
    read_code(json_get(object, "code_b64"), wanted, faults);

    struct span language = json_get(object, "language");
    wanted->language = json_string_is(language, "nodejs") ? LANGUAGE_JAVASCRIPT : LANGUAGE_PYTHON;
    if (language.size > 0 && !json_string_is(language, "nodejs") &&
        !json_string_is(language, "python"))
        add_fault(faults, "enum", "\"language\"", "Input should be 'python' or 'nodejs'", language);

    struct span arguments = json_get(object, "arguments");
    if (json_type_of(arguments) != JSON_IS_OBJECT && json_type_of(arguments) != JSON_IS_NULL)
        add_fault(faults, "dict_type", "\"arguments\"", "Input should be a valid dictionary",
                  arguments);
    buffer_add_span(&wanted->arguments,
                    json_type_of(arguments) == JSON_IS_OBJECT ? arguments : span_of("{}"));
}

static void reply(const struct api *api, struct http_request *request,
                  const struct run_result *result)
{
    struct buffer body = {0};
    ragflow_write_reply(&body, api->config.ragflow.reply, result);
    api_reply_json(request, 200, &body);
}

static void post_run(struct api *api, struct http_request *request)
{
    const struct ragflow_config *config = &api->config.ragflow;
    AUTO(buffer_drop) struct buffer faults = {0};
    AUTO(run_request_drop)
    struct run_request wanted = {.limits = engine_status_of(api->engine).config->limits,
                                 .lenient_results = true};
    wanted.limits.value[LIMIT_TIMEOUT_S] = config->timeout_s;
    wanted.limits.value[LIMIT_MEMORY_MB] = config->memory_mb;
    wanted.allowed = config->network ?: engine_status_of(api->engine).config->network;
    wanted.environment = span_copy(span_of(config->environment));
    wanted.artifact_rules = artifact_rules;
    if (config->reply != RAGFLOW_REPLY_RESULT)
        wanted.artifact_rules.max_count = 0;
    read_request(http_body(request), &wanted, &faults);
    if (faults.size > 0) {
        struct buffer body = {0};
        buffer_printf(&body, "{\"detail\":[%s]}", faults.data);
        api_reply_json(request, 422, &body);
        return;
    }
    run_call_start(api, request, &wanted, 0, reply);
}

const struct route ragflow_routes[] = {
    {.method = "POST",
     .path = "/run",
     .access = ACCESS_OWN_CHECK,
     .takes_body = true,
     .admit = admit,
     .handle = post_run,
     .refuse = ragflow_refuse},
    {0},
};
