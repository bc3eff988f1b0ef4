"""What the policy and its ceilings together say about leaks in one attempt."""

from collections.abc import Iterable

from msgspec.structs import replace

from egress.leaks.verdict import CeilingTerms, Terms
from egress.policy.decision import Decision, Within
from egress.policy.hosts import pattern_within
from egress.policy.model import (
    ACTIONS_BY_STRICTNESS,
    Action,
    Ceiling,
    HostPattern,
    Policy,
    strictest_action,
)


def terms_for(policy: Policy, decision: Decision, vouched: bool = False) -> Terms:
    leaks, rules = policy.leaks, decision.matched
    terms = Terms(
        action=leaks.action_under(rules),
        allow_foreign=leaks.allows_foreign_under(rules),
        refused=not decision.allowed,
        vouched=vouched,
        ignore=leaks.ignore + tuple(each for rule in rules for each in rule.ignore),
        tokens_from=tuple(host for rule in rules for host in rule.tokens_from),
    )
    for ceiling in policy.ceilings:
        said = (each for each in decision.ceilings if each.ceiling == ceiling.path)
        terms = _under(terms, ceiling, next(said, Within(ceiling=ceiling.path)), policy)
    return terms


def _under(terms: Terms, ceiling: Ceiling, within: Within, policy: Policy) -> Terms:
    leaks, rules = ceiling.policy.leaks, within.matched

    def sets(*keys: str) -> bool:
        return any(
            ceiling.sets(f"{at}leaks.{key}") for key in keys for at in ("", "allow.", "git.")
        )

    has_action = any(ceiling.sets(f"leaks.{key}") for key in ("action", "patterns", "protect"))
    action: Action = strictest_action(rules) or (leaks.action if has_action else "record")
    # Each of the three waivers lets a finding out, so an action that stops findings bounds them.
    stops = (has_action or sets("action")) and action != "record"
    bounds_waivers = sets("ignore") or (sets("action") and action != "record")
    own = (
        name for name, regex in policy.leaks.patterns.items() if regex in leaks.patterns.values()
    )
    issuers = None
    if stops or sets("tokens_from"):
        issuers = tuple(host for rule in rules for host in rule.tokens_from)
    bound = CeilingTerms(
        path=ceiling.path,
        action=action,
        ignore=(*leaks.ignore, *within.ignore, *(each for rule in rules for each in rule.ignore)),
        guarded=None if bounds_waivers else frozenset(own if stops else ()),
        allow_foreign=leaks.allows_foreign_under(rules)
        or not (stops or sets("foreign_credentials")),
        tokens_from=issuers,
    )
    return replace(
        terms,
        action=min(terms.action, action, key=ACTIONS_BY_STRICTNESS.index),
        allow_foreign=terms.allow_foreign and bound.allow_foreign,
        tokens_from=terms.tokens_from if issuers is None else _both(terms.tokens_from, issuers),
        ceilings=(*terms.ceilings, bound),
    )


def _both(ones: Iterable[HostPattern], others: Iterable[HostPattern]) -> tuple[HostPattern, ...]:
    pairs = [pair for one in ones for other in others for pair in ((one, other), (other, one))]
    return tuple(dict.fromkeys(inner for inner, outer in pairs if pattern_within(inner, outer)))
