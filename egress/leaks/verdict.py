"""Turns hits into findings and, where the action says so, a refusal."""

import json
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from egress.leaks.hit import Hit, Uninspectable
from egress.policy.ceiling import by_ceiling
from egress.policy.decision import Decision, Reason
from egress.policy.hosts import pattern_covers
from egress.policy.model import Action, Host, HostPattern
from egress.records import Finding

Outcome = Literal["blocked", "redacted", "sent", "ignored"]
"""The most serious first."""
MAX_FINDINGS = 32
"""In one record."""

_WHAT = {
    "dummy": "the dummy of {}",
    "credential": "the credential {}",
    "protected": "protected data ({})",
    "pattern": "a secret ({})",
}
# The forms under which a value is found without decoding. A decoder can say more exactly.
_GUESSES = {"separated", "case"}


class CeilingTerms(Struct, frozen=True, kw_only=True):
    """What one ceiling lets a policy waive in one request, and what it does with the rest."""

    path: str
    action: Action
    ignore: tuple[str, ...]
    guarded: frozenset[str] | None
    """The formats and patterns for which only `ignore` may be waived. None: all."""
    allow_foreign: bool
    tokens_from: tuple[HostPattern, ...] | None
    """None: any."""

    def lets_waive(self, hit: Hit | Finding) -> bool:
        is_free = self.guarded is not None and hit.name not in self.guarded
        return hit.kind == "pattern" and (is_free or _is_among(hit, self.ignore))

    def leaves(self, waiver: str) -> bool:
        """As far as the waiver itself tells: a fingerprint does not show its format."""
        return waiver in self.ignore or not (self.guarded is None or waiver in self.guarded)

    def keeps_in(self, hit: Hit) -> bool:
        """Whether no waiver in the policy could let it out."""
        if hit.issuer and (
            self.tokens_from is None
            or any(pattern_covers(each, Host(hit.issuer)) for each in self.tokens_from)
        ):
            return False
        if hit.kind == "foreign":
            return bool(hit.issuer) or not self.allow_foreign
        return not self.lets_waive(hit)


def _is_among(hit: Hit | Finding, waivers: tuple[str, ...]) -> bool:
    return hit.name in waivers or hit.fingerprint in waivers


class Terms(Struct, frozen=True):
    """What the policy says about leaks in one request."""

    action: Action
    allow_foreign: bool
    refused: bool = False
    """It will not leave anyway, so every outcome is "blocked"."""
    vouched: bool = False
    """A registry gave this exact URL, so what looks like a token in it is no leak."""
    ignore: tuple[str, ...] = ()
    """The waivers in force: names of formats, and fingerprints."""
    tokens_from: tuple[HostPattern, ...] = ()
    """Hosts whose tokens may be sent here."""
    ceilings: tuple[CeilingTerms, ...] = ()

    def waives(self, hit: Hit) -> bool:
        by_policy = hit.kind == "pattern" and _is_among(hit, self.ignore)
        return by_policy and all(each.lets_waive(hit) for each in self.ceilings)

    def outcome(self, hit: Hit) -> Outcome:
        if self.waives(hit):
            return "ignored"
        if self.refused or hit.kind == "foreign" or self.action in ("stop", "block"):
            return "blocked"
        # A chat's history keeps any dummy that it ever held, and a dummy is worth nothing.
        return "sent" if self.action == "record" or hit.kind == "dummy" else "redacted"


def findings_of(hits: Iterable[Hit], terms: Terms, blocked: bool) -> tuple[Finding, ...]:
    """One for each thing and place, with the encoding that describes it best."""
    best: dict[tuple[str, str, str, str | None], Hit] = {}
    for hit in hits:
        key = hit.kind, hit.name, hit.where, hit.fingerprint
        best[key] = min(best.get(key, hit), hit, key=_vagueness)
    # What was acted on comes first, so that dummies and waived tokens cannot crowd it out.
    chosen = sorted(best.values(), key=lambda hit: _precedence(hit, terms))[:MAX_FINDINGS]
    return tuple(_finding(hit, terms.outcome(hit), blocked) for hit in chosen)


def _precedence(hit: Hit, terms: Terms) -> tuple[int, bool]:
    return get_args(Outcome).index(terms.outcome(hit)), hit.kind == "pattern"


def _finding(hit: Hit, outcome: Outcome, blocked: bool) -> Finding:
    if blocked and outcome != "ignored":
        outcome = "blocked"
    return Finding(hit.kind, hit.name, hit.where, _encoding(hit), outcome, hit.fingerprint)


def _encoding(hit: Hit) -> str:
    """Whoever reads the log must know of a piece: the ones before it were let out."""
    return "+".join((*hit.layers, "pieces") if hit.piece else hit.layers) or "plain"


def _vagueness(hit: Hit) -> tuple[bool, bool, int]:
    return hit.piece is not None, not _GUESSES.isdisjoint(hit.layers), len(hit.layers)


def leak(hits: list[Hit], terms: Terms) -> Decision:
    """The refusal for hits that may not leave."""
    leaks = [hit for hit in hits if hit.kind != "foreign"]
    if not leaks:
        message = f"The request's {hits[0].where} holds a credential not bound to this host."
        return _refusal(Reason.FOREIGN_CREDENTIAL, message, hits[0], terms, [])
    # What no waiver can lift is named first.
    hit = min(leaks, key=lambda hit: (hit.kind == "pattern", _vagueness(hit)))
    message = f"The request's {hit.where} holds {_WHAT[hit.kind].format(hit.name)}"
    if hit.piece:
        message += ", sent a piece at a time"
    elif hit.layers:
        message += f", disguised ({_encoding(hit)})"
    if terms.action == "redact" and not terms.refused:
        message += ", where it cannot be redacted"
    return _refusal(Reason.LEAK, f"{message}.", hit, terms, leaks)


def _refusal(reason: Reason, message: str, hit: Hit, terms: Terms, leaks: list[Hit]) -> Decision:
    """With the narrowest line that would let the hit out, if any would. A waiver is for all."""
    fix = None
    if hit.issuer:
        message += f" {hit.issuer} issued it in this run."
        host = f'"{hit.issuer}"' if ":" in hit.issuer else hit.issuer
        fix = f"leaks: {{tokens_from: [{host}]}}"
    elif hit.kind == "foreign":
        fix = "leaks: {foreign_credentials: allow}"
    elif hit.kind == "pattern" and not terms.refused:
        fingerprints = list(dict.fromkeys(each.fingerprint for each in leaks))
        fix = f"leaks: {{ignore: {json.dumps(fingerprints[:MAX_FINDINGS])}}}"
    refusal = Decision(reason=reason, message=message, fix=fix)
    for ceiling in terms.ceilings:
        if any(map(ceiling.keeps_in, leaks or [hit])):
            # Under a milder action of the ceiling's, the policy's own action is what refuses it.
            if not leaks or ceiling.action in ("stop", "block", terms.action):
                return by_ceiling(refusal, ceiling.path)
            refusal = Decision(reason=reason, message=message)
    return refusal


def uninspectable(where: str, cause: Uninspectable) -> Decision:
    message = f"The request's {where} cannot be inspected because {cause}."
    return Decision(reason=Reason.UNINSPECTABLE, message=message)
