"""go.sum, and how `egress init` finds it."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from egress.policy.model import Pin
from egress.registries.go.names import NAMING, VERSION
from egress.registries.lockfiles import Lock, Locked, LockEntry, UnknownFormat, text_of
from egress.registries.project import Project

_LINE = re.compile(
    r"(?P<name>[\w.~/-]+)\s+(?P<version>v[\w.+-]+)(?P<mod>/go\.mod)?\s+h1:(?P<hash>[A-Za-z0-9+/]{43}=)",
    re.ASCII,
)
_GO_LINE = re.compile(r"^[ \t]*go[ \t]+1\.(\d{1,4})", re.MULTILINE)


class GoProject(Project):
    locks = ("go.sum", "go.work.sum")
    manifests = ("go.mod", "go.work")
    needs_default_registry = True

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        """A workspace's modules each have their own."""
        below = self.files("*/go.sum", "*/*/go.sum") if self.files("go.work") else []
        return [path for path in (*paths, *below) if path.stat().st_size]

    def unlocked_needs(self, locks: Mapping[Path, Lock]) -> list[str]:
        """`go` fetches a newer Go as this module, if go.mod asks for one."""
        return ["golang.org/toolchain"]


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
    chosen = _highest(releases) if _downloads_all(path.parent) else {}
    for (name, version), files in releases.items():
        code = f"{version}.zip"
        unhashed = (code,) if chosen.get(name) == version and code not in files else ()
        yield Locked(Pin(name, version, tuple(files.values()), unhashed, tuple(files)))


def _downloads_all(folder: Path) -> bool:
    """Whether `go mod download` takes each module's chosen version, though none of it is built."""
    if any((each / "go.work").is_file() for each in (folder, *folder.parents[:2])):
        return True
    with suppress(OSError, ValueError):
        minor = _GO_LINE.search(text_of(folder / "go.mod"))
        return not minor or int(minor[1]) < 17
    return False


def _highest(releases: Iterable[tuple[str, str]]) -> dict[str, str]:
    readable = (each for each in releases if VERSION.fullmatch(each[1]))
    return dict(sorted(readable, key=lambda each: NAMING.order(each[1])))
