"""How a ceiling's refusal reads, wherever on a request's path it is made."""

from msgspec.structs import replace

from egress.policy.decision import Decision, Reason
from egress.policy.model import Ceiling

CEILING_RULE = "ceiling"
"""The `rule` of a refusal by a ceiling. Its `source` is the ceiling's file."""
_KEYS: dict[Reason | None, str] = {
    Reason.REGISTRY_READ_ONLY: "registries",
    Reason.PACKAGE_NOT_ALLOWED: "registries",
    Reason.PACKAGE_ADVISORY: "registries",
    Reason.PACKAGE_TOO_NEW: "registries",
    Reason.REF_NOT_ALLOWED: "git",
    Reason.MODEL_NOT_ALLOWED: "models",
}
_WORDS = ". The ceiling {} refuses this, and no policy or grant lifts that."


def by_ceiling(refusal: Decision, path: str) -> Decision:
    """The refusal as the ceiling's. It has no fix, since no line of policy would help."""
    if refusal.rule == CEILING_RULE:
        return refusal
    message = refusal.message.rstrip(".") + _WORDS.format(path)
    return replace(refusal, message=message, fix=None, rule=CEILING_RULE, source=path)


def refusing_line(ceiling: Ceiling, refusal: Decision, key: str | None = None) -> str:
    """The `deny` rule that the refusal names, or else the key that lacks what was asked for."""
    for rule in ceiling.policy.deny if refusal.reason == Reason.DENIED_BY_RULE else ():
        if f"({rule.source})" in refusal.message:
            return rule.source
    return ceiling.line_of(key or _KEYS.get(refusal.reason, "allow"))


def without_ceilings_words(refusal: Decision) -> str:
    """The message as it was before `by_ceiling`, for a line that names the ceiling itself."""
    return refusal.message.removesuffix(_WORDS.format(refusal.source))
