"""Cargo's sparse registry protocol."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from egress.policy.decision import Decision
from egress.policy.headers import Headers
from egress.policy.model import Registry
from egress.policy.paths import readings
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries import semver
from egress.registries.indexed import IndexedRegistry
from egress.registries.links import key_of, resolve, server_at, server_of
from egress.registries.naming import Naming, Requirement
from egress.registries.package_rules import File
from egress.registries.routes import IndexFilter, WholeIndexFilter

_CONFIG = "config.json"
"""It is looked up like a crate's index. No crate has a dot in its name."""
_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
_MARKERS = {
    "{crate}": rf"(?P<name>{_NAME})",
    "{version}": rf"(?P<version>{semver.VERSION})",
    "{prefix}": r"[\w/-]{1,5}",
    "{lowerprefix}": r"[\w/-]{1,5}",
    "{sha256-checksum}": r"[0-9a-f]{64}",
}
_USUAL_FILES = [
    re.compile(rf"/{_MARKERS['{crate}']}/{_MARKERS['{version}']}/download$"),
    re.compile(rf"/{_MARKERS['{crate}']}[-/]{_MARKERS['{version}']}\.crate$"),
]


def _normal_name(name: str) -> str:
    return name.lower().replace("_", "-")


def _requirement(text: str) -> Requirement:
    entry = semver.parse_requirement(text, r"[\w*-]+", "^", "'serde@1' or 'log@=0.4.22'")
    return Requirement(text, _normal_name(entry.name), entry.covers)


def _prefix(name: str) -> str:
    if len(name) <= 3:
        return f"3/{name[0]}" if len(name) == 3 else str(len(name))
    return f"{name[:2]}/{name[2:4]}"


class _Release(Struct):
    name: str
    vers: str
    cksum: str
    pubtime: str | None = None


class CargoRegistry(IndexedRegistry):
    naming = Naming(
        _normal_name,
        semver.without_build,
        _requirement,
        "{}@={}",
        semver.order,
        semver.is_prerelease,
    )
    token_scheme = b""

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url.removeprefix("sparse+"))
        self._template: str | None = None
        self._shapes = _USUAL_FILES
        self._api_servers = {server_of(self.base)}

    def route_below(self, request: Request, rest: str) -> Route | None:
        if rest == _CONFIG:
            return self.any_index(request, self.index_url(_CONFIG), _CONFIG)
        name = rest.rpartition("/")[2].lower()
        if re.fullmatch(_NAME, name) and rest.lower() == f"{_prefix(name)}/{name}":
            return self.route_index(request, self.index_url(name), name)
        if found := self.file_at(key_of(request.path)):
            return self.route_unlisted(request, *found)
        return None

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        """The web API, which publishes and searches, is wherever the registry's settings say."""
        if route := super().route_elsewhere(request, allowed):
            return route
        if not any("/api/v1/crates" in path.lower() for path in readings(request.path)):
            return None
        refused = self.read_only(request)
        if server_of(request) in self._api_servers:
            raise refused
        if self._template is None:
            return self.after_lookup(_CONFIG, self.refusal(refused.decision))
        return None

    def after_lookup(self, name: str, decision: Decision) -> Route | None:
        """An index gives no URLs: they are made from a template in the registry's settings."""
        return super().after_lookup(_CONFIG if self._template is None else name, decision)

    def index_url(self, name: str) -> str:
        name = name.lower()
        return self.url + (name if name == _CONFIG else f"{_prefix(name)}/{name}")

    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        if name == _CONFIG:
            return WholeIndexFilter("the cargo registry", self._read_config)
        return WholeIndexFilter(name, self._filter_releases)

    def file_at(self, path: str) -> tuple[str, str] | None:
        match = next(filter(None, (shape.search(path) for shape in self._shapes)), None)
        return (match["name"], match["version"]) if match else None

    def _filter_releases(self, body: bytes, index: IndexFilter) -> bytes:
        kept = []
        for line in filter(bytes.strip, body.splitlines()):
            file = self._file_of(msgspec.json.decode(line, type=_Release))
            if file.url:
                self.learn(file)
            if objection := self.rules.against_file(file):
                index.hide(file.version, objection)
            else:
                kept.append(line + b"\n")
        return b"".join(kept)

    def _file_of(self, release: _Release) -> File:
        name, version, digest = release.name, release.vers, release.cksum.lower()
        url = self._template or ""
        values = (name, version, _prefix(name), _prefix(name).lower(), digest)
        for marker, value in zip(_MARKERS, values, strict=True):
            url = url.replace(marker, value)
        url = resolve(self.url, url) or "" if url else ""
        hashes = (f"sha256:{digest}",)
        return File(name, version, f"{name}-{version}.crate", url, hashes, release.pubtime)

    def _read_config(self, body: bytes, _: IndexFilter) -> bytes:
        config = msgspec.json.decode(body, type=dict[str, Any])
        if not isinstance(template := config.get("dl"), str):
            raise ValueError(f"its {_CONFIG} has no `dl`")
        if url := resolve(self.url, str(config.get("api") or "")):
            self._api_servers = {server_of(self.base), server_at(url)}
        if not any(marker in template for marker in _MARKERS):
            template += "/{crate}/{version}/download"
        self._template = template
        if store := resolve(self.url, template.partition("{")[0]):
            self.note_store(store)
        shape = re.escape(key_of(re.sub(r"^\w+://[^/]*|\?.*", "", template)))
        if all(re.escape(marker) in shape for marker in ("{crate}", "{version}")):
            for marker, pattern in _MARKERS.items():
                shape = shape.replace(re.escape(marker), pattern, 1)
                shape = shape.replace(re.escape(marker), re.sub(r"\?P<\w+>", "?:", pattern))
            self._shapes = [re.compile(f"^{shape}$"), *_USUAL_FILES]
        # The gateway logs in. Cargo would stop for want of a token that it must not have.
        config.pop("auth-required", None)
        return msgspec.json.encode(config)

    def client_settings(self, folder: str) -> ClientSettings:
        """Cargo takes a source's replacement from a file alone, and looks in every folder above."""
        config = (
            f'[source.crates-io]\nreplace-with = "egress"\n\n'
            f"[registries.egress]\nindex = {json.dumps('sparse+' + self.url)}\n"
        )
        return ClientSettings(
            files={"cargo.toml": config.encode()}, mounts={"/.cargo/config.toml": "cargo.toml"}
        )
