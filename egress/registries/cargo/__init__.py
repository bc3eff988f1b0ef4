"""Rust's crates."""

from typing import TYPE_CHECKING

from egress.registries.ecosystem import Ecosystem

if TYPE_CHECKING:
    from egress.registries.registry import PackageRegistry


class Cargo(Ecosystem):
    help = "For cargo."
    mistaken_for = ("crates",)
    has_locks = has_publication_times = True

    registry_path = r"(.*/)config\.json"
    file_path = r".*(?:\.crate|/[0-9][^/]*/download)"
    name_below_registry = r"(?:[12]|3/[^/]|[^/]{2}/[^/]{2})/(?P<name>[\w-]+)"
    name_in_file_path = r".*/(?P<name>[\w-]+?)(?:/\d[^/]*/download|-\d+\.\d+\.\d+[^/]*\.crate)"

    resolves_before_downloading = True

    def protocol(self) -> "type[PackageRegistry]":
        from egress.registries.cargo.protocol import CargoRegistry

        return CargoRegistry
