"""Many runs at once: a folder of run folders, as an auditor receives them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from egress.audit.attached import sha256_of
from egress.audit.folder import LOG_NAME, RunFolder, find_run, is_sandbox
from egress.audit.reader import start_record
from egress.errors import EgressError
from egress.notices import say

_ARCHIVE = re.compile(r"(.+?)\.(?:zip|tgz|7z|tar(?:\.\w+)?)", re.DOTALL)

Lost = Callable[[Path], None]


def _warn(path: Path) -> None:
    say(f"{str(path)!a} is left out: it looks like a run's folder, and has no readable {LOG_NAME}")


def _warn_of_archive(path: Path) -> None:
    say(f"{str(path)!a} is not looked into; if it holds runs, unpack it")


def find_runs(refs: Iterable[str], lost: Lost = _warn) -> list[RunFolder]:
    """Each as for `find_run`, or a folder with runs at any depth, which come oldest first.

    A run that is there twice counts once. `lost` is told of each folder whose log is gone.
    """
    copies: dict[str, list[RunFolder]] = {}
    found = []
    for folder in (each for ref in refs for each in _named_by(ref, lost)):
        known = copies.setdefault(start_record(folder.log).run or str(folder.path), [])
        if not any(_is_copy(folder, other) for other in known):
            known.append(folder)
            found.append(folder)
    return found


def find_one_run(ref: str) -> RunFolder:
    """For a command that reads one run. A folder of runs will do if it holds just one."""
    first, *others = find_runs([ref])
    if others:
        raise EgressError(
            f"{ref} holds {len(others) + 1:,} runs, and this reads one. Name its folder, such as "
            f"{str(first.path)!a}. `egress runs {ref} --json` lists them."
        )
    return first


def is_collection(ref: str) -> bool:
    is_folder = os.path.isdir(ref)  # noqa: PTH112 - any length
    return is_folder and not (is_sandbox(ref) or Path(ref, LOG_NAME).is_file())


def runs_below(
    top: Path, lost: Lost = _warn, packed: Lost = _warn_of_archive
) -> Iterator[RunFolder]:
    """It never looks inside a run's folder, where a workload's own files are."""
    seen, pending = set(), [top]
    while pending:
        if (real := (path := pending.pop()).resolve()) in seen:
            continue
        seen.add(real)
        folder = RunFolder(real)
        try:
            names = {entry.name: os.path.isdir(entry) for entry in os.scandir(path)}  # noqa: PTH112
            if has_log := folder.log.is_file():
                folder.log.open("rb").close()
                yield folder
            is_a_runs = folder.policy.is_file() and (has_log or _is_a_runs_policy(folder.policy))
            if not is_a_runs or (path == top and not has_log):
                own = (".git", "workspace") if has_log else (".git",)
                pending += (path / name for name in names if names[name] and name not in own)
            elif not has_log:
                lost(path)
            for archive in filter(None, map(_ARCHIVE.fullmatch, names)):
                if archive[1] not in names:
                    packed(path / archive[0])
        except OSError:
            lost(path)


def _named_by(ref: str, lost: Lost) -> list[RunFolder]:
    if not is_collection(ref):
        return [find_run(ref)]
    if found := list(runs_below(Path(ref), lost)):
        return sorted(found, key=lambda each: (start_record(each.log).time, each.path))
    try:
        return [find_run(ref)]
    except EgressError:
        raise EgressError(
            f"{ref} is not a run folder: it has no {LOG_NAME}, and no folder in it has. "
            "If the runs came as an archive, unpack it first."
        ) from None


def _is_a_runs_policy(path: Path) -> bool:
    """Every policy that Egress writes out has all of the sandbox's limits on one line."""
    return b"\n  limits: {cpus: " in path.read_bytes()


def _is_copy(folder: RunFolder, other: RunFolder) -> bool:
    """One that differs in anything signed is kept, so that it is seen to be altered."""
    parts = attrgetter("log", "policy", "captures", "changes")
    pairs = zip(parts(folder), parts(other), strict=True)
    return folder == other or all(sha256_of(ours) == sha256_of(theirs) for ours, theirs in pairs)
