"""Finds what the user has changed since the baseline, through the filter of the first copy."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from egress.errors import EgressError
from egress.real_paths import real_path
from egress.workspace.changes import Baseline, Change, FileState, Store, is_folder, stamp
from egress.workspace.copy_filter import CopyFilter, LeftOut
from egress.workspace.copy_settings import CopySettings
from egress.workspace.credential_search import Credentials
from egress.workspace.ignored import ENVIRONMENT_MARKS, cache_of
from egress.workspace.patterns import Patterns
from egress.workspace.selection import Selection
from egress.workspace.snapshot import Copier, Folder, private_folders
from egress.workspace.tree import ancestors, in_git, open_file, permissions, state_at, transfer

_BARE = {"HEAD", "objects"}
"""They mark a bare repository, whose objects would get past the search for credentials."""


class HostEdits(Copier):
    """Copies the files that changed into a stage. Its `baseline` is the user's folder as it is.

    Repositories, caches and virtual environments are passed over.
    """

    def __init__(
        self,
        stage: Store,
        old: Baseline,
        settings: CopySettings,
        credentials: Credentials,
        selection: Selection,
    ) -> None:
        source, policy, own = Path(settings.source), settings.policy(), real_path(stage.path)
        private = set(map(str, private_folders(own)))
        copy_filter = CopyFilter(source, policy, own, private, is_first=False)
        super().__init__(source, stage, settings.owner, policy, credentials, copy_filter)
        self._old, self._left_out_before = old, set(old.left_out)
        self._only, self._wanted, self._unwanted = selection.patterns(settings.source)
        self._is_environment = cache(self._has_environment_mark)

    def find(self) -> list[Change]:
        """In the order of their paths."""
        self.copy_files()
        old, new = self._old.states, self.baseline.states
        for text in self._only:
            if not any(map(Patterns([text]).covers, (*old, *new, *self.baseline.left_out))):
                raise EgressError(
                    f"--only {text!r} matches nothing in the workspace. Give a path from its top."
                )
        changed = {path for path in new if new[path] != old.get(path)}
        chosen = {path for path in (*changed, *self._deleted()) if self._is_chosen(path)}
        chosen |= changed & {up for path in chosen & changed for up in ancestors(path)}
        return [Change(path, old.get(path), new.get(path)) for path in sorted(chosen)]

    def left_out(self) -> list[str]:
        """What `apply` must not replace from now on."""
        unvisited = self._left_out_before - self.baseline.states.keys()
        still_there = {path for path in unvisited if os.path.lexists(self._source / path)}
        return sorted({*still_there, *self.baseline.left_out})

    def _links(self) -> list[str]:
        """With those that the selection passes over."""
        known = (path for path, state in self._old.states.items() if state.kind == "link")
        return sorted({*known, *super()._links()})

    def _deleted(self) -> Iterator[str]:
        for path in self._old.states.keys() - self.baseline.states.keys():
            if in_git(path) is None and not self._is_passed_over(path):
                with suppress(OSError):
                    if state_at(self._source, path) is None:
                        yield path

    def _is_chosen(self, path: str) -> bool:
        return not self._wanted or self._wanted.covers(path)

    def _is_passed_over(self, path: str) -> bool:
        environment = next(filter(self._is_environment, ancestors(f"{path}/")), None)
        if environment and not self._wanted.names(environment):
            return True
        return bool(cache_of(path)) or self._unwanted.covers(path)

    def _has_environment_mark(self, folder: str) -> bool:
        marks = [f"{folder}/{mark}" for mark in ENVIRONMENT_MARKS]
        return any(m in self._old.states or os.path.lexists(f"{self._source}/{m}") for m in marks)

    def _copy(self, path: str, real: str, folder: Folder) -> Folder | None:
        known = self._old.states.get(path)
        if in_git(path) is not None or folder.entries.keys() >= _BARE:
            return None
        with suppress(OSError):
            info = os.lstat(real)
            if known and known.kind == "file" and self._is_unchanged(path, real, info, known):
                self.baseline.states[path] = known
                self._note_stamp(path, info)
                return None
            if self._is_passed_over(path):
                return None
            if not stat.S_ISDIR(info.st_mode):
                if not self._is_chosen(path):
                    return None
            elif all(os.path.lexists(f"{real}/{name}") for name in _BARE):
                if known:
                    return None
                raise LeftOut("it is a bare repository, and only the first copy takes those")
        return super()._copy(path, real, folder)

    def _is_unchanged(self, path: str, real: str, info: os.stat_result, known: FileState) -> bool:
        if self._old.source_stamps.get(path) == stamp(info):
            return True
        if not stat.S_ISREG(info.st_mode) or info.st_size != known.size:
            return False
        with open_file(real) as file:
            return FileState("file", permissions(info), *transfer(file, None)) == known

    def _leave_out(self, path: str, why: LeftOut) -> None:
        if is_folder(self._old.states.get(path)):
            # The workload made it, so its further work there may be applied too.
            self.notices.append(f"Did not look for edits in {path!r}: {why}.")
        elif path in self._left_out_before:
            self.baseline.left_out.append(path)
        else:
            super()._leave_out(path, why)
