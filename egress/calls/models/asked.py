"""What one request asks of a provider, in the same terms for every API."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from egress.policy.body import MAX_NAME, unreadable

MAX_URLS = 10_000
"""Different ones in a request. Each is decided as a request of its own."""
MAX_MODELS = 100
"""Different ones in a request. Each goes into the log."""
MAX_HOSTED_TOOLS = 100_000
"""Definitions in a request. A batch repeats them in each of its parts."""
MAX_TOOL_NAMES = 100
"""Different hosted tools in a request. Each goes into the log."""

type Json = dict[str, Any]


class Change(Struct, frozen=True):
    """An object of the body, and what is to stand in its place."""

    old: Json
    new: Json


class DomainFilter(Struct, frozen=True):
    """A tool's own limit on the domains that it reaches."""

    allowed: list[str]
    """Empty: any."""
    narrowed: Callable[[list[str]], Change]
    """The change that allows only these domains."""
    blocked: list[str] = []


class ToolUse(Struct, frozen=True):
    """A tool that runs at the provider and reaches outside."""

    name: str
    """As `hosted_tools` takes it."""
    filter: DomainFilter | None = None
    offline: Change | None = None
    """For a search that can answer from the provider's own index: the change that makes it."""

    @property
    def is_offline(self) -> bool:
        return self.offline is not None and self.offline.old == self.offline.new


class Asked:
    """The readers fill it in. Each method raises Refused for a value of the wrong type."""

    def __init__(self) -> None:
        self.models: dict[str | None, None] = {}
        """The one that is called comes first. None is one that the request does not show."""
        self.tools: list[ToolUse] = []
        self.urls: dict[tuple[str, str], None] = {}
        """Pairs of a method and a URL."""
        self._tool_names: set[str] = set()

    def model(self, name: object) -> None:
        known = None if name is None else name_in(name, "a model").removeprefix("models/")
        self.models[known] = None
        if len(self.models) > MAX_MODELS:
            raise unreadable(f"it names more than {MAX_MODELS} models")

    def tool(
        self, name: str, filter: DomainFilter | None = None, offline: Change | None = None
    ) -> None:
        self.tools.append(ToolUse(name_in(name, "a tool"), filter, offline))
        self._tool_names.add(name)
        if len(self._tool_names) > MAX_TOOL_NAMES or len(self.tools) > MAX_HOSTED_TOOLS:
            raise unreadable("it defines too many hosted tools")

    def fetches(self, url: object) -> None:
        """The provider is to read content from there, unless the URL is the content itself."""
        if not (isinstance(url, str) and url[:5].lower() == "data:" and url[5:6] != "/"):
            self._reaches("GET", url)

    def posts_to(self, url: object) -> None:
        """The provider is to send data there: an MCP server, a webhook or a place for output."""
        self._reaches("POST", url)

    def _reaches(self, method: str, url: object) -> None:
        if not isinstance(url, str):
            raise unreadable("a URL in it is not text")
        if url:
            self.urls[method, url] = None
        if len(self.urls) > MAX_URLS:
            raise unreadable(f"it asks the provider to reach more than {MAX_URLS:,} URLs")


def name_in(value: object, of_what: str) -> str:
    if not (isinstance(value, str) and len(value) <= MAX_NAME and value.isprintable()):
        raise unreadable(f"the name of {of_what} in it is not a line of up to {MAX_NAME} letters")
    return value


def domains_in(value: object) -> list[str]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise unreadable("a tool's domains in it are not a list of names")
    return value
