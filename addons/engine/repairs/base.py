"""What the HTTP/1 and HTTP/2 layers share: their context, and a command that they lack."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

from mitmproxy.connection import Client, ConnectionState
from mitmproxy.http import MessageData
from mitmproxy.options import Options
from mitmproxy.proxy.commands import Command
from mitmproxy.proxy.context import Context

from egress.policy.decision import Reason


@dataclass
class UnreadableMessage(Command):
    """The client sent something that is no request. The connection is closed after this."""

    message: str
    payload: bytes = b""
    reason: Reason = Reason.MALFORMED_REQUEST


# All that the layers read. No option comes from a user, a file or the environment.
_OPTIONS = SimpleNamespace(
    # A field that h2 rejects ends the connection unexplained; the gateway refuses it with a reason.
    validate_inbound_headers=False,
    normalize_outbound_headers=True,
    http2_ping_keepalive=0,
)

# A debugging aid that checks each field's type by reflection, at a fifth of a request's cost.
MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]


def new_context() -> Context:
    """The layers never dial, so they are told no address."""
    client = Client(peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN)
    context = Context(client, cast(Options, _OPTIONS))
    context.server.state = ConnectionState.OPEN
    return context
