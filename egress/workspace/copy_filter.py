"""Decides, path by path, what is left out of the copy."""

import os
import re
import stat
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from egress.audit.folder import LOG_NAME, RunFolder
from egress.leaks.tokens import standard_tokens
from egress.policy.model import Policy
from egress.real_paths import real_path
from egress.workspace.changes import STAGE
from egress.workspace.ignored import cache_of
from egress.workspace.patterns import Patterns, from_top
from egress.workspace.published import Published, known_samples
from egress.workspace.tree import ancestors, folded, in_git
from egress.workspace.work_tree import WorkTree

_PACKAGES = re.compile(r"(^|/)(site-packages|dist-packages|node_modules)/")
"""A package's sample keys are not the user's secrets, and it breaks without them."""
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
_LOGIN = "a login"


class LeftOut(Exception):
    """Says why, if the user is to be told."""


class LooksSecret(LeftOut):
    """A guess, which `sandbox.files.keep` overrules."""


class BuiltWithToken(LooksSecret):
    """It may yet turn out to be a sample, which a committed or published file holds too."""


class Ignored(Exception):
    """Git ignores it, and the policy skips what git ignores."""


class Suspicion(Enum):
    """What speaks against a path, and against all that is in it if it is a folder."""

    IGNORED = auto()
    SECRET_NAME = auto()


class CopyFilter:
    """Judges each path by its name, and then each file by its content. It raises to leave out."""

    def __init__(
        self, source: Path, policy: Policy, own: Path, private: set[str], *, is_first: bool = True
    ) -> None:
        """A file that comes after the first copy did not come in a source archive."""
        self._is_published = Published(source).has if is_first else lambda _path, _info: False
        self._known = known_samples(source)
        self._own, self._private = str(own), private
        self._samples: set[bytes] = set()
        self._skips_ignored = policy.sandbox.ignored == "skip"
        self._keep = Patterns(from_top(policy.sandbox.keep, source))
        self._hide = Patterns(from_top(policy.sandbox.hide, source), names_anywhere=True)
        self._credential_files = {
            str(real_path(origin.value))
            for binding in policy.credentials
            for origin in binding.origins
            if origin.kind == "file"
        }

    def by_path(
        self, path: str, real: str, mode: int, tree: WorkTree, suspicion: Suspicion | None
    ) -> Suspicion | None:
        """Raises, or gives the suspicion that remains. `suspicion` is that of the folder above."""
        is_folder, name = stat.S_ISDIR(mode), path.rpartition("/")[2]
        if is_folder and (real in self._private or is_run(Path(real))):
            raise LeftOut("" if real == self._own else "it holds Egress's runs or keys")
        if name == STAGE:
            raise LeftOut("an `egress apply` stopped halfway here, and the next one undoes that")
        # A branch may be called anything.
        exempt = "/.git/" in f"/{path}"
        if self._hide and not exempt and self._hide.covers(path):
            raise LeftOut("sandbox.files.hide lists it")
        if self._skips_ignored and path in tree.ignored:
            suspicion = Suspicion.IGNORED
        # A folder called .env is a virtualenv.
        exempt = exempt or stat.S_ISLNK(mode) or (is_folder and ".env" in name)
        if not suspicion and not exempt and has_secret_name(path):
            suspicion = Suspicion.SECRET_NAME
        if suspicion and self._keep.covers(path):
            suspicion = None
        leads_to_kept = suspicion and is_folder and self._keep.names(path)
        if suspicion is Suspicion.IGNORED and not leads_to_kept:
            raise Ignored
        if not (is_folder or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise LeftOut("it is a socket, a pipe or a device")
        if real in self._credential_files:
            raise LeftOut("the policy reads a credential from it")
        if suspicion and not leads_to_kept:
            tracked = tree.tracked_folders if is_folder else tree.tracked
            is_known = tree.is_whole and path in tracked
            if not is_known and (is_folder or not self._is_published(path, os.lstat(real))):
                raise LooksSecret("its name is that of a secret")
        return suspicion

    def has_unwanted_name(self, path: str) -> bool:
        """For a file that is not in the folder, but in a stash."""
        return self._hide.covers(path) or (has_secret_name(path) and not self._keep.covers(path))

    def by_content(
        self, path: str, start: bytes, file: BinaryIO, tree: WorkTree, suspicion: Suspicion | None
    ) -> None:
        """Raises if the file, which begins with `start`, seems to hold what history does not."""
        if _PACKAGES.search(path) or self._keep.covers(path) or "objects/" in (in_git(path) or ""):
            return
        held = secret_in(path, start)
        if not held and not suspicion:
            return
        if self._is_published(path, os.fstat(file.fileno())):
            self._known.add(self._note_samples(start))
            return
        if held != _LOGIN and not suspicion and self._known.cover(_tokens_in(start)):
            self._note_samples(start)
            return
        if (committed := tree.committed(path)) is not None:
            # Git may have changed the ends of the lines in checking it out.
            content = os.pread(file.fileno(), 2 * len(committed) + 1, 0).replace(b"\r\n", b"\n")
            if content == (committed := committed.replace(b"\r\n", b"\n")):
                self._note_samples(start)
                return
            held = secret_in(path, start, committed)
        if suspicion:
            raise LooksSecret("its name is that of a secret")
        if held and not _is_built(path, tree):
            raise LooksSecret(f"it holds {held}")
        if held and not ((tokens := _tokens_in(start)) and tokens <= self._samples):
            raise BuiltWithToken(f"it holds {held}")

    def _note_samples(self, data: bytes) -> set[bytes]:
        """The workload gets this content, so what a build made of it need not be left out."""
        samples = {
            token
            for name, token in _tokens(data)
            # Different keys begin alike.
            if not name.endswith("private-key") or b"-----END" in token
        }
        self._samples |= samples
        return samples


def looks_secret(path: str, start: bytes) -> bool:
    """By its name, that of a folder above it or its first bytes, with no thought of samples."""
    is_named = any(map(has_secret_name, (path, *ancestors(path))))
    return is_named or bool(not _PACKAGES.search(path) and secret_in(path, start))


def has_secret_name(path: str) -> bool:
    is_named = _SECRET_NAME.search(name := folded(path)) and not _TEMPLATE.search(name)
    return bool(is_named) and not _PACKAGES.search(path)


def secret_in(path: str, data: bytes, committed: bytes = b"") -> str | None:
    """What a file holds that looks like a secret, and that its committed version does not."""
    if path.rpartition("/")[2] in _CLIENT_FILES and _CLIENT_LOGIN.search(data):
        return _LOGIN
    for name, token in _tokens(data):
        if token not in committed:
            return f"what looks like a secret ({name})"
    return None


def _tokens_in(data: bytes) -> set[bytes]:
    return {token for _, token in _tokens(data)}


def _tokens(data: bytes) -> Iterator[tuple[str, bytes]]:
    for hit in standard_tokens().search(data):
        yield hit.name, data[hit.start : hit.end].replace(b"\r\n", b"\n")


def _is_built(path: str, tree: WorkTree) -> bool:
    is_output = any(up.endswith(".egg-info") or up in tree.ignored for up in ancestors(path))
    return is_output or bool(cache_of(path))


def is_run(path: Path) -> bool:
    return os.path.lexists(path / LOG_NAME) and os.path.lexists(RunFolder(path).policy)
