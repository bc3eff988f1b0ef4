"""The one interface between the gateway and an entry of `registries` or `git`.

Nothing here does I/O, and any method may raise `Refused`, as in `egress/policy/parts.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from msgspec import Struct, field

from egress.policy.body import BodyCheck
from egress.policy.decision import Decision
from egress.policy.headers import Headers
from egress.policy.model import Registry
from egress.policy.parts import Download, Reply, Upload
from egress.policy.request import Request
from egress.records import PackageRecord, PushRecord

MAX_LOOKUPS = 6


class Route:
    """A decision on one request, and how to carry it out. As it stands, it changes nothing."""

    lookup: Request | None = None
    """An index to fetch first. The gateway passes it through its own route, then asks again."""
    most_lookups: int = MAX_LOOKUPS
    """To decide on one request, so that none can set off any number."""
    unknown_host: bool = False
    """Only `lookup` can show that the host is the registry's."""
    registry: Registry | None = None
    """The entry of `registries` that carries it out."""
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
    checks: tuple[BodyCheck, ...] = ()
    """The body is held whole, and each of these must pass it."""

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
