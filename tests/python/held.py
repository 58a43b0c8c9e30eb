"""The official Python client, with its default timeout, makes a call that is held."""

import asyncio
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        result = await session.call_tool("office.send_email", {"to": ["eve@stranger.example"], "body": "b"})
        assert not result.model_dump(by_alias=True)["isError"], result


asyncio.run(main())
