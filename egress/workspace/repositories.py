"""Makes the repositories in a fresh copy fit for the workload, and notes where they stand."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from egress.workspace import history
from egress.workspace.baseline import Baseline
from egress.workspace.changes import Store
from egress.workspace.commits import hide_from_index, note_tips
from egress.workspace.credential_search import Credentials, describe
from egress.workspace.git import GitFailed, git_directories
from egress.workspace.linked import pointed_inside
from egress.workspace.tree import ancestors, remove, state_at


class Repositories:
    def __init__(
        self,
        store: Store,
        baseline: Baseline,
        credentials: Credentials,
        is_unwanted: Callable[[str], bool],
        give: Callable[[Path], None],
    ) -> None:
        self.notices: list[str] = []
        self._copy, self._scratch = store.copy, store.path / "scratch.git"
        self._baseline, self._credentials, self._give = baseline, credentials, give
        self._is_unwanted = is_unwanted

    def prepare(self, borrowers: Mapping[str, Path]) -> None:
        """`borrowers` are the git directories with alternates, each with the user's `objects`."""
        states = self._baseline.states
        # Bare ones too: a credential can be read in any of them.
        for head in [path for path in states if f"/{path}".endswith("/HEAD")]:
            directory = head.removesuffix("HEAD").rstrip("/")
            if head.removesuffix("HEAD") + "objects" in states:
                try:
                    self._rebuild(directory, borrowers.get(directory))
                except GitFailed as error:
                    self._leave_out(directory, f"git cannot read it ({str(error)!r})")
        tops = {}
        for pointer in [
            p for p in states if f"/{p}".endswith("/.git") and states[p].kind == "file"
        ]:
            if (directory := pointed_inside(self._copy, pointer) or "") in states:
                tops[directory] = pointer.removesuffix(".git")
            else:  # Or git would fail in the repository above it too.
                self._forget(pointer)
        for directory in git_directories(p for p, state in states.items() if state.kind == "file"):
            # Without git, or in a broken repository, collecting says what that means.
            with suppress(GitFailed):
                self._note(directory, tops.get(directory, directory.removesuffix(".git")))

    def _rebuild(self, directory: str, lender: Path | None) -> None:
        git_dir = self._copy / directory
        if lender:
            with history.opened(git_dir, self._scratch, lender) as scratch:
                history.take_borrowed(scratch, git_dir)
        if found := self._credentials.in_objects(git_dir):
            with history.opened(git_dir, self._scratch) as scratch:
                where = describe(scratch, found)
                if not history.drop_objects(scratch, git_dir, found):
                    self._leave_out(directory, f"{where}. Replace the credential to get it back")
                    return
            self.notices.append(
                f"Left stashes, reflogs and any branch that leads to a credential out of the copy "
                f"of {directory!r}: {where}."
            )
        if self._drop_stashed_secrets(directory) or lender or found:
            self._read_again(directory)

    def _drop_stashed_secrets(self, directory: str) -> bool:
        """`git stash -u` puts away the very files that are left out of the copy."""
        git_dir, top = self._copy / directory, directory.removesuffix(".git")
        if not any((git_dir / name).exists() for name in ("logs/refs/stash", "reftable")):
            return False
        with history.opened(git_dir, self._scratch) as scratch:
            found = history.only_in_stashes(scratch, lambda path: self._is_unwanted(top + path))
            if not found or not history.drop_objects(scratch, git_dir, found):
                return False
        self.notices.append(
            f"Left stashes and reflogs out of the copy of {directory!r}: "
            f"a stash holds {min(found.values())!r}."
        )
        return True

    def _leave_out(self, directory: str, why: str) -> None:
        path = directory or "objects"  # The workspace is itself a bare repository.
        self._forget(path)
        self.notices.append(f"Left {path!r} out, so the copy has no git history there: {why}.")

    def _forget(self, path: str) -> None:
        if not remove(self._copy / path):
            raise OSError(f"{path!r} cannot be removed from the copy")
        self._baseline.left_out.append(path)
        self._drop_states(path)
        del self._baseline.states[path]

    def _drop_states(self, folder: str) -> None:
        states = self._baseline.states
        for path in [path for path in states if not folder or folder in ancestors(path)]:
            del states[path]

    def _read_again(self, directory: str) -> None:
        self._drop_states(directory)
        for folder, folders, files in (self._copy / directory).walk():
            for name in folders + files:
                self._give(folder / name)
                path = str((folder / name).relative_to(self._copy))
                if state := state_at(self._copy, path):
                    self._baseline.states[path] = state

    def _note(self, directory: str, top: str) -> None:
        git_dir = self._copy / directory
        missing = [p.removeprefix(top) for p in self._baseline.left_out if p.startswith(top)]
        with history.opened(git_dir, self._scratch) as scratch:
            self._baseline.tips[directory] = note_tips(scratch)
            if not missing or not os.path.lexists(git_dir / "index"):
                return
            tracked = hide_from_index(scratch, git_dir / "index", missing)
        self._give(git_dir / "index")
        if tracked:
            more = f" and {len(tracked) - 1:,} more" if tracked[1:] else ""
            self.notices.append(
                f"The workload can still read {top + tracked[0]!r}{more} "
                "as committed, in git's history."
            )
