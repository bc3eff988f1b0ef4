"""Debian repositories. Their indexes are signed, so they pass unchanged: rules apply to files."""

import operator
import re
from collections.abc import Iterator
from urllib.parse import quote

from cachetools import FIFOCache

from egress.policy.decision import Decision, Reason, refuse
from egress.policy.model import Registry
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries.apt.deb_file import DebFile
from egress.registries.apt.versions import VERSION, compare, without_epoch
from egress.registries.links import key_of, server_at, server_of
from egress.registries.naming import Naming, Requirement
from egress.registries.package_rules import File
from egress.registries.registry import PackageRegistry
from egress.registries.routes import Fetch, UnchangedIndex

_MAX_MIRRORS = 100
"""The servers that are remembered as redirects' targets. A real archive has a few dozen."""
_NAME = r"[a-z0-9][a-z0-9+.-]{0,99}"
_FOLDERS = r"(?:[A-Za-z0-9][\w+.~-]{0,99}/){0,8}"
_COMPRESSED = r"(?:\.(?:gz|xz|bz2|lzma|lz4|zst))?"
_INDEX = re.compile(
    _FOLDERS
    + "(?:"
    + "|".join(
        (
            r"InRelease|Release(?:\.gpg)?|Index",
            rf"(?:Packages|Sources){_COMPRESSED}",
            rf"(?:Translation|Contents|Commands|Components|icons)-[\w@.-]{{1,40}}{_COMPRESSED}",
            r"by-hash/(?:MD5Sum|SHA1|SHA256|SHA512)/[0-9a-f]{32,128}",
            r"\w{1,20}(?:-[\w-]{1,20})?\.diff/[TF\d.-]{1,60}\.gz",
        )
    )
    + ")",
    re.ASCII,
)
_FILE = re.compile(
    rf"{_FOLDERS}(?P<file>(?P<name>{_NAME})_(?P<version>{VERSION}?)"
    r"(?:(?:_[\w-]{1,100})?\.[ud]?deb|\.dsc|\.diff\.gz"
    r"|(?:\.orig(?:-[\w-]{1,40})?|\.debian)?\.tar\.\w{2,4}(?:\.asc)?))",
    re.ASCII,
)
_ODD_FILE = re.compile(rf"{_FOLDERS}([A-Za-z0-9][\w+.~:-]{{0,199}}\.[ud]?deb)", re.ASCII)
_ODD_NAME = re.compile(
    r"(.+?)[-_]v?(\d+\.[A-Za-z0-9.+~-]+?|\d+)"
    r"(?:[-_.](?:linux[-_])?(?:all|amd64|x86_64|x64|i386|arm\w*|aarch64|ppc\w+|s390x|riscv64))?"
    r"\.[ud]?deb",
    re.ASCII,
)
_REQUIREMENT = re.compile(r"([a-z0-9*][a-z0-9+.*-]*)\s*\(?([^()]*)\)?", re.IGNORECASE)
_BOUND = re.compile(rf"\s*(<<|<=|>=|>>|==?|<|>)\s*({VERSION})\s*")
_TESTS = {
    "<<": operator.lt,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
    ">>": operator.gt,
}


def _requirement(text: str) -> Requirement:
    match = _REQUIREMENT.fullmatch(text.strip())
    limits = match[2] if match else ""
    found = [_BOUND.fullmatch(part) for part in limits.split(",")] if limits.strip() else []
    if match is None or None in found:
        raise ValueError(
            f"{text!r} is not a package with an optional range, such as 'curl (>= 8.0)' or 'lib*'"
        )
    bounds = [(_TESTS[bound[1]], bound[2]) for bound in found if bound]

    def covers(version: str) -> bool:
        return all(test(compare(version, bound), 0) for test, bound in bounds)

    return Requirement(text, match[1].lower(), covers if bounds else None)


class AptRegistry(PackageRegistry):
    naming = Naming(str.lower, without_epoch, _requirement)
    file_route = DebFile

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._mirrors: FIFOCache[str, bool] = FIFOCache(_MAX_MIRRORS)

    def route_below(self, request: Request, rest: str) -> Route | None:
        rest = re.sub(r"^(\./)+", "", rest)  # As apt writes a flat repository's paths.
        # As apt itself does: some file stores read a plus as a space.
        url = self.url + quote(rest, safe="/@")
        if match := _FILE.fullmatch(rest):
            file = File(match["name"], match["version"], match["file"], url)
            return self.route_file(request, url, file)
        if match := _ODD_FILE.fullmatch(rest):
            return self.route_file(request, url, self._oddly_named(match[1], url))
        return self._index(request, url) if _INDEX.fullmatch(rest) else None

    def _oddly_named(self, filename: str, url: str) -> File:
        """A vendor's own naming. The file's control data has the last word."""
        if match := _ODD_NAME.fullmatch(filename):
            return File(match[1].lower(), match[2], filename, url)
        return File(filename.rpartition(".")[0].partition("_")[0].lower(), "", filename, url)

    def _index(self, request: Request, url: str) -> Route:
        return self.prepared(UnchangedIndex(self.allowed, url, request), self._index)

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        """A mirror that the registry sends apt to has its other packages too."""
        if ".deb" in key_of(request.path) and self._mirrors.get(server_of(request)):
            message = f"the apt registry did not redirect to {request.url}"
            raise refuse(Reason.PACKAGE_NOT_ALLOWED, message)
        return None

    def redirected(self, route: Fetch, url: str) -> None:
        self._mirrors[server_at(url)] = True

    def client_settings(self, folder: str) -> ClientSettings:
        """Without `suites`, apt keeps the image's sources."""
        if not (sources := "".join(line for each in self.siblings for line in _sources(each))):
            return ClientSettings()
        config = f'Dir::Etc::SourceList "{folder}/apt.list";\nDir::Etc::SourceParts "/dev/null";\n'
        return ClientSettings(files={"apt.list": sources.encode(), "apt.conf": config.encode()})


def _sources(registry: PackageRegistry) -> Iterator[str]:
    option = registry.entry.option
    start = f"deb [signed-by={key}]" if (key := option("signed_by")) else "deb"
    for suite in option("suites") or ():
        components = () if suite.endswith("/") else option("components") or ("main",)
        yield " ".join((start, registry.url, suite, *components)) + "\n"
