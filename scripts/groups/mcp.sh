# shellcheck shell=bash
# The official MCP client.

mcp_needs() {
    :
}

mcp_install() {
    install_python_client mcp
}
