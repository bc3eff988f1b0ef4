"""go.sum, and how `egress init` finds it."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from egress.policy.model import Pin
from egress.registries.lockfiles import Locked, LockEntry, UnknownFormat
from egress.registries.project import Project

_LINE = re.compile(
    r"(?P<name>[\w.~/-]+)\s+(?P<version>v[\w.+-]+)(?P<mod>/go\.mod)?\s+h1:(?P<hash>[A-Za-z0-9+/]{43}=)",
    re.ASCII,
)


class GoProject(Project):
    locks = ("go.sum", "go.work.sum")
    manifests = ("go.mod", "go.work")
    needs_default_registry = True

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        """A workspace's modules each have their own."""
        below = self.files("*/go.sum", "*/*/go.sum") if self.files("go.work") else []
        return [path for path in (*paths, *below) if path.stat().st_size]


def read_go_sum(text: str, path: Path) -> Iterator[LockEntry]:
    """A version that `go` only had to consider has the hash of its go.mod alone."""
    releases: dict[tuple[str, str], dict[str, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if match := _LINE.fullmatch(line.strip()):
            file = match["version"] + (".mod" if match["mod"] else ".zip")
            digest = "h1:" + base64.b64decode(match["hash"]).hex()
            files = releases.setdefault((match["name"], match["version"]), {})
            if files.setdefault(file, digest) != digest:
                raise ValueError(f"line {number} gives {match['name']} {file} a second hash")
        elif line.strip():
            if not releases and " h1:" not in line:
                raise UnknownFormat
            raise ValueError(f"line {number} is not a module, a version and an h1 hash")
    for (name, version), files in releases.items():
        yield Locked(Pin(name, version, tuple(files.values()), files=tuple(files)))
