#include "api/mcp/rpc.h"

#define MAX_ID_SIZE 1024

static const char *fault_of(struct span object, const struct rpc_message *message)
{
    enum json_type id_type = json_type_of(message->id);
    bool is_response = json_get(object, "result").size > 0 || json_get(object, "error").size > 0;
    if (json_type_of(object) == JSON_IS_ARRAY)
        return "batches are not taken; send each message by itself";
    if (!json_string_is(json_get(object, "jsonrpc"), "2.0"))
        return "a message must be an object with \"jsonrpc\": \"2.0\"";
    if (message->method.size == 0 && is_response)
        return NULL;
    if (json_type_of(message->method) != JSON_IS_STRING)
        return "method: must be a string";
    if (message->id.size > MAX_ID_SIZE ||
        (message->id.size > 0 && id_type != JSON_IS_STRING && id_type != JSON_IS_NUMBER))
        return "id: must be a number or a short string";
    return NULL;
}

int rpc_read(struct span text, struct rpc_message *out, struct buffer *reply)
{
    struct span object;
    struct json_fault syntax;
    struct error err;
    if (!json_check(span_without_bom(text), &object, &syntax)) {
        int result = error_set(&err, EBADMSG, "the message is not valid JSON at byte %zu: %s",
                               syntax.offset, syntax.reason);
        rpc_write_error(reply, (struct span){0}, RPC_PARSE_ERROR, err.text, (struct span){0});
        return result;
    }
    *out = (struct rpc_message){.id = json_get(object, "id"),
                                .method = json_get(object, "method"),
                                .params = json_get(object, "params")};
    const char *fault = fault_of(object, out);
    if (fault)
        rpc_write_error(reply, (struct span){0}, RPC_INVALID_REQUEST, fault, (struct span){0});
    return fault ? -EINVAL : 0;
}

bool rpc_is_request(const struct rpc_message *message)
{
    return message->id.size > 0 && message->method.size > 0;
}

struct span rpc_cancelled_id(const struct rpc_message *message)
{
    return json_string_is(message->method, "notifications/cancelled")
               ? json_get(message->params, "requestId")
               : (struct span){0};
}

static void begin_reply(struct buffer *out, struct span id)
{
    buffer_add_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    buffer_add_span(out, id.size > 0 ? id : span_of("null"));
}

void rpc_write_error(struct buffer *out, struct span id, enum rpc_code code, const char *message,
                     struct span data)
{
    begin_reply(out, id);
    buffer_printf(out, ",\"error\":{\"code\":%d", code);
    json_write_text_member(out, "message", message);
    if (data.size > 0) {
        json_write_key(out, "data");
        buffer_add_span(out, data);
    }
    buffer_add_text(out, "}}");
}

void rpc_begin_result(struct buffer *out, struct span id)
{
    begin_reply(out, id);
    /* Required since 2026-07-28, and ignored before. */
    buffer_add_text(out, ",\"result\":{\"resultType\":\"complete\"");
}

void rpc_end_result(struct buffer *out)
{
    buffer_add_text(out, "}}");
}
