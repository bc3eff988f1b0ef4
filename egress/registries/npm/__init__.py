"""JavaScript's packages: npm, Yarn and pnpm."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from egress.registries.ecosystem import Ecosystem, Key

if TYPE_CHECKING:
    from egress.registries.finder import Finder
    from egress.registries.lock_entries import LockEntry
    from egress.registries.project import Project
    from egress.registries.registry import PackageRegistry


def _scope(text: str) -> str:
    from egress.registries.npm.names import SCOPE

    scope = "@" + text.removeprefix("@").removesuffix("*").removesuffix("/").lower()
    if not re.fullmatch(SCOPE, scope, re.ASCII):
        raise ValueError(f"{text!r} is not a scope, such as '@acme'")
    return scope


class Npm(Ecosystem):
    help = "For npm, Yarn and pnpm."
    keys = (
        Key("audit", "truth", "Let `npm audit` through, scanned.", summary="audits are sent"),
        Key(
            "scopes",
            "texts",
            "It serves only these, such as @acme, and no other entry does.",
            parse=_scope,
        ),
        Key(
            "scopes_elsewhere",
            "urls by text",
            "Scopes that are refused here, each with its own registry. Found from your npmrc.",
            parse=_scope,
            found=True,
        ),
        Key("aliases", "urls", "Other URLs under which clients ask for this registry.", found=True),
    )
    has_locks = has_publication_times = True
    lock_formats = "package-lock.json or npm-shrinkwrap.json"

    registry_path = r"(.*?/)(?:@[^/]+/)?[^/]+/-/(?:@[^/]+/)?[^/]+\.tgz"
    file_path = r".*\.tgz"
    name_below_registry = r"(?P<name>(?:@[^/]+/)?(?!-/)[^/]+)(?:/.*)?"

    def protocol(self) -> "type[PackageRegistry]":
        from egress.registries.npm.protocol import NpmRegistry

        return NpmRegistry

    def finder(self) -> "Finder":
        from egress.registries.npm.finder import NpmFinder

        return NpmFinder()

    def lock_entries(self, text: str, path: Path) -> "Iterator[LockEntry]":
        from egress.registries.npm.locks import read_npm

        return read_npm(text, path)

    def project(self) -> "type[Project]":
        from egress.registries.npm.project import NpmProject

        return NpmProject
