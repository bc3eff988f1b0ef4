"""Which index pip and uv use on a machine, and how a project's uv.lock spells it."""

import configparser
import importlib.util
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from egress.policy.model import Policy, Registry
from egress.registries.finder import Finder, Found, WithLogin
from egress.registries.machines import HostMachine, Machine, Unreadable
from egress.text_files import read_bytes

_PIP_FOLDERS = (
    "/usr/lib/python3/dist-packages",
    *(
        f"{prefix}/lib/python3.{minor}/site-packages"
        for prefix in ("/usr/local", "/usr", "/opt/conda")
        for minor in range(15, 7, -1)
    ),
)
_PIP_DEFAULT = re.compile(rb"""^PyPI = PackageIndex\(\s*["'](.+?)/?["']""", re.MULTILINE)
_MAC_SETTINGS = "Library/Application Support/pip/pip.conf"
_MAX_LOCK_BYTES = 64 << 20


class PyPIFinder(Finder):
    def in_use(self, machine: Machine) -> list[Found]:
        env = machine.env
        url = (
            env.get("PIP_INDEX_URL")
            or pip_settings(machine).get("index-url")
            or env.get("UV_DEFAULT_INDEX")
            or env.get("UV_INDEX_URL")
            or _uv_setting(machine)
            or self.default(machine)
        )
        return [Found(url)] if url else []

    def default(self, machine: Machine) -> str | None:
        folders: tuple[str, ...] = _PIP_FOLDERS
        beside = importlib.util.find_spec("pip") if isinstance(machine, HostMachine) else None
        if beside and beside.origin:
            folders = (str(Path(beside.origin).parents[1]),)
        sources = (f"{folder}/pip/_internal/models/index.py" for folder in folders)
        if root := machine.search(sources, _PIP_DEFAULT):
            return f"{root}/simple/"
        for command in (("pip3", "install"), ("pip", "install"), ("uv", "pip", "install")):
            usage = machine.run(*command, "--help")
            if match := re.search(r"--index-url.*?default\W+(https?://[^\s)>]+)", usage, re.DOTALL):
                return match[1]
        return None

    def complete(
        self, found: list[WithLogin], policy: Policy, image: Machine | None
    ) -> list[WithLogin]:
        return [(_with_final_slash(registry, policy), login) for registry, login in found]


def pip_settings(machine: Machine) -> dict[str, str]:
    """The options that its files give `pip install`. pip may be absent, as under uv or pipx."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files(machine):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(machine.text(path))
        except configparser.Error:
            raise Unreadable(path) from None
        for section in filter(parser.has_section, sections):
            for key, value in parser.items(section):
                sections[section][key.replace("_", "-").removeprefix("--")] = value
    return {key: value for options in sections.values() for key, value in options.items() if value}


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
    is_mac = isinstance(machine, HostMachine) and platform.system() == "Darwin"
    if is_mac:
        yield f"/{_MAC_SETTINGS}"
        yield "/opt/homebrew/share/pip/pip.conf"
    if not (chosen and machine.files(chosen)):
        yield f"{machine.home}/.pip/pip.conf"
        yield f"{_config_home(machine)}/pip/pip.conf"
        if is_mac:
            yield f"{machine.home}/{_MAC_SETTINGS}"
    own = sys.prefix if isinstance(machine, HostMachine) else None  # Where Egress was installed.
    if prefix := machine.env.get("VIRTUAL_ENV") or machine.env.get("CONDA_PREFIX") or own:
        yield f"{prefix}/pip.conf"
    if chosen:
        yield chosen


def _uv_setting(machine: Machine) -> str | None:
    for path in (f"{_config_home(machine)}/uv/uv.toml", "/etc/uv/uv.toml"):
        settings = machine.toml(path)
        defaults = [index.get("url") for index in settings.get("index", ()) if index.get("default")]
        for url in (*defaults, settings.get("index-url"), settings.get("pip", {}).get("index-url")):
            if url:
                return str(url)
    return None


def _with_final_slash(registry: Registry, policy: Policy) -> Registry:
    """To uv, a URL with a final slash is another index than the one without.

    A project's own file may decide this much: either spelling is the same approved URL.
    """
    url = re.escape((registry.url or "").rstrip("/").encode())
    spelling = re.compile(rb"""registry *= *["']%s(/?)["']""" % url)
    sandbox = policy.sandbox
    folders = [sandbox.workspace, *(mount.source for mount in sandbox.mounts), "."]
    projects = [
        path
        for pattern in ("uv.lock", "*/uv.lock")
        for folder in filter(None, folders)
        for path in sorted(Path(folder).glob(pattern))
    ]
    for path in (*map(Path, registry.lockfiles), *projects):
        with suppress(ValueError, OSError):
            if path.is_file() and (match := spelling.search(read_bytes(path, _MAX_LOCK_BYTES))):
                return registry.with_options({"final_slash": bool(match[1])})
    return registry
