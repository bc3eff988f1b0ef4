"""Before a named sandbox resumes: takes out of its copy what the new policy would not copy in."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.workspace import commits
from egress.workspace.changes import SPECIAL, Baseline, Store, read_baseline, write_json
from egress.workspace.copy_filter import looks_secret
from egress.workspace.copy_settings import CopySettings
from egress.workspace.credential_search import Credentials, describe
from egress.workspace.git import GitFailed, ScratchRepository
from egress.workspace.mirror_notes import read_notes
from egress.workspace.patterns import Patterns, from_top
from egress.workspace.snapshot import GIT_OBJECT, MAX_NOTICES
from egress.workspace.tree import CHUNK, ancestors, in_git, open_file, remove, state_at, walk


def refilter(
    store: Store, before: CopySettings, now: CopySettings, secrets: Mapping[str, Secret]
) -> list[str]:
    """Gives notices. The workload is not running, and what it wrote is set aside, not deleted."""
    new = {name: secrets[name] for name, _ in now.searched.items() - before.searched.items()}
    baseline, credentials = read_baseline(store), Credentials(new)
    found, unreadable = walk(store.copy)
    reasons = _newly_hidden(store.copy, found, baseline, before, now)
    if credentials:
        reasons |= dict.fromkeys(unreadable, "it cannot be searched for the new credentials")
        files = [
            path
            for path, info in found.items()
            if stat.S_ISREG(info.st_mode) and reasons.keys().isdisjoint((path, *ancestors(path)))
        ]
        reasons |= _holding(store.copy, files, credentials)
        for path, why in reasons.items():
            if in_git(path):
                raise _refusal(f"{path!r} is part of a repository, and {why}")
        _search_history(store, files, credentials)
    reasons = {p: why for p, why in reasons.items() if reasons.keys().isdisjoint(ancestors(p))}
    _check_left_on_the_engine(store, reasons, has_new_credentials=bool(credentials))
    notices = _take_out(store, baseline, found, reasons) if reasons else []
    if len(notices) > MAX_NOTICES:
        notices[MAX_NOTICES:] = [f"Took {len(notices) - MAX_NOTICES:,} more out of the workspace."]
    return notices


def _check_left_on_the_engine(
    store: Store, reasons: Mapping[str, str], *, has_new_credentials: bool
) -> None:
    """What did not come back from a volume can be neither searched nor taken out."""
    for path, why in read_notes(store).skipped.items():
        if why == SPECIAL:
            continue
        if has_new_credentials:
            raise _refusal(f"{path!r} could not be brought from the engine to be searched ({why})")
        for hidden in reasons:
            if hidden in (path, *ancestors(path)) or path in ancestors(hidden):
                raise EgressError(
                    f"cannot take {hidden!r} out of the workspace: {path!r} could not be brought "
                    f"from the engine ({why}). Start the sandbox with its earlier policy and "
                    "delete that there, or start another."
                )


def _newly_hidden(
    copy: Path,
    found: Mapping[str, os.stat_result],
    baseline: Baseline,
    before: CopySettings,
    now: CopySettings,
) -> dict[str, str]:
    """Only what came from the user's folder: the workload's own files hide nothing from it."""
    hide = Patterns(from_top(set(now.hide) - set(before.hide), now.source), names_anywhere=True)
    kept, keep = (Patterns(from_top(each.keep, now.source)) for each in (before, now))
    reasons = {}
    for path in found.keys() & {*baseline.states, *baseline.left_out}:
        if in_git(path):
            continue
        if hide.covers(path):
            reasons[path] = "sandbox.files.hide lists it"
        elif kept.covers(path) and not keep.covers(path) and stat.S_ISREG(found[path].st_mode):
            start = b""
            with suppress(OSError), open_file(copy / path) as file:
                start = file.read(CHUNK)
            if looks_secret(path, start):
                reasons[path] = "it looks like a secret, and sandbox.files.keep no longer lists it"
    return reasons


def _holding(copy: Path, files: list[str], credentials: Credentials) -> dict[str, str]:
    reasons = {}
    for path in files:
        if in_git(path) and GIT_OBJECT.search(path):
            continue
        try:
            with open_file(copy / path) as file:
                size = os.fstat(file.fileno()).st_size
                if name := credentials.in_stream(file, size) or credentials.in_archive(file):
                    reasons[path] = f"it holds the credential {name}"
        except PermissionError:
            reasons[path] = "it cannot be searched for the new credentials"
    return reasons


def _search_history(store: Store, files: list[str], credentials: Credentials) -> None:
    """Bare repositories too. Git's objects cannot be taken out without rewriting the commits."""
    tops = {path[: match.start()] for path in files if (match := GIT_OBJECT.search(path))}
    for top in sorted(tops):
        prefix, place = f"{top}/" if top else "", store.path / "scratch.git"
        inside = [path.removeprefix(prefix) for path in files if path.startswith(prefix)]
        if "HEAD" not in inside:
            continue
        remove(place)
        try:
            scratch = ScratchRepository(place, store.copy / top, leaves_no_trace=True)
            commits.fill(scratch, store.copy / top, inside, ())
            (place / "HEAD").write_text("ref: refs/heads/main\n")  # A broken one hides nothing.
            if held := credentials.in_repository(scratch):
                raise _refusal(f"in the git history of {top!r}, {describe(scratch, held)}")
        except (GitFailed, PermissionError) as error:
            raise _refusal(f"the history in {top!r} cannot be searched ({str(error)!r})") from None
        finally:
            remove(place)


def _refusal(why: str) -> EgressError:
    return EgressError(
        f"cannot give this sandbox a new credential: {why}. The workload may hold only its dummy. "
        "Replace the credential, or take the sandbox's work with `egress diff` and `egress apply` "
        "and start another."
    )


def _take_out(
    store: Store,
    baseline: Baseline,
    found: Mapping[str, os.stat_result],
    reasons: Mapping[str, str],
) -> list[str]:
    def top_of(path: str) -> str | None:
        return next((up for up in (path, *ancestors(path)) if up in reasons), None)

    edited = {
        top for path in found if (top := top_of(path)) and not _is_as_copied(store, baseline, path)
    }
    # First, so that a kill cannot make it look as if the workload had deleted them.
    baseline.left_out += sorted(reasons.keys() & baseline.states.keys())
    baseline.states = {path: state for path, state in baseline.states.items() if not top_of(path)}
    baseline.tips = {path: tips for path, tips in baseline.tips.items() if not top_of(path)}
    write_json(store.baseline, baseline)
    aside = next(at for n in count(1) if not (at := store.set_aside / str(n)).exists())
    notices = []
    for path, why in sorted(reasons.items()):
        notice = f"Took {path!r} out of the workspace: {why}."
        if path in edited:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            (store.copy / path).rename(aside / path)
            notice += f" The workload's version is kept in {aside}."
        elif not remove(store.copy / path):
            raise OSError(f"{path!r} cannot be removed from the copy")
        notices.append(notice)
    return notices


def _is_as_copied(store: Store, baseline: Baseline, path: str) -> bool:
    with suppress(PermissionError):
        return path in baseline.states and state_at(store.copy, path) == baseline.states[path]
    return False
