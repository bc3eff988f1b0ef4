"""The one interface between the gateway and an entry of `registries` or `git`.

Nothing here does I/O. Any method may raise `Refused`. Before the head has left, that is an
ordinary refusal; later it cuts the stream, and what was passed to that call goes no further.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from egress.policy.decision import Decision
from egress.policy.headers import Headers
from egress.policy.request import Request
from egress.records import PackageRecord, PushRecord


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

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """What may go to the client now."""

    @abstractmethod
    def finish(self) -> Iterable[bytes]:
        """The rest, at the body's end."""


class Route:
    """A decision on one request, and how to carry it out. As it stands, it changes nothing."""

    lookup: Request | None = None
    """An index to fetch first. The gateway passes it through its own route, then asks again."""
    unknown_host: bool = False
    """Only `lookup` can show that the host is the registry's."""
    credential: str | None = None
    """The name of a credential that the gateway adds."""
    private: bool = False
    """Whether the host may be at any private address."""
    addresses: tuple[str, ...] = ()
    """Otherwise, the private networks that it may be in."""
    beside: Request | None = None
    """It may also be at an address at which this request's host was reached."""
    chosen: bool = False
    """The user chose this host, so if it is an address, it is trusted as written."""
    vouched: bool = False
    """The registry itself gave this exact URL, so what looks like a token in it is no leak."""
    reads_body: bool = False
    """The decision is not final until the body has been read."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision

    def outgoing(self, request: Request) -> Request:
        """The request as it goes upstream, to the same host."""
        return request

    def authorization(self, secret: bytes) -> bytes:
        """The Authorization header that carries `credential`."""
        return b"Bearer " + secret

    def upload(self) -> Upload | None:
        return None

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        """The response's headers as the client gets them, and what reads its body."""
        return headers, None

    def refusal(self, decision: Decision) -> Reply | None:
        """The refusal in the protocol's own form, where a 403 would not be shown."""
        return None

    def events(self) -> Iterable[PackageRecord | PushRecord]:
        """What to record once the request has ended, however it ended."""
        return ()

    def notice(self) -> str | None:
        """What the user should know of an allowed request, such as versions that were hidden."""
        return None


class ClientSettings(Struct, frozen=True):
    """What points a workload's clients somewhere. Files of one name are joined."""

    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    git_config: tuple[tuple[str, str], ...] = ()
    mounts: dict[str, str] = field(default_factory=dict)
    """For a client that reads only a fixed path: that path, and the name of one of `files`."""


class Section(ABC):
    @abstractmethod
    def route(self, request: Request) -> Route | None:
        """None when the request is not this section's to decide."""

    def unaliased(self, request: Request) -> Request:
        """A request to an alias of one of its URLs, as the same request to that URL."""
        return request

    def advised(self, request: Request, refusal: Decision) -> Decision:
        """A refusal by the `allow` rules, with a better fix if this section knows one."""
        return refusal

    @abstractmethod
    def origins(self) -> Iterable[Request]:
        """The configured URLs, so that their hosts count as listed and their ports are served."""

    @abstractmethod
    def client_settings(self, folder: str) -> ClientSettings:
        """`folder` is where the workload will find the files."""
