"""How a request in git's smart protocol is carried out, once it is known to be allowed."""

import base64
import re
from collections.abc import Iterable

from msgspec import structs

from egress.git.push import PushUpload
from egress.git.refs import ListedRefs
from egress.git.repository import Listing, without_suffix
from egress.git.upload import FetchUpload
from egress.git.wire import AGENT, FLUSH, MAX_PACKET, Packets, packet, side_band
from egress.policy.decision import Decision, Refused
from egress.policy.headers import Headers, header, without
from egress.policy.parts import Download, Reply, Upload
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import PushRecord

TOKEN_USER = b"x-access-token"
"""GitHub asks for this name with an app's token. GitLab and Gitea take any."""

_VERSION = re.compile(rb"version=[012]")
_PUSH = "/git-receive-pack"
_LONGEST_REASON = 4000


class Listed(Route):
    """A request for the list of refs, and what every request to a listed repository shares."""

    chosen = True

    def __init__(self, request: Request, listing: Listing, tail: str) -> None:
        Route.__init__(self, listing.decision)
        self.credential = listing.credential
        self.addresses = listing.addresses
        self._request = request
        self.listing = listing
        self._path = listing.path + tail

    def outgoing(self, request: Request) -> Request:
        """Only the headers that the protocol needs, and in our words where that can be."""
        kept = {b"host", b"content-length", b"transfer-encoding"}
        if not self.credential:
            kept.add(b"authorization")
        headers = [pair for pair in request.headers if pair[0].lower() in kept]
        headers += self._protocol_headers(request)
        return structs.replace(request, path=self._path, headers=tuple(headers))

    def authorization(self, secret: bytes) -> bytes:
        login = secret if b":" in secret else TOKEN_USER + b":" + secret
        return b"Basic " + base64.b64encode(login)

    def _protocol_headers(self, request: Request) -> Headers:
        headers = [(b"User-Agent", AGENT)]
        if version := _VERSION.search(header(request.headers, b"git-protocol") or b""):
            headers.append((b"Git-Protocol", version[0]))
        if request.method == "POST":
            service = self._path.rpartition("/")[2].encode()
            headers.append((b"Content-Type", b"application/x-%s-request" % service))
            headers.append((b"Accept", b"application/x-%s-result" % service))
        else:
            headers.append((b"Accept", b"*/*"))
            if b"gzip" in (header(request.headers, b"accept-encoding") or b""):
                headers.append((b"Accept-Encoding", b"gzip"))
        return tuple(headers)


class Fetching(Listed):
    _fetch: FetchUpload | None = None

    def upload(self) -> Upload:
        self._fetch = FetchUpload(self._request)
        return self._fetch

    def refusal(self, decision: Decision) -> Reply | None:
        """git itself can meet this limit, and of a POST's 403 it prints only the number."""
        if not (self._fetch and self._fetch.names_a_long_ref):
            return None
        return _in_protocol(b"upload", decision, packet(f"ERR {decision.told('fetch')}".encode()))


class _AsksForWholePack(Route):
    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        return headers, _NoThin() if status == 200 else None


class _ReadsPush(Route):
    """Scans a push's objects, and records its refs."""

    reads_body = True

    def _read_push(self, request: Request, repo: str, rules: ListedRefs | None) -> None:
        self._repo = repo
        self._push = PushUpload(request, rules)
        self._report = _Report(self._push)
        self._rejected = False

    def upload(self) -> Upload:
        return self._push

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        self._rejected = 300 <= status < 500
        return headers, self._report if status == 200 else None

    def refusal(self, decision: Decision) -> Reply | None:
        self._rejected = True
        if not self._push.wants_report:
            return None
        return _in_protocol(b"receive", decision, _rejection(self._push, decision.told("push")))

    def events(self) -> Iterable[PushRecord]:
        self._push.close()
        accepted = self._report.accepted
        return [
            PushRecord(self._repo, each.ref, each.old, each.new, accepted.get(name, False))
            for name, each in self._push.commands.items()
        ]

    def notice(self) -> str | None:
        if self._rejected or not self._push.complete:
            return None
        if any(name not in self._report.accepted for name in self._push.commands):
            return f"{self._repo} got a push and sent no whole report: it may have been accepted"
        if self._push.dropped:
            dropped = " and ".join(sorted(self._push.dropped))
            return f"the push to {self._repo} was sent without its {dropped}"
        return None


class Advertising(Listed, _AsksForWholePack):
    """The list of refs that a push begins with."""


class Pushing(Listed, _ReadsPush):
    def __init__(self, request: Request, listing: Listing, tail: str, rules: ListedRefs) -> None:
        super().__init__(request, listing, tail)
        self._read_push(request, listing.url, rules)


class _PushingByRule(_ReadsPush):
    def __init__(self, request: Request, decision: Decision) -> None:
        super().__init__(decision)
        path = without_suffix(request.path.removesuffix(_PUSH))
        self._read_push(request, structs.replace(request, path=path, query="").url, None)

    def outgoing(self, request: Request) -> Request:
        return structs.replace(request, headers=without(request.headers, (b"content-encoding",)))


def route_by_rule(request: Request, decision: Decision) -> Route:
    """For what an `allow` rule lets out. Any ref may change, but a push is scanned all the same."""
    if request.path.endswith("/info/refs") and request.query == "service=git-receive-pack":
        return _AsksForWholePack(decision)
    content_type = (header(request.headers, b"content-type") or b"").lower()
    if request.path.endswith(_PUSH) and b"x-git-receive-pack-request" in content_type:
        return _PushingByRule(request, decision)
    return Route(decision)


def _in_protocol(service: bytes, decision: Decision, body: bytes) -> Reply:
    headers = (
        (b"Content-Type", b"application/x-git-%s-pack-result" % service),
        (b"Egress-Reason", str(decision.reason).encode()),
    )
    return Reply(200, "OK", headers, body)


class _NoThin(Download):
    """Adds the `no-thin` capability to the list of refs, so that git sends a self-contained pack.

    A thin pack's deltas copy from objects that only the server has, so they cannot be scanned.
    """

    rewrites = True

    def __init__(self) -> None:
        self._packets = Packets()
        self._done = False

    def feed(self, chunk: bytes) -> bytes:
        if self._done:
            return chunk
        self._packets.add(chunk)
        out = bytearray()
        try:
            while not self._done and (line := self._packets.take()) is not None:
                out += b"%04x" % line if isinstance(line, int) else packet(self._changed(line))
        except Refused:
            # Not git's: a page to sign in on, say. The client will make of it what it can.
            self._done = True
        return bytes(out + self._packets.rest() if self._done else out)

    def finish(self) -> Iterable[bytes]:
        return (self._packets.rest(),)

    def _changed(self, line: bytes) -> bytes:
        ref, separator, capabilities = line.partition(b"\0")
        self._done = bool(separator)
        changed = ref + b"\0no-thin " + capabilities
        needed = self._done and b"no-thin" not in capabilities.split()
        return changed if needed and len(changed) + 4 <= MAX_PACKET else line


class _Report(Download):
    """Notes what the server says of each ref, and changes nothing. See gitprotocol-pack(5)."""

    # So that the gateway undoes any Content-Encoding.
    rewrites = True

    def __init__(self, push: PushUpload) -> None:
        self.accepted: dict[bytes, bool] = {}
        self._push = push
        self._outer = Packets()
        self._inner = Packets()
        self._broken = False

    def feed(self, chunk: bytes) -> bytes:
        if not self._broken:
            try:
                self._read(chunk)
            except Refused:
                self._broken = True
        return chunk

    def finish(self) -> Iterable[bytes]:
        return ()

    def _read(self, chunk: bytes) -> None:
        if self._push.side_band:
            self._outer.add(chunk)
            while (band := self._outer.take()) is not None:
                if isinstance(band, bytes) and band.startswith(b"\1"):
                    self._inner.add(band[1:])
        else:
            self._inner.add(chunk)
        while (line := self._inner.take()) is not None:
            if isinstance(line, bytes) and line.startswith((b"ok ", b"ng ")):
                name = line[3:].rstrip(b"\n").partition(b" ")[0]
                if command := self._push.commands.get(name):
                    self.accepted[name] = line.startswith(b"ok ")
                    if self.accepted[name] and self._push.rules:
                        self._push.rules.accepted(command)


def _rejection(push: PushUpload, reason: str) -> bytes:
    """A report that rejects every ref: the only refusal of a push whose reason git prints."""
    text = " ".join(reason.split()).encode()[:_LONGEST_REASON]
    lines = [b"unpack ok\n", *(b"ng %s %s\n" % (name, text) for name in push.commands)]
    report = b"".join(packet(line[: MAX_PACKET - 4]) for line in lines) + FLUSH
    return side_band(report) + FLUSH if push.side_band else report
