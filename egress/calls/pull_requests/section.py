"""The `pull_requests` key of `git`: which requests are calls of a listed forge's API."""

from collections.abc import Iterable

from msgspec import structs

from egress.calls.pull_requests.api_call import ApiCall
from egress.calls.pull_requests.branch_writes import CREATE, WRITE_TO_A_BRANCH
from egress.calls.pull_requests.gitea import GiteaCall
from egress.calls.pull_requests.github import GithubCall, graphql_path
from egress.calls.pull_requests.github_fields import UPDATES
from egress.calls.pull_requests.gitlab import GitlabCall
from egress.calls.pull_requests.logins import client_logins
from egress.calls.pull_requests.lookups import looked_up_for
from egress.calls.pull_requests.rest import RestCall
from egress.calls.pull_requests.route import CallRoute, EntryRoute, json_refusal
from egress.calls.pull_requests.site import Site, fix_with_key, not_allowed, sites_of
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.model import Policy
from egress.policy.overrides import methods_and_paths
from egress.policy.parts import Reply
from egress.policy.paths import readings
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route, Section
from egress.records import Call

FORGES: dict[str, type[RestCall]] = {"github": GithubCall, "gitlab": GitlabCall, "gitea": GiteaCall}


class PullRequestSection(Section):
    """Unlike the other sections it only adds to `allow`, so it is asked after those rules."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._sites = sites_of(policy.git)
        for ceiling in (each for each in policy.ceilings if each.sets("git")):
            theirs = sites_of(ceiling.policy.git)
            for key, site in self._sites.items():
                site.ceilings[ceiling.path] = theirs.get(key)

    def route(self, request: Request, by_rule: Route | None = None) -> Route | None:
        """`by_rule` is the request's route if `allow` lets it through."""
        site = self._site(request)
        if not (site and site.takes_pull_requests):
            return None
        call = _call(site, request)
        if (path := looked_up_for(request)) is not None:
            listing = site.listing(path) or next(
                (e for e in site.writers() if e.path == path), None
            )
            return EntryRoute(call, listing or site.first(), by_rule)
        if not call:
            return None
        listing = site.listing(call.repository) if call.repository else site.first()
        if not (listing and listing.pull_requests):
            return None
        try:
            _check_overrides(request)
            call.check_head()
        except Refused as refused:
            return by_rule or _Refusing(refused.decision.under(listing.pull_requests))
        return CallRoute(call, listing, by_rule)

    def advised(self, request: Request, refusal: Decision) -> Decision:
        if not (site := self._site(request)):
            return refusal
        if request.path == graphql_path(site):
            # Only the body would name the repository, and that of a refused request is not read.
            writers = site.writers()
            if request.method != "POST" or not writers:
                return refusal
            message = (
                f"{refusal.message.removesuffix('.')}. `gh pr` needs `pull_requests: true` on its "
                "repository's git entry, and other GraphQL an allow rule with `graphql`."
            )
            fix = refusal.fix if writers[1:] else fix_with_key(writers[0])
            return structs.replace(refusal, message=message, fix=fix)
        call = _call(site, request)
        listing = site.listing(call.repository) if call and call.repository else None
        if not (call and listing and (listing.writable or call.reads_body)):
            return refusal
        try:
            call.check_head()
        except Refused:
            return refusal
        return structs.replace(refusal, fix=fix_with_key(listing))

    def advised_on_call(self, request: Request, call: Call, refusal: Decision) -> Decision:
        """For a mutation that a rule refuses, where listing it would get round the entries."""
        if not (site := self._site(request)) or call.kind != "mutation":
            return refusal
        guarded = [each.repository for each in site.entries if not each.repository.allow_forge_api]
        if guarded and call.operation in WRITE_TO_A_BRANCH:
            message = (
                f"{refusal.message} It can write to any branch, so a rule may list it only with "
                f"`forge_api: allow` on the git entry at {guarded[0].source}."
            )
            return structs.replace(refusal, message=message, fix=None)
        keyless = [each for each in site.writers() if not each.pull_requests]
        if keyless and call.operation in (CREATE, *UPDATES):
            message = f"{refusal.message} It needs `pull_requests: true` on its git entry."
            fix = None if keyless[1:] else fix_with_key(keyless[0])
            return structs.replace(refusal, message=message, fix=fix)
        return refusal

    def origins(self) -> Iterable[Request]:
        return [site.api for site in self._sites.values() if site.takes_pull_requests]

    def client_settings(self, folder: str) -> ClientSettings:
        return ClientSettings(env=client_logins(self._policy, self._sites.values()))

    def _site(self, request: Request) -> Site | None:
        site = self._sites.get((request.host, request.port))
        return site if site and site.api.protocol == request.protocol else None


class _Refusing(Route):
    def refusal(self, decision: Decision) -> Reply:
        return json_refusal(decision)


def _call(site: Site, request: Request) -> ApiCall | None:
    if request.path == graphql_path(site):
        from egress.calls.pull_requests.github_graphql import GraphqlCall  # Slow to import.

        return GraphqlCall(site, request)
    forges = [FORGES[site.forge]] if site.forge else FORGES.values()
    return next(filter(None, (forge.of(site, request) for forge in forges)), None)


def _check_overrides(request: Request) -> None:
    """Such headers are dropped anyway, but the request would then do what it did not ask for."""
    if methods_and_paths(request) != ((request.method,), readings(request.path)):
        raise not_allowed("overriding a request's method or path")
    if header(request.headers, b"sudo"):
        raise not_allowed("acting as another user")
