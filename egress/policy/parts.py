"""What a route or a body check hands to the gateway: replies, requests, and readers of bodies.

Nothing here does I/O. Any method may raise `Refused`. Before the head has left, that is an
ordinary refusal; later it cuts the stream, and what was passed to that call goes no further.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from egress.policy.decision import Decision
from egress.policy.headers import Headers
from egress.policy.request import Request


class Reply(Struct, frozen=True):
    """An answer that the gateway gives itself."""

    status: int
    phrase: str
    headers: Headers
    body: bytes


class PartEnd:
    """Follows the content of one part of a body, such as a file, which is scanned on its own."""


class Location(Struct, frozen=True):
    """Where a part of a body comes from."""

    words: str = ""
    """For a refusal. They complete "It is in"."""
    commit: str | None = None
    file: str | None = None


class OwnRequest(ABC):
    """A request that the gateway makes for itself, because a decision hangs on the answer."""

    request: Request
    body: bytes

    @abstractmethod
    def feed(self, chunk: bytes) -> bool:
        """Takes more of an answer whose status is 200. False when no more of it is wanted."""


class Upload(ABC):
    """Reads a request's body on its way out. It takes the place of scanning the body as it is."""

    keeps_length: bool = False
    """Whether it sends on exactly the bytes that it is fed."""
    ignore: tuple[str, ...] = ()
    """Formats and fingerprints that are waived in it, besides the policy's own."""

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterable[bytes | PartEnd]:
        """The content to scan, unpacked, in pieces of bounded size."""

    @abstractmethod
    def release(self) -> bytes:
        """What may go upstream, once all that `feed` gave has been scanned."""

    @abstractmethod
    def finish(self) -> bytes:
        """The rest, at the body's end."""

    def location(self) -> Location | None:
        """Where the part that `feed` is giving is from. None if only its end will tell."""
        return Location()

    def explain(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        """The scanner's refusal with this route's own fix. `fingerprints` would waive it."""
        return refusal

    def own_requests(self) -> Iterable[OwnRequest]:
        """Made after `finish`, before the rest leaves. Each is over before the next is taken."""
        return ()


class Download(ABC):
    """Reads a response's body on its way in."""

    rewrites: bool = False
    """If so, it is fed the body with Content-Encoding undone, and may change its length."""
    live: bool = False
    """If so, the head goes to the client at once, and `wake_by` is called."""
    may_issue: bool = False
    """If so, a token in the body counts as issued by its host, as in a body that nothing reads."""

    def wake_by(self, wake: Callable[[], None]) -> None:  # noqa: B027 - few have parts of their own
        """Calling `wake` has it fed an empty chunk, though the origin has sent nothing."""

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """What may go to the client now."""

    @abstractmethod
    def finish(self) -> Iterable[bytes]:
        """The rest, at the body's end."""


Incoming = Callable[[int, Headers], tuple[Headers, Download | None]]
"""From a response's status and headers, the headers that go on, and what reads its body."""


def through_all(
    readers: Iterable[Incoming], status: int, headers: Headers
) -> tuple[Headers, Download | None]:
    """Each reader gets what the one before lets through."""
    joined: Download | None = None
    for reader in readers:
        headers, download = reader(status, headers)
        joined = _InTurn(joined, download) if joined and download else joined or download
    return headers, joined


class _InTurn(Download):
    def __init__(self, first: Download, second: Download) -> None:
        self._first, self._second = first, second
        self.rewrites = first.rewrites or second.rewrites
        self.live = first.live or second.live
        self.may_issue = first.may_issue or second.may_issue

    def wake_by(self, wake: Callable[[], None]) -> None:
        self._first.wake_by(wake)
        self._second.wake_by(wake)

    def feed(self, chunk: bytes) -> bytes:
        return self._second.feed(self._first.feed(chunk))

    def finish(self) -> Iterable[bytes]:
        yield from map(self._second.feed, self._first.finish())
        yield from self._second.finish()
