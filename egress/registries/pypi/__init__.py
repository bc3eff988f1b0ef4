"""Python's packages: pip, uv and Poetry."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from egress.registries.ecosystem import Ecosystem, Key, Purl

if TYPE_CHECKING:
    from egress.registries.finder import Finder
    from egress.registries.lock_entries import LockEntry
    from egress.registries.project import Project
    from egress.registries.registry import PackageRegistry


class PyPI(Ecosystem):
    help = "For pip, uv and Poetry."
    mistaken_for = ("pip", "python")
    keys = (
        Key(
            "wheels_only",
            "truth",
            "Refuse source distributions, which run code.",
            summary="wheels only",
        ),
        Key(
            "final_slash",
            "truth",
            "uv is given the url with a final slash. Found from uv.lock.",
            found=True,
        ),
    )
    has_locks = has_publication_times = True
    lock_formats = "requirements with hashes, uv.lock, poetry.lock or pylock.toml"

    registry_path = r"(.*/\+?simple/)[^/]+/"
    file_path = r".*\.(?:whl|tar\.gz|zip)"
    name_below_registry = r"(?P<name>[^/]+)/?"
    name_in_file_path = r".*/(?P<name>[^/-]+)-\d[^/]*\.whl"

    def protocol(self) -> "type[PackageRegistry]":
        from egress.registries.pypi.protocol import PyPIRegistry

        return PyPIRegistry

    def finder(self) -> "Finder":
        from egress.registries.pypi.finder import PyPIFinder

        return PyPIFinder()

    def lock_entries(self, text: str, path: Path) -> "Iterator[LockEntry]":
        from egress.registries.pypi.locks import read_python

        return read_python(text, path)

    def project(self) -> "type[Project]":
        from egress.registries.pypi.project import PythonProject

        return PythonProject

    def purl(self, package: str, file: str, url: str) -> Purl:
        return Purl(self.name, package.lower().replace("_", "-"), {})
