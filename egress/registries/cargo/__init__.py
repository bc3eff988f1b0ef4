"""Rust's crates."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from egress.registries.ecosystem import Ecosystem

if TYPE_CHECKING:
    from egress.registries.finder import Finder
    from egress.registries.lock_entries import LockEntry
    from egress.registries.project import Project
    from egress.registries.registry import PackageRegistry


class Cargo(Ecosystem):
    help = "For cargo."
    mistaken_for = ("crates",)
    has_locks = has_publication_times = True
    lock_formats = "Cargo.lock"

    registry_path = r"(.*/)config\.json"
    file_path = r".*(?:\.crate|/[0-9][^/]*/download)"
    name_below_registry = r"(?:[12]|3/[^/]|[^/]{2}/[^/]{2})/(?P<name>[\w-]+)"
    name_in_file_path = r".*/(?P<name>[\w-]+?)(?:/\d[^/]*/download|-\d+\.\d+\.\d+[^/]*\.crate)"

    resolves_before_downloading = True

    def protocol(self) -> "type[PackageRegistry]":
        from egress.registries.cargo.protocol import CargoRegistry

        return CargoRegistry

    def finder(self) -> "Finder":
        from egress.registries.cargo.finder import CargoFinder

        return CargoFinder()

    def lock_entries(self, text: str, path: Path) -> "Iterator[LockEntry]":
        from egress.registries.cargo.locks import read_cargo

        return read_cargo(text, path)

    def project(self) -> "type[Project]":
        from egress.registries.cargo.locks import CargoProject

        return CargoProject
