"""How a route reads a request's body: what it gives the scanner, and what it sends on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from msgspec import Struct

from egress.policy.decision import Decision
from egress.policy.request import Request


class PartEnd:
    """Follows the content of one part of a body, such as a file, which is scanned on its own."""


class Location(Struct, frozen=True):
    """Where a part of a body comes from."""

    words: str = ""
    """For a refusal. They complete "It is in"."""
    commit: str | None = None
    file: str | None = None


class Question(ABC):
    """A request that the gateway makes for itself, because a decision hangs on the answer."""

    request: Request
    body: bytes

    @abstractmethod
    def hear(self, chunk: bytes) -> bool:
        """Takes more of an answer whose status is 200. False when no more of it is wanted."""


class Upload(ABC):
    """Reads a request's body on its way out. It takes the place of scanning the body as it is.

    Any method may raise `Refused`.
    """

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
        """Of the part that `feed` is giving or has just ended. None if only its end will tell."""
        return Location()

    def explain(self, refusal: Decision, fingerprints: Sequence[str]) -> Decision:
        """The scanner's refusal with this route's own fix. `fingerprints` would waive it."""
        return refusal

    def questions(self) -> Iterable[Question]:
        """Asked after `finish`, before the rest leaves. Each is over before the next is taken."""
        return ()
