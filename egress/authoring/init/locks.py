"""For `egress init`: which of a project's lock files its policy can rest on."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from egress.registries.lock_entries import text_of
from egress.registries.lockfiles import Lock, read_lock_or_say_why

_REQUIREMENTS = ("*requirements*.txt", "*requirements*.lock", "requirements/*.txt")
_READ: dict[str, tuple[str, ...]] = {
    "pypi": ("uv.lock", "poetry.lock", "pylock.toml", "pylock.*.toml", *_REQUIREMENTS),
    "npm": ("npm-shrinkwrap.json", "package-lock.json"),
    "cargo": ("Cargo.lock",),
}
_NOT_READ: dict[str, tuple[str, ...]] = {
    "pypi": ("Pipfile.lock", "pdm.lock"),
    "npm": ("pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb"),
    "cargo": (),
}
_MANIFESTS: dict[str, tuple[str, ...]] = {
    "pypi": ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile"),
    "npm": ("package.json",),
    "cargo": ("Cargo.toml",),
}
_ANY_LOCK = ("*.lock", "*-lock.y*ml", "*[-.]lock.json", "*.lockfile", "go.sum")


class ProjectLocks:
    """`tell` is given each lock file that is not read, and each entry that is skipped."""

    def __init__(self, project: Path, tell: Callable[[str], None]) -> None:
        self._project = project
        self._tell = tell

    def uses(self, ecosystem: str) -> bool:
        return bool(self._files(*_READ[ecosystem], *_NOT_READ[ecosystem], *_MANIFESTS[ecosystem]))

    def read(self, ecosystem: str) -> dict[Path, Lock]:
        for path in self._files(*_NOT_READ[ecosystem]):
            self._pass_over(path, "Egress does not read this format")
        paths = self._files(*_READ[ecosystem])
        locks = {}
        for path in self._in_use_by_npm(paths) if ecosystem == "npm" else paths:
            try:
                locks[path] = read_lock_or_say_why(ecosystem, path)
            except ValueError as error:
                self._pass_over(path, str(error))
        if ecosystem == "pypi" and not self._cover_the_project(locks, paths):
            for path in locks:
                self._pass_over(path, "alone it would refuse the project's other packages")
            return {}
        for path, lock in locks.items():
            for entry in lock.skipped:
                if entry.folder not in (".", "./"):
                    self._tell(f"{self._name(path)}: skipped {entry.name}, which {entry.why}")
        return locks

    def tell_of_the_rest(self) -> None:
        known = [name for table in (_READ, _NOT_READ) for names in table.values() for name in names]
        seen = self._files(*known)
        for path in self._files(*_ANY_LOCK):
            if path not in seen:
                self._pass_over(path, "Egress does not read this format")
        for path in self._files(*(f"*/{name}" for name in (*known, *_ANY_LOCK))):
            if path not in seen and not self._name(path).startswith("node_modules/"):
                self._pass_over(path, "it is in a subfolder")

    def _in_use_by_npm(self, paths: list[Path]) -> list[Path]:
        manager = ""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            manifest = json.loads(text_of(self._project / "package.json"))
            manager = manifest.get("packageManager", "").partition("@")[0]
        others = [path.name for path in self._files(*_NOT_READ["npm"])]
        if manager != "npm" and (manager or others):
            for path in paths:
                self._pass_over(path, f"the project uses {manager or others[0]}, not npm")
            return []
        for path in paths[1:]:
            self._pass_over(path, f"npm uses {paths[0].name} in its place")
        return paths[:1]

    def _cover_the_project(self, read: Iterable[Path], seen: list[Path]) -> bool:
        """A file that locks only the tools of its docs or its releases does not."""
        names = list(map(self._name, read))
        if "requirements.txt" in names or not all(map(_is_requirements, names)):
            return True
        if len(names) < len(seen) or self._files(*_NOT_READ["pypi"]):
            return False
        main = ("requirements.lock", *(f"requirements/{n}.txt" for n in ("base", "main", "prod")))
        return not self._files(*_MANIFESTS["pypi"]) or any(name in main for name in names)

    def _files(self, *patterns: str) -> list[Path]:
        """In the order of the patterns, and of two names the shorter first."""
        found = (
            path
            for pattern in patterns
            for path in sorted(self._project.glob(pattern), key=lambda p: (len(p.name), p))
            if not self._name(path).startswith(".") and path.is_file()
        )
        return list(dict.fromkeys(found))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._project))

    def _pass_over(self, path: Path, why: str) -> None:
        self._tell(f"{self._name(path)} is not read: {why}")


def _is_requirements(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _REQUIREMENTS)
