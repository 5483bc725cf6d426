"""Lends the official MCP client to the tests, which run in another virtual environment.

Each line of stdin is [OPERATION, ARGUMENTS], and is answered with one line of JSON.
"""

import contextlib
import json
import sys

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Driver:
    def __init__(self):
        self.stack = contextlib.AsyncExitStack()

    async def connect(self, mode, url=None, headers=None, **command):
        if url:
            http = httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False)
            await self.stack.enter_async_context(http)
            server = streamable_http_client(url, http_client=http)
        else:
            server = StdioServerParameters(**command)
        self.client = await self.stack.enter_async_context(Client(server, mode=mode))
        return {
            "version": self.client.protocol_version,
            "name": self.client.server_info.name,
            "instructions": self.client.instructions,
        }

    async def close(self):
        await self.stack.aclose()

    async def tools(self):
        return plain(await self.client.list_tools())["tools"]

    async def call(self, tool, arguments, patience_s=None):
        with anyio.move_on_after(patience_s):
            return plain(await self.client.call_tool(tool, arguments))
        return None


async def main():
    driver = Driver()
    while line := await anyio.to_thread.run_sync(sys.stdin.readline):
        operation, arguments = json.loads(line)
        try:
            reply = await getattr(driver, operation)(**arguments)
        except MCPError as error:
            reply = {"error": plain(error.error)}
        print(json.dumps(reply), flush=True)
    await driver.close()


anyio.run(main)
