#include "api/rock/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/callers.h"
#include "api/monitor.h"
#include "base/memory.h"

static void reply(struct http_request *request, unsigned status, const char *message,
                  const char *detail, struct span result)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "status", detail ? "Failed" : "Success");
    json_write_text_member(&body, "message", message);
    json_write_text_member(&body, "error", detail);
    json_write_key(&body, "result");
    buffer_add_span(&body, result);
    buffer_add_text(&body, "}");
    api_reply_json(request, status, &body);
}

void rock_refuse(struct http_request *request, struct refusal refusal)
{
    if (span_is(span_of(refusal.code), "not_found"))
        refusal.message = "Hutch does not have this route of ROCK's; docs/rock.md lists its routes";
    reply(request, refusal.status, refusal.code, refusal.message, span_of("null"));
}

bool rock_admit(struct api *api, struct http_request *request)
{
    struct span deprecated = span_trim(http_header(request, "XRL-Authorization"));
    if (api_accept_key(api, request, api_bearer(request)) ||
        api_accept_key(api, request, span_trim(http_header(request, "X-API-Key"))) ||
        (span_starts_with(deprecated, "Bearer ") &&
         api_accept_key(api, request, span_from(deprecated, strlen("Bearer ")))))
        return true;
    rock_refuse(request, (struct refusal){401, "unauthorized",
                                          "the API key is missing or wrong; give SandboxConfig "
                                          "extra_headers={\"Authorization\": \"Bearer KEY\"}"});
    return false;
}

static void on_finished(void *context)
{
    struct rock_call *call = context;
    if (call->release)
        call->release(call);
    box_leave(&call->visit);
    fields_drop(&call->fields);
    free(call);
}

void *rock_call_hold(struct api *api, struct http_request *request, size_t record_size,
                     void (*release)(struct rock_call *call))
{
    struct rock_call *call = memory_zeroed(record_size);
    *call = (struct rock_call){.api = api, .request = request, .release = release};
    http_hold(request, on_finished, call);
    return call;
}

void *rock_call_open(struct api *api, struct http_request *request, size_t record_size,
                     void (*release)(struct rock_call *call))
{
    struct rock_call *call = rock_call_hold(api, request, record_size, release);
    call->fields = fields_open(http_body(request));
    call->id = fields_string(&call->fields, "sandbox_id", REQUIRED);
    return call;
}

bool rock_check_fields(struct rock_call *call)
{
    if (!call->fields.faulty)
        return true;
    reply(call->request, 200, "invalid parameter", fields_describe_fault(&call->fields),
          span_of("null"));
    return false;
}

int rock_find(const struct rock_call *call, const char *id, struct box **out, struct error *err)
{
    struct boxes *boxes = engine_boxes(call->api->engine);
    const struct key *key = api_key_of(call->request);
    if (boxes_find(boxes, key, span_of(id), out, err) < 0)
        for (*out = NULL; *id && (*out = boxes_next(boxes, key, *out));)
            if (span_is(span_of(box_label(*out, "rock.id")), id))
                break;
    if (!*out)
        return error_set(err, ENOENT, "Sandbox %.128s not found", id);
    http_note(call->request, NOTE_SANDBOX, box_id(*out));
    return 0;
}

struct box *rock_enter(struct rock_call *call)
{
    struct box *box = NULL;
    struct error err;
    if (!rock_check_fields(call))
        return NULL;
    if (rock_find(call, call->id, &box, &err) == 0 && box_enter(box, &call->visit, &err) == 0)
        return box;
    rock_fail_for(call, &err);
    return NULL;
}

void rock_read_variables(struct fields *fields, struct buffer *out)
{
    AUTO(run_request_drop) struct run_request holder = {0};
    struct span rest = fields_get(fields, "env", JSON_IS_OBJECT, OPTIONAL);
    for (struct span key, value;
         !fields->faulty && rest.size > 0 && json_next_member(&rest, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        AUTO(string_drop) char *text = json_copy_string(value);
        struct error err;
        if (!text)
            fields_reject(fields, "env", "%.*s must be a string without NUL", SPAN_FORMAT(key));
        else if (run_request_add_variable(&holder, span_of(name), span_of(text), &err) < 0)
            fields_reject(fields, "env", "%s", err.text);
    }
    buffer_add_span(out, buffer_span(&holder.variables));
}

void rock_succeed(struct rock_call *call, struct span result)
{
    reply(call->request, 200, NULL, NULL, result);
}

/* The SDK shows the message alone in some places, so that has the detail too. */
void rock_fail_with_result(struct rock_call *call, const char *detail, struct span result)
{
    reply(call->request, 200, strlen(detail) < KIB ? detail : NULL, detail, result);
}

void rock_fail(struct rock_call *call, enum rock_code code, const char *format, ...)
{
    char detail[KIB];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    AUTO(buffer_drop) struct buffer result = {0};
    buffer_printf(&result, "{\"code\":%d,\"exit_code\":null", code);
    json_write_text_member(&result, "failure_reason", detail);
    buffer_add_text(&result, "}");
    rock_fail_with_result(call, detail, code ? buffer_span(&result) : span_of("null"));
}

void rock_fail_for(struct rock_call *call, const struct error *err)
{
    bool is_clients = err->code == EINVAL || err->code == ENOENT || err->code == E2BIG ||
                      err->code == EHOSTDOWN || err->code == OVER_QUOTA;
    rock_fail(call, is_clients ? ROCK_BAD_REQUEST : ROCK_SERVER_ERROR, "%s", err->text);
}

static uint64_t *slot_of(const struct rock_call *call, const char *fact, uint64_t *hash)
{
    AUTO(string_drop)
    char *text = string_format("%s %s %s", api_key_of(call->request)->name, fact, call->id);
    struct rock_state *state = &call->api->rock;
    *hash = span_hash(span_of(text));
    return &state->recent[*hash % COUNT(state->recent)];
}

void rock_remember(const struct rock_call *call, const char *fact)
{
    uint64_t hash = 0;
    uint64_t *slot = slot_of(call, fact, &hash);
    *slot = hash;
}

bool rock_recalls(const struct rock_call *call, const char *fact)
{
    uint64_t hash = 0;
    const uint64_t *slot = slot_of(call, fact, &hash);
    return *slot == hash;
}
