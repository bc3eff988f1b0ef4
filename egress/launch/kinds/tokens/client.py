"""The host's requests to a token server or a collector. They leave as the policy's `upstream` says.

They are not the workload's, so no rule applies to them, and they open nothing to it. A ceiling
still says where `upstream` may lead them.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import Mapping
from functools import cached_property

import h11

from egress.ceilings.bound import Bound
from egress.credentials.secret import Secret
from egress.gateway.resolver import look_up
from egress.gateway.vetting import proxy_for, vet_pin, vet_proxy
from egress.gateway.wire import UpstreamFailure
from egress.launch.kinds.tokens.answers import Answer, TokenError
from egress.policy.addresses import is_forbidden
from egress.policy.decision import Decision, Refused
from egress.policy.hosts import bracketed, is_address
from egress.policy.model import Host, Policy, UpstreamProxy
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.policy.units import exact_size
from egress.version import __version__

MAX_ANSWER_BYTES = 2**20
MAX_ANSWER_SECONDS = 20
"""For a whole request, so that an answer that trickles in holds nothing up either."""
CONNECT_SECONDS = 5
"""For each of a host's addresses but the last."""

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class HostClient:
    def __init__(self, policy: Policy, trusted_pem: str, secrets: Mapping[str, Secret]) -> None:
        self._upstream = policy.upstream
        self._bounds = [Bound(ceiling, policy) for ceiling in policy.ceilings]
        self._trusted_pem = trusted_pem
        self._secrets = secrets

    def ask(self, method: str, url: str, headers: Mapping[str, str], body: bytes = b"") -> Answer:
        """Raises TokenError. A redirect is an answer like any other, and is never followed."""
        return asyncio.run(self._ask(request_for(method, url), headers, body))

    async def _ask(self, request: Request, headers: Mapping[str, str], body: bytes) -> Answer:
        fields = {
            "Host": request.authority,
            "User-Agent": f"egress/{__version__}",
            "Accept": "application/json",
            "Connection": "close",
            **({"Content-Length": str(len(body))} if body else {}),
            **headers,
        }
        head = h11.Request(method=request.method, target=request.target, headers=[*fields.items()])
        try:
            async with asyncio.timeout(MAX_ANSWER_SECONDS):
                return await self._exchange(request, head, body)
        except Refused as refused:
            raise TokenError(refused.decision.message.rstrip(".")) from None
        except TimeoutError:
            raise TokenError(f"it did not answer within {MAX_ANSWER_SECONDS} s") from None
        except ssl.SSLCertVerificationError as error:
            raise TokenError(
                f"a certificate is not trusted ({error.verify_message}). "
                "If it is from your own CA, name that in upstream.ca"
            ) from None
        except ssl.SSLError as error:
            cause = f"TLS failed ({error.reason})"
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else "it was closed"
            cause = f"the connection failed ({why})"
        except h11.RemoteProtocolError:
            cause = "its answer was broken off, or is not HTTP"
        except UpstreamFailure as error:
            cause = str(error)
        raise TokenError(cause, may_pass=True)

    async def _exchange(self, request: Request, head: h11.Request, body: bytes) -> Answer:
        host, proxy = request.host, proxy_for(request.host, self._upstream)
        addresses = await self._addresses(proxy.host if proxy else host)
        detours = Decision(ceilings=tuple(bound.detours(host) for bound in self._bounds))
        for address in addresses:
            if proxy:
                vet_proxy(detours, address)
            else:
                vet_pin(detours, host, address)
        stream = await _dial(addresses, proxy.port if proxy else request.port)
        try:
            if proxy:
                await self._tunnel(stream, proxy, f"{bracketed(host)}:{request.port}")
            if request.tls:
                await stream[1].start_tls(self._context, server_hostname=host)
            return await _answer(stream, head, body)
        finally:
            stream[1].transport.abort()

    async def _addresses(self, host: Host) -> list[str]:
        fixed = self._upstream.hosts.get(host) or (host if is_address(host) else None)
        return allowed_addresses(host, [fixed] if fixed else await look_up(host))

    async def _tunnel(self, stream: _Stream, proxy: UpstreamProxy, to: str) -> None:
        if proxy.tls:
            await stream[1].start_tls(self._context, server_hostname=proxy.host)
        headers = [(b"Host", to.encode())]
        if proxy.credential:
            login = base64.b64encode(self._secrets[proxy.credential].reveal())
            headers.append((b"Proxy-Authorization", b"Basic " + login))
        answer = await _answer(stream, h11.Request(method="CONNECT", target=to, headers=headers))
        if answer.status // 100 != 2:
            cause = f"the upstream proxy answered {answer.status}"
            raise TokenError(cause, may_pass=answer.status >= 500)

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=self._trusted_pem)
        return context


def allowed_addresses(host: Host, addresses: list[str]) -> list[str]:
    """A private one will do, since the policy itself names the server."""
    if allowed := [address for address in addresses if not is_forbidden(address)]:
        return allowed
    raise TokenError(f"{host} is at a link-local or metadata address, which is never reached")


async def _dial(addresses: list[str], port: int) -> _Stream:
    *others, last = addresses
    for address in others:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, port), CONNECT_SECONDS)
        except OSError:
            continue
    return await asyncio.open_connection(last, port)


async def _answer(stream: _Stream, head: h11.Request, body: bytes = b"") -> Answer:
    reader, writer = stream
    connection = h11.Connection(h11.CLIENT)
    events: tuple[h11.Event, ...] = (head, h11.Data(body), h11.EndOfMessage())
    writer.write(b"".join(connection.send(event) or b"" for event in events))
    status, headers, content, size = 0, {}, bytearray(), 0
    while True:
        match event := connection.next_event():
            case h11.NEED_DATA:
                data = await reader.read(2**16)
                if (size := size + len(data)) > MAX_ANSWER_BYTES:
                    raise TokenError(f"its answer is over {exact_size(MAX_ANSWER_BYTES, ' ')}")
                connection.receive_data(data)
            case h11.Response():
                status = event.status_code
                headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            case h11.Data():
                content += event.data
            case h11.InformationalResponse():
                pass
            case _:
                return Answer(status, headers, bytes(content))
