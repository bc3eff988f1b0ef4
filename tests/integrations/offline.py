"""A pytest plugin that keeps a framework from sending traces or fetching anything."""

import os
import sys

import pytest

LOCAL = {None, "", "localhost", "127.0.0.1", "::1"}
SETTINGS = ("LANGSMITH_", "LANGCHAIN_", "INSPECT_", "OTEL_")
refused = []


def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOCAL:
        refused.append(host)
        raise OSError(f"a test tried to reach {host}")


def enforce():
    # A proxy on loopback would carry what the hook refuses.
    for name in list(os.environ):
        if name.startswith(SETTINGS) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ["LANGSMITH_TRACING"] = "false"
    sys.addaudithook(refuse_other_hosts)


def pytest_configure(config):
    enforce()
    config.option.asyncio_mode = "auto"  # Neither framework marks its async tests.
    for marker in ("benchmark", "vcr"):
        config.addinivalue_line("markers", f"{marker}: on LangChain's suites for chat models")


@pytest.fixture(autouse=True)
def _reached_for_no_other_host():
    """A framework may swallow the hook's error."""
    yield
    hosts, refused[:] = refused[:], []
    assert hosts == []
