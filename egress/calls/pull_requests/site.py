"""One forge's server: where its API is, and what the entries of `git` allow there."""

from collections.abc import Iterable

from msgspec import structs

from egress.git.repository import BRANCHES, ListedRepository, Listing, fix_for, is_ref, short_ref
from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Host, Repository
from egress.policy.request import Request

MAX_BRANCH = 1000
"""Characters in a branch's name, which a refusal quotes."""

_PUBLIC = {"github.com": "github", "gitlab.com": "gitlab", "codeberg.org": "gitea"}


class Site:
    def __init__(self, origin: Request) -> None:
        self.origin = origin
        self.entries: list[ListedRepository] = []
        """The most exact first."""
        host = origin.host
        self.forge = "github" if host.endswith(".ghe.com") else _PUBLIC.get(host)
        """None on a host of the user's own, where a request's path tells the forge."""
        self.api = origin
        if self.forge == "github":
            self.api = structs.replace(origin, host=Host(f"api.{host}"))
        self.ceilings: dict[str, Site | None] = {}
        """The same server as each ceiling with `git` has it, by that ceiling's file."""
        self.last_used: str | None = None
        """The credential that is tried first for an id, since clients read before they write."""
        self.project_paths: dict[str, str] = {}
        """GitLab's, by id."""
        self.repository_names: dict[str, str] = {}
        """GitHub's, as `owner/name` by id, from its answers to the workload."""

    @property
    def takes_pull_requests(self) -> bool:
        return any(entry.repository.pull_requests for entry in self.entries)

    def listing(self, path: str) -> Listing | None:
        """What the policy says of the repository at this path, whether or not it has the key."""
        spelled = {entry: found for entry in self.entries if (found := entry.spell(path))}
        if not spelled or path.lower().endswith(".git"):
            return None
        return Listing(self.origin, spelled, pushes=True)

    def opened(self, path: str) -> Listing:
        """The same, for a repository that must have the key. Raises Refused."""
        listing = self.listing(path)
        url = structs.replace(self.origin, path=path).url
        message = f"no git entry allows pull requests in {url}"
        for file, site in self.ceilings.items() if listing else ():
            bound = site.listing(path) if site else None
            if not (listing and bound and bound.pull_requests):
                refusal = Decision(reason=Reason.OPERATION_NOT_ALLOWED, message=message)
                raise Refused(by_ceiling(refusal, file))
            listing.ceilings[file] = bound
        if listing and listing.pull_requests:
            return listing
        fix = fix_with_key(listing) if listing else None
        raise refuse(Reason.OPERATION_NOT_ALLOWED, message, fix)

    def writers(self) -> list[Listing]:
        """Each entry that can push, on its own."""
        return [
            Listing(self.origin, {entry: f"{entry.folder}/{entry.name}"}, pushes=True)
            for entry in self.entries
            if entry.repository.push
        ]

    def logins(self) -> list[Listing]:
        """An entry for each credential that might know an id, the likeliest first."""
        likeliest = sorted(
            self.writers(), key=lambda e: (e.credential != self.last_used, not e.pull_requests)
        )
        by_credential: dict[str | None, Listing] = {}
        for listing in likeliest:
            by_credential.setdefault(listing.credential, listing)
        return list(by_credential.values())

    def first(self) -> Listing:
        """Stands for a request that names no repository, or has not named it yet."""
        with_key = [each for each in self.writers() if each.pull_requests]
        return min(with_key, key=lambda each: each.credential != self.last_used)


def sites_of(repositories: Iterable[Repository]) -> dict[tuple[Host, int], Site]:
    """By the host and port of the API."""
    sites: dict[tuple[Host, int], Site] = {}
    for entry in sorted(map(ListedRepository, repositories), key=ListedRepository.exactness):
        site = Site(structs.replace(entry.origin, path="/"))
        sites.setdefault((site.api.host, site.api.port), site).entries.append(entry)
    return sites


def fix_with_key(listing: Listing) -> str:
    keys: dict[str, Value] = {"push": list(dict.fromkeys(listing.named("push"))) or ["agent/*"]}
    keys |= {"credential": listing.credential} if listing.credential else {}
    return fix_for(listing.url, **keys, pull_requests=True)


def rule_for(request: Request, **more: Value) -> str:
    """The line that allows a request beside the entry, and without its credential."""
    keys: dict[str, Value] = {"host": request.host}
    keys |= {} if request.port == 443 else {"port": request.port}
    keys |= {} if request.tls else {"protocol": "http"}
    return f"allow: [{flow(keys | {'methods': [request.method], 'paths': [request.path]} | more)}]"


def not_allowed(what: str, fix: str | None = None) -> Refused:
    """`what` completes "pull_requests does not allow"."""
    return refuse(Reason.OPERATION_NOT_ALLOWED, f"pull_requests does not allow {what}", fix)


def branch_in(value: object, field: str) -> str:
    """Forges also read `owner:branch`, `a...b` and `refs/pull/1/head` in such a field."""
    if not isinstance(value, str) or len(value) > MAX_BRANCH:
        raise not_allowed(f"a request without a branch's name in `{field}`")
    if value.startswith("refs/") or not is_ref(BRANCHES + value):
        raise not_allowed(f"anything in `{field}` but a branch of this repository, by its name")
    return value


def check_head(listing: Listing, head: object, field: str) -> None:
    """The branch that a pull request comes from must be one that the workload may push."""
    owner, colon, bare = head.partition(":") if isinstance(head, str) else ("", "", "")
    if colon and owner.lower() == listing.path.split("/")[-2].lower():
        head = bare
    ref = BRANCHES + branch_in(head, field)
    if not listing.may("push", ref):
        message = f"a pull request in {listing.url} may come only from a `push` branch, not {head}"
        raise Refused(listing.refusal(message, push=[short_ref(ref)]))


def check_existing(listing: Listing, head: object, *, same_repository: bool) -> None:
    """For a pull request as the forge describes it."""
    if not same_repository:
        message = f"this pull request in {listing.url} comes from another repository"
        raise Refused(listing.refusal(message))
    check_head(listing, head, "the pull request's head")
