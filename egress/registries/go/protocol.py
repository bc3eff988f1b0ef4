"""Go's module proxy protocol.

Only a zip holds code. To choose versions, `go` also reads the go.mod of many that it will never
download, so those pass for any version of an approved module, unless go.sum lists its versions.
"""

import re
from collections.abc import Iterable
from functools import cached_property, partial

import msgspec
from cachetools import FIFOCache
from msgspec import Struct

from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers
from egress.policy.inline_yaml import flow
from egress.policy.model import Registry
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries.dated import DatedRegistry
from egress.registries.go import Go, sumdb
from egress.registries.go.files import GoMod, ModuleZip
from egress.registries.go.hosts import ModuleHosts
from egress.registries.go.names import MODULE, NAMING, REVISION, VERSION, escaped, unescaped
from egress.registries.go.refusals import Refusal, plain_refusal
from egress.registries.links import key_of, origin_of, server_of
from egress.registries.package_rules import File
from egress.registries.registry import Again, is_download, uphold
from egress.registries.routes import Fetch, IndexFilter, WholeIndexFilter

_PATH = re.compile(rf"({MODULE})/@(?:(latest)|v/(list)|v/({REVISION})\.(info|mod|zip))")
_ONLY_WHAT_IT_HAS = ((b"Disable-Module-Fetch", b"true"),)
_MAX_SERVED = 20_000
_LONGEST_INFO = 256


class _Info(Struct, rename="pascal"):
    version: str
    time: str | None = None


class GoProxy(DatedRegistry):
    naming = NAMING
    file_route = ModuleZip

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        self._is_public = self.url == Go.public_url
        self._database = sumdb.Database.named(registry.option("sumdb"))
        self._database_at = None
        # Under a ceiling, a policy cannot make a host reachable by calling it its database.
        agreed = (each.option("sumdb") == registry.option("sumdb") for each in registry.ceilings)
        if self._database and (self._database == sumdb.Database.named(None) or all(agreed)):
            self._database_at = request_for("GET", self._database.url)
        self._served: FIFOCache[tuple[str, str], bool] = FIFOCache(_MAX_SERVED)
        """The versions that the proxy turned out to have already."""
        self._passed: FIFOCache[str, _Info] = FIFOCache(_MAX_SERVED)
        """Of each module, the last version that was asked about and may be downloaded."""

    @cached_property
    def _hosts(self) -> ModuleHosts:
        return ModuleHosts(self.rules, self.may_reach)

    @cached_property
    def _starts(self) -> set[str]:
        """Of `a.example/b/c`: `a.example` and `a.example/b`."""
        starts = (start for name in self.rules.patterns() for start in _starts_of(name))
        return {start for start in starts if "*" not in start}

    def other_origins(self) -> Iterable[Request]:
        return [self._database_at] if self._database_at else []

    def route_below(self, request: Request, rest: str) -> Route | None:
        database = self._database
        if database and rest.startswith(folder := f"sumdb/{database.name}/"):
            return self._route_database(request, self.url + folder, rest.removeprefix(folder))
        if not (match := _PATH.fullmatch(rest)):
            return None
        name, kind = unescaped(match[1]), match[2] or match[3] or match[5]
        try:
            return self._route_module(request, rest, name, unescaped(match[4] or ""), kind)
        except Refused as refused:
            route = Refusal(self.refusal(refused.decision))
            route.status = 404 if self._is_a_guess(name) or self._may_be_elsewhere(name) else 403
            return route

    def _route_module(
        self, request: Request, path: str, name: str, version: str, kind: str
    ) -> Route | None:
        rules, url = self.rules, self.url + path
        if kind in ("mod", "zip") and not VERSION.fullmatch(version):
            return None
        # To find a package's module, `go` asks for each start of the package's name.
        is_start = name in self._starts and (not version or bool(VERSION.fullmatch(version)))
        if kind in ("mod", "zip") or not is_start:
            uphold(rules.against_name(name))
        if not (self._is_public or self._hosts.may_hear(name)):
            raise self._unheard(name)
        file = File(name, version, f"{version}.{kind}", url)
        if kind == "zip":
            uphold(
                rules.against_version(name, version) or rules.against_code(file, "go.mod", ".mod")
            )
            return self.route_release(request, file, self.time_path(name, version))
        if kind == "mod":
            uphold(rules.against_pins(name, version))
            return self._route_go_mod(request, url, file)
        if kind == "info" and not rules.against_name(name):
            is_version = VERSION.fullmatch(version)
            uphold((rules.against_version if is_version else rules.against_pins)(name, version))
        if kind == "list" and (lookup := self.before_list(name)):
            return lookup
        return self.any_index(request, url, path)

    def _route_go_mod(self, request: Request, url: str, file: File) -> Route:
        route = GoMod(self.allowed, url, request, file, self.rules)
        return self.prepared(route, partial(self._route_go_mod, file=file))

    def prepared[Kind: Fetch](self, route: Kind, again: Again, *, leaves: bool = True) -> Kind:
        """The public proxy can be told to fetch nothing, so any name may be put to it."""
        route.own_refusal = plain_refusal
        match = _PATH.fullmatch(key_of(route.url).removeprefix(key_of(self.url)))
        if match and not self._hosts.may_hear(name := unescaped(match[1])):
            route.own_headers = _ONLY_WHAT_IT_HAS
            if match[4]:
                route.if_missing = (
                    f"the proxy was asked for {name} only if it had it already. To let it fetch "
                    f"from that host, add to the policy: {self._fix_for(name)}"
                )
            route.on_success = partial(self._served.__setitem__, (name, match[4]), True)
        return super().prepared(route, again, leaves=leaves)

    def _is_a_guess(self, name: str) -> bool:
        """It may be a package of an approved module, which `go` tries only after a 404."""
        starts = _starts_of(name) if self.rules.against_name(name) else []
        return not all(map(self.rules.against_name, starts))

    def _may_be_elsewhere(self, name: str) -> bool:
        """`go` asks the next proxy only after a 404."""
        return self is not self.siblings[-1] and not (self._is_public or self._hosts.may_hear(name))

    def _unheard(self, name: str) -> Refused:
        host = name.partition("/")[0]
        message = (
            f"asking for {name} would send that name to {host}, which the policy does not name"
        )
        return refuse(Reason.PACKAGE_NOT_ALLOWED, message, self._fix_for(name))

    def _fix_for(self, name: str) -> str:
        return f"registries: {flow({'go': {'hosts': [name.partition('/')[0]]}})}"

    def route_elsewhere(self, request: Request, allowed: Decision) -> Route | None:
        base = self._database_at
        if not base or server_of(request) != server_of(base):
            return None
        path, folder = key_of(request.path), key_of(base.path)
        if not f"{path}/".startswith(folder):
            return None
        is_plain = is_download(request) and origin_of(request) == origin_of(base)
        route = self._route_database(request, base.url, path[len(folder) :]) if is_plain else None
        if route is None:
            raise self.read_only(request)
        return route

    def _route_database(self, request: Request, base: str, rest: str) -> Route | None:
        if match := sumdb.LOOKUP.fullmatch(rest):
            name, version = unescaped(match[1]), unescaped(match[2])
            if not VERSION.fullmatch(version):
                return None
            uphold(self.rules.against_pins(name, version))
            if not (self._hosts.may_hear(name) or (name, match[2]) in self._served):
                raise self._unheard(name)
        elif not sumdb.OF_THE_LOG.fullmatch(rest):
            return None
        return self._unchanged(request, base + rest)

    def _unchanged(self, request: Request, url: str) -> Route:
        return self.prepared(Fetch(self.allowed, url, request), self._unchanged, leaves=False)

    def list_path(self, name: str) -> str:
        return f"{escaped(name)}/@v/list"

    def time_path(self, name: str, version: str) -> str:
        return f"{escaped(name)}/@v/{escaped(version)}.info"

    def line_of(self, version: str) -> object:
        return super().line_of(version), version.endswith("+incompatible")

    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        module = unescaped(name.partition("/@")[0])
        if name == self.list_path(module):
            return WholeIndexFilter(module, self._filter_list)
        return WholeIndexFilter(module, partial(self._read_info, name))

    def _filter_list(self, body: bytes, index: IndexFilter) -> bytes:
        """A line may have more after its version."""
        lines = [(line.split()[0], line) for line in body.decode().splitlines() if line.strip()]
        versions = (version for version, _ in lines if VERSION.fullmatch(version))
        left = self.versions_left(index.name, versions, index)
        return "".join(f"{line}\n" for version, line in lines if version in left).encode()

    def _read_info(self, path: str, body: bytes, index: IndexFilter) -> bytes:
        info = msgspec.json.decode(body, type=_Info)
        # A proxy that does not know writes Go's zero time.
        time = None if (info.time or "").startswith("0001-") else info.time
        objection = self.rules.against_file(File(index.name, info.version, "", "", (), time))
        if not path.endswith("/@latest"):
            self.note_time(path, time)
            if not objection and len(info.version) + len(time or "") < _LONGEST_INFO:
                self._passed[index.name] = info
        elif objection and (passed := self._passed.get(index.name)):
            # Given a commit, `go install` also asks for the latest, and fails without an answer.
            index.hide(info.version, objection)
            return msgspec.json.encode(passed)
        else:
            uphold(objection)
        return body

    def file_at(self, path: str) -> tuple[str, str] | None:
        match = _PATH.search(path) if path.endswith(".zip") else None
        return (unescaped(match[1]), unescaped(match[4])) if match and match[4] else None

    def client_settings(self, folder: str) -> ClientSettings:
        """With no `direct` at the end, so that `go` never turns to a module's own host."""
        env = {"GOPROXY": ",".join(each.url.rstrip("/") for each in self.siblings)}
        if database := self.entry.option("sumdb"):
            env["GOSUMDB"] = database
        if unlisted := self.entry.option("no_sumdb"):
            env["GONOSUMDB"] = ",".join(unlisted)
        return ClientSettings(env=env)


def _starts_of(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "/"]
