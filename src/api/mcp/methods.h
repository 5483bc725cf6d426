/* MCP's versions, and the methods that are answered at once. */
#pragma once

#include "api/mcp/rpc.h"
#include "engine/box.h"

/* It has no handshake and no sessions: each request names the version. */
#define SESSIONLESS_VERSION "2026-07-28"

/* The JSON string with which a request names its version; empty in the earlier ones. */
struct span mcp_version_named_in(const struct rpc_message *message);
bool mcp_is_handshake_version(struct span version);

/* Without sessions, only a named sandbox keeps its state, so only there is that version offered. */
void mcp_write_version_refusal(struct buffer *out, struct span id, struct span version,
                               bool is_named);

/* Writes the reply. False, with nothing written, for any other method. */
bool mcp_answer(const struct rpc_message *message, const struct box_request *wishes, bool is_named,
                struct buffer *out);
