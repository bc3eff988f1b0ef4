"""Package registries: what they share, and a folder for each ecosystem."""

from functools import lru_cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from egress.registries.ecosystem import Ecosystem

ECOSYSTEMS = {
    "pypi": "egress.registries.pypi:PyPI",
    "npm": "egress.registries.npm:Npm",
    "apt": "egress.registries.apt:Apt",
    "cargo": "egress.registries.cargo:Cargo",
    "go": "egress.registries.go:Go",
    "maven": "egress.registries.maven:Maven",
}
"""Each one's name in policies and logs, and its class, which is imported only when it is used."""


def ecosystem_of(name: str) -> "Ecosystem":
    """A later release's log may name one that is not here. That one gets the base class."""
    return _load(name, ECOSYSTEMS.get(name, "egress.registries.ecosystem:Ecosystem"))


def all_ecosystems() -> "list[Ecosystem]":
    return [ecosystem_of(name) for name in ECOSYSTEMS]


@lru_cache
def _load(name: str, place: str) -> "Ecosystem":
    ecosystem: Ecosystem = resolve_name(place)(name)
    return ecosystem
