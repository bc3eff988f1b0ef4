"""What every forge's file gives: a request to its API, and the fields that one may set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from egress.calls.pull_requests.lookups import Lookups
from egress.calls.pull_requests.site import Site, branch_in, not_allowed
from egress.git.repository import Listing
from egress.policy.body import Sent, unreadable
from egress.policy.headers import header
from egress.policy.request import Request

MAX_BODY = 4 * 2**20
_LONGEST_QUOTED = 60


class ApiCall(ABC):
    """A request to a forge's API that has to do with pull requests."""

    operation = "read"
    """For the log: read, create or update, or the forge's name for what is refused."""
    repository: str | None = None
    """Its path on the site, if the URL has it."""
    reads_body = False
    hidden: tuple[str, ...] = ()
    """Keys of the answer that hold a token."""
    takes_passwords = False
    """Whether the API takes HTTP Basic."""
    rewritten: bytes | None = None
    """Set by `decide`: the JSON that is to leave in place of a form."""
    notes_answer = False
    """Set by `decide`: whether `note` is to be given the answer."""

    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.request = request
        self.lookups = Lookups(request)

    @abstractmethod
    def check_head(self) -> None:
        """By the method and the URL. Raises Refused."""

    @abstractmethod
    def decide(self, sent: Sent) -> Listing:
        """The repository whose entry allows it. Raises Refused, or Pending."""

    def note(self, answer: Any) -> None:  # noqa: B027 - only one forge's answers tell anything
        """Keeps what saves a lookup later."""


class Fields(Struct, frozen=True, kw_only=True):
    """All that one kind of request may set. A name is taken only as it is spelled here."""

    plain: tuple[str, ...]
    base: str = ""
    """The field for the branch to merge into."""
    unset: tuple[str, ...] = ()
    """Clients send these even when they have nothing to say."""
    nothing: tuple[object, ...] = (None, False, "", [])
    """The values with which those change nothing."""

    def check(self, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if name == self.base:
                if value not in (None, ""):
                    branch_in(value, name)
            elif name in self.plain:
                if isinstance(value, dict | list):
                    raise not_allowed(f"a list or an object in `{name}`")
            elif name not in self.unset or not self._is_nothing(value):
                may = ", ".join(filter(None, (*self.plain, self.base)))
                raise not_allowed(f"setting {quoted(name)}. This request may set only {may}")

    def _is_nothing(self, value: object) -> bool:
        return any(type(value) is type(each) and value == each for each in self.nothing)


def json_object(sent: Sent) -> dict[str, Any]:
    """The body. It leaves as application/json, whatever the client called it."""
    check_size(sent)
    if not sent.body.lstrip().startswith(b"{"):
        raise unreadable("it is not a JSON object")
    found: dict[str, Any] = sent.json
    return found


def check_size(sent: Sent) -> None:
    if header(sent.request.headers, b"content-encoding"):
        raise unreadable("it has a Content-Encoding, which no forge takes")
    if len(sent.body) > MAX_BODY:
        raise unreadable(f"it is larger than {MAX_BODY // 2**20} MiB")


def quoted(name: str) -> str:
    """A name that the workload chose. A long one is not cut, as half a secret is not masked."""
    return f"`{name}`" if len(name) <= _LONGEST_QUOTED else "a very long name"
