"""What stays out of the copy: files that look like secrets, and tokens in git's own files."""

import re
from collections.abc import Iterator, Mapping

from egress.credentials.secret import Secret
from egress.leaks.tokens import holds_secret, standard_tokens
from egress.workspace.credential_search import Credentials
from egress.workspace.tree import folded

_PACKAGES = re.compile(r"(^|/)(site-packages|dist-packages|node_modules)/")
_SECRET_NAME = re.compile(
    r"""(^|/)(
        \.env\.[^/]* | [^/]*\.env | \.?(credentials|secrets)\.(json|ya?ml|toml) | \.htpasswd
      | [._]netrc | \.git-credentials | \.pypirc | \.pgpass | \.vault-token
      | \.ssh | \.gnupg | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
      | \.aws/(credentials|sso) | \.docker/config\.json | \.kube/config | \.cargo/credentials[^/]*
      | master\.key | [^/]*\.(p12|pfx|kdbx|tfstate|tfstate\.backup)
    )\Z""",
    re.VERBOSE,
)
_TEMPLATE = re.compile(r"(example|sample|template|\.dist|defaults)(\.env)?\Z")
_CLIENT_FILES = (
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "pip.conf",
    "pip.ini",
    ".gitmodules",
    ".envrc",
)
_CLIENT_LOGIN = re.compile(
    rb"(?i)(_auth|_authtoken|_password|npmauth(token|ident))\"?[ \t]*[=:][ \t]*\"?[^\s\"$]"
    rb"|(?-i:TOKEN|SECRET|_KEY|PASSWORD)=[\"']?[^\s\"'$`]"
    rb"|://[^\s/:@]{0,200}:[^\s/@$][^\s/@]{0,2000}@"
)

_GIT_TEXT = re.compile(r"(^|/)(config(\.worktree)?|fetch_head)\Z|(^|/)logs/")
_URL_LOGIN = re.compile(rb"(?i)(https?://)[^\s/]*@|(://[^\s/:@]*):[^\s/]*(@)")
_URL_QUERY = re.compile(rb"(?i)(https?://[^\s\"?]{1,2000})\?[^\s\"]*")
_PROXY_LOGIN = re.compile(rb"(?i)(proxy\s*=\s*\"?)[^\s/]*@")
_SECRET_SETTING = re.compile(
    rb"(?i)(\s*\[[^\]]*\])?\s*[\w-]*(extraheader|helper|token|pass|password|secret|api-?key)\s*="
    # A header in any setting's value, such as an alias that calls curl.
    rb"|\s*[\w-]+\s*=.*(authorization|-token|api-key):"
)
LOGIN = "a login"


class Secrets:
    """Judges files by name and by content. The policy's own credentials count in any file."""

    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self.credentials = Credentials(secrets)
        self._samples: set[bytes] = set()

    def note_samples(self, data: bytes) -> set[bytes]:
        """The workload gets this content, so what a build made of it need not be left out."""
        samples = {
            token
            for name, token in _tokens(data)
            # Different keys begin alike.
            if not name.endswith("private-key") or b"-----END" in token
        }
        self._samples |= samples
        return samples

    def by_name(self, path: str) -> bool:
        name = folded(path)
        return bool(_SECRET_NAME.search(name)) and not _TEMPLATE.search(name)

    def by_content(self, path: str, data: bytes, committed: bytes = b"") -> str | None:
        """What it holds that looks like a secret, and that its committed version does not."""
        if path.rpartition("/")[2] in _CLIENT_FILES and _CLIENT_LOGIN.search(data):
            return LOGIN
        for name, token in _tokens(data):
            if token not in committed:
                return f"what looks like a secret ({name})"
        return None

    def holds_only_samples(self, data: bytes) -> bool:
        tokens = tokens_in(data)
        return bool(tokens) and tokens <= self._samples

    def clean_git_text(self, data: bytes) -> bytes:
        lines = without_logins(data).splitlines(keepends=True)
        if self._holds_any(b"".join(lines)):
            lines = [line for line in lines if not self._holds_any(line)]
        return b"".join(lines)

    def _holds_any(self, data: bytes) -> bool:
        return bool(self.credentials.in_bytes(data) or holds_secret(data))


def tokens_in(data: bytes) -> set[bytes]:
    return {token for _, token in _tokens(data)}


def _tokens(data: bytes) -> Iterator[tuple[str, bytes]]:
    for hit in standard_tokens().search(data):
        yield hit.name, data[hit.start : hit.end].replace(b"\r\n", b"\n")


def is_installed(path: str) -> bool:
    """A package's sample keys are not the user's secrets, and it breaks without them."""
    return bool(_PACKAGES.search(path))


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
