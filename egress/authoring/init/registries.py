"""For `egress init`: the entries of `registries` that a project's lock files call for."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from egress.authoring.init.locks import ProjectLocks
from egress.authoring.init.python import declared_beside_default, unlocked_needs
from egress.errors import EgressError
from egress.policy.inline_yaml import flow
from egress.policy.model import Policy, Registry
from egress.policyfile.load import policy_from
from egress.registries.client_settings import project_scopes
from egress.registries.discovery import find_registries
from egress.registries.lock_entries import Locked
from egress.registries.lockfiles import Lock
from egress.registries.npm.names import scope_of

Tell = Callable[[str], None]
_ECOSYSTEMS: tuple[str, ...] = ("pypi", "npm", "cargo")


def registry_lines(project: Path, beside: Path, tell: Tell) -> Iterator[str]:
    files = ProjectLocks(project, tell)
    for ecosystem in filter(files.uses, _ECOSYSTEMS):
        locks = files.read(ecosystem)
        rules = list(_rules(ecosystem, project, beside, locks, tell))
        places = _places(ecosystem, project, locks, tell)
        entries = [[*_place_lines(url, scopes), *rules] for url, scopes in places.items()]
        if not rules:
            tell(f"registries.{ecosystem} allows any package, since no lock file pins them")
        heading = f"  {ecosystem}:" + " {}" * (entries == [[]])
        yield heading if rules else f"{heading}  # any package; narrow it with lockfile or packages"
        if len(entries) == 1:
            yield from (f"    {line}" for line in entries[0])
        else:
            for first, *rest in (entry or ["{}"] for entry in entries):
                yield from (f"    - {first}", *(f"      {line}" for line in rest))
    files.tell_of_the_rest()


def _rules(
    ecosystem: str, project: Path, beside: Path, locks: Mapping[Path, Lock], tell: Tell
) -> Iterator[str]:
    if names := [os.path.relpath(path, beside) for path in locks]:
        value = flow(names if len(names) > 1 else names[0])
        yield f"lockfile: {value}  # only these versions, {_checked(locks, tell)}"
        if ecosystem == "pypi" and (needs := unlocked_needs(project, locks, tell)):
            yield f"packages: {flow(needs)}  # to build and install it"


def _places(
    ecosystem: str, project: Path, locks: Mapping[Path, Lock], tell: Tell
) -> dict[str | None, list[str]]:
    """Each entry's URL, with the scopes that it is for."""
    locked = [each for lock in locks.values() for each in lock.locked]
    urls = _urls(ecosystem, project, locks, tell)
    places = {url: _scopes(url, locked) if url and ecosystem == "npm" else [] for url in urls}
    if ecosystem != "npm":
        return places
    taken = {scope for scopes in places.values() for scope in scopes}
    whole = {_folder(url) for url, scopes in places.items() if url and not scopes}
    for scope, url in project_scopes(project).items():
        if scope in taken or _folder(url) in whole or url in _own_urls("npm"):
            continue
        if _is_usable("npm", url):
            tell(f"registries.npm includes {url}, which .npmrc names for {scope}")
            places.setdefault(url, []).append(scope)
        else:
            tell(f".npmrc names a registry for {scope} whose URL cannot be used; add its entry")
    return places


def _checked(locks: Mapping[Path, Lock], tell: Tell) -> str:
    whole: dict[str, bool] = {}
    for path, lock in locks.items():
        hashed = {_release(e) for e in lock.locked if e.pin.hashes and not e.pin.unhashed}
        releases = dict.fromkeys(map(_release, lock.locked))
        if loose := [release for release in releases if release not in hashed]:
            tell(f"{path.name}: pinned by version alone, for want of a hash: {', '.join(loose)}")
        whole |= {release: release in hashed for release in releases} | whole
    if all(whole.values()):
        return "hashes checked"
    return f"{sum(whole.values())} of {len(whole)} with a hash to check"


def _release(entry: Locked) -> str:
    return f"{entry.pin.name} {entry.pin.version}"


def _urls(
    ecosystem: str, project: Path, locks: Mapping[Path, Lock], tell: Tell
) -> list[str | None]:
    """None is this machine's own registry. Clients are pointed at the first."""
    locked = [each for lock in locks.values() for each in lock.locked]
    uses = Counter(each.index for each in locked)
    uses.update(url for lock in locks.values() for url in lock.extra_indexes)
    own = _own_urls(ecosystem) if any(uses) else []
    others: dict[str, str] = {}
    uses_own = False
    for url, _ in uses.most_common():
        # GitHub Packages is set as host/OWNER, and keeps its files at the host's root.
        if url is None or any(_folder(each).startswith(_folder(url)) for each in own):
            uses_own = True
        elif _is_usable(ecosystem, url):
            others.setdefault(url.rstrip("/"), url)
        else:
            tell(f"a lock file names a {ecosystem} index whose URL cannot be used; add its entry")
    for url in others.values():
        tell(f"registries.{ecosystem} includes {url}, which a lock file names")
    beside = declared_beside_default(project) if ecosystem == "pypi" else set()
    mains = [url for key, url in others.items() if key not in beside and not _scopes(url, locked)]
    if uses_own or ecosystem == "cargo" or not mains:
        return [None, *others.values()]
    return [mains[0], *(url for url in others.values() if url != mains[0])]


def _own_urls(ecosystem: str) -> list[str]:
    try:
        policy, _ = find_registries(Policy(registries=(Registry(ecosystem=ecosystem),)), None)
    except EgressError:
        return []
    return [url for each in policy.registries for url in (each.url, *each.aliases) if url]


def _folder(url: str) -> str:
    return url.partition("://")[2].rstrip("/") + "/"


def _is_usable(ecosystem: str, url: str) -> bool:
    try:
        policy_from({"registries": {ecosystem: {"url": url}}}, Path())
    except EgressError:
        return False
    return "$" not in url


def _place_lines(url: str | None, scopes: list[str]) -> Iterator[str]:
    if url:
        yield f"url: {flow(url)}"
    if scopes:
        yield f"scopes: {flow(scopes)}"


def _scopes(url: str, locked: list[Locked]) -> list[str]:
    """Those of the registry at `url`, if it has only whole scopes."""
    here = {scope_of(each.pin.name) for each in locked if each.index == url}
    elsewhere = {scope_of(each.pin.name) for each in locked if each.index != url}
    return [] if None in here or here & elsewhere else sorted(filter(None, here))
