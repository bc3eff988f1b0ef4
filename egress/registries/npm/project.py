"""For `egress init`: a JavaScript project's lock file, and the registries of its scopes."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from egress.registries.lockfiles import Locked, index_url, text_of
from egress.registries.machines import HostMachine
from egress.registries.npm.finder import npmrc_pairs, scope_urls
from egress.registries.project import Project


class NpmProject(Project):
    locks = ("npm-shrinkwrap.json", "package-lock.json")
    unread_locks = ("pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb")
    manifests = ("package.json",)
    scopes_file = ".npmrc"

    def locks_in_use(self, paths: list[Path]) -> list[Path]:
        manager = ""
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            manifest = json.loads(text_of(self.folder / "package.json"))
            manager = manifest.get("packageManager", "").partition("@")[0]
        others = [path.name for path in self.files(*self.unread_locks)]
        if manager != "npm" and (manager or others):
            for path in paths:
                self.pass_over(path, f"the project uses {manager or others[0]}, not npm")
            return []
        for path in paths[1:]:
            self.pass_over(path, f"npm uses {paths[0].name} in its place")
        return paths[:1]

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
