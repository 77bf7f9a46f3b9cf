"""The official MCP client, as an agent would use it."""

import asyncio
import json

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client


class Agent:
    def __init__(self, person):
        self.person = person

    def talk(self, ask):
        async def run():
            headers = {"authorization": f"Bearer {self.person.key}"}
            async with (
                httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
                mcp.Client(streamable_http_client(f"{self.person.server.url}/mcp", http_client=http)) as client,
            ):
                return await ask(client)

        return asyncio.run(run())

    def tools(self):
        return {tool.name: tool for tool in self.talk(lambda client: client.list_tools()).tools}

    def call(self, tool, /, *, fails=False, **arguments):
        result = self.talk(lambda client: client.call_tool(tool, arguments))
        assert result.is_error == fails, result.content
        return result.content

    def text(self, tool, /, **arguments):
        return self.call(tool, **arguments)[-1].text

    def error(self, tool, /, **arguments):
        return self.text(tool, fails=True, **arguments)

    def rows(self, tool, /, **arguments):
        return [json.loads(line) for line in self.text(tool, **arguments).split("\n") if line.startswith("{")]
