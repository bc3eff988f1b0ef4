"""Records in words. The terminal, the report and the exports all say the same."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import get_args

from egress.policy.model import ModelApi
from egress.policy.units import format_cost
from egress.records import (
    AttemptRecord,
    Call,
    DecisionRecord,
    DnsRecord,
    Finding,
    RequestRecord,
    Usage,
)

OUTCOMES = ("sent", "redacted", "blocked", "ignored")

_SUSPECT = re.compile(r"[^\x20-\x7e]")
# Hangul fillers and the blank Braille pattern count as printable, and show nothing.
_INVISIBLE = frozenset("\u115f\u1160\u3164\uffa0\u2800")
_JOINER, _AS_EMOJI = "\u200d", "\ufe0f"
_MOST_MARKS = 3
"""On one letter. A pile of them would cover the lines above and below."""
_SCHEME_PORTS = {"https": 443, "wss": 443, "http": 80, "ws": 80}

_KINDS = {
    "dummy": "the dummy of {}",
    "credential": "the credential {}",
    "protected": "the protected value {}",
    "pattern": "a match of the pattern {}",
    "foreign": "a credential not in the policy ({})",
}
_PLAIN_ENCODINGS = frozenset({"", "plain", "raw", "none", "identity"})


def safe(text: str) -> str:
    """Spells out whatever could move a cursor, start a line, reorder text or hide in it."""
    if text.isascii() and text.isprintable():
        return text
    return _SUSPECT.sub(_spell_out, text)


def _spell_out(match: re.Match[str]) -> str:
    character = match[0]
    hidden = character in _INVISIBLE or unicodedata.category(character) in ("Mn", "Me")
    if (character.isprintable() and not hidden) or _is_spelling(match.string, match.start()):
        return character
    return ascii(character)[1:-1]


def _is_spelling(text: str, at: int) -> bool:
    """A vowel sign on a letter of its own script, as in Hindi or Thai, or a part of an emoji."""
    character, before = text[at], text[max(0, at - _MOST_MARKS) : at]
    if character == _AS_EMOJI:
        return _is_emoji(before[-1:])
    if character == _JOINER:
        return _is_emoji(before.removesuffix(_AS_EMOJI)[-1:]) and _is_emoji(text[at + 1 : at + 2])
    name = unicodedata.name(character, "")
    if unicodedata.category(character) != "Mn" or "VARIATION" in name or "INHERENT" in name:
        return False
    bases = [each for each in before if not unicodedata.category(each).startswith("M")]
    return bool(bases) and unicodedata.name(bases[-1], "").split()[:1] == name.split()[:1]


def _is_emoji(text: str) -> bool:
    return text > "\u2000" and text not in _INVISIBLE and unicodedata.category(text) in ("So", "Sk")


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def destination(record: AttemptRecord | None) -> str:
    if record is None:
        return "(no host)"
    address = record.address if isinstance(record, DecisionRecord) else None
    return record.host or address or ("(many hosts)" if record.folded else "(no host)")


def url(record: DecisionRecord, *, query: bool = True) -> str:
    host, tail = destination(record), ""
    if record.port is not None and record.port != _SCHEME_PORTS.get(record.protocol):
        host = f"[{host}]:{record.port}" if ":" in host else f"{host}:{record.port}"
    if isinstance(record, RequestRecord):
        tail = f"/{record.path.removeprefix('/')}" if record.path else ""  # A mask can take the /.
        tail += f"?{record.query}" if query and record.query else ""
    return f"{record.protocol or 'unknown'}://{host}{tail}"


def attempt(record: AttemptRecord | None, *, query: bool = True) -> str:
    """What a request, a connection or a DNS question tried to do. Not yet safe to print."""
    match record:
        case DnsRecord():
            return f"DNS {record.type or '*'} {destination(record)}"
        case DecisionRecord(folded=True):
            return f"{record.protocol} to {destination(record)} (a flood: details not kept)"
        case RequestRecord() if record.method:
            return f"{record.method} {url(record, query=query)}"
        case DecisionRecord():
            return url(record, query=query)
    return "unknown://(no host)"


def call(asked: Call) -> str:
    """What a body asked for. Not yet safe to print."""
    if asked.url:
        return f"the provider's {asked.operation} {asked.url}"
    if asked.tool:
        return f"{'tool' if asked.api == 'mcp' else 'hosted tool'} {asked.tool}"
    if asked.api in get_args(ModelApi):
        return asked.operation or (f"model {asked.model}" if asked.model else "an unnamed model")
    return " ".join(filter(None, (asked.kind or asked.api.replace("_", " "), asked.operation)))


def calls(asked: Sequence[Call], most: int = 5) -> str:
    more = f" and {len(asked) - most:,} more" if asked[most:] else ""
    return ", ".join(map(call, asked[:most])) + more


def cost(used: Usage) -> str:
    if used.cost is None or (used.unpriced and not used.cost):
        return "no price"
    amount = "about " * used.estimated + format_cost(used.cost)
    return (
        f"{amount} and {plural(used.unpriced, 'call')} with no price" if used.unpriced else amount
    )


def usage(used: Usage) -> str:
    tokens = f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out"
    return f"{'about ' * used.estimated}{tokens}, {cost(used).removeprefix('about ')}"


def finding(found: Finding) -> str:
    what = _KINDS.get(found.kind, "{}").format(found.name).removesuffix(" (credential)")
    place = found.file or found.where
    if found.commit:
        place += f" of commit {found.commit[:12]}"
    how = "" if found.encoding in _PLAIN_ENCODINGS else f" as {found.encoding}"
    return f"{what} in {place}{how}" + (f" ({found.fingerprint})" if found.fingerprint else "")


def findings(found: Iterable[Finding]) -> str:
    """Unless all have one outcome, each comes after its own."""
    sorted_out = by_outcome(found)
    return "; ".join(
        dict.fromkeys(
            f"{outcome}: {finding(each)}" if len(sorted_out) > 1 else finding(each)
            for outcome, alike in sorted_out.items()
            for each in alike
        )
    )


def by_outcome(found: Iterable[Finding]) -> dict[str, list[Finding]]:
    """The worst outcome first. One that this release does not know is taken for `sent`."""
    sorted_out: dict[str, list[Finding]] = {}
    for each in found:
        sorted_out.setdefault(each.outcome if each.outcome in OUTCOMES else "sent", []).append(each)
    return {outcome: sorted_out[outcome] for outcome in OUTCOMES if outcome in sorted_out}


def times_seen(attempts: int, seen: int) -> str:
    """What follows a number of leak attempts, if some were repeated."""
    return f", seen {seen:,} times" if seen > attempts else ""
