#include "api/mcp/methods.h"

#include "api/mcp/tools.h"
#include "build_info.h"

#define SERVER_INFO "{\"name\":\"hutch\",\"title\":\"Hutch\",\"version\":\"" HUTCH_VERSION "\"}"
#define CACHE_HINTS ",\"ttlMs\":300000,\"cacheScope\":\"private\""

/* The newest first. */
static const char *const handshake_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                 "2024-11-05"};

struct span mcp_version_named_in(const struct rpc_message *message)
{
    return json_get(json_get(message->params, "_meta"), "io.modelcontextprotocol/protocolVersion");
}

bool mcp_is_handshake_version(struct span version)
{
    for (size_t i = 0; i < COUNT(handshake_versions); i++)
        if (span_is(version, handshake_versions[i]))
            return true;
    return false;
}

static void write_versions(struct buffer *out, const char *name, bool is_named)
{
    AUTO(buffer_drop) struct buffer list = {0};
    if (is_named)
        buffer_add_entry(&list, SESSIONLESS_VERSION);
    for (size_t i = 0; i < COUNT(handshake_versions); i++)
        buffer_add_entry(&list, handshake_versions[i]);
    json_write_entries_member(out, name, buffer_span(&list));
}

void mcp_write_version_refusal(struct buffer *out, struct span id, struct span version,
                               bool is_named)
{
    AUTO(buffer_drop) struct buffer data = {0};
    buffer_add_text(&data, "{\"requested\":");
    json_write_string(&data, version);
    write_versions(&data, "supported", is_named);
    buffer_add_text(&data, "}");
    rpc_write_error(out, id, RPC_UNSUPPORTED_VERSION,
                    span_is(version, SESSIONLESS_VERSION)
                        ? "this version has no sessions, so the URL must name the sandbox: use "
                          "/mcp/NAME, or send initialize"
                        : "this version of the protocol is unknown; use one that is supported",
                    buffer_span(&data));
}

static void write_introduction(struct buffer *out, const struct box_request *wishes)
{
    const struct network_policy *network = wishes->run.narrowed ?: wishes->run.allowed;
    AUTO(buffer_drop) struct buffer text = {0};
    buffer_add_text(&text, "These tools work in one Linux sandbox, apart from the user's computer. "
                           "Its files are shared by all of them, and last until reset. ");
    if (policy_is_off(network)) {
        buffer_add_text(&text, "It has no network, so no packages can be installed.");
    } else {
        buffer_add_text(&text, "Its network reaches: ");
        policy_write(&text, network);
        buffer_add_text(&text, ".");
    }
    for (struct span rest = buffer_span(&wishes->mounts), entry; span_split(&rest, '\0', &entry);) {
        struct host_mount mount;
        if (host_mount_read(entry, &mount))
            buffer_printf(&text, " %.*s is a folder of the user's own, %s.", (int)mount.path.size,
                          mount.path.data, mount.writable ? "where changes are real" : "read-only");
    }
    buffer_add_text(out, ",\"capabilities\":{\"tools\":{}}");
    json_write_text_member(out, "instructions", text.data);
}

static const char *agree_on_version(struct span offered)
{
    for (size_t i = 0; i < COUNT(handshake_versions); i++)
        if (json_string_is(offered, handshake_versions[i]))
            return handshake_versions[i];
    return handshake_versions[0];
}

bool mcp_answer(const struct rpc_message *message, const struct box_request *wishes, bool is_named,
                struct buffer *out)
{
    size_t size_before = out->size;
    if (json_string_is(message->method, "ping")) {
        /* Some clients refuse any member in this result. */
        buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"result\":{}}", (int)message->id.size,
                      message->id.data);
        return true;
    }
    rpc_begin_result(out, message->id);
    if (json_string_is(message->method, "initialize")) {
        json_write_text_member(out, "protocolVersion",
                               agree_on_version(json_get(message->params, "protocolVersion")));
        buffer_add_text(out, ",\"serverInfo\":" SERVER_INFO);
        write_introduction(out, wishes);
    } else if (json_string_is(message->method, "server/discover")) {
        write_versions(out, "supportedVersions", is_named);
        buffer_add_text(out, CACHE_HINTS
                        ",\"_meta\":{\"io.modelcontextprotocol/serverInfo\":" SERVER_INFO "}");
        write_introduction(out, wishes);
    } else if (json_string_is(message->method, "tools/list")) {
        buffer_add_text(out, CACHE_HINTS ",\"tools\":");
        tools_write(out);
    } else {
        buffer_truncate(out, size_before);
        return false;
    }
    rpc_end_result(out);
    return true;
}
