"""Keeps a refusal on a forge's API from offering a rule that gets round a `git` entry."""

from msgspec.structs import replace

from egress.calls.forge_api import api_origins, forbidden_ways, may_write_to_a_ref
from egress.policy.decision import Decision
from egress.policy.model import HostPattern, Policy, Repository, Rule, RuleProtocol
from egress.policy.overrides import methods_and_paths
from egress.policy.refusals import allow_request
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS


class ForgeAdvice:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._origins = {origin for each in policy.git for origin in api_origins(each)}
        self._guarded: dict[tuple[str, int, bool], list[Repository]] = {}

    def advised(self, request: Request, refusal: Decision) -> Decision:
        if not ((refusal.fix or "").startswith("allow:") and (guarded := self._beside(request))):
            return refusal
        named, paths = methods_and_paths(request)
        sends = request.websocket or (request.has_body and request.method in READ_METHODS)
        methods = list(dict.fromkeys([*named, *["POST"] * sends]))
        for entry in () if READ_METHODS.issuperset(methods) else guarded:
            if not any(may_write_to_a_ref(path, entry) for path in paths):
                continue
            if request.path.endswith("/graphql"):
                return replace(refusal, fix=allow_request(request, methods, graphql={}))
            message = (
                f"{refusal.message} It can change a branch or a tag, so a rule may allow it only "
                f"with `forge_api: allow` on the git entry at {entry.source}."
            )
            return replace(refusal, message=message, fix=None)
        return replace(refusal, fix=allow_request(request, methods))

    def _beside(self, request: Request) -> list[Repository]:
        """The entries beside which a rule for the request's whole host would be an error."""
        if (origin := (request.host, request.port, request.tls)) not in self._origins:
            return []
        if origin not in self._guarded:
            protocol: RuleProtocol = "https" if request.tls else "http"
            host = HostPattern(request.host)
            whole = Rule(host=host, port=request.port, protocol=protocol, text="", source="")
            ways = forbidden_ways(replace(self._policy, allow=(whole,)))
            self._guarded[origin] = list(dict.fromkeys(way.repository for way in ways))
        return self._guarded[origin]
