"""The HTTPS URLs of a project's git remotes, for `egress init` and for the workload's git."""

import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import structs

from egress.git.repository import ListedRepository
from egress.policy.model import Repository
from egress.policy.normalise import request_for

_URL = re.compile(r"(https?|ssh|git|git\+ssh|ssh\+git)://(?:.*@)?([^/:]+)(:[0-9]+)?/([^?#]+)")
_SCP = re.compile(r"(?:[^/]*@)?([^/:]+):/?([^/].*)")
_AZURE_PATH = re.compile(r"v3/([^/]+)/([^/]+)/([^/]+)")
# A forge may take SSH on a host of its own, for those whose firewall shuts port 22.
_SSH_HOST = re.compile(r"(?:alt)?ssh\.(?=[^.]+\.)")
_KNOWN_FORGES = ("github.com", "gitlab.com", "bitbucket.org")
_BITBUCKET_SERVER_PORT = ":7999"
_DOMAIN = re.compile(r"([\w-]+\.)+([a-z]{2,}|xn--[\w-]+)|[\d.]+", re.ASCII)


def remote_url(project: Path, tell: Callable[[str], None]) -> str | None:
    """Without any user or password. None if there is no remote, or it is a folder.

    Raises ValueError for a remote whose HTTPS URL cannot be told. `tell` is told of a guess.
    """
    if not (names := _git(project, "remote").split()):
        return None
    name = "origin" if "origin" in names else names[0]
    return _https_form(_meant(project, name), tell)


def remote_rewrites(project: Path, listed: Sequence[Repository]) -> Iterator[tuple[str, str]]:
    """git settings that send the project's remotes to the listed repositories that they stand for.

    An SSH alias, or a short form from the user's own git settings, means nothing in a sandbox.
    """
    entries = list(map(ListedRepository, listed))
    for name in _git(project, "remote").split():
        if _is_http(written := _written(project, name)):
            continue
        try:
            meant = request_for("GET", _https_form(_meant(project, name), lambda _: None) or "")
        except ValueError:
            continue
        for entry in entries:
            if entry.origin.host == meant.host and (path := entry.spell(meant.path)):
                path += ".git" if written.endswith(".git") else ""
                yield f"url.{structs.replace(entry.origin, path=path).url}.insteadOf", written
                break


def _written(project: Path, name: str) -> str:
    return _git(project, "config", "--get", f"remote.{name}.url")


def _meant(project: Path, name: str) -> str:
    """`insteadOf` may make a URL of a short form, or a local mirror of a URL."""
    written = _written(project, name)
    return written if _is_http(written) else _git(project, "remote", "get-url", "--", name)


def _is_http(remote: str) -> bool:
    return remote.startswith(("https://", "http://"))


def _https_form(remote: str, tell: Callable[[str], None]) -> str | None:
    if match := _URL.fullmatch(remote):
        scheme, host, port, path = match.groups("")
    elif "://" not in remote and (match := _SCP.fullmatch(remote)):
        scheme, host, port, path = "ssh", match[1], "", match[2]
    else:
        return None
    path = path.rstrip("/").removesuffix(".git")
    if scheme.startswith("http"):
        return f"{scheme}://{host}{port}/{path}"
    host = host if scheme == "git" else _behind_alias(host)
    if azure := _AZURE_PATH.fullmatch(path):
        if host == "ssh.dev.azure.com":
            return "https://dev.azure.com/{}/{}/_git/{}".format(*azure.groups())
        if host == "vs-ssh.visualstudio.com":
            return "https://{}.visualstudio.com/{}/_git/{}".format(*azure.groups())
    if not _DOMAIN.fullmatch(host):
        raise ValueError(f"{host} is no full host name, and ssh knows none for it")
    folder = "scm/" if port == _BITBUCKET_SERVER_PORT else ""
    web_host = host[prefix.end() :] if (prefix := _SSH_HOST.match(host)) else host
    url = f"https://{web_host}/{folder}{path}"
    if web_host not in _KNOWN_FORGES and (prefix or port not in ("", ":22")):
        tell(f"{url} is a guess from the remote at {host}{port}; check it")
    return url


def _behind_alias(host: str) -> str:
    """`ssh -G` prints its settings for a host, and connects to nothing."""
    config = Path.home() / ".ssh/config"
    chosen = ("-F", str(config)) if config.is_file() else ()
    is_plain = re.fullmatch(r"\w[\w.-]*", host, re.ASCII)
    settings = _output("ssh", "-G", *chosen, host) if is_plain else ""
    match = re.search(r"^hostname (\S+)$", settings, re.MULTILINE)
    # A certificate is for the name, even where ssh is told the address.
    if match is None or (_DOMAIN.fullmatch(host.lower()) and not re.search("[a-z]", match[1])):
        return host.lower()
    return match[1].lower()


def _git(project: Path, *arguments: str) -> str:
    return _output("git", "-C", str(project), *arguments)


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()
