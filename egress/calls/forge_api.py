"""Finds `allow` rules that let a forge's API write to a repository that `git` restricts."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain
from urllib.parse import quote, unquote

from msgspec import Struct
from msgspec.structs import replace

from egress.calls.graphql.rules import refusal_of
from egress.calls.pull_requests.branch_writes import CREATE, WRITE_TO_A_BRANCH
from egress.policy.hosts import is_address
from egress.policy.model import Host, Policy, Repository, Rule
from egress.policy.normalise import request_for
from egress.policy.request import Request
from egress.policy.rules import Rules, can_write, covers
from egress.records import Call

_REPOSITORY_WRITES = (
    "PUT contents/README.md",
    "POST contents",
    "POST git/refs",
    "PATCH git/refs/heads/main",
    "DELETE git/refs/heads/main",
    "POST merges",
    "PUT pulls/1/merge",
    "POST pulls/1/merge",
)
_PROJECT_WRITES = (
    "POST repository/commits",
    "PUT repository/files/README.md",
    "POST repository/branches",
    "PUT merge_requests/1/merge",
)
# By each forge's public host: its API's subdomain, path to a repository, and writes to a branch.
_APIS = {
    "github.com": (
        ("api.", "/repos/{path}/", _REPOSITORY_WRITES),
        ("api.", "/repositories/{id}/", _REPOSITORY_WRITES),
        ("api.", "/", ("POST graphql",)),
    ),
    "gitlab.com": (
        ("", "/api/v4/projects/{quoted}/", _PROJECT_WRITES),
        ("", "/api/v4/projects/{id}/", _PROJECT_WRITES),
        ("", "/api/", ("POST graphql",)),
    ),
    "codeberg.org": (("", "/api/v1/repos/{path}/", _REPOSITORY_WRITES),),  # Gitea and Forgejo
    "bitbucket.org": (
        ("api.", "/2.0/repositories/{path}/", ("POST src", "POST pullrequests/1/merge")),
    ),
}
# A forge at any other host may be any of those, or GitHub Enterprise Server.
_ANY_API = (*chain(*_APIS.values()), ("", "/api/v3/repos/{path}/", _REPOSITORY_WRITES))
_EXAMPLE = re.compile(r"/(README\.md|heads/main)$")
"""What ends a write above, where any other file or branch could stand."""
_ID = re.compile(r"/(?:projects|repositories)/([0-9]+)")
_NAMING_SEGMENTS = 12
"""Those of a path's start, in which it names a repository."""


class WayRound(Struct, frozen=True):
    rule: Rule
    repository: Repository
    request: Request
    """One that the rule lets through."""

    def describe(self) -> str:
        return (
            f"{self.rule.text} allows {self.request.method} {self.request.url}. The forge's API "
            f"can write to any branch that way, which gets round the git rules for "
            f"{self.repository.url}."
        )


def ways_round(policy: Policy) -> Iterator[WayRound]:
    writers = [rule for rule in policy.allow if can_write(rule)] if policy.git else []
    if not writers:
        return
    rules, every_rule = Rules(writers, policy.deny), Rules(policy.allow, ())
    paths = " ".join(path for rule in writers for path in rule.paths)
    ids = ["1", *_ID.findall(paths)[:100]]
    for repository in policy.git:
        for request in _writes(repository, ids, paths):
            if not (rules.denial(request) or _is_held_back(request, every_rule)):
                for rule in rules.decide(request).matched:
                    yield WayRound(rule, repository, request)


def forbidden_ways(policy: Policy) -> Iterator[WayRound]:
    """Those that make the policy an error."""
    ways = (way for way in ways_round(policy) if not way.repository.allow_forge_api)
    return (way for way in ways if can_be_taken(way, policy))


def api_origins(repository: Repository) -> set[tuple[str, int, bool]]:
    """Where its forge's API may be: the host, the port, and whether it is with TLS."""
    return {(each.host, each.port, each.tls) for each in _writes(repository, ["1"], "")}


def may_write_to_a_ref(path: str, repository: Repository) -> bool:
    """For a request that is no read, to the API of that repository's forge."""
    path = re.sub(r"/[0-9]+/merge$", "/1/merge", unquote(path).lower())
    start = "/".join(path.split("/")[:_NAMING_SEGMENTS])
    writes = _writes(repository, ["1", *_ID.findall(start)], start)
    stems = (unquote(_EXAMPLE.sub("", write.path)).lower() for write in writes)
    return f"{path}/".startswith(tuple(f"{stem}/" for stem in stems))


def wide_pull_requests(policy: Policy) -> dict[Rule, str]:
    """Each rule that lists the mutation which `pull_requests` would narrow, and a warning."""
    if not any(rule.graphql for rule in policy.allow):
        return {}
    rules, call = Rules(policy.allow, ()), Call("graphql", operation=CREATE, kind="mutation")
    found: dict[Rule, str] = {}
    for repository in (each for each in policy.git if each.push and not each.allow_forge_api):
        for request in _writes(repository, [""], ""):
            conditions = [rule for rule in rules.on_the_body(request) if rule.graphql]
            if _is_held_back(request, rules) and not refusal_of(call, conditions):
                found[conditions[0]] = (
                    f"The rule for {request.host} allows {CREATE} from any branch of any "
                    f"repository. Put `pull_requests: true` on the git entry for {repository.url} "
                    "instead."
                )
    return found


def _is_held_back(request: Request, rules: Rules) -> bool:
    """Whether conditions on the body leave no write. They hold for a wider rule too."""
    if not (conditions := [rule for rule in rules.on_the_body(request) if rule.graphql]):
        return False
    if not request.path.endswith("/graphql"):
        # A REST API would ignore the `query` that gets a body past such a rule.
        return False
    calls = (Call("graphql", operation=name, kind="mutation") for name in WRITE_TO_A_BRANCH)
    return all(refusal_of(call, conditions) for call in calls)


def can_be_taken(way: WayRound, policy: Policy) -> bool:
    """Not with no login, if the rule is `*` or the repository is public and only fetched."""
    if any(covers(rule, way.request) for each in policy.credentials for rule in each.hosts):
        return True
    repository = way.repository
    return way.rule.host != "*" and bool(
        repository.push or repository.delete or repository.credential
    )


def _writes(repository: Repository, ids: list[str], allowed_paths: str) -> Iterator[Request]:
    origin = request_for("GET", repository.url)
    path = origin.path.strip("/").removesuffix(".git")
    # For a * in the name, try the names that the rules themselves mention.
    folder = re.escape(path[: path.rfind("/") + 1])
    mentioned = re.findall(rf"{folder}[\w.-]+", unquote(allowed_paths), re.IGNORECASE)
    matching = [name for name in mentioned if fnmatchcase(name.lower(), path.lower())]
    names = [path.replace("*", "x"), *matching[:100]]
    for subdomain, root, writes in _APIS.get(origin.host, _ANY_API):
        if subdomain and is_address(origin.host):
            continue
        roots = (root.format(path=n, quoted=quote(n, safe=""), id=i) for n in names for i in ids)
        for start in dict.fromkeys(roots):
            for method, tail in map(str.split, writes):
                host = Host(subdomain + origin.host)
                yield replace(origin, host=host, method=method, path=start + tail, has_body=True)
