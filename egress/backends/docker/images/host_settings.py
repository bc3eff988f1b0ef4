"""How this machine reaches its package registries, so that image builds go the same way."""

import netrc
import os
import re
import shlex
import ssl
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from egress.backends.docker.endpoint import is_loopback
from egress.launch.prepare import SYSTEM_BUNDLES
from egress.registries.machines import HostMachine
from egress.registries.pypi.finder import pip_settings

PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
PIP_OPTIONS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout")
BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")


class HostSettings(NamedTuple):
    files: dict[str, bytes]
    """By the names that build-settings.sh reads. They may hold passwords: never keep them."""
    has_logins: bool
    on_loopback: list[str]
    """The servers in them that only this machine reaches."""


def host_settings() -> HostSettings:
    env = {n: v for n, v in os.environ.items() if n.lower() in PROXY_VARIABLES}
    pip = pip_settings(host := HostMachine())
    for option in PIP_OPTIONS:
        name = "PIP_" + option.upper().replace("-", "_")
        if value := os.environ.get(name) or pip.get(option):
            env[name] = value
    if mirror := debian_mirror():
        env["DEBIAN_MIRROR"] = mirror
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    bundles = [pip.get("cert"), *map(os.environ.get, BUNDLE_VARIABLES), *SYSTEM_BUNDLES]
    bundles.append(ssl.get_default_verify_paths().cafile)
    logins = [Path("/etc/apt/auth.conf"), *sorted(Path("/etc/apt/auth.conf.d").glob("*.conf"))]
    proxies = host.run("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    urls = re.findall(r'"(\w+://[^"]+)"', proxies)
    for name, value in env.items():
        if name.lower() != "no_proxy" and name not in ("PIP_TIMEOUT", "PIP_TRUSTED_HOST"):
            urls += value.split()
    servers = _servers(urls)
    files = {
        "env": os.fsencode("".join(lines)),
        "ca.pem": _joined([Path(name) for name in bundles if name]),
        "netrc": _netrc_for({server.hostname or "" for server in servers}),
        "auth.conf": _joined(logins),
        "apt.conf": f"{proxies}\n".encode(),
    }
    has_logins = bool(files["netrc"] or files["auth.conf"]) or any(s.username for s in servers)
    near = {s.netloc.rpartition("@")[2] for s in servers if is_loopback(s.hostname or "")}
    return HostSettings(files, has_logins, sorted(near))


def write_settings(folder: Path) -> None:
    for name, content in host_settings().files.items():
        (folder / name).write_bytes(content)


def _servers(urls: list[str]) -> list[SplitResult]:
    found = []
    for url in urls:
        with suppress(ValueError):  # pip or apt will say what is wrong with it.
            found.append(urlsplit(url if "://" in url else f"//{url}"))
    return found


def _netrc_for(hosts: set[str]) -> bytes:
    """The user's other logins have no business on the engine's machine."""
    try:
        known = netrc.netrc(Path(os.environ.get("NETRC") or "~/.netrc").expanduser())
    except (OSError, ValueError, netrc.NetrcParseError):
        return b""  # As pip takes it.
    lines = []
    for host in sorted(hosts):
        if entry := known.authenticators(host):
            user, password = (_netrc_word(word) for word in (entry[0] or entry[1], entry[2]))
            lines.append(f"machine {host} login {user} password {password}\n")
    return "".join(lines).encode()


def _netrc_word(word: str | None) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", word or ""))


def debian_mirror() -> str | None:
    """Where the host's apt gets Debian itself from, if it does."""
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)")
    mirrors = HostMachine().run(*query, "Origin: Debian", "Label: Debian").split()
    return next((url for url in mirrors if url.startswith(("http://", "https://"))), None)


def _joined(paths: list[Path]) -> bytes:
    """Of those that are files, and can be read."""
    host, names = HostMachine(), dict.fromkeys(str(path.expanduser()) for path in paths)
    return b"\n".join(filter(None, (host.files(name).get(name) for name in names)))
