"""Python's package index, for pip, uv and Poetry."""

import re
from operator import itemgetter

import msgspec
from cachetools import FIFOCache

from egress.policy.decision import Decision, Reason
from egress.policy.headers import Headers, header
from egress.policy.model import Registry
from egress.policy.refusals import POETRY_SOURCE
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries.hashes import ALGORITHMS
from egress.registries.indexed import IndexedRegistry
from egress.registries.links import key_of, origin_of, server_of
from egress.registries.package_rules import File, Objection, PackageRules
from egress.registries.pypi import page as pypi_page
from egress.registries.pypi.names import (
    NAME,
    NAMING,
    VERSION,
    normal_name,
    parse_filename,
    release_of,
    version_order,
)
from egress.registries.registry import is_below, is_download, rules_naming_host, uphold, url_cache
from egress.registries.routes import Fetch, IndexFilter, WholeIndexFilter

_ACCEPT = pypi_page.JSON_TYPE + b", application/vnd.pypi.simple.v1+html;q=0.1, text/html;q=0.01"
_PROJECT = re.compile(rf"({NAME})(?:/|/index\.html)?")
_JSON_API = re.compile(rf"pypi/({NAME})(?:/({VERSION}))?/json/?")
_NOT_A_WHEEL = "is not a wheel, and wheels_only is set"
_METADATA = ".metadata"
_MAX_URL_WITH_PROVENANCE = 1024
"""A longer one would take more memory than `url_cache` counts for an entry."""


class _Rules(PackageRules):
    def against_format(self, file: File) -> Objection | None:
        if not file.filename.endswith(".whl") and self.entry.option("wheels_only"):
            return Objection(Reason.PACKAGE_NOT_ALLOWED, file.filename, _NOT_A_WHEEL)
        return None


class PyPIRegistry(IndexedRegistry):
    naming = NAMING
    rules_class = _Rules

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._root = re.sub(r"\+?simple/$", "", self.base.path)
        """Uploads and Poetry's JSON routes are beside the index, not below it."""
        self._provenance: FIFOCache[str, tuple[str, str]] = url_cache(16 << 20, itemgetter(0))
        """For the URL of a file's provenance: that URL as it is listed, and the file's."""

    def route_given(self, request: Request) -> Route | None:
        if not is_download(request):
            return super().route_given(request)
        # Clients differ in whether the suffix goes before or after a query.
        in_path = request.path.endswith(_METADATA)
        if in_path or request.query.endswith(_METADATA):
            before, _, after = request.url.rpartition(_METADATA)
            if file := self.listed(before + after):
                path, mark, query = file.url.partition("?")
                url = path + _METADATA + mark + query if in_path else file.url + _METADATA
                return self._route_about(file, request, url)
        if route := super().route_given(request):
            return route
        provenance = self._provenance.get(key_of(request.url))
        if provenance and (file := self.listed(provenance[1])):
            return self._route_about(file, request, provenance[0])
        return None

    def _route_about(self, file: File, request: Request, url: str) -> Route:
        """A file's metadata or provenance passes if the file would."""
        uphold(self.rules.against_file(file))
        route = self._unchanged(request, url)
        route.vouched = True
        return route

    def route_below(self, request: Request, rest: str) -> Route | None:
        if found := self.file_at(rest):
            return self.route_unlisted(request, *found)
        if match := _PROJECT.fullmatch(rest):
            name = normal_name(match[1])
            return self.route_index(request, self.index_url(name), name)
        if not rest and not self.rules.closed:
            return self._unchanged(request, self.url)
        return None

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        # A large index takes its uploads on a host of their own.
        is_upload = not is_download(request) and is_below(request, "/legacy/")
        if is_upload and request.host.endswith(f".{self.base.host}"):
            raise self.read_only(request)
        if server_of(request) != server_of(self.base) or not is_below(request, self._root):
            return super().route_elsewhere(request, allowed)
        rest = key_of(request.path).removeprefix(key_of(self._root))
        if is_download(request) and self.is_own(request) and (match := _JSON_API.fullmatch(rest)):
            return self._route_json_api(request, normal_name(match[1]), match[2])
        if not is_download(request) and rest.strip("/") in ("", "legacy", "pypi"):
            raise self.read_only(request)
        route = super().route_elsewhere(request, allowed)
        if route is None and not rules_naming_host(allowed):
            raise self.read_only(request)
        return route

    def _route_json_api(self, request: Request, name: str, version: str | None) -> Route:
        """Poetry reads a release's dependencies here. It takes its files from the index."""
        rules = self.rules
        uphold(rules.against_version(name, version) if version else rules.against_name(name))
        release = f"{name}/{version}" if version else name
        route = self._unchanged(request, f"{origin_of(self.base)}{self._root}pypi/{release}/json")
        route.if_missing = (
            "the index lacks release data that Poetry asks of its default index. "
            f"To make Poetry do without it, run `{POETRY_SOURCE}`"
        )
        return route

    def _unchanged(self, request: Request, url: str) -> Fetch:
        return self.prepared(Fetch(self.allowed, url, request), self._unchanged)

    def index_url(self, name: str) -> str:
        return f"{self.url}{name}/"

    def index_accept(self, request: Request) -> bytes:
        """Only the JSON form is sure to have upload times, whatever the client reads."""
        return _ACCEPT

    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        is_json = b"json" in (header(headers, b"content-type") or b"").lower()
        wants_json = b"json" in (header(asked.headers, b"accept") or b"").lower()
        read = pypi_page.read_json if is_json else pypi_page.read_html
        write = msgspec.json.encode if is_json and wants_json else pypi_page.write_html
        index = WholeIndexFilter(name, lambda body, it: write(self._filter(read(body, url), it)))
        index.content_type = pypi_page.JSON_TYPE if is_json and wants_json else pypi_page.HTML_TYPE
        return index

    def _filter(self, page: pypi_page.Page, index: IndexFilter) -> pypi_page.Page:
        rules = self.rules
        passing, hidden = [], []
        for link in page.files:
            file = _file(link, index.name)
            self.learn(file)
            if link.provenance and len(file.url) <= _MAX_URL_WITH_PROVENANCE:
                self._provenance[key_of(link.provenance)] = (link.provenance, file.url)
            if objection := rules.against_file(file):
                hidden.append((file, objection))
            else:
                passing.append((link, file, rules.against_hash(file)))
        _tell_of(index, hidden, {file.version for _, file, _ in passing})
        # If a version has no file with a locked hash, its files stay, so that the download is
        # refused as what it is, and not as a version that is missing.
        pins = {file.version: id(rules.pin_for(file.name, file.version)) for _, file, _ in passing}
        intact = {pins[file.version] for _, file, mismatch in passing if not mismatch}
        kept = [link for link, file, bad in passing if not bad or pins[file.version] not in intact]
        if page.versions and len(kept) < len(page.files):
            left = {NAMING.version(file.version) for _, file, _ in passing}
            page.versions = [entry for entry in page.versions if NAMING.version(entry) in left]
        page.files, page.name = kept, page.name or index.name
        return page

    def file_at(self, path: str) -> tuple[str, str] | None:
        return parse_filename(path.rpartition("/")[2].removesuffix(_METADATA))

    def client_settings(self, folder: str) -> ClientSettings:
        # uv compares it with uv.lock's, letter for letter.
        for_uv = self.url if self.entry.option("final_slash") else self.url.rstrip("/")
        env = {
            "PIP_INDEX_URL": self.url,
            "UV_DEFAULT_INDEX": for_uv,
            "PIPENV_PYPI_MIRROR": self.url,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        if not self.base.tls:
            env["PIP_TRUSTED_HOST"] = self.base.authority
        return ClientSettings(env=env)


def _file(link: pypi_page.Link, project: str) -> File:
    known = [name for name in ALGORITHMS if name in link.hashes]
    hashes = tuple([f"{name}:{link.hashes[name].lower()}" for name in known])
    name, version = release_of(link.filename, project)
    return File(name, version, link.filename, link.url, hashes, link.upload_time)


def _tell_of(index: IndexFilter, hidden: list[tuple[File, Objection]], left: set[str]) -> None:
    """Nearly every release has a source archive, and a resolver seldom misses it."""
    missed = {file.version for file, objection in hidden if objection.cause == _NOT_A_WHEEL}
    missed -= {file.version for file, objection in hidden if objection.cause != _NOT_A_WHEEL}
    if missed and left:
        newest = max(map(version_order, left))
        missed = {version for version in missed if version_order(version) > newest}
    # The notice names the last few, and a page may be in any order.
    for file, objection in sorted(hidden, key=lambda each: version_order(each[0].version)):
        if objection.cause != _NOT_A_WHEEL or file.version in missed:
            index.hide(objection.subject.removeprefix(f"{index.name} "), objection)
