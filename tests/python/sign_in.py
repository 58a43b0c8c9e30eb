"""The official Python client: it registers, signs in, and creates four subjects for each line of stdin.

Usage: python3 sign_in.py URL REVISION
"""

import sys

import anyio
import httpx2
import mcp.client.session
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

CALLBACK = "http://127.0.0.1/callback"


class Browser:
    """Follows the sign-in's redirects, short of the callback, and keeps what the client learns."""

    tokens = client_info = answer = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client_info

    async def set_client_info(self, client_info):
        self.client_info = client_info

    async def follow(self, start):
        url = httpx2.URL(start)
        async with httpx2.AsyncClient(trust_env=False) as browser:
            while not str(url).startswith(CALLBACK):
                url = url.join((await browser.get(url)).headers["location"])
        self.answer = AuthorizationCodeResult(**url.params)

    async def come_back(self):
        return self.answer


async def main(url, revision):
    has_sessions = revision < "2026"
    if has_sessions:
        # The client has no setting for an older revision.
        mcp.client.session.LATEST_HANDSHAKE_VERSION = revision
    browser = Browser()
    metadata = OAuthClientMetadata(redirect_uris=[CALLBACK], token_endpoint_auth_method="none")
    auth = OAuthClientProvider(url, metadata, browser, browser.follow, browser.come_back)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode="legacy" if has_sessions else "auto") as client,
    ):
        assert client.protocol_version == revision
        while title := (await anyio.to_thread.run_sync(sys.stdin.readline)).strip():
            assert len((await client.list_tools()).tools) == 29
            for _ in range(4):
                created = await client.call_tool("animus.subject.create", {"title": title})
                assert created.structured_content["result"]["result"]["title"] == title
            print("done", flush=True)


anyio.run(main, *sys.argv[1:])
