#include "agent/model/forms.h"

#include <string.h>

const char *const model_api_paths[API_COUNT] = {"/v1/chat/completions", "/v1/responses",
                                                "/v1/messages"};

enum model_api model_api_at(struct span path)
{
    enum model_api api = 0;
    while (api < API_COUNT && !span_is(path, model_api_paths[api]))
        api++;
    return api;
}

int call_form_read(enum model_api api, struct buffer *body, struct call_form *out,
                   struct error *err)
{
    struct json_fault fault;
    struct span request;
    if (!json_check_part(span_without_bom(buffer_span(body)), &request, &fault))
        return error_set(err, EBADMSG, "the body is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    if (json_type_of(request) != JSON_IS_OBJECT)
        return error_set(err, EBADMSG, "the body must be a JSON object");
    if (memchr(request.data, '\n', request.size) || memchr(request.data, '\r', request.size)) {
        AUTO(buffer_drop) struct buffer original = buffer_take(body);
        json_write_compact(body, request);
        request = buffer_span(body);
    }
    *out = (struct call_form){.api = api, .request = request};
    for (struct span key, value; json_next_member(&request, &key, &value);) {
        if (json_string_is(key, "model"))
            out->model = json_type_of(value) == JSON_IS_STRING ? value : (struct span){0};
        else if (json_string_is(key, "stream"))
            out->streams = span_is(value, "true");
        else if (json_string_is(key, "stream_options"))
            out->wants_usage = span_is(json_get(value, "include_usage"), "true");
    }
    return 0;
}

static bool is_named(struct span key, const char *names)
{
    /* A guest's object may have millions of members. */
    if (!memchr(key.data, '\\', key.size))
        return span_list_has(span_of(names), ' ', (struct span){key.data + 1, key.size - 2});
    AUTO(buffer_drop) struct buffer name = {0};
    (void)json_read_string(key, &name);
    return span_list_has(span_of(names), ' ', buffer_span(&name));
}

void json_write_members_except(struct buffer *out, struct span object, const char *names)
{
    for (struct span rest = json_or_empty(object, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        if (is_named(key, names))
            continue;
        json_write_separator(out);
        buffer_add_span(out, key);
        buffer_add_text(out, ":");
        json_write_compact(out, value);
    }
}

void json_write_span_member(struct buffer *out, const char *name, struct span value)
{
    json_write_key(out, name);
    json_write_compact(out, value.size > 0 ? value : span_of("null"));
}

void response_write_reply(struct buffer *out, const struct wire_reader *request,
                          const struct call_form *form, struct span response)
{
    AUTO(buffer_drop) struct buffer events = {0};
    if (form->streams)
        response_write_events(&events, form, response);
    wire_write_reply(out, request,
                     (struct wire_reply){.status = 200,
                                         .type = form->streams ? "text/event-stream" : NULL,
                                         .body = form->streams ? buffer_span(&events) : response});
}

static uint64_t sum_of(struct span usage, const char *names)
{
    uint64_t sum = 0;
    double count = 0;
    for (struct span rest = json_or_empty(usage, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);)
        if (span_to_number(value, &count) && count > 0 && count < 1e12 && is_named(key, names))
            sum += (uint64_t)count;
    return sum;
}

struct token_counts usage_tokens(struct span usage)
{
    /* Some servers give both spellings. */
    return (struct token_counts){
        sum_of(usage, "prompt_tokens")
            ?: sum_of(usage, "input_tokens cache_creation_input_tokens cache_read_input_tokens"),
        sum_of(usage, "completion_tokens") ?: sum_of(usage, "output_tokens")};
}

static void write_model(struct buffer *out, struct span name)
{
    buffer_add_text(out, "{\"id\":");
    json_write_string(out, name);
    buffer_add_text(out, ",\"object\":\"model\",\"created\":0,\"owned_by\":\"hutch\"}");
}

enum model_api model_api_asked(const struct wire_reader *request)
{
    return span_is(buffer_span(&request->method), "POST")
               ? model_api_at(buffer_span(&request->path))
               : API_COUNT;
}

void write_lesser_reply(struct buffer *out, const struct wire_reader *request, const char *name)
{
    struct span path = buffer_span(&request->path);
    struct wire_reply reply = {.status = 200};
    AUTO(buffer_drop) struct buffer body = {0};
    if (wire_is(request, "GET", "/health")) {
        buffer_add_text(&body, "{\"status\":\"healthy\"}");
    } else if (wire_is(request, "GET", "/v1/models")) {
        buffer_add_text(&body, "{\"object\":\"list\",\"data\":[");
        write_model(&body, span_of(name));
        buffer_add_text(&body, "]}");
    } else if (span_is(buffer_span(&request->method), "GET") &&
               span_starts_with(path, "/v1/models/")) {
        write_model(&body, span_from(path, strlen("/v1/models/")));
    } else {
        reply.status = model_api_at(path) < API_COUNT ? 405 : 404;
        wire_write_fault_body(
            &body, (struct wire_fault){reply.status, "not_found",
                                       "there is no such route; POST to /v1/chat/completions, "
                                       "/v1/responses or /v1/messages, "
                                       "or GET /v1/models",
                                       true});
    }
    reply.body = buffer_span(&body);
    wire_write_reply(out, request, reply);
}
