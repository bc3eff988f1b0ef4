"""Entries of `git` with no more rights than a run used."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec import structs

from egress.authoring.learn.observed import Observed
from egress.authoring.recorded import Pushed
from egress.git.repository import ListedRepository, Right, is_ref, names_branches, short_ref
from egress.judge import Judge
from egress.policy.model import Policy, Repository
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.records import CUT_MARK, MASK

_GIT = re.compile(r"(.+?)(?:\.git)?/(?:git-(?:upload|receive)-pack|info/lfs/.*)")
_SOME_BRANCHES = ("agent/*",)
"""For a run that needed the right to push, where the log names no ref."""
_EVERY_REF = re.compile(r"(?:refs/(?:heads/)?)?\*+")


def used_repositories(observed: Observed, entries: Iterable[Repository]) -> Iterator[Repository]:
    for repository in entries:
        judge = Judge(Policy(git=(repository,)))
        served = [request for request in observed.git if judge.route(request).decision.allowed]
        pushed = [each for each in observed.pushed if _covers(repository, each.repo)]
        opened = ListedRepository(repository).text in observed.pull_requests
        # An entry may only add `force` or a waiver to another's.
        if served or pushed or opened:
            writes = (
                any(map(_writes, served))
                or ListedRepository(repository).text in observed.lfs_uploaders
            )
            used = _narrowed(repository, pushed, writes=writes)
            # The log does not name a pull request's branch, which an earlier run may have pushed.
            keeps_push = opened and not any(map(names_branches, used.push))
            push = repository.push if keeps_push else used.push
            yield structs.replace(used, push=push, pull_requests=opened)


def recognised_repositories(
    answered: list[Request], observed: Observed, policy: Policy
) -> Iterator[Repository]:
    """Those that the run reached by an `allow` rule."""
    judge = Judge(policy)
    found: dict[str, Repository] = {}
    written: set[str] = set()
    for request in answered:
        path = request.path
        if request.query.startswith("service="):
            path = path.removesuffix("info/refs") + request.query.removeprefix("service=")
        if (match := _GIT.fullmatch(path)) and "*" not in path:
            url = structs.replace(request, path=match[1], query="").url
            written.update([url] if _writes(request) else [])
            rules = judge.route(request).decision.matched
            found[url] = Repository(
                url=url,
                addresses=tuple(network for rule in rules for network in rule.addresses),
                ignore=tuple(dict.fromkeys(waiver for rule in rules for waiver in rule.ignore)),
            )
    for url, repository in found.items():
        pushed = [each for each in observed.pushed if each.repo == url]
        push, delete = _names(_needing("push", pushed)), _names(_needing("delete", pushed))
        if url in written and not (push or delete):
            push = _SOME_BRANCHES
        repository = structs.replace(repository, push=push, delete=delete)
        try:
            ListedRepository(repository)
        except ValueError:
            continue
        yield repository


def advice_on_pushes(observed: Observed, policy: Policy, sections: Policy) -> Iterator[str]:
    had = {entry.url for entry in policy.git}
    for entry in sections.git:
        pushed = [each for each in observed.pushed if _covers(entry, each.repo)]
        if entry.push and not pushed and entry.url not in had:
            yield f"The log names no ref that was pushed to {entry.url}: write yours in its push."
        elif entry.url not in had and (moved := _names(_needing("force", pushed))):
            # Under an `allow` rule nothing asks whether a push is a fast-forward.
            yield f"In {entry.url}, {', '.join(moved)} may only move forward, unless you add force."


def _narrowed(repository: Repository, pushed: list[Pushed], *, writes: bool) -> Repository:
    push, force, delete = (
        _patterns(repository, right, _needing(right, pushed))
        for right in ("push", "force", "delete")
    )
    if writes and not (push or delete):
        # Even a push with nothing to send needs an entry that can push.
        named = tuple(each for each in repository.push if not _EVERY_REF.fullmatch(each))
        push = named or (_SOME_BRANCHES if repository.push else ())
        delete = () if push else repository.delete
    return structs.replace(repository, push=push, force=force, delete=delete)


def _patterns(repository: Repository, right: Right, refs: set[str]) -> tuple[str, ...]:
    """The entry's own that were used, since the next run's branch will have another name."""
    kept: list[str] = []
    for pattern in getattr(repository, right):
        entry = ListedRepository(
            structs.replace(Repository(url=repository.url), **{right: (pattern,)})
        )
        if used := [ref for ref in refs if entry.may(right, ref)]:
            kept += _names(used) if _EVERY_REF.fullmatch(pattern) else [pattern]
    return tuple(dict.fromkeys(kept))


def _needing(right: Right, pushed: list[Pushed]) -> set[str]:
    if right == "force":
        created = {(each.repo, each.ref) for each in pushed if each.change == "created"}
        return {p.ref for p in pushed if p.change == "moved" and (p.repo, p.ref) not in created}
    return {each.ref for each in pushed if (each.change == "deleted") == (right == "delete")}


def _names(refs: Collection[str]) -> tuple[str, ...]:
    whole = (ref for ref in refs if is_ref(ref) and MASK not in ref and CUT_MARK not in ref)
    return tuple(sorted(map(short_ref, whole)))


def _covers(repository: Repository, url: str) -> bool:
    entry = ListedRepository(repository)
    try:
        request = request_for("GET", url)
    except ValueError:
        return False
    return request.authority == entry.origin.authority and bool(entry.spell(request.path))


def _writes(request: Request) -> bool:
    locks = request.method == "POST" and request.path.endswith(("/info/lfs/locks", "/unlock"))
    return locks or request.method == "PUT" or "git-receive-pack" in request.target
