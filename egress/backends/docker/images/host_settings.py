"""How this machine reaches its package registries, so that image builds go the same way."""

import os
import shlex
import ssl
from pathlib import Path

from egress.launch.prepare import SYSTEM_BUNDLES
from egress.registries.machines import HostMachine
from egress.registries.pypi.finder import pip_settings

PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
PIP_OPTIONS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout")
BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")


def write_settings(folder: Path) -> None:
    """Writes `env`, `ca.pem` and apt's logins. They may hold passwords: never copy them."""
    env = {n: v for n, v in os.environ.items() if n.lower() in PROXY_VARIABLES}
    pip = pip_settings(host := HostMachine())
    for option in PIP_OPTIONS:
        name = "PIP_" + option.upper().replace("-", "_")
        if value := os.environ.get(name) or pip.get(option):
            env[name] = value
    if mirror := debian_mirror():
        env["DEBIAN_MIRROR"] = mirror
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    (folder / "env").write_text("".join(lines))
    bundles = [pip.get("cert"), *map(os.environ.get, BUNDLE_VARIABLES), *SYSTEM_BUNDLES]
    bundles.append(ssl.get_default_verify_paths().cafile)
    (folder / "ca.pem").write_bytes(_joined([Path(name) for name in bundles if name]))
    (folder / "netrc").write_bytes(_joined([Path(os.environ.get("NETRC") or "~/.netrc")]))
    logins = [Path("/etc/apt/auth.conf"), *sorted(Path("/etc/apt/auth.conf.d").glob("*.conf"))]
    (folder / "auth.conf").write_bytes(_joined(logins))
    proxies = host.run("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    (folder / "apt.conf").write_text(f"{proxies}\n")


def debian_mirror() -> str | None:
    """Where the host's apt gets Debian itself from, if it does."""
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)")
    mirrors = HostMachine().run(*query, "Origin: Debian", "Label: Debian").split()
    return next((url for url in mirrors if url.startswith(("http://", "https://"))), None)


def _joined(paths: list[Path]) -> bytes:
    """Of those that are files, and can be read."""
    host, names = HostMachine(), dict.fromkeys(str(path.expanduser()) for path in paths)
    return b"\n".join(filter(None, (host.files(name).get(name) for name in names)))
