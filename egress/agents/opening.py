"""The few lines that say what an agent can read, write, reach and keep."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from egress.agents.settings import UsersSettings
from egress.policy.model import MintedSettings, Policy, Rule
from egress.policy.units import format_duration

MOST_NAMED = 8
"""Of a longer list, the rest is counted."""


def opening(policy: Policy, settings: UsersSettings, name: str, *, asks: bool) -> dict[str, str]:
    """Each line by its label. `policy` is the one that the gateway enforces."""
    given = policy.sandbox
    reads = [f"a copy of {from_home(given.workspace or '')}, which `egress sync` updates"]
    reads += [f"your {_listed(settings.brought)}"] if settings.brought else []
    reads += (from_home(mount.source) for mount in given.mounts)
    writable = [from_home(mount.source) for mount in given.mounts if mount.writable]
    dummies = [binding.name for binding in policy.credentials if binding.hosts]
    signs_in = any(isinstance(binding.kind, MintedSettings) for binding in policy.credentials)
    kept = (
        "its files, packages, history and sign-in"
        if signs_in
        else "its files, packages and history"
    )
    bounds = [from_home(ceiling.path) for ceiling in policy.ceilings]
    lines = {
        "reads": "; ".join(reads),
        "writes": "that copy and its own container"
        + (f", and on this machine {', '.join(writable)}" if writable else ", not your files"),
        "reaches": "; ".join(_reach(policy, asks)) or "nothing",
        "ceiling": bounds and f"{_listed(bounds)}, which may allow less than that",
        "holds": dummies and f"only a dummy of {_listed(dummies)}",
        "serves": ", ".join(
            f"its port {each.port} at localhost:{each.host_port}" for each in given.publish
        ),
        "keeps": f"{kept} until `egress rm`; "
        f"a start lasts up to {format_duration(given.limits.timeout)}",
        "left out": "; ".join(_left_out(_history(given.workspace) | settings.left_out)),
        "its work": f"`egress diff {name}` shows it, and `egress apply` takes it",
        "refusals": f"`egress watch {name}` shows them, in another terminal",
    }
    return {label: text for label, text in lines.items() if text}


def from_home(path: str) -> str:
    home = Path.home()
    return f"~/{Path(path).relative_to(home)}" if home in Path(path).parents else path


def _reach(policy: Policy, asks: bool) -> Iterator[str]:
    # The widest first, so that it is never among those that are only counted.
    rules = sorted(policy.allow, key=lambda rule: (rule.host != "*", rule.host[0] not in "*."))
    whole = [_place(rule) for rule in rules if not (rule.paths or rule.methods)]
    if whole:
        yield _listed(whole)
    if parts := [place for place in map(_place, rules) if place not in whole]:
        yield f"parts of {_listed(parts)}"
    if policy.registries:
        yield f"{_listed(policy.by_ecosystem())} (downloads only)"
    for entry in policy.git:
        changes = {"push": entry.push, "force": entry.force, "delete": entry.delete}
        may = ["fetch", *(f"{verb} {' '.join(refs)}" for verb, refs in changes.items() if refs)]
        may += ["pull requests"] * entry.pull_requests
        yield f"{entry.url} ({', '.join(may)})"
    yield from (f"this machine's port {port}" for port in policy.sandbox.host_ports)
    if asks:
        yield "what you allow when asked"


def _place(rule: Rule) -> str:
    host = "any public host" if rule.host == "*" else rule.host
    return host if rule.port in (80, 443) else f"{host}:{rule.port}"


def _history(workspace: str | None) -> dict[str, str]:
    """A copy of a folder inside a repository is no repository."""
    folder = Path(workspace or "/")
    for top in (folder, *folder.parents):
        if Path.home().is_relative_to(top):  # No agent is started there.
            break
        if os.path.lexists(top / ".git"):
            why = f"for the agent to commit, start it in {from_home(str(top))}"
            return {} if top == folder else {"git's history": why}
    return {}


def _left_out(reasons: dict[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(reasons.values()):
        yield f"{_listed(what for what, why in reasons.items() if why == reason)} ({reason})"


def _listed(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
