"""Policies that can be read, but that no run starts with, since they give away what they guard.

These checks stand apart from the reader so that the policy of any past run still opens.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from egress.calls.forge_api import forbidden_ways
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.decision import Decision
from egress.policy.hosts import PRIVATE_DOMAINS, domain_of, is_wildcard
from egress.policy.model import AwsSettings, Binding, HostPattern, Policy, Rule
from egress.policyfile.kinds import aws, minted

# Shorter than any token. A password as short as this may also be a word that a setting needs.
_SHORTEST_TOKEN = 16
# Customers' names are below these, but only the provider's own servers answer for them.
_PROVIDERS_OWN = ("googleapis.com", "githubusercontent.com", "sentry.io")
# Not public suffixes themselves, but their customers' servers are below them.
_SHARED = ("amazonaws.com", "azure.com", "core.windows.net", "windows.net", "googleusercontent.com")


def refuse_unsafe(policy: Policy, secrets: Mapping[str, Secret] | None = None) -> None:
    """`secrets` are the credentials' real values, where they have been read."""
    aws.check_only_user_of_variables(policy)
    minted.check_each_can_be_issued(policy)
    for binding in policy.credentials:
        for rule in binding.hosts:
            if isinstance(binding.kind, AwsSettings):
                _refuse_wide_aws(binding, rule)
            elif covers_anyones_server(rule.host):
                raise EgressError(
                    f"{rule.source}: {binding.name} is bound to {rule.host}, where anyone can run "
                    "a server and be sent its real value. List your own hosts."
                )
    for name, value in policy.sandbox.env.items():
        if len(value) >= _SHORTEST_TOKEN:
            _refuse_token(policy, name, value.encode(errors="surrogateescape"), secrets or {})
    for way in forbidden_ways(policy):
        raise EgressError(
            f"{way.rule.source}: {way.describe()} Narrow the rule's methods, paths or "
            "mutations. To open pull requests, no rule is needed: add `pull_requests: true` to "
            f"the git entry at {way.repository.source}. If any write is meant, add "
            "`forge_api: allow` there."
        )


def _refuse_wide_aws(binding: Binding, rule: Rule) -> None:
    """Whoever's server gets a signed request gets the session token too."""
    wide = aws.is_wildcard_in_aws(rule.host) or covers_anyones_server(rule.host)
    if wide and not aws.is_answered_by_aws(rule.host):
        raise EgressError(
            f"{rule.source}: {binding.name} is bound to {rule.host}, where anyone can run a server "
            "and be sent your signed requests. List your own hosts and each service's, such as "
            "sts.eu-west-1.amazonaws.com or my-bucket.s3.eu-west-1.amazonaws.com."
        )


def _refuse_token(policy: Policy, name: str, value: bytes, secrets: Mapping[str, Secret]) -> None:
    from egress.leaks.ceilings import terms_for
    from egress.leaks.tokens import standard_tokens  # Slow to import, and seldom needed.

    start = f"sandbox.env or --env would give the workload {name}"
    for credential, secret in secrets.items():
        if len(real := secret.reveal()) >= _SHORTEST_TOKEN and real in value:
            raise EgressError(
                f"{start}, which holds the real value of {credential}. Remove it there, and give "
                f"{name} its own entry under credentials, so that the workload gets a dummy."
            )
    for hit in standard_tokens().search(value):
        if not terms_for(policy, Decision()).waives(hit):
            raise EgressError(
                f"{start}, which holds a real token ({hit.name}). Move it to credentials, so that "
                "the workload gets a dummy. If it is no secret, say so: "
                f'leaks: {{ignore: ["{hit.fingerprint}"]}}'
            )


def covers_anyones_name(pattern: HostPattern) -> bool:
    if not is_wildcard(pattern):
        return False
    domain = domain_of(pattern)
    if not domain or domain in _SHARED + _PROVIDERS_OWN:
        return True
    if domain in PRIVATE_DOMAINS:
        return False
    return bool(_suffixes().is_public(domain) or _suffixes().is_public(f"x.{domain}"))


def covers_anyones_server(pattern: HostPattern) -> bool:
    """Whether a stranger could read the headers of a request to some host under the pattern."""
    return domain_of(pattern) not in _PROVIDERS_OWN and covers_anyones_name(pattern)


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList  # Reading the list takes a while.

    return PublicSuffixList()
