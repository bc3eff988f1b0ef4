"""For `egress init`: the HTTPS URL of a project's git remote."""

import re
import subprocess
from pathlib import Path

_URL = re.compile(r"(https?|ssh|git|git\+ssh|ssh\+git)://(?:.*@)?([^/:]+)(:[0-9]+)?/([^?#]+)")
_SCP = re.compile(r"(?:[^/]*@)?([^/:]+):/?([^/].*)")
_AZURE_PATH = re.compile(r"v3/([^/]+)/([^/]+)/([^/]+)")
_SSH_ON_443 = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}
_BITBUCKET_SERVER_PORT = ":7999"
_DOMAIN = re.compile(r"([\w-]+\.)+([a-z]{2,}|xn--[\w-]+)|[\d.]+", re.ASCII)


def remote_url(project: Path) -> str | None:
    """Without any user or password. None if there is no remote, or it is a folder.

    Raises ValueError for a remote whose HTTPS URL cannot be told.
    """
    names = _output("git", "-C", str(project), "remote").split()
    if not names:
        return None
    name = "origin" if "origin" in names else names[0]
    key = f"remote.{name}.url"
    written = _output("git", "-C", str(project), "config", "--get", key)
    # `insteadOf` may make a URL of a short form, or a local mirror of a URL.
    meant = _output("git", "-C", str(project), "remote", "get-url", "--", name)
    return _https_form(written if written.startswith(("https://", "http://")) else meant)


def _https_form(remote: str) -> str | None:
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
    return f"https://{_SSH_ON_443.get(host, host)}/{folder}{path}"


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


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()
