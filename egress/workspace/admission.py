"""Decides, path by path, what is left out of the copy."""

import os
import stat
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from egress.audit.folder import LOG_NAME, RunFolder
from egress.policy.model import Policy
from egress.workspace.changes import STAGE
from egress.workspace.ignored import cache_of
from egress.workspace.known_samples import KnownSamples
from egress.workspace.patterns import Patterns, from_top
from egress.workspace.published import Published
from egress.workspace.secrets import LOGIN, Secrets, is_installed, tokens_in
from egress.workspace.tree import ancestors, in_git
from egress.workspace.work_tree import WorkTree


class LeftOut(Exception):
    """Says why, if the user is to be told."""


class LooksSecret(LeftOut):
    """A guess, which `sandbox.files.keep` overrules."""


class BuiltWithToken(LooksSecret):
    """It may yet turn out to be a sample, which a committed or published file holds too."""


class Ignored(Exception):
    """Git ignores it, and the policy skips what git ignores."""


class Doubt(Enum):
    """What speaks against a path, and against all that is in it if it is a folder."""

    IGNORED = auto()
    SECRET_NAME = auto()


class Admission:
    def __init__(
        self, source: Path, policy: Policy, secrets: Secrets, own: Path, private: set[str]
    ) -> None:
        self._published, self._known = Published(source), KnownSamples(source)
        self._secrets, self._own, self._private = secrets, str(own), private
        self._skips_ignored = policy.sandbox.ignored == "skip"
        self._keep = Patterns(from_top(policy.sandbox.keep, source))
        self._hide = Patterns(from_top(policy.sandbox.hide, source), names_anywhere=True)
        self._credential_files = {
            os.path.realpath(binding.origin.value)
            for binding in policy.credentials
            if binding.origin.kind == "file"
        }

    def by_path(
        self, path: str, real: str, mode: int, tree: WorkTree, doubt: Doubt | None
    ) -> Doubt | None:
        """Raises, or gives the doubt that remains. `doubt` is that of the folder above."""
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
            doubt = Doubt.IGNORED
        # A folder called .env is a virtualenv.
        exempt = exempt or stat.S_ISLNK(mode) or (is_folder and ".env" in name)
        if not doubt and not exempt and self._secrets.by_name(path) and not is_installed(path):
            doubt = Doubt.SECRET_NAME
        if doubt and self._keep.covers(path):
            doubt = None
        leads_to_kept = doubt and is_folder and self._keep.names(path)
        if doubt is Doubt.IGNORED and not leads_to_kept:
            raise Ignored
        if not (is_folder or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise LeftOut("it is a socket, a pipe or a device")
        if real in self._credential_files:
            raise LeftOut("the policy reads a credential from it")
        if doubt and not leads_to_kept:
            tracked = tree.tracked_folders if is_folder else tree.tracked
            is_known = tree.is_whole and path in tracked
            if not is_known and (is_folder or not self._published.has(path, os.lstat(real))):
                raise LooksSecret("its name is that of a secret")
        return doubt

    def has_unwanted_name(self, path: str) -> bool:
        """For a file that is not in the folder, but in a stash."""
        is_secret = self._secrets.by_name(path) and not is_installed(path)
        return self._hide.covers(path) or (is_secret and not self._keep.covers(path))

    def by_content(
        self, path: str, start: bytes, file: BinaryIO, tree: WorkTree, doubt: Doubt | None
    ) -> None:
        """Raises if the file, which begins with `start`, seems to hold what history does not."""
        if is_installed(path) or self._keep.covers(path) or "objects/" in (in_git(path) or ""):
            return
        held = self._secrets.by_content(path, start)
        if not held and not doubt:
            return
        if self._published.has(path, os.fstat(file.fileno())):
            self._known.add(self._secrets.note_samples(start))
            return
        if held != LOGIN and not doubt and self._known.cover(tokens_in(start)):
            self._secrets.note_samples(start)
            return
        if (committed := tree.committed(path)) is not None:
            # Git may have changed the ends of the lines in checking it out.
            content = os.pread(file.fileno(), 2 * len(committed) + 1, 0).replace(b"\r\n", b"\n")
            if content == (committed := committed.replace(b"\r\n", b"\n")):
                self._secrets.note_samples(start)
                return
            held = self._secrets.by_content(path, start, committed)
        if doubt:
            raise LooksSecret("its name is that of a secret")
        if held and not _is_built(path, tree):
            raise LooksSecret(f"it holds {held}")
        if held and not self._secrets.holds_only_samples(start):
            raise BuiltWithToken(f"it holds {held}")


def _is_built(path: str, tree: WorkTree) -> bool:
    is_output = any(up.endswith(".egg-info") or up in tree.ignored for up in ancestors(path))
    return is_output or bool(cache_of(path))


def is_run(path: Path) -> bool:
    return os.path.lexists(path / LOG_NAME) and os.path.lexists(RunFolder(path).policy)
