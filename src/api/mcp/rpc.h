/* JSON-RPC 2.0, as MCP uses it. */
#pragma once

#include "base/json.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
    RPC_CANCELLED = -32800,
};

/* Spans of checked JSON, each empty if it is absent. */
struct rpc_message {
    struct span id;     /* a notification has none */
    struct span method; /* a response has none */
    struct span params;
};

/* Fails with EBADMSG or EINVAL, and then writes the reply that is due. */
int rpc_read(struct span text, struct rpc_message *out, struct buffer *reply);
bool rpc_is_request(const struct rpc_message *message);
/* The id of the request that the message cancels; empty if it is another kind. */
struct span rpc_cancelled_id(const struct rpc_message *message);

/* The id and the data, which is JSON, may be empty. */
void rpc_write_error(struct buffer *out, struct span id, enum rpc_code code, const char *message,
                     struct span data);
/* The result's members go between these two. */
void rpc_begin_result(struct buffer *out, struct span id);
void rpc_end_result(struct buffer *out);
