"""How an ecosystem spells names, versions and ranges."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Requirement(Struct, frozen=True):
    """An entry of `packages` or `deny`."""

    text: str
    name: str
    """Normalised. A `*` stands for any run of characters."""
    covers: Callable[[str], bool] | None = None
    """None is every version. Raises ValueError for a version that it cannot read."""


class Naming(Struct, frozen=True):
    name: Callable[[str], str]
    version: Callable[[str], str]
    requirement: Callable[[str], Requirement]
    exactly: str = "{}=={}"
    """The requirement for one version, from a name and that version."""
    order: Callable[[str], Any] = str
    """A version's key for sorting, equal for equal versions. Raises ValueError."""
    is_prerelease: Callable[[str], bool] = lambda _: False
    from_osv: Callable[[str], str] = str
    """A version as the registry spells it."""
    blocks_any_case: bool = False
    """Whether a name in other letters may lead to the same code, though it is another package."""
    without_local: Callable[[str], str] = str
    """The version whose pin also covers this one."""

    def blocked_as(self, name: str) -> str:
        """The name as `deny` and advisories match it."""
        return self.name(name).lower() if self.blocks_any_case else self.name(name)
