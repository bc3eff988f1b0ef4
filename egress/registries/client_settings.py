"""Which registry pip, npm, cargo and apt use on a machine, by their settings or by default.

A run never reads a project's own settings: a workload could have written them.
"""

import base64
import configparser
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.registries.apt.sources import read_lists, source_urls
from egress.registries.defaults import cargo_default, npm_default, pip_default
from egress.registries.lock_entries import index_url
from egress.registries.machines import HostMachine, Machine, unreadable
from egress.registries.npm.names import SCOPE

_SCOPE_KEY = re.compile(f"{SCOPE}:registry", re.ASCII)


class Found(Struct, frozen=True):
    url: str
    """It may hold a login."""
    login: Secret | None = None
    scope: str | None = None
    """Set if npm uses it for that scope alone."""


def _pip(machine: Machine) -> list[Found]:
    env = machine.env
    url = (
        env.get("PIP_INDEX_URL")
        or _pip_setting(machine)
        or env.get("UV_DEFAULT_INDEX")
        or env.get("UV_INDEX_URL")
        or _uv_setting(machine)
        or pip_default(machine)
    )
    return [Found(url)] if url else []


def _config_home(machine: Machine) -> str:
    return machine.env.get("XDG_CONFIG_HOME") or f"{machine.home}/.config"


def _pip_files(machine: Machine) -> Iterator[str]:
    """From the weakest to the strongest, as pip's documentation orders them."""
    chosen = machine.env.get("PIP_CONFIG_FILE")
    if chosen == "/dev/null":
        return
    for folder in (machine.env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"):
        yield f"{folder}/pip/pip.conf"
    yield "/etc/pip.conf"
    if not (chosen and machine.files(chosen)):
        yield f"{machine.home}/.pip/pip.conf"
        yield f"{_config_home(machine)}/pip/pip.conf"
    if prefix := machine.env.get("VIRTUAL_ENV") or machine.env.get("CONDA_PREFIX"):
        yield f"{prefix}/pip.conf"
    if chosen:
        yield chosen


def _pip_setting(machine: Machine) -> str | None:
    urls: dict[str, str] = {}
    for path in _pip_files(machine):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(machine.text(path))
        except configparser.Error:
            raise unreadable(path) from None
        for section in parser.sections():
            for key, value in parser.items(section):
                if key.replace("_", "-").removeprefix("--") == "index-url":
                    urls[section] = value
    return urls.get("install") or urls.get("global")


def _uv_setting(machine: Machine) -> str | None:
    for path in (f"{_config_home(machine)}/uv/uv.toml", "/etc/uv/uv.toml"):
        settings = machine.toml(path)
        defaults = [index.get("url") for index in settings.get("index", ()) if index.get("default")]
        for url in (*defaults, settings.get("index-url"), settings.get("pip", {}).get("index-url")):
            if url:
                return str(url)
    return None


def _npm(machine: Machine) -> list[Found]:
    settings = _npm_settings(machine)
    url = (
        settings.get("registry")
        or npm_default(machine)
        or machine.run("npm", "config", "get", "registry")
    )
    return [Found(url, _npm_login(settings, url))] if url else []


def npm_scopes(machine: Machine) -> list[Found]:
    settings = _npm_settings(machine)
    return [
        Found(url, _npm_login(settings, url), key.removesuffix(":registry"))
        for key, url in settings.items()
        if _SCOPE_KEY.fullmatch(key) and url
    ]


def project_scopes(project: Path) -> dict[str, str]:
    """For `egress init`, whose user reads what it writes. No variable is put into a URL."""
    settings = _npmrc_pairs(HostMachine().text(str(project / ".npmrc")))
    return {
        key.removesuffix(":registry").lower(): (index_url(url) or "").rstrip("/") + "/"
        for key, url in settings.items()
        if _SCOPE_KEY.fullmatch(key) and url
    }


def _npm_settings(machine: Machine) -> dict[str, str]:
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
        settings |= _npmrc(machine, path)
    return settings | from_env


def _npmrc(machine: Machine, path: str) -> dict[str, str]:
    text = re.sub(r"\$\{(\w+)\??\}", lambda name: machine.env.get(name[1], ""), machine.text(path))
    return _npmrc_pairs(text)


def _npmrc_pairs(text: str) -> dict[str, str]:
    pairs = re.findall(r"^[ \t]*([^;#=\s]+)[ \t]*=[ \t]*(.*?)(?:[ \t][;#].*)?\s*$", text, re.M)
    return {key.strip("\"'"): value.strip("\"'") for key, value in pairs}


def _npm_login(settings: dict[str, str], url: str) -> Secret | None:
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
            raise unreadable("npm's login for its registry") from None
        place = place.rpartition("/")[0]
    return None


def _cargo(machine: Machine) -> list[Found]:
    home = machine.env.get("CARGO_HOME") or f"{machine.home}/.cargo"
    config = machine.toml(f"{home}/config") or machine.toml(f"{home}/config.toml")
    sources, name = config.get("source", {}), "crates-io"
    for _ in sources:
        name = sources.get(name, {}).get("replace-with", name)
    if name == "crates-io":
        url = cargo_default(machine)
        return [Found(url)] if url else []
    variable = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
    index = (
        sources.get(name, {}).get("registry")
        or machine.env.get(f"{variable}_INDEX")
        or config.get("registries", {}).get(name, {}).get("index", "")
    )
    if not index.startswith("sparse+"):
        raise EgressError(
            f"registries.cargo: cargo is set to use {name!r}, which is not a sparse registry; "
            "add the `url` of a sparse index"
        )
    saved = machine.toml(f"{home}/credentials.toml").get("registries", {}).get(name, {})
    token = machine.env.get(f"{variable}_TOKEN") or saved.get("token")
    return [Found(index.removeprefix("sparse+"), Secret(token.encode()) if token else None)]


def _apt(machine: Machine) -> list[Found]:
    urls = source_urls(read_lists(machine.files))
    for url in list(urls):
        if url.startswith("mirror+file:"):
            listing = machine.text("/" + url.removeprefix("mirror+file:").lstrip("/"))
            urls += re.findall(r"(?m)^\s*(http\S+)", listing)
    return [Found(url) for url in dict.fromkeys(urls) if url.startswith(("http:", "https:"))]


FINDERS: dict[str, Callable[[Machine], list[Found]]] = {
    "pypi": _pip,
    "npm": _npm,
    "cargo": _cargo,
    "apt": _apt,
}
