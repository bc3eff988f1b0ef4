"""How this machine reaches its package registries, so that image builds go the same way."""

import configparser
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
PIP_OPTIONS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout")
BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def write_settings(folder: Path) -> None:
    """Writes `env`, `ca.pem` and apt's logins. They may hold passwords: never copy them."""
    env = {n: v for n, v in os.environ.items() if n.lower() in PROXY_VARIABLES}
    pip = _pip_configuration()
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
    proxies = _ask("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
    (folder / "apt.conf").write_text(proxies)


def debian_mirror() -> str | None:
    """Where the host's apt gets Debian itself from, if it does."""
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)")
    mirrors = _ask(*query, "Origin: Debian", "Label: Debian").split()
    return next((url for url in mirrors if url.startswith(("http://", "https://"))), None)


def _pip_configuration() -> dict[str, str]:
    """pip's files, from the weakest. pip itself may be absent, as under uv or pipx."""
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf"]
    files += [f"{config_home}/pip/pip.conf", f"{sys.prefix}/pip.conf"]
    files.append(os.environ.get("PIP_CONFIG_FILE", os.devnull))
    found: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for name in files:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(Path(name).expanduser(), encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            continue
        for section in filter(parser.has_section, found):
            found[section] |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return found["global"] | found["install"]


def _joined(paths: list[Path]) -> bytes:
    distinct = dict.fromkeys(path.expanduser() for path in paths)
    return b"\n".join(p.read_bytes() for p in distinct if os.access(p, os.R_OK) and p.is_file())


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout
