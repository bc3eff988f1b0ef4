"""The SDK's own server on loopback, in each of its forms, and its client through a proxy."""

import socket
import threading
from contextlib import asynccontextmanager, contextmanager

import httpx2
import uvicorn
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from mcp.server.transport_security import TransportSecuritySettings

from tests.support.waiting import wait_for

HOST = "mcp.test"
TOOLS = ("search_docs", "get_page", "get_secret", "create_issue", "drop_table")
RULES = {"tools": ["search_*", "get_*"], "deny": ["get_secret"], "ask": ["create_issue"]}
SHOWN = ["search_docs", "get_page", "create_issue"]
_ANY_HOST = TransportSecuritySettings(enable_dns_rebinding_protection=False)


def tools_server(ran):
    """Each call is added to `ran`, as the tool's name and its text."""
    server = MCPServer("test", log_level="CRITICAL")

    def add(name):
        @server.tool(name=name)
        def tool(text: str = "") -> str:
            ran.append((name, text))
            return f"{name} ran"

    for name in TOOLS:
        add(name)
    server.resource("docs://readme", name="readme")(lambda: "read me")
    server.prompt(name="greet")(lambda: "hello")
    return server


@contextmanager
def serving(ca, ran, form):
    """Gives the port. `form` is "events" or "json" for streamable HTTP's answers, or "sse"."""
    server = tools_server(ran)
    if form == "sse":
        app = server.sse_app(transport_security=_ANY_HOST)
    else:
        app = server.streamable_http_app(json_response=form == "json", transport_security=_ANY_HOST)
    config = uvicorn.Config(
        app, ssl_certfile=ca.issue(HOST), log_config=None, timeout_graceful_shutdown=1
    )
    running = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: running.started)
        try:
            yield listener.getsockname()[1]
        finally:
            running.should_exit = True
            thread.join(30)


@asynccontextmanager
async def connected(proxy, url, mode="legacy"):
    def http(**options):
        return httpx2.AsyncClient(proxy=proxy.url, verify=proxy.context(), **options)

    async with http(timeout=60) as client:
        if url.endswith("/sse"):
            transport = sse_client(url, timeout=60, httpx_client_factory=http)
        else:
            transport = streamable_http_client(url, http_client=client)
        async with Client(transport, mode=mode, read_timeout_seconds=60, cache=None) as session:
            yield session
