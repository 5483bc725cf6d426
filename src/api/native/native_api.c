#include "api/native/native_api.h"

#include <string.h>

#include "api/monitor.h"
#include "api/ports/ports.h"
#include "base/json.h"
#include "base/memory.h"
#include "build_info.h"
#include "engine/directory.h"
#include "openapi_document.h"

void native_write_refusal(struct buffer *out, const char *code, const char *message)
{
    buffer_add_text(out, "{\"error\":{");
    json_write_text_member(out, "code", code);
    json_write_text_member(out, "message", message);
    buffer_add_text(out, "}}");
}

void native_refuse(struct http_request *request, struct refusal refusal)
{
    struct buffer body = {0};
    http_note(request, NOTE_ERROR, refusal.code);
    native_write_refusal(&body, refusal.code, refusal.message);
    api_reply_json(request, refusal.status, &body);
}

struct refusal refusal_by_rules(const struct refusal_rule *rules, size_t count,
                                const struct error *err, struct refusal otherwise)
{
    for (size_t i = 0; i < count; i++)
        if (rules[i].cause == err->code)
            return (struct refusal){rules[i].status, rules[i].code, err->text};
    return otherwise;
}

int native_check_fields(struct span object, const char *fields, struct error *err)
{
    if (json_type_of(object) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "must be an object with any of: %s", fields);
    for (struct span key, value; json_next_member(&object, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        if (!span_list_has(span_of(fields), ',', span_of(name)) || !strstr(fields, name))
            return error_set(err, EINVAL, "%.*s is not a field here; use %s", SPAN_FORMAT(key),
                             fields);
    }
    return 0;
}

int native_read_object(struct span body, const char *fields, struct span *object, struct error *err)
{
    struct json_fault fault;
    if (!json_check(body.size > 0 ? span_without_bom(body) : span_of("{}"), object, &fault))
        return error_set(err, EBADMSG, "the body is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    return native_check_fields(*object, fields, err);
}

static void get_health(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    bool healthy = engine_status_of(api->engine).healthy;
    buffer_printf(&body, "{\"status\":\"%s\"}", healthy ? "ok" : "unavailable");
    api_reply_json(request, healthy ? 200 : 503, &body);
}

static void get_openapi(UNUSED struct api *api, struct http_request *request)
{
    http_reply_constant(request, "application/json",
                        (struct span){(const char *)openapi_document, sizeof openapi_document});
}

static void write_templates(struct buffer *out, const struct catalog *catalog)
{
    buffer_add_text(out, ",\"templates\":[");
    for (size_t i = 0; catalog && i < CATALOG_SIZE; i++) {
        const struct catalog_entry *entry = &catalog->entries[i];
        json_write_separator(out);
        buffer_add_text(out, "{");
        json_write_text_member(out, "name", entry->kind->name);
        json_write_text_member(out, "state", template_state_name(entry->state));
        json_write_text_member(out, "fault", entry->fault.data);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
}

static void get_status(struct api *api, struct http_request *request)
{
    struct engine_status status = engine_status_of(api->engine);
    const struct key *key = api_key_of(request);
    bool sees_all = key_may(key, RIGHT_ADMIN);
    if (!sees_all) {
        status.running = (unsigned)key->used[TALLY_RUNS];
        status.queued = (unsigned)key->used[TALLY_QUEUED_RUNS];
    }
    struct buffer body = {0};
    buffer_printf(&body, "{\"healthy\":%s,\"running\":%u,\"queued\":%u,\"landlock_abi\":%d",
                  status.healthy ? "true" : "false", status.running, status.queued,
                  status.traits->landlock_abi);
    json_write_text_member(&body, "fault", status.healthy ? NULL : status.fault);
    json_write_text_member(&body, "version", HUTCH_VERSION);
    json_write_text_member(&body, "url", api->url);
    json_write_text_member(&body, "node_name", engine_directory(api->engine)->node_prefix.text);
    json_write_text_member(&body, "isolation", status.isolation);
    json_write_key(&body, "isolations");
    isolations_describe(status.isolations, &body);
    json_write_text_member(&body, "enforcement",
                           status.traits->enforcement[0] ? status.traits->enforcement : NULL);
    buffer_add_text(&body, ",\"interpreters\":{");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        json_write_text_member(&body, languages[language].name,
                               status.environment ? status.environment->interpreters[language]
                                                  : NULL);
    buffer_add_text(&body, "}");
    write_templates(&body, status.catalog);
    buffer_printf(&body,
                  ",\"concurrency\":%u,\"queue_size\":%u,\"pools\":", status.config->concurrency,
                  status.config->queue_size);
    if (sees_all)
        engine_describe_pools(api->engine, &body);
    else
        buffer_add_text(&body, "[]");
    json_write_key(&body, "network");
    policy_write_json(&body, status.config->network);
    limits_write_member(&body, "limits", &status.config->limits);
    limits_write_member(&body, "max_limits", &status.config->ceilings);
    buffer_add_text(&body, "}");
    api_reply_json(request, 200, &body);
}

static void get_activity(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    engine_describe_activity(api->engine, api_key_of(request), &body);
    api_reply_json(request, 200, &body);
}

const struct route native_routes[] = {
    {.method = "POST",
     .path = "/v1/run",
     .takes_body = true,
     .handle = native_post_run,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/v1/sandboxes/{id}/ports/{port}",
     .handle = ports_get_link,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/v1/status",
     .is_polled = true,
     .handle = get_status,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/v1/activity",
     .is_polled = true,
     .handle = get_activity,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/metrics",
     .access = ACCESS_ADMIN,
     .is_scraped = true,
     .is_polled = true,
     .handle = native_get_metrics,
     .refuse = native_refuse},
    {.method = "POST",
     .path = "/v1/doctor",
     .access = ACCESS_ADMIN,
     .handle = native_post_doctor,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/openapi.json",
     .access = ACCESS_PUBLIC,
     .handle = get_openapi,
     .refuse = native_refuse},
    {.method = "GET",
     .path = "/healthz",
     .access = ACCESS_PUBLIC,
     .any_host = true,
     .handle = get_health,
     .refuse = ragflow_refuse},
    {.method = "GET",
     .path = "/",
     .access = ACCESS_PUBLIC,
     .any_host = true,
     .handle = get_health,
     .refuse = ragflow_refuse},
    {0},
};
