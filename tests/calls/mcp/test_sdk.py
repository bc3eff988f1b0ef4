"""The SDK's client and server, with the real gateway between them."""

from contextlib import ExitStack

import pytest
from mcp import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from tests.calls.mcp.servers import HOST, RULES, SHOWN, connected, serving
from tests.leaks.shapes import EXAMPLES

pytestmark = pytest.mark.asyncio
FORMS = ("events", "json", "sse")
WAYS = [(form, version) for form in FORMS for version in HANDSHAKE_PROTOCOL_VERSIONS]
WAYS += [(form, version) for form in FORMS[:2] for version in MODERN_PROTOCOL_VERSIONS]


@pytest.fixture(scope="module")
def ran():
    return []


@pytest.fixture(scope="module")
def ports(ca, ran):
    with ExitStack() as stack:
        yield {form: stack.enter_context(serving(ca, ran, form)) for form in FORMS}


@pytest.fixture(scope="module")
def gateway(shared_proxy, ports):
    rules = [{"host": HOST, "port": port, "mcp": RULES} for port in ports.values()]
    return shared_proxy({"allow": [rule | {"max_upload": "1MB"} for rule in rules]})


def url_of(ports, form):
    return f"https://{HOST}:{ports[form]}/{'sse' if form == 'sse' else 'mcp'}"


@pytest.fixture
def connect(gateway, ports, ran, monkeypatch):
    def connect(form, version=HANDSHAKE_PROTOCOL_VERSIONS[-1]):
        ran.clear()
        if version in MODERN_PROTOCOL_VERSIONS:
            return connected(gateway, url_of(ports, form), "auto")
        monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", version)
        return connected(gateway, url_of(ports, form))

    return connect


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.parametrize(("form", "version"), WAYS)
async def test_refused_tools_are_hidden_and_their_calls_explained(connect, ran, form, version):
    async with connect(form, version) as client:
        assert client.protocol_version == version
        assert [tool.name for tool in (await client.list_tools()).tools] == SHOWN
        assert "get_secret is denied by" in await refusal(client, "get_secret")
        assert "tools: [search_*, get_*, drop_table]" in await refusal(client, "drop_table")
        assert "Nobody was there to ask" in await refusal(client, "create_issue")
        secret = EXAMPLES["github-token"]
        said = await refusal(client, "search_docs", text=secret)
        assert "(leak)" in said
        assert secret not in said
        assert "(budget-exceeded)" in await refusal(client, "get_page", text="word " * 220_000)
        result = await client.call_tool("search_docs", {"text": "tea"})
        assert (result.is_error, result.content[0].text) == (False, "search_docs ran")
    assert ran == [("search_docs", "tea")]


@pytest.mark.parametrize("form", FORMS)
async def test_resources_and_prompts_pass_unless_they_leak(connect, gateway, form):
    async with connect(form) as client:
        with pytest.raises(MCPError, match=r"Egress refused this call \(leak\)"):
            await client.read_resource(f"docs://x/{EXAMPLES['github-token']}")
        assert (await client.read_resource("docs://readme")).contents[0].text == "read me"
        assert (await client.get_prompt("greet")).messages[0].content.text == "hello"
    assert gateway.records("request", call={"api": "mcp", "operation": "prompts/get"})


async def test_without_the_key_the_server_runs_every_tool(proxy, ports, ran):
    ran.clear()
    plain = proxy({"allow": [f"{HOST}:{ports['sse']}"]})
    async with connected(plain, url_of(ports, "sse")) as client:
        await client.call_tool("get_secret", {})
    assert ran == [("get_secret", "")]
