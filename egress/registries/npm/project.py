"""For `egress init`: a JavaScript project's lock file, and the registries of its scopes."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from egress.registries.lockfiles import Locked, index_url, text_of
from egress.registries.machines import HostMachine
from egress.registries.npm.finder import npmrc_pairs, scope_urls
from egress.registries.project import Project

_CLIENTS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}


class NpmProject(Project):
    locks = tuple(_CLIENTS)
    unread_locks = ("bun.lockb",)
    manifests = ("package.json",)
    scopes_file = ".npmrc"

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        manager = ""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            manifest = json.loads(text_of(self.folder / "package.json"))
            manager = manifest.get("packageManager", "").partition("@")[0]
        if not manager and self.files("bun.lockb") and not self.files("bun.lock"):
            manager = "bun"
        # If nothing says which client is in use, any of them may be.
        in_use: dict[str, Path] = {}
        for path in paths:
            client = _CLIENTS[path.name]
            if manager and manager != client:
                self.pass_over(path, f"the project uses {manager}, not {client}")
            elif in_use.setdefault(client, path) != path:
                self.pass_over(path, f"{client} uses {in_use[client].name} in its place")
        return list(in_use.values())

    def is_covered_by(self, read: Collection[Path], seen: Collection[Path]) -> bool:
        """One client's file may be stale, and would refuse what the other client installs."""
        return set(read) == set(type(self)(self.folder, lambda _: None).locks_in_use([*seen]))

    def scopes_at(self, url: str, locked: Collection[Locked]) -> list[str]:
        here = {_scope_of(each.pin.name) for each in locked if each.index == url}
        elsewhere = {_scope_of(each.pin.name) for each in locked if each.index != url}
        return [] if None in here or here & elsewhere else sorted(filter(None, here))

    def declared_scopes(self) -> dict[str, str]:
        """No variable is put into a URL: the user reads what `egress init` writes."""
        urls = scope_urls(npmrc_pairs(HostMachine().text(str(self.folder / self.scopes_file))))
        return {scope: (index_url(url) or "").rstrip("/") + "/" for scope, url in urls.items()}


def _scope_of(name: str) -> str | None:
    return name.partition("/")[0] if name.startswith("@") else None
