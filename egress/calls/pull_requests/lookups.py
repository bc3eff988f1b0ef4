"""What the gateway asks a forge itself: whose an id is, and where a pull request comes from."""

import hmac
import json
import secrets
from typing import Any

from msgspec import structs

from egress.git.repository import Listing
from egress.policy.body import read_json
from egress.policy.decision import Reason, Refused, refuse
from egress.policy.headers import header
from egress.policy.parts import OwnRequest
from egress.policy.request import Request

MAX_ANSWER = 8 * 2**20
"""Of an answer that is read whole. GitLab takes a description of 1 MiB."""
LOGIN_HEADERS = (b"authorization", b"private-token")

# A lookup takes the path of any other request, and may read what the workload may not. This header
# tells the two apart. It is dropped before the request leaves, and the workload never sees it.
_MARK = b"egress-lookup"
_PROOF = secrets.token_hex(16).encode()


class Lookup(OwnRequest):
    def __init__(self, asking: Request, listing: Listing, path: str, body: bytes) -> None:
        """It is made with the credential of `listing`, or else with the workload's own login."""
        headers = [
            (b"User-Agent", b"Egress"),
            (b"Accept", b"application/json"),
            (b"Accept-Encoding", b"identity"),
            (_MARK, b"%s %s" % (_PROOF, listing.path.encode("latin-1"))),
        ]
        if not listing.credential:
            headers += [pair for pair in asking.headers if pair[0].lower() in LOGIN_HEADERS]
        if body:
            headers.append((b"Content-Length", b"%d" % len(body)))
        self.request = structs.replace(
            asking, method="POST" if body else "GET", path=path, query="", headers=tuple(headers)
        )
        self.body = body
        self._answer = bytearray()

    def feed(self, chunk: bytes) -> bool:
        self._answer += chunk
        return len(self._answer) <= MAX_ANSWER

    def answer(self) -> Any:
        """None unless the forge answered with JSON."""
        try:
            return read_json(bytes(self._answer))
        except Refused:
            return None


class Pending(Refused):
    """The refusal stands only if the gateway cannot make the lookup."""

    def __init__(self, lookup: Lookup) -> None:
        super().__init__(unanswered("what this request is about").decision)
        self.lookup = lookup


class Lookups:
    """Those of one request. No answer about a pull request is kept for the next."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._made: dict[tuple[str | None, str, bytes], Lookup] = {}

    def answer(self, listing: Listing, path: str, posted: object = None) -> Any:
        """Raises Pending the first time."""
        body = json.dumps(posted).encode() if posted else b""
        if lookup := self._made.get((listing.credential, path, body)):
            return lookup.answer()
        lookup = Lookup(self._request, listing, path, body)
        self._made[listing.credential, path, body] = lookup
        raise Pending(lookup)


def looked_up_for(request: Request) -> str | None:
    """If this is a lookup: the path of the entry or repository whose credential it needs."""
    proof, _, path = (header(request.headers, _MARK) or b"").partition(b" ")
    return path.decode("latin-1") if hmac.compare_digest(proof, _PROOF) else None


def unanswered(what: str) -> Refused:
    message = f"the forge did not tell the gateway {what}. It may not exist, or the token may not "
    return refuse(Reason.OPERATION_NOT_ALLOWED, message + "be able to read it")


def at(found: Any, *keys: str) -> Any:
    """A value deep in an answer, or None."""
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found
