"""The base class for what `egress init` learns of one ecosystem from a project's folder."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import ClassVar

from egress.registries.lockfiles import Lock, Locked


class Project:
    """`tell` is given whatever makes the policy wider or narrower than the user might expect."""

    # Globs in the project's folder. A file that matches any shows that the ecosystem is in use.
    locks: ClassVar[tuple[str, ...]] = ()
    unread_locks: ClassVar[tuple[str, ...]] = ()
    """Those in formats that Egress does not read."""
    manifests: ClassVar[tuple[str, ...]] = ()

    needs_default_registry: ClassVar[bool] = False
    """Whether the client's own registry is listed even if the lock files name only others."""
    scopes_file: ClassVar[str] = ""
    """The file that `declared_scopes` reads."""

    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        self.folder = folder
        self.tell = tell

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        """Of the files that match `locks`, those that the client installs from."""
        return paths

    def is_covered_by(self, read: Collection[Path], seen: Collection[Path]) -> bool:
        """Whether the lock files that could be read, of those seen, pin all of its packages."""
        return True

    def unlocked_needs(self, locks: Mapping[Path, Lock]) -> list[str]:
        """Entries for `packages`: what installing it needs, and its lock files leave out."""
        return []

    def extra_indexes(self) -> set[str]:
        """The URLs, with no final slash, that it uses beside the client's default registry."""
        return set()

    def well_known(self) -> list[str]:
        """The URLs of public registries that its build uses, and that no lock file names."""
        return []

    def warn_of_others(self) -> None:
        """Tells of the registries that its build names, and that the user has to approve."""

    def scopes_at(self, url: str, locked: Collection[Locked]) -> list[str]:
        """The `scopes` for the entry at `url`, if the lock files take only whole ones from it."""
        return []

    def declared_scopes(self) -> dict[str, str]:
        """The scopes to which its own settings give a registry, each with the URL."""
        return {}

    def files(self, *patterns: str) -> list[Path]:
        """In the order of the patterns, and of two names the shorter first."""
        found = (
            path
            for pattern in patterns
            for path in sorted(self.folder.glob(pattern), key=lambda p: (len(p.name), p))
            if not self.name_of(path).startswith(".") and path.is_file()
        )
        return list(dict.fromkeys(found))

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def pass_over(self, path: Path, why: str) -> None:
        self.tell(f"{self.name_of(path)} is not read: {why}")
