"""A workspace's changes as text. Names and contents are the workload's, so all of it is escaped."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import msgspec

from egress.review.text import safe
from egress.terminal.hunks import hunks
from egress.workspace.changes import Bundle, Change, Changes, FileState, Home, Store, counts
from egress.workspace.collect import MAX_COMPARED_BYTES, read_original
from egress.workspace.tree import CHUNK, open_file

MAX_NAMED = 10
MAX_LISTED = 40
_IN_JSON = ", which `egress diff --json` lists"

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_TYPE_BITS = {"file": 0o100000, "folder": 0o40000, "link": 0o120000}


@dataclass(frozen=True)
class _IgnoredFolder:
    path: str
    changes: list[Change]

    def __str__(self) -> str:
        withheld = all(change.withheld for change in self.changes)
        note = f"{counts(self.changes)}{'; not applied' * withheld}"
        return f"{'ignored':<9}{safe(self.path)}/ ({note})"


def listing(changes: Iterable[Change]) -> Iterator[str]:
    for change in _folded(changes):
        if isinstance(change, _IgnoredFolder):
            yield str(change)
            continue
        states = [state for state in (change.before, change.after) if state]
        slash = "/" * all(state.kind == "folder" for state in states)
        note = " (not applied)" if change.withheld else " (ignored)" * bool(change.ignored)
        yield f"{change.action:<9}{safe(change.path)}{slash}{note}"


def short_listing(
    changes: Iterable[Change], rest: str = ", which `egress diff --stat` lists"
) -> Iterator[str]:
    lines = list(listing(changes))
    yield from lines[:MAX_LISTED]
    if len(lines) > MAX_LISTED:
        yield f"and {len(lines) - MAX_LISTED:,} more{rest}"


def patch(folder: Home, changes: Changes) -> Iterator[str]:
    entries = _folded(changes.changes)
    for batch in _batches(entry for entry in entries if isinstance(entry, Change)):
        texts = [_texts(Store(folder), changes.source, change) for change in batch]
        found = hunks([(old or b"", new) if new is not None else (b"", b"") for old, new in texts])
        for change, (old, new), lines in zip(batch, texts, found, strict=True):
            yield from _header(change)
            yield from _content(Store(folder), change, old, new, lines)
    yield from (str(entry) for entry in entries if isinstance(entry, _IgnoredFolder))


def callouts(folder: Home, changes: Changes) -> Iterator[str]:
    """What to know before applying. It comes last, where a long diff cannot push it away."""
    groups = {
        "Warning: these could run on this machine later.": _noted(changes, lambda c: c.warning),
        "Not applied:": _noted(changes, lambda change: change.withheld),
        "Not brought back:": list(changes.skipped),
    }
    for title, entries in groups.items():
        if entries:
            yield click.style(title, fg="yellow", bold=True)
            yield from grouped(entries)
    if changes.kept_in_copy() and (copy := Store(folder).copy).exists():
        yield f"  The files are kept in {safe(str(copy))}."
    for bundle in changes.bundles:
        refs = ", ".join(safe(ref.removeprefix("refs/heads/")) for ref in bundle.refs[:MAX_NAMED])
        commits = f"{bundle.commits:,} new commit{'s' * (bundle.commits != 1)} on"
        yield f"{commits if bundle.commits else 'New tags:'} {refs}. To fetch:"
        yield f"  {safe(fetch_command(folder, changes, bundle))}"


def grouped(entries: Iterable[tuple[str, str]], rest: str = _IN_JSON) -> Iterator[str]:
    """A flood of one kind, such as an installed package's files, cannot hide another kind."""
    by_reason: dict[str, list[str]] = {}
    for path, why in entries:
        by_reason.setdefault(why, []).append(path)
    for why, paths in by_reason.items():
        paths.sort(key=lambda path: path.count("/"))
        yield from (f"  {safe(path)}: {safe(why)}" for path in paths[:MAX_NAMED])
        if len(paths) > MAX_NAMED:
            yield f"  and {len(paths) - MAX_NAMED:,} more like it{rest}"


def fetch_command(folder: Home, changes: Changes, bundle: Bundle) -> str:
    repository = Path(changes.source, bundle.repository)
    file = str(Store(folder).path / bundle.file)
    refs = ["+refs/heads/*:refs/remotes/egress/*" if bundle.commits else "refs/tags/*:refs/tags/*"]
    if any(ref.startswith("refs/notes/") for ref in bundle.refs):
        refs.append("+refs/notes/*:refs/notes/egress/*")
    # A submodule's new commits are in its own bundle, and not at its remote.
    # And a bundle holds only the branches that moved, so the others are not to be pruned.
    options = ("--no-tags", "--no-recurse-submodules", "--no-prune")
    fetch = shlex.join(["git", "-C", str(repository), "fetch", *options, file, *refs])
    if bundle.lfs:
        objects = shlex.quote(str(Store(folder).path / bundle.lfs / "lfs"))
        where = ("rev-parse", "--path-format=absolute", "--git-common-dir")
        fetch += f' && cp -Rf {objects} "$({shlex.join(["git", "-C", str(repository), *where])})"'
    if bundle.known:
        return fetch
    # Without one there, git would fetch into whichever repository lies above it.
    return f"{shlex.join(['git', 'init', '-q', str(repository)])} && {fetch}"


def as_json(folder: Home, changes: Changes) -> dict[str, object]:
    return {
        "source": changes.source,
        "changes": [
            {"action": change.action, "warning": None, "withheld": None, "ignored": None}
            | msgspec.to_builtins(change)
            for change in changes.changes
        ],
        "bundles": [
            msgspec.to_builtins(bundle)
            | {
                "file": str(Store(folder).path / bundle.file),
                "fetch": fetch_command(folder, changes, bundle),
            }
            for bundle in changes.bundles
        ],
        "skipped": [{"path": path, "reason": why} for path, why in changes.skipped],
    }


def _mode(state: FileState) -> str:
    return f"{_TYPE_BITS[state.kind] | state.mode:06o}"


def _folded(changes: Iterable[Change]) -> list[Change | _IgnoredFolder]:
    """The changes, and then one entry for each ignored folder in place of all that is in it."""
    changes = list(changes)
    tops = [c.ignored for c in changes if c.ignored and c.ignored != c.path]
    folders = {top: _IgnoredFolder(top, []) for top in tops}
    plain: list[Change | _IgnoredFolder] = []
    for change in changes:
        (folders[change.ignored].changes if change.ignored in folders else plain).append(change)
    return [*plain, *folders.values()]


def _noted(changes: Changes, note: Callable[[Change], str | None]) -> list[tuple[str, str]]:
    """Files of one ignored folder that have the same note go by the folder's name."""
    paths: dict[tuple[str, str], list[str]] = {}
    for change in changes.changes:
        if why := note(change):
            paths.setdefault((change.ignored or change.path, why), []).append(change.path)
    return [(f"{top}/" if found[1:] else found[0], why) for (top, why), found in paths.items()]


def _batches(changes: Iterable[Change]) -> Iterator[list[Change]]:
    """As many as can be compared at once in little memory."""
    batch, size = [], 0
    for change in changes:
        batch.append(change)
        size += sum(state.size for state in (change.before, change.after) if state)
        if size > MAX_COMPARED_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _header(change: Change) -> Iterator[str]:
    name, before, after = safe(change.path), change.before, change.after
    yield click.style(f"diff a/{name} b/{name}", bold=True)
    if before and after and _mode(before) != _mode(after):
        yield f"old mode {_mode(before)} ({before.kind})"
        yield f"new mode {_mode(after)} ({after.kind})"
    elif state := (None if before and after else before or after):
        yield f"{'new' if after else 'deleted'} {state.kind} mode {_mode(state)}"
    if change.warning:
        yield click.style(f"warning: {safe(change.warning)}", fg="yellow")
    if change.withheld:
        yield click.style(f"not applied: {safe(change.withheld)}", fg="yellow")


def _content(
    store: Store, change: Change, old: bytes | None, new: bytes | None, lines: list[str]
) -> Iterator[str]:
    before, after = change.before, change.after
    if before and after and before.kind == after.kind == "file" and before.sha256 == after.sha256:
        return
    if new is None or (old is None and not new):
        sizes = " -> ".join(f"{state.size:,}" if state else "0" for state in (before, after))
        kept = f"; the new one is {safe(str(store.contents / after.sha256))}" if after else ""
        yield f"Binary or large file, {sizes} bytes{kept if after and after.sha256 else ''}"
        return
    if old is None:
        yield "The old content is binary, large or has changed here since. This is the new content:"
    if lines:
        name = safe(change.path)
        yield f"--- a/{name}" if before else "--- /dev/null"
        yield f"+++ b/{name}" if after else "+++ /dev/null"
    for line in lines:
        text = "\t".join(map(safe, line.split("\t")))
        yield click.style(text, fg=_COLOURS[line[0]]) if line[0] in _COLOURS else text


def _texts(store: Store, source: str, change: Change) -> tuple[bytes | None, bytes | None]:
    """Before and after, each None if it is not shown as text. A large one is only compared."""
    old, new = (_stored(store, state) for state in (change.before, change.after))
    old = _if_text(read_original(source, change) if old is None else old)
    new = _if_text(new)
    if old and new:
        return old, new
    return (None if len(old or b"") > CHUNK else old), (None if len(new or b"") > CHUNK else new)


def _stored(store: Store, state: FileState | None) -> bytes | None:
    if not state or state.kind == "folder":
        return b""
    if state.kind == "link":
        return os.fsencode(f"link to {state.target}\n")
    if state.size <= MAX_COMPARED_BYTES:
        with suppress(OSError), open_file(store.contents / state.sha256) as file:
            return file.read(state.size)
    return None


def _if_text(data: bytes | None) -> bytes | None:
    if data is None:
        return None
    # One NUL in a comment must not hide a script from review.
    if data.count(b"\0") > 1 + len(data) // 1000 or (b"\0" in data and not _is_utf8(data)):
        return None
    return data


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
