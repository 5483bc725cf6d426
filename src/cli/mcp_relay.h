/* Carries MCP between stdio and a server's /mcp/NAME. */
#pragma once

#include "cli/settings.h"

struct mcp_target {
    const struct settings *settings;
    const char *path;
    const char *header; /* a whole line, with the sandbox's options */
};

/* Whether the server is there and takes the options. Fails as remote_call does. */
int mcp_relay_check(const struct mcp_target *target, struct error *err);
/* Until stdin has ended and its calls are answered, or a signal comes. Then deletes the sandbox. */
void mcp_relay(const struct mcp_target *target);
