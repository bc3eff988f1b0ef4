"""Takes the logins out of git's config files and logs."""

import re

from egress.leaks.tokens import holds_secret
from egress.workspace.credential_search import Credentials

_GIT_TEXT = re.compile(r"(^|/)(config(\.worktree)?|fetch_head)\Z|(^|/)logs/")
_URL_LOGIN = re.compile(rb"(?i)(https?://)[^\s/]*@|(://[^\s/:@]*):[^\s/]*(@)")
_URL_QUERY = re.compile(rb"(?i)(https?://[^\s\"?]{1,2000})\?[^\s\"]*")
_PROXY_LOGIN = re.compile(rb"(?i)(proxy\s*=\s*\"?)[^\s/]*@")
_SECRET_SETTING = re.compile(
    rb"(?i)(\s*\[[^\]]*\])?\s*[\w-]*(extraheader|helper|token|pass|password|secret|api-?key)\s*="
    # A header in any setting's value, such as an alias that calls curl.
    rb"|\s*[\w-]+\s*=.*(authorization|-token|api-key):"
)


def cleaned(data: bytes, credentials: Credentials) -> bytes:
    """Without its logins, and without any line that still holds a credential or a token."""

    def holds_any(text: bytes) -> bool:
        return bool(credentials.in_bytes(text) or holds_secret(text))

    lines = without_logins(data).splitlines(keepends=True)
    if holds_any(b"".join(lines)):
        lines = [line for line in lines if not holds_any(line)]
    return b"".join(lines)


def is_git_text(inside_git: str) -> bool:
    """The files in which git writes down URLs and settings."""
    return bool(_GIT_TEXT.search(inside_git))


def without_logins(data: bytes) -> bytes:
    kept = []
    # A backslash continues a setting on the next line.
    for line in re.findall(rb"(?:\\\r?\n|[^\n])*\n?", data):
        if setting := _SECRET_SETTING.match(line):
            kept.append(setting[1] + b"\n" if setting[1] else b"")
            continue
        if b"@" in line:
            line = _PROXY_LOGIN.sub(rb"\1", _URL_LOGIN.sub(rb"\1\2\3", line))
        kept.append(_URL_QUERY.sub(rb"\1", line) if b"?" in line else line)
    return b"".join(kept)
