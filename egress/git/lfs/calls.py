"""Git LFS on a listed repository: its batch and lock calls. What writes needs `push`."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import parse_qsl

import msgspec
from msgspec import structs

from egress.git.lfs import messages
from egress.git.lfs.messages import Batch, BatchAnswer, Call, CreateLock, Unlock, VerifyLocks
from egress.git.lfs.transfers import Offers
from egress.git.repository import ListedRepository, Listing, is_ref, short_ref
from egress.git.routes import Listed
from egress.git.upload import GitUpload
from egress.git.wire import malformed, unreadable
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers
from egress.policy.parts import Download, Reply, Upload
from egress.policy.request import Request
from egress.policy.route import Route

MAX_CALL = 8 * 2**20
"""Of a call, and of the answer to a batch. git-lfs asks about 100 objects at a time."""

LFS_PATH = re.compile(
    r"(?P<repository>.+)/info/lfs/"
    r"(?P<call>objects/batch|locks|locks/verify|locks/[\w-]{1,128}/unlock)",
    re.ASCII,
)
_CALLS: dict[str, type[Call]] = {
    "objects/batch": Batch,
    "locks": CreateLock,
    "locks/verify": VerifyLocks,
}
_LOCK_FILTERS = {"path", "id", "cursor", "limit", "refspec"}


def lfs_route(
    request: Request, spelled: dict[ListedRepository, str], call: str, offers: Offers
) -> Route:
    filters = {name for name, _ in parse_qsl(request.query, keep_blank_values=True)}
    lists_locks = (request.method, call, request.has_body) == ("GET", "locks", False)
    if lists_locks and filters <= _LOCK_FILTERS:
        return _Calling(request, spelled, call, offers)
    if request.method == "POST" and request.has_body and not request.query:
        return _Calling(request, spelled, call, offers)
    decision = Listing(request, spelled, pushes=False).decision
    message = f"Git LFS has no such call as {request.method} {request.target}"
    return Route(structs.replace(decision, reason=Reason.METHOD_NOT_ALLOWED, message=message))


class _Calling(Listed):
    def __init__(
        self,
        request: Request,
        spelled: dict[ListedRepository, str],
        call: str,
        offers: Offers,
    ) -> None:
        # The body tells whether it writes. The credential is chosen after the body is read.
        super().__init__(request, Listing(request, spelled, pushes=True), f"/info/lfs/{call}")
        self.reads_body = request.method == "POST"
        self._reading = Listing(request, spelled, pushes=False)
        self._reading.ceilings = self.listing.ceilings
        self._kind = _CALLS.get(call, Unlock)
        self._offers = offers
        self._batch: Batch | None = None
        if not self.reads_body:
            self._only_reads()

    def upload(self) -> Upload:
        return _CallUpload(self._request, self._kind, self._judge)

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        return headers, _Answer(self._noted) if self._batch and status == 200 else None

    def refusal(self, decision: Decision) -> Reply:
        return messages.refusal(decision)

    def _protocol_headers(self, request: Request) -> Headers:
        headers = ((b"User-Agent", messages.AGENT), (b"Accept", messages.MEDIA_TYPE))
        return (*headers, (b"Content-Type", messages.MEDIA_TYPE)) if self.reads_body else headers

    def _judge(self, call: Call) -> None:
        listing, ref = self.listing, call.ref.name if call.ref else ""
        self._batch = call if isinstance(call, Batch) else None
        if isinstance(call, Batch) and call.operation == "download":
            self._only_reads()
        elif isinstance(call, VerifyLocks):
            # The hook asks before every push. The push's own refusal says more than this could.
            return
        elif self._batch and is_ref(ref) and not listing.may("push", ref):
            raise Refused(listing.lacks("push", ref))
        elif not listing.named("push"):
            message = f"{listing.url} is listed for fetching only"
            raise Refused(listing.refusal(message, push=["agent/*"]))
        elif isinstance(call, Unlock) and call.force and not listing.may("force", ref):
            message = f"breaking a lock in {listing.url} needs `force` for {ref or 'the branch'}"
            refs = {"force": [short_ref(ref)]} if is_ref(ref) else {}
            raise Refused(listing.refusal(message, **refs))

    def _only_reads(self) -> None:
        self.listing = listing = self._reading
        self.credential = listing.credential or self.credential

    def _noted(self, answer: BatchAnswer) -> BatchAnswer:
        assert self._batch
        return self._offers.note(self._request, self.listing, self._batch, answer)


class _CallUpload(GitUpload):
    def __init__(self, request: Request, kind: type[Call], judge: Callable[[Call], None]) -> None:
        super().__init__(request)
        self._kind = kind
        self._judge = judge
        self._body = bytearray()

    def _read(self, data: bytes) -> Iterator[bytes]:
        self._body += data
        if len(self._body) > MAX_CALL:
            raise unreadable(f"it is a call of Git LFS of over {MAX_CALL >> 20} MiB")
        yield data

    def finish(self) -> bytes:
        super().finish()
        try:
            call = msgspec.json.decode(self._body, type=self._kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise malformed(f"it is not this call of Git LFS ({error})") from None
        self._judge(call)
        return msgspec.json.encode(call)


class _Answer(Download):
    rewrites = True

    def __init__(self, change: Callable[[BatchAnswer], BatchAnswer]) -> None:
        self._change = change
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        if len(self._body) > MAX_CALL:
            raise _unread(f"is over {MAX_CALL >> 20} MiB")
        return b""

    def finish(self) -> Iterable[bytes]:
        try:
            answer = msgspec.json.decode(self._body, type=BatchAnswer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise _unread("is not a list of objects") from None
        return (msgspec.json.encode(self._change(answer)),)


def _unread(why: str) -> Refused:
    return refuse(Reason.UNINSPECTABLE, f"the server's answer to a Git LFS batch {why}")
