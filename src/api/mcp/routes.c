/* MCP's streamable HTTP: /mcp, with a sandbox for each session, and /mcp/{name}. */
#include <stdlib.h>

#include "api/api.h"
#include "api/event_stream.h"
#include "api/mcp/mcp.h"
#include "api/mcp/methods.h"
#include "api/mcp/tools.h"
#include "api/native/box_call.h"
#include "base/memory.h"
#include "engine/directory.h"

#define SESSION_HEADER "Mcp-Session-Id"

/* A held request: a tool's call, or the end of a session. */
struct exchange {
    struct http_request *request;
    struct tool_call call;
    struct box_task *deletion;
    struct event_stream stream;
    struct buffer last_event;
};

static void reply_error(struct http_request *request, unsigned status, struct span id,
                        enum rpc_code code, const char *message)
{
    struct buffer body = {0};
    rpc_write_error(&body, id, code, message, (struct span){0});
    api_reply_json(request, status, &body);
}

static void refuse(struct http_request *request, struct refusal refusal)
{
    reply_error(request, refusal.status, (struct span){0}, RPC_INVALID_REQUEST, refusal.message);
}

static void refuse_for(struct http_request *request, struct span id, const struct error *err)
{
    unsigned status = err->code == ENOENT ? 404 : err->code == EBUSY ? 503 : 400;
    reply_error(request, status, id, status == 503 ? RPC_INTERNAL_ERROR : RPC_INVALID_REQUEST,
                err->text);
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    tool_call_drop(&exchange->call);
    box_task_drop(&exchange->deletion);
    event_stream_drop(&exchange->stream);
    buffer_drop(&exchange->last_event);
    free(exchange);
}

static struct exchange *hold(struct http_request *request)
{
    struct exchange *exchange = NEW(struct exchange);
    exchange->request = request;
    http_hold(request, on_finished, exchange);
    return exchange;
}

static bool produce(void *context, struct buffer *out)
{
    struct exchange *exchange = context;
    buffer_add_span(out, buffer_span(&exchange->last_event));
    return exchange->last_event.size == 0;
}

/* The reply is plain JSON, unless the call took so long that heartbeats have begun. */
static void on_call_done(void *context)
{
    struct exchange *exchange = context;
    struct tool_call *call = &exchange->call;
    AUTO(buffer_drop) struct buffer body = {0};
    if (call->is_cancelled) {
        rpc_write_error(&body, buffer_span(&call->id), RPC_CANCELLED, "the call was cancelled",
                        (struct span){0});
    } else {
        rpc_begin_result(&body, buffer_span(&call->id));
        content_write(&body, &call->content);
        rpc_end_result(&body);
    }
    content_drop(&call->content);
    if (exchange->stream.begun) {
        buffer_printf(&exchange->last_event, "event: message\ndata: %s\n\n", body.data);
        http_charge(exchange->request, 2 * body.size);
        event_stream_stir(&exchange->stream);
    } else {
        event_stream_drop(&exchange->stream);
        api_reply_json(exchange->request, 200, &body);
    }
}

/* Models often spell an argument that they leave out as null. */
static void copy_arguments(struct span given, struct buffer *out)
{
    buffer_add_text(out, "{");
    for (struct span rest = json_or_empty(given, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        if (json_type_of(value) == JSON_IS_NULL)
            continue;
        json_write_separator(out);
        buffer_add_span(out, key);
        buffer_add_text(out, ":");
        buffer_add_span(out, value);
    }
    buffer_add_text(out, "}");
}

static void call_tool(struct api *api, struct http_request *request,
                      const struct rpc_message *message, struct conversation *conversation,
                      struct box_request *wishes)
{
    const struct tool *tool = NULL;
    struct error err;
    if (tool_find(json_get(message->params, "name"), &tool, &err) < 0) {
        reply_error(request, 200, message->id, RPC_INVALID_PARAMS, err.text);
        return;
    }
    struct exchange *exchange = hold(request);
    struct tool_call *call = &exchange->call;
    *call = (struct tool_call){
        .tool = tool, .wishes = *wishes, .done = on_call_done, .context = exchange};
    *wishes = (struct box_request){0};
    buffer_add_span(&call->id, message->id);
    copy_arguments(json_get(message->params, "arguments"), &call->arguments);
    http_charge(request, call->arguments.size);
    if (tool_check_arguments(tool, buffer_span(&call->arguments), &err) < 0 ||
        tool_call_submit(call, conversation, &err) < 0) {
        /* As a result, which the model reads and can act on. */
        buffer_add_text(&call->content.text, err.text);
        call->content.is_error = true;
        on_call_done(exchange);
    } else if (event_stream_is_wanted(request)) {
        event_stream_open(&exchange->stream, api->loop, request, produce, exchange);
    }
}

static bool contradicts(const struct http_request *request, const char *header, struct span string)
{
    struct span value = http_header(request, header);
    return value.data && !json_string_is(string, value.data);
}

/* Returns false once it has refused the request. */
static bool check_version(struct http_request *request, const struct rpc_message *message,
                          bool is_named)
{
    struct span named = mcp_version_named_in(message);
    AUTO(string_drop) char *text = json_copy_string(named);
    struct span version = text ? span_of(text) : http_header(request, "MCP-Protocol-Version");
    if (text && (contradicts(request, "MCP-Protocol-Version", named) ||
                 contradicts(request, "Mcp-Method", message->method) ||
                 contradicts(request, "Mcp-Name", json_get(message->params, "name")))) {
        reply_error(request, 400, message->id, RPC_HEADER_MISMATCH,
                    "MCP-Protocol-Version, Mcp-Method and Mcp-Name must agree with the body");
        return false;
    }
    if (!version.data || mcp_is_handshake_version(version) ||
        json_string_is(message->method, "initialize") ||
        (span_is(version, SESSIONLESS_VERSION) &&
         (is_named || json_string_is(message->method, "server/discover"))))
        return true;
    struct buffer body = {0};
    mcp_write_version_refusal(&body, message->id, version, is_named);
    api_reply_json(request, 400, &body);
    return false;
}

static int find_conversation(struct api *api, const struct http_request *request,
                             struct conversation **out, struct error *err)
{
    struct span name = api_path_value(request, "name");
    struct span session = http_header(request, SESSION_HEADER);
    if (!name.data && !session.data)
        return error_set(err, EINVAL,
                         SESSION_HEADER " is missing; send initialize first, or use /mcp/NAME");
    return conversation_open(api->conversations, api_key_of(request), name.data ? name : session,
                             name.data, out, err);
}

/* Sets *out unless the message comes before any session. */
static int join_conversation(struct api *api, struct http_request *request,
                             const struct rpc_message *message, struct conversation **out,
                             struct error *err)
{
    bool is_named = api_path_value(request, "name").data;
    if (!is_named && json_string_is(message->method, "server/discover"))
        return 0;
    if (is_named || !json_string_is(message->method, "initialize"))
        return find_conversation(api, request, out, err);
    struct id session = id_generate(&engine_directory(api->engine)->node_prefix);
    if (conversation_open(api->conversations, api_key_of(request), span_of(session.text), true, out,
                          err) < 0)
        return error_result(err);
    http_add_header(request, SESSION_HEADER, session.text);
    return 0;
}

static void post_message(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer body = {0};
    AUTO(box_request_drop) struct box_request wishes = {0};
    struct rpc_message message;
    struct conversation *conversation = NULL;
    struct error err;
    bool is_named = api_path_value(request, "name").data;
    if (rpc_read(http_body(request), &message, &body) < 0) {
        api_reply_json(request, 400, &body);
        return;
    }
    if (!check_version(request, &message, is_named))
        return;
    if (conversation_read_wishes(api->engine, http_header(request, MCP_SANDBOX_HEADER), &wishes,
                                 &err) < 0) {
        (void)error_context(&err, "the sandbox's options");
        reply_error(request, 400, message.id, RPC_INVALID_REQUEST, err.text);
    } else if (join_conversation(api, request, &message, &conversation, &err) < 0) {
        refuse_for(request, message.id, &err);
    } else if (!rpc_is_request(&message)) {
        if (rpc_cancelled_id(&message).size > 0)
            conversation_cancel(conversation, rpc_cancelled_id(&message));
        http_reply(request, 202, "text/plain", &body);
    } else if (json_string_is(message.method, "tools/call")) {
        call_tool(api, request, &message, conversation, &wishes);
    } else if (mcp_answer(&message, &wishes, is_named, &body)) {
        api_reply_json(request, 200, &body);
    } else {
        /* Where there are sessions, 404 would say that this one has ended. */
        reply_error(request, mcp_version_named_in(&message).size > 0 ? 404 : 200, message.id,
                    RPC_METHOD_NOT_FOUND, "there is no such method; this server has only tools");
    }
}

static void on_deleted(void *context, const struct error *failure, UNUSED struct span json)
{
    struct exchange *exchange = context;
    exchange->deletion = NULL;
    if (failure)
        reply_error(exchange->request, 500, (struct span){0}, RPC_INTERNAL_ERROR, failure->text);
    else
        box_reply_empty(exchange->request);
}

static void end_session(struct api *api, struct http_request *request)
{
    struct conversation *conversation = NULL;
    struct error err;
    if (find_conversation(api, request, &conversation, &err) < 0) {
        refuse_for(request, (struct span){0}, &err);
        return;
    }
    struct box *box = conversation_end(conversation);
    if (!box) {
        box_reply_empty(request);
        return;
    }
    struct exchange *exchange = hold(request);
    exchange->deletion =
        box_act(box, BOX_DELETE, (struct box_task_events){.done = on_deleted, .context = exchange});
}

const struct route mcp_routes[] = {
    {.method = "POST",
     .path = MCP_PATH,
     .takes_body = true,
     .handle = post_message,
     .refuse = refuse},
    {.method = "DELETE", .path = MCP_PATH, .handle = end_session, .refuse = refuse},
    {.method = "POST",
     .path = MCP_PATH "/{name}",
     .takes_body = true,
     .handle = post_message,
     .refuse = refuse},
    {.method = "DELETE", .path = MCP_PATH "/{name}", .handle = end_session, .refuse = refuse},
    {0},
};
