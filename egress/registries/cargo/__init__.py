"""Rust's crates."""

from egress.registries.ecosystem import Ecosystem


class Cargo(Ecosystem):
    protocol_at = ".protocol:CargoRegistry"
    finder_at = ".finder:CargoFinder"
    lock_reader_at = ".locks:read_cargo"
    project_at = ".locks:CargoProject"

    help = "For cargo."
    mistaken_for = ("crates",)
    has_publication_times = True
    osv_name = "crates"
    lock_formats = "Cargo.lock"

    registry_path = r"(.*/)config\.json"
    file_path = r".*(?:\.crate|/[0-9][^/]*/download)"
    name_below_registry = r"(?:[12]|3/[^/]|[^/]{2}/[^/]{2})/(?P<name>[\w-]+)"
    name_in_file_path = r".*/(?P<name>[\w-]+?)(?:/\d[^/]*/download|-\d+\.\d+\.\d+[^/]*\.crate)"

    resolves_before_downloading = True
