"""The npm registry's protocol, for npm, Yarn and pnpm."""

import json
import re
from collections.abc import Sequence

from cachetools import FIFOCache
from msgspec.structs import replace

from egress.policy.decision import Reason, refuse
from egress.policy.headers import Headers, header
from egress.policy.model import Registry
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries import semver
from egress.registries.indexed import IndexedRegistry
from egress.registries.links import key_of
from egress.registries.npm.document import DocumentFilter, TagsFilter
from egress.registries.npm.names import NAME, NAMING, tarball_at
from egress.registries.package_rules import File
from egress.registries.registry import PackageRegistry, is_download, uphold
from egress.registries.routes import Fetch, FilteredIndex, IndexFilter, Query

_DOCUMENT = re.compile(rf"({NAME})/?", re.ASCII)
_TAG = r"[A-Za-z][\w.-]{0,63}"
_MANIFEST = re.compile(rf"({NAME})/(?:v?({semver.VERSION})|({_TAG}))/?", re.ASCII)
_TAGS = re.compile(rf"-/package/({NAME})/dist-tags/?", re.ASCII)
_ATTESTATIONS = re.compile(rf"-/npm/v1/attestations/({NAME})@({semver.VERSION})", re.ASCII)
_ABOUT_THE_REGISTRY = ("-/npm/v1/keys", "-/ping")
_AUDITS = tuple(
    f"-/npm/v1/security/{route}" for route in ("advisories/bulk", "audits/quick", "audits")
)
_ABBREVIATED = b"application/vnd.npm.install-v1+json"
_MAX_TAGS = 6400
"""The tags that are remembered: about 4 MiB, as names, tags and versions are short."""


class NpmRegistry(IndexedRegistry):
    naming = NAMING

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._tagged: FIFOCache[str, str] = FIFOCache(_MAX_TAGS)
        """For each `name/tag`, its version once the rules have hidden theirs."""

    def meet(self, entries: Sequence[PackageRegistry]) -> None:
        super().meet(entries)
        rules, urls = self.rules, {entry.url for entry in entries}
        claimed = {scope: entry.url for entry in entries for scope in entry.entry.scopes}
        known = {s: url.rstrip("/") + "/" for s, url in rules.scopes_elsewhere.items()} | claimed
        rules.approved_scopes = {scope: url for scope, url in known.items() if url in urls}
        rules.scopes_elsewhere = {s: url for s, url in known.items() if s not in self.entry.scopes}

    def route_below(self, request: Request, rest: str) -> Route | None:
        if match := _DOCUMENT.fullmatch(rest):
            return self.route_index(request, self.index_url(match[1]), match[1])
        if found := self.file_at(rest):
            return self.route_unlisted(request, *found)
        if match := _TAGS.fullmatch(rest):
            return self._route_tags(request, match[1])
        if match := _ATTESTATIONS.fullmatch(rest):
            uphold(self.rules.against_version(match[1], match[2]))
            release = f"{_escaped(match[1])}@{match[2]}"
            return self._unchanged(request, f"{self.url}-/npm/v1/attestations/{release}")
        return self._unchanged(request, self.url + rest) if rest in _ABOUT_THE_REGISTRY else None

    def route_nowhere(self, request: Request) -> Route:
        """`name/tag` fits so many paths that another ecosystem on this host is asked first."""
        rest = key_of(request.path).removeprefix(key_of(self.base.path))
        if request.method == "POST" and rest in _AUDITS:
            return self._route_audit(request, self.url + rest)
        match = _MANIFEST.fullmatch(rest) if is_download(request) else None
        # Below the package `-` are the registry's own routes.
        if match and (match[1] != "-" or match[3] in (None, "latest")):
            return self._route_manifest(request, match[1], match[2], match[3])
        return super().route_nowhere(request)

    def _route_audit(self, request: Request, url: str) -> Route:
        if not self.entry.option("audit"):
            message = "an audit sends the project's list of packages to the npm registry"
            raise refuse(Reason.REGISTRY_READ_ONLY, message, "registries: {npm: {audit: true}}")
        route = self.prepared(Query(self.allowed, url, request), self._route_audit)
        route.on_redirect = None
        return route

    def _route_manifest(
        self, request: Request, name: str, version: str | None, tag: str | None
    ) -> Route:
        """One version's part of the document, which is all that Corepack asks for."""
        rules = self.rules
        uphold(rules.against_version(name, version) if version else rules.against_name(name))
        if tag in (None, "latest") and not rules.restricts(name):
            return self._unchanged(request, f"{self.index_url(name)}/{version or tag}")
        listed = "only if the registry's index has this version"
        if route := self.after_lookup(name, replace(self.allowed, message=listed)):
            return route
        version = version or self._tagged.get(f"{name}/{tag}")
        if not (version and (file := self.listed(self._usual_url(name, version)))):
            raise self.not_listed(request, name)
        uphold(rules.against_file(file))
        return self._unchanged(request, f"{self.index_url(name)}/{version}")

    def _route_tags(self, request: Request, name: str) -> Route:
        uphold(self.rules.against_name(name))
        if not self.rules.restricts(name):
            return self._unchanged(request, f"{self.url}-/package/{_escaped(name)}/dist-tags")
        return self._tags_of_document(request, self.index_url(name), name)

    def _tags_of_document(self, request: Request, url: str, name: str) -> Route:
        tags = TagsFilter(name, url, self.rules, self._learn_version, self._learn_tag)
        route = FilteredIndex(self.allowed, url, request, lambda _: tags)
        route.accept = b"application/json"
        return self.prepared(
            route, lambda request, url: self._tags_of_document(request, url, name), leaves=False
        )

    def _unchanged(self, request: Request, url: str) -> Route:
        route = Fetch(self.allowed, url, request)
        route.accept = b"application/json"
        return self.prepared(route, self._unchanged, leaves=False)

    def route_unlisted(self, request: Request, name: str, version: str) -> Route:
        """`npm ci` asks for hundreds of files, and a locked hash says more than their documents."""
        url = self._usual_url(name, version)
        file = File(name, version, url.rpartition("/")[2], url)
        is_usual = key_of(request.url) == key_of(url)
        needs_document = self.rules.needs_times or self.rules.against_advisories(name, version)
        if is_usual and not needs_document and self.rules.locked_hashes(file):
            return self.route_file(request, url, file)
        return super().route_unlisted(request, name, version)

    def _learn_version(self, file: File) -> None:
        """Clients rewrite a lock file's URLs to the usual one at their own registry."""
        usual = self._usual_url(file.name, file.version)
        if file.url:
            self.learn(file)
        if file.url != usual and re.fullmatch(semver.VERSION, file.version):
            self.learn(replace(file, url=usual))

    def _usual_url(self, name: str, version: str) -> str:
        return f"{self.url}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"

    def _learn_tag(self, name: str, tag: str, version: str) -> None:
        if re.fullmatch(_TAG, tag) and re.fullmatch(semver.VERSION, version):
            self._tagged[f"{name}/{tag}"] = version

    def index_url(self, name: str) -> str:
        return self.url + _escaped(name)

    def index_accept(self, request: Request) -> bytes:
        """Only the full document has publication times."""
        accepted = header(request.headers, b"accept") or b""
        if self.rules.needs_times or not (_ABBREVIATED in accepted or self.looked_up_by(request)):
            return b"application/json"
        return _ABBREVIATED + b", application/json;q=0.8"

    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        return DocumentFilter(name, url, self.rules, self._learn_version, self._learn_tag)

    def file_at(self, path: str) -> tuple[str, str] | None:
        tarball = tarball_at(path)
        return (tarball.name, tarball.version) if tarball else None

    def client_settings(self, folder: str) -> ClientSettings:
        # Not YARN_REGISTRY: Yarn 2 and 3 stop at it, and Yarn 1 reads npm's variable.
        env = {
            "npm_config_registry": self.url,
            "NPM_CONFIG_REGISTRY": self.url,  # An image may set either spelling.
            "pnpm_config_registry": self.url,
            "YARN_NPM_REGISTRY_SERVER": self.url,
            "COREPACK_NPM_REGISTRY": self.url.rstrip("/"),
            # Each would be refused, and be one more line for the user to read.
            "npm_config_update_notifier": "false",
            **({} if self.entry.option("audit") else {"npm_config_audit": "false"}),
        }
        if not self.base.tls:  # Yarn 2 and later refuse plain HTTP to any other host.
            env["YARN_UNSAFE_HTTP_WHITELIST"] = self.base.host
        scopes = self.rules.approved_scopes
        if not scopes:
            return ClientSettings(env=env)
        # A shell drops a variable with a scope in its name, so these go in files.
        npmrc = "".join(f"{scope}:registry={url}\n" for scope, url in scopes.items())
        servers = {scope[1:]: {"npmRegistryServer": url} for scope, url in scopes.items()}
        yarnrc = json.dumps({"npmScopes": servers})
        return ClientSettings(
            env=env | {"npm_config_globalconfig": f"{folder}/npmrc"},
            files={"npmrc": npmrc.encode(), "yarnrc.yml": yarnrc.encode()},
            mounts={"/.yarnrc.yml": "yarnrc.yml"},
        )


def _escaped(name: str) -> str:
    return name.replace("/", "%2f")
