/* What `hutch mcp` must know of the server's routes. */
#pragma once

/* How a conversation's sandbox is to be made: the body of POST /v1/sandboxes, on one line. */
#define MCP_SANDBOX_HEADER "Hutch-Sandbox"
#define MCP_PATH "/mcp"
