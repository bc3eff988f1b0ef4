"""What would be lost with a named sandbox's copy."""

from pathlib import Path

from egress.workspace.changes import ENVIRONMENT, IN_GIT, Changes, Store, counts
from egress.workspace.ignored import cache_of
from egress.workspace.tree import files_below


def describe_unapplied(store: Store, found: Changes) -> str:
    """Holds no name that the workload chose. Caches and virtual environments are no one's work."""
    edits = [change for change in found.changes if change.withheld not in (IN_GIT, ENVIRONMENT)]
    numbers = {
        "git-ignored path": len({c.ignored for c in edits if c.ignored and not cache_of(c.path)}),
        "commit": sum(bundle.commits for bundle in found.bundles),
        "tag": sum(len(bundle.refs) for bundle in found.bundles if not bundle.commits),
        "skipped path": len(found.work_left_behind()),
        "set-aside file": len(list(files_below(store.set_aside))),
    }
    parts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in numbers.items() if n]
    if not Path(found.source).is_dir():
        parts.append("all of its files, since the folder that they came from is gone")
    return "; ".join(filter(None, [counts(c for c in edits if not c.ignored), *parts]))
