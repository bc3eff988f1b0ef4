"""The registries that package clients use when nothing is set.

They are read from the clients' own files, which is much quicker than starting them.
"""

import importlib.util
import mmap
import re
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from egress.registries.machines import HostMachine, Machine

_PIP_FOLDERS = (
    "/usr/lib/python3/dist-packages",
    *(
        f"{prefix}/lib/python3.{minor}/site-packages"
        for prefix in ("/usr/local", "/usr", "/opt/conda")
        for minor in range(15, 7, -1)
    ),
)
_NODE_FOLDERS = ("/usr/local/lib/node_modules", "/usr/lib/node_modules", "/usr/share/nodejs")
_NPM_DEFINITIONS = (
    "npm/node_modules/@npmcli/config/lib/definitions/definitions.js",
    "@npmcli/config/lib/definitions/definitions.js",
    "npm/lib/utils/config/definitions.js",
)
_NPM_DEFAULT = re.compile(r"\('registry', \{\s*default: '(.+?)'")
# Yarn may be installed later. npm knows its registry from yarn.lock, and Corepack gets Yarn there.
_YARN_SOURCES = (
    "npm/node_modules/@npmcli/arborist/lib/shrinkwrap.js",
    "@npmcli/arborist/lib/shrinkwrap.js",
    "corepack/dist/lib/corepack.cjs",
    "corepack/dist/corepack.js",
    "yarn/lib/cli.js",
)
_YARN_DEFAULT = re.compile(
    r"yarnRegRe = /\^https\?:\\/\\/([\w.\\-]+)\\/"
    r"|https://([\w.-]+)/yarn/-/yarn-\{\}\.tgz"
    r"|YARN_REGISTRY = 'https://([\w.-]+)'"
)
_CARGO_DEFAULT = re.compile(rb"sparse\+(https://[a-z0-9-]+(?:\.[a-z0-9-]+)+/)")
_DISTRIBUTION = re.compile(r"//([\w-]+\.)*(?P<name>debian|ubuntu)\.\w+/(?P=name)[\w-]*/?$")
"""An archive in the distribution's own domain. A vendor's, too, may be in a folder of that name."""


@cache
def is_default(ecosystem: str, url: str) -> bool:
    """Whether it is the ecosystem's public registry, as far as this machine's clients can tell."""
    if ecosystem == "apt":
        return bool(_DISTRIBUTION.search(url))
    find = {"pypi": pip_default, "npm": npm_default, "cargo": cargo_default}.get(ecosystem)
    default = find(HostMachine()) if find else None
    return default is not None and default.rstrip("/") == url.rstrip("/")


def pip_default(machine: Machine) -> str | None:
    folders: tuple[str, ...] = _PIP_FOLDERS
    if isinstance(machine, HostMachine):
        beside = importlib.util.find_spec("pip")
        folders = (str(Path(beside.origin).parents[1]),) if beside and beside.origin else folders
    for folder in folders:
        source = machine.text(f"{folder}/pip/_internal/models/index.py")
        if match := re.search(r"""^PyPI = PackageIndex\(\s*["'](.+?)/?["']""", source, re.M):
            return f"{match[1]}/simple/"
    for command in (("pip3", "install"), ("pip", "install"), ("uv", "pip", "install")):
        usage = machine.run(*command, "--help")
        if match := re.search(r"--index-url.*?default\W+(https?://[^\s)>]+)", usage, re.DOTALL):
            return match[1]
    return None


def npm_default(machine: Machine) -> str | None:
    folders = _node_folders(machine, "npm")
    paths = (f"{folder}/{file}" for folder in folders for file in _NPM_DEFINITIONS)
    return _first_match(machine, paths, _NPM_DEFAULT)


def yarn_default(machine: Machine) -> str | None:
    folders = _node_folders(machine, "corepack", "yarn", "yarnpkg", "npm")
    paths = [f"{folder}/{file}" for folder in folders for file in _YARN_SOURCES]
    if version := machine.env.get("YARN_VERSION"):  # As Node's images install it.
        paths.append(f"/opt/yarn-v{version}/lib/cli.js")
    if isinstance(machine, HostMachine) and (program := shutil.which("yarn")):
        paths.append(f"{Path(program).resolve().parent.parent}/lib/cli.js")
    host = _first_match(machine, paths, _YARN_DEFAULT)
    return host and "https://{}/".format(host.replace("\\", ""))


def _node_folders(machine: Machine, *programs: str) -> list[str]:
    """Where the packages of these programs may be installed."""
    found = map(shutil.which, programs) if isinstance(machine, HostMachine) else ()
    beside = [str(up) for path in found if path for up in Path(path).resolve().parents[2:3]]
    return list(dict.fromkeys([*beside, *_NODE_FOLDERS]))


def _first_match(machine: Machine, paths: Iterable[str], pattern: re.Pattern[str]) -> str | None:
    for path in paths:
        if match := pattern.search(machine.text(path)):
            return next(filter(None, match.groups()))
    return None


def cargo_default(machine: Machine) -> str | None:
    """No command of cargo's prints it, so it is read from the program itself."""
    if not isinstance(machine, HostMachine):
        toolchains = machine.env.get("RUSTUP_HOME") or f"{machine.home}/.rustup"
        toolchain = machine.toml(f"{toolchains}/settings.toml").get("default_toolchain")
        for path in (f"{toolchains}/toolchains/{toolchain}/bin/cargo", "/usr/bin/cargo"):
            for content in machine.files(path).values():
                if match := _CARGO_DEFAULT.search(content):
                    return match[1].decode()
        return None
    for program in filter(None, (machine.run("rustup", "which", "cargo"), shutil.which("cargo"))):
        with (
            Path(program).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            if found := _CARGO_DEFAULT.findall(mapped):
                return str(found[0].decode())
    return None
