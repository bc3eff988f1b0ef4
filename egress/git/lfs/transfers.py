"""The downloads and uploads that a listed repository's LFS server has offered in this run.

An offer is a URL, often on a storage host, and the headers that open it. The gateway keeps the
headers and adds them itself, so the workload never holds the server's tokens.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urljoin

import msgspec
from cachetools import FIFOCache
from msgspec import Struct, structs

from egress.git.lfs import messages
from egress.git.lfs.messages import Batch, BatchAnswer, Offered, Problem, Wanted
from egress.git.repository import Listing
from egress.git.routes import Listed
from egress.git.upload import HeldBack
from egress.git.wire import malformed
from egress.policy.decision import Decision, Reason
from egress.policy.headers import Headers, header, replaced, without
from egress.policy.normalise import request_for
from egress.policy.parts import Download, Location, Reply, Upload
from egress.policy.request import Request
from egress.policy.route import Route

MAX_OFFERS = 20_000
"""The oldest are forgotten. git-lfs then asks again."""

_LONGEST_VERIFY = 4096
_METHODS = {"download": {"download": "GET"}, "upload": {"upload": "PUT", "verify": "POST"}}
_FRAMING = (b"host", b"content-length", b"transfer-encoding", b"connection")
_RANGE = re.compile(rb"bytes=\d{1,19}-\d{0,19}")


class _Offer(Struct, frozen=True):
    server: Request
    """The batch call, without its headers."""
    listing: Listing
    wanted: Wanted
    headers: Headers

    def is_on_server(self, request: Request) -> bool:
        server = self.server
        return (request.tls, request.host, request.port) == (server.tls, server.host, server.port)


class Offers:
    """What the run may download from, or upload to, because an LFS server offered it."""

    def __init__(self) -> None:
        self._by_request = FIFOCache[tuple[str, str], _Offer](MAX_OFFERS)
        self._refused = FIFOCache[tuple[str, str], str](MAX_OFFERS)
        self._to_verify = FIFOCache[tuple[str, str], Wanted](MAX_OFFERS)

    def route(self, request: Request) -> Route | None:
        if not self._by_request or request.websocket:
            return None
        offer = self._by_request.get((request.method, request.url))
        if offer is None or (request.has_body and request.method == "GET"):
            return None
        return _Transferring(request, offer, self)

    def note(
        self, call: Request, listing: Listing, batch: Batch, answer: BatchAnswer
    ) -> BatchAnswer:
        """The answer as the workload gets it."""
        server = structs.replace(call, headers=())
        wanted = {each.oid: each for each in batch.objects}
        for offered in answer.objects or ():
            refused = self._refused.get((listing.url, offered.oid))
            if offered.oid not in wanted or not offered.actions:
                offered.actions = None
            elif refused and batch.operation == "upload":
                # git-lfs tries a refused upload eight times more, but takes this as final.
                offered.actions, offered.error = None, Problem(403, refused)
            else:
                offer = _Offer(server, listing, wanted[offered.oid], ())
                self._note_actions(offered, offer, _METHODS[batch.operation])
        return answer

    def offer(self, method: str, url: str, offer: _Offer) -> bool:
        """Returns whether the request needs the login that the batch call had."""
        try:
            request = request_for(method, url)
        except ValueError:
            return False
        if offer.server.tls and not request.tls:
            return False
        login = header(offer.headers, b"authorization")
        # A server that asks for Basic repeats the call's own login, which may be a credential.
        as_call = offer.is_on_server(request) and (login or b"Basic ").startswith(b"Basic ")
        if as_call:
            offer = structs.replace(offer, headers=without(offer.headers, (b"authorization",)))
        self._by_request[method, request.url] = offer
        if method == "POST":
            self._to_verify[request.url, offer.wanted.oid] = offer.wanted
        return as_call

    def may_verify(self, request: Request, wanted: Wanted) -> bool:
        """A server may give one URL for verifying all of its objects, as Gitea does."""
        return self._to_verify.get((request.url, wanted.oid)) == wanted

    def refused(self, offer: _Offer, decision: Decision) -> None:
        self._refused[offer.listing.url, offer.wanted.oid] = messages.told(decision)

    def _note_actions(self, offered: Offered, offer: _Offer, methods: dict[str, str]) -> None:
        actions = offered.actions or {}
        offered.actions = {name: each for name in methods if (each := actions.get(name))}
        as_call = False
        for name, action in offered.actions.items():
            assert action
            headers = tuple((k.encode(), v.encode()) for k, v in (action.header or {}).items())
            offer = structs.replace(offer, headers=without(headers, _FRAMING))
            as_call |= self.offer(methods[name], action.href, offer)
            action.header = None
        offered.authenticated = bool(offer.listing.credential) or not as_call


class _Transferring(Listed):
    vouched = True

    def __init__(self, request: Request, offer: _Offer, offers: Offers) -> None:
        super().__init__(request, offer.listing, "")
        self._offer = offer
        self._offers = offers
        self.chosen = offer.is_on_server(request)
        self.beside = None if self.chosen else offer.server
        self._as_call = self.chosen and not header(offer.headers, b"authorization")
        if not self._as_call:
            self.credential = None

    def outgoing(self, request: Request) -> Request:
        kept = {b"host", b"content-length"}
        if self._as_call and not self.credential:
            kept.add(b"authorization")
        headers = tuple(pair for pair in request.headers if pair[0].lower() in kept)
        headers += ((b"User-Agent", messages.AGENT),)
        if request.method == "POST":
            headers += ((b"Content-Type", messages.MEDIA_TYPE), (b"Accept", messages.MEDIA_TYPE))
        elif request.method == "PUT":
            headers += ((b"Content-Type", b"application/octet-stream"),)
        elif part := _RANGE.fullmatch(header(request.headers, b"range") or b""):
            headers += ((b"Range", part[0]),)
        for name, value in self._offer.headers:
            headers = replaced(headers, name, value)
        return structs.replace(request, headers=headers)

    def upload(self) -> Upload:
        if self._request.method == "PUT":
            return _Object(self._offer)
        return _Verify(partial(self._offers.may_verify, self._request))

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        location, method = header(headers, b"location"), self._request.method
        if location and 300 <= status < 400 and method == "GET":
            with suppress(ValueError):
                url = urljoin(self._request.url, location.decode())
                self._offers.offer(method, url, structs.replace(self._offer, headers=()))
        return headers, None

    def refusal(self, decision: Decision) -> Reply:
        if self._request.method == "PUT" and decision.reason in (Reason.LEAK, Reason.UNINSPECTABLE):
            self._offers.refused(self._offer, decision)
        return messages.refusal(decision)


class _Object(HeldBack):
    """An upload of the object that was asked about, and no other."""

    keeps_length = True

    def __init__(self, offer: _Offer) -> None:
        super().__init__()
        self.ignore = offer.listing.ignore
        self._offer = offer
        self._left = offer.wanted.size
        self._digest = hashlib.sha256()

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        yield chunk
        self._left -= len(chunk)
        if self._left < 0:
            raise malformed("an LFS object is longer than it was said to be")
        self._digest.update(chunk)
        self._out += chunk

    def finish(self) -> bytes:
        if self._digest.hexdigest() != self._offer.wanted.oid:
            raise malformed("an LFS object does not have the hash that it was said to have")
        return super().finish()

    def location(self) -> Location:
        oid = self._offer.wanted.oid[:10]
        return Location(f"the LFS object {oid} (`git lfs ls-files --all` gives its name)")

    def explain(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        return self._offer.listing.with_waiver(refusal, fingerprints)


class _Verify(Upload):
    """Names an object that was offered. The workload's other words are scanned and dropped."""

    def __init__(self, is_offered: Callable[[Wanted], bool]) -> None:
        self._is_offered = is_offered
        self._body = b""

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        self._body = (self._body + chunk)[:_LONGEST_VERIFY]
        return (chunk,)

    def release(self) -> bytes:
        return b""

    def finish(self) -> bytes:
        with suppress(msgspec.DecodeError, RecursionError):
            if self._is_offered(wanted := msgspec.json.decode(self._body, type=Wanted)):
                return msgspec.json.encode(wanted)
        raise malformed("it verifies no LFS object whose upload was offered")
