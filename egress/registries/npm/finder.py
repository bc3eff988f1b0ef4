"""Which registries npm uses on a machine: its main one, its scopes', and their aliases."""

import base64
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.hosts import pattern_covers
from egress.policy.model import Policy, Registry
from egress.policy.normalise import request_for
from egress.registries.finder import Finder, Found, WithLogin, where, without_login
from egress.registries.machines import HostMachine, Machine, Unreadable
from egress.registries.npm.names import SCOPE

_SCOPE_KEY = re.compile(f"{SCOPE}:registry", re.ASCII)
_NODE_FOLDERS = ("/usr/local/lib/node_modules", "/usr/lib/node_modules", "/usr/share/nodejs")
_NPM_DEFINITIONS = (
    "npm/node_modules/@npmcli/config/lib/definitions/definitions.js",
    "@npmcli/config/lib/definitions/definitions.js",
    "npm/lib/utils/config/definitions.js",
)
_NPM_DEFAULT = re.compile(rb"\('registry', \{\s*default: '(.+?)'")
# Yarn may be installed later. npm knows its registry from yarn.lock, and Corepack gets Yarn there.
_YARN_SOURCES = (
    "npm/node_modules/@npmcli/arborist/lib/shrinkwrap.js",
    "@npmcli/arborist/lib/shrinkwrap.js",
    "corepack/dist/lib/corepack.cjs",
    "corepack/dist/corepack.js",
    "yarn/lib/cli.js",
)
_YARN_DEFAULT = re.compile(
    rb"yarnRegRe = /\^https\?:\\/\\/([\w.\\-]+)\\/"
    rb"|https://([\w.-]+)/yarn/-/yarn-\{\}\.tgz"
    rb"|YARN_REGISTRY = 'https://([\w.-]+)'"
)


class NpmFinder(Finder):
    def in_use(self, machine: Machine) -> list[Found]:
        settings = _settings(machine)
        url = (
            settings.get("registry")
            or self.default(machine)
            or machine.run("npm", "config", "get", "registry")
        )
        return [Found(url, _login(settings, url))] if url else []

    def default(self, machine: Machine) -> str | None:
        folders = _node_folders(machine, "npm")
        paths = (f"{folder}/{file}" for folder in folders for file in _NPM_DEFINITIONS)
        return machine.search(paths, _NPM_DEFAULT)

    def find(self, entry: Registry, image: Machine | None) -> list[WithLogin]:
        if not entry.scopes:
            return super().find(entry, image)
        known = _host_scopes(entry, lambda scope: scope in entry.scopes)
        if missing := [scope for scope in entry.scopes if scope not in known]:
            raise EgressError(
                f"{where(entry)}: npm on this machine has no registry for {missing[0]}; "
                "add its `url`"
            )
        return _entries_for({scope: known[scope] for scope in entry.scopes}, entry)

    def complete(
        self, found: list[WithLogin], policy: Policy, image: Machine | None
    ) -> list[WithLogin]:
        """Lock files name npm's or Yarn's default registry, and mean whichever one is in use."""
        found = _with_scopes(found, policy)
        general = [r for r, _ in found if not r.scopes]
        if not general:
            return found
        machines: list[Machine] = [HostMachine(), *([image] if image else [])]
        npm = next(filter(None, map(self.default, machines)), None)
        yarn = next(filter(None, map(_yarn_default, machines)), None)
        chosen = next((registry for registry in general if _url(registry) == npm), general[0])
        if npm and _url(chosen) != npm and _is_named_by_a_rule(npm, policy):
            return found  # The policy opens the public registry beside its own.
        urls = {_url(registry) for registry, _ in found}
        aliases = [url for url in (*chosen.aliases, npm, yarn) if url and url not in urls]
        aliased = replace(chosen, aliases=tuple(dict.fromkeys(aliases)))
        return [(aliased if registry is chosen else registry, login) for registry, login in found]


def _with_scopes(found: list[WithLogin], policy: Policy) -> list[WithLogin]:
    """A scope goes only to its own registry, which is added if the policy left the URL to us."""
    entries = [registry for registry, _ in found]
    named = {scope for registry in entries for scope in registry.scopes}
    scopes = _host_scopes(entries[0], lambda scope: scope not in named)
    open_ended = [r for r in policy.registries if r.ecosystem == "npm" and not (r.url or r.scopes)]
    urls = {_url(registry) for registry in entries}
    new = {scope: known for scope, known in scopes.items() if known[0] not in urls}
    added = _entries_for(new, replace(open_ended[0], credential=None)) if open_ended else []

    def leaving(registry: Registry) -> Registry:
        elsewhere = dict(registry.scopes_elsewhere)
        for scope, (url, _) in scopes.items():
            if url != _url(registry) and not (added and scope in new):
                elsewhere.setdefault(scope, url)
        return replace(registry, scopes_elsewhere=tuple(elsewhere.items()))

    return [(leaving(registry), login) for registry, login in found] + added


def _host_scopes(
    entry: Registry, is_wanted: Callable[[str], bool]
) -> dict[str, tuple[str, Secret | None]]:
    settings, scopes = _settings(HostMachine()), {}
    for scope, given in scope_urls(settings).items():
        if not is_wanted(scope):
            continue
        try:
            url, in_url = without_login(entry, given)
        except EgressError:
            raise EgressError(
                f"{where(entry)}: {scope}:registry in your npmrc is not an "
                "http:// or https:// URL that Egress can read; mend it, or add an entry with its "
                f'`url` and `scopes: ["{scope}"]`'
            ) from None
        scopes[scope] = (url, in_url or _login(settings, given))
    return scopes


def _entries_for(scopes: dict[str, tuple[str, Secret | None]], like: Registry) -> list[WithLogin]:
    like = replace(like, aliases=(), scopes_elsewhere=())
    return [
        (replace(like, url=url, scopes=tuple(s for s in scopes if scopes[s][0] == url)), login)
        for url, login in dict(scopes.values()).items()
    ]


def _is_named_by_a_rule(url: str, policy: Policy) -> bool:
    host = request_for("GET", url).host
    return any(rule.host != "*" and pattern_covers(rule.host, host) for rule in policy.allow)


def _url(registry: Registry) -> str:
    return request_for("GET", (registry.url or "").removeprefix("sparse+").rstrip("/") + "/").url


def scope_urls(settings: dict[str, str]) -> dict[str, str]:
    return {
        key.removesuffix(":registry").lower(): url
        for key, url in settings.items()
        if _SCOPE_KEY.fullmatch(key) and url
    }


def _settings(machine: Machine) -> dict[str, str]:
    prefix = "npm_config_"
    from_env = {
        name[len(prefix) :].lower(): value
        for name, value in machine.env.items()
        if name.lower().startswith(prefix) and value
    }
    settings: dict[str, str] = {}
    paths = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"]
    if isinstance(machine, HostMachine) and (program := shutil.which("npm")):
        paths.append(f"{Path(program).parents[1]}/etc/npmrc")
    paths = [from_env["globalconfig"]] if "globalconfig" in from_env else paths
    for path in (*paths, from_env.get("userconfig") or f"{machine.home}/.npmrc"):
        text = re.sub(r"\$\{(\w+)\??\}", lambda m: machine.env.get(m[1], ""), machine.text(path))
        settings |= npmrc_pairs(text)
    return settings | from_env


def npmrc_pairs(text: str) -> dict[str, str]:
    pairs = re.findall(r"^[ \t]*([^;#=\s]+)[ \t]*=[ \t]*(.*?)(?:[ \t][;#].*)?\s*$", text, re.M)
    return {key.strip("\"'"): value.strip("\"'") for key, value in pairs}


def _login(settings: dict[str, str], url: str) -> Secret | None:
    """npm keeps a login under the registry's URL with no scheme, or under a folder above it."""
    place = "//" + url.partition("//")[2].rstrip("/")
    while place.startswith("//"):
        login = {
            key.rpartition(":")[2]: value
            for key, value in settings.items()
            if key.rpartition(":")[0].rstrip("/") == place and value
        }
        try:
            if "_authToken" in login:
                return Secret(login["_authToken"].encode())
            if "_auth" in login:
                return Secret(base64.b64decode(login["_auth"]))
            if "username" in login and "_password" in login:
                password = base64.b64decode(login["_password"])
                return Secret(login["username"].encode() + b":" + password)
        except ValueError:
            raise Unreadable("npm's login for its registry") from None
        place = place.rpartition("/")[0]
    return None


def _yarn_default(machine: Machine) -> str | None:
    folders = _node_folders(machine, "corepack", "yarn", "yarnpkg", "npm")
    paths = [f"{folder}/{file}" for folder in folders for file in _YARN_SOURCES]
    if version := machine.env.get("YARN_VERSION"):  # As Node's images install it.
        paths.append(f"/opt/yarn-v{version}/lib/cli.js")
    if isinstance(machine, HostMachine) and (program := shutil.which("yarn")):
        paths.append(f"{Path(program).resolve().parent.parent}/lib/cli.js")
    host = machine.search(paths, _YARN_DEFAULT)
    return host and "https://{}/".format(host.replace("\\", ""))


def _node_folders(machine: Machine, *programs: str) -> list[str]:
    """Where the packages of these programs may be installed."""
    found = map(shutil.which, programs) if isinstance(machine, HostMachine) else ()
    beside = [str(up) for path in found if path for up in Path(path).resolve().parents[2:3]]
    return list(dict.fromkeys([*beside, *_NODE_FOLDERS]))
