"""The base class of a package ecosystem: all that the rest of Egress asks about one."""

import re
from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, cast

from egress.policy.model import Registry

if TYPE_CHECKING:
    from egress.registries.finder import Finder
    from egress.registries.naming import Naming
    from egress.registries.registry import PackageRegistry


class Key(NamedTuple):
    """A key that only one ecosystem's entries have. Its value is `Registry.option(name)`."""

    name: str
    kind: Literal["truth", "text", "texts", "url", "urls", "urls by text"]
    help: str
    parse: Callable[[str], str] = str
    """Checks and normalises each text. Raises ValueError."""
    needs: str | None = None
    """A key without which this one has no effect."""
    found: bool = False
    """Discovery fills it in, so it tells of one machine and not of the user's intent."""
    summary: str | None = None
    """What `egress check` says of an entry that sets it."""
    opens: bool = False
    """When true it lets more out, so a ceiling can forbid it with `false`."""


class Purl(NamedTuple):
    """The parts of a Package URL that each type has its own rules for, not yet quoted."""

    type: str
    name: str
    """With its namespace, if it has one."""
    qualifiers: dict[str, str]


class Ecosystem:
    """A subclass stands in its folder's `__init__.py`, and has a line in `ECOSYSTEMS`.

    It is loaded whenever a policy or a log names it, so it holds only data and small functions.
    """

    # Its heavy parts, each as `.module:name` in its folder, to be imported when they are needed.
    protocol_at: ClassVar[str]
    """The PackageRegistry that decides requests, and points a workload's clients at it."""
    finder_at: ClassVar[str | None] = None
    """The Finder that reads its client's settings. Without one, an entry needs its `url`."""
    lock_reader_at: ClassVar[str | None] = None
    """A LockReader. With one, its entries take `lockfile` and `pins`."""
    project_at: ClassVar[str | None] = None
    """The Project that `egress init` asks."""

    # The policy.
    help: ClassVar[str] = ""
    """Its description in the schema."""
    mistaken_for: ClassVar[tuple[str, ...]] = ()
    """What users write in place of its name."""
    keys: ClassVar[tuple[Key, ...]] = ()
    lock_formats: ClassVar[str] = ""
    """The lock files that it reads, as an error lists them."""
    has_publication_times: ClassVar[bool] = False
    """Whether its entries take `min_age` and `as_of`."""
    osv_name: ClassVar[str | None] = None
    """Its name in OSV records, up to any dot or colon. None: it takes no advisories."""
    unmatched_osv_names: ClassVar[tuple[str, ...]] = ()
    """Those whose records are about its packages, and cannot be matched to its downloads."""
    public_url: ClassVar[str | None] = None
    """The default registry, if its clients are often absent until a build fetches them."""

    # `egress learn`. Each is a regular expression for a whole path.
    registry_path: ClassVar[str] = ""
    """A request that shows a registry of this kind. Group 1 is the path of the registry's URL."""
    file_path: ClassVar[str] = ""
    """A package's file. A run that downloaded none used no such registry."""
    name_below_registry: ClassVar[str] = ""
    """What follows the registry's URL in a request about the package in the group `name`."""
    name_in_file_path: ClassVar[str | None] = None
    """A file of the package in the group `name`, on any host."""

    # A refusal's advice.
    user_agents: ClassVar[tuple[bytes, ...]] = ()
    """How those of its clients begin whose first request fits `registry_path`."""

    # The live feed.
    resolves_before_downloading: ClassVar[bool] = False
    """If so, a download shows that its client missed none of the versions hidden so far."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def naming(self) -> "Naming":
        """How it spells names, versions and ranges, in a policy and after `--package`."""
        return self.protocol().naming

    def protocol(self) -> "type[PackageRegistry]":
        return cast("type[PackageRegistry]", self.part(self.protocol_at))

    def finder(self) -> "Finder":
        from egress.registries.finder import Finder

        return cast("type[Finder]", self.part(self.finder_at) or Finder)()

    def part(self, place: str | None) -> Any:
        """Imports what one of the `_at` attributes names."""
        return resolve_name(self.__module__ + place) if place else None

    def is_public(self, url: str) -> bool:
        """Whether it is the default registry, as far as this machine's clients can tell."""
        return self.default is not None and self.default.rstrip("/") == url.rstrip("/")

    @cached_property
    def default(self) -> str | None:
        from egress.registries.machines import HostMachine

        return self.public_url or self.finder().default(HostMachine())

    def summary(self, entry: Registry) -> list[str]:
        """What `egress check` says of the entry's own keys."""
        return [key.summary for key in self.keys if key.summary and entry.option(key.name)]

    def with_found_keys(self, entry: Registry, earlier: Registry | None) -> Registry:
        """With what discovery once added to `earlier`, or with none of that."""
        earlier = earlier or Registry(ecosystem=self.name)
        return entry.with_options({k.name: earlier.option(k.name) for k in self.keys if k.found})

    def package_in(self, below_registry: str | None, path: str) -> str | None:
        """The package that a request is about, by its decoded path."""
        found = below_registry and re.fullmatch(self.name_below_registry, below_registry)
        if not found and self.name_in_file_path:
            found = re.fullmatch(self.name_in_file_path, path)
        return found["name"] if found else None

    def purl(self, package: str, file: str, url: str) -> Purl:
        """For a file that was downloaded from `url`, which is empty if the log does not tell."""
        return Purl(self.name or "generic", package, {})

    def package_in_purl(self, type: str, name: str) -> str | None:
        """The package as logs name it. None if the Package URL is another ecosystem's."""
        return name if type == self.name else None
