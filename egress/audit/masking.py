"""The processor that makes a record safe to hand over, and bounds its size."""

from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import msgspec

from egress.audit.named_secrets import mask_command, mask_query, mask_urls
from egress.records import (
    CUT_MARK,
    AddonScript,
    Call,
    Finding,
    Given,
    GivenLimits,
    GivenMount,
    GivenPort,
    GivenRegistry,
    PolicyFile,
    Totals,
    Usage,
)

LONGEST_TEXT = 2048
LONGEST_LIST = 1000
MOST_FINDINGS = 100

_OURS = frozenset({"event", "id", "decision", "reason", "rule", "source", "protocol"})
# What never holds the workload's text. Any other field is masked, so a new one is safe by default.
_NEVER_MASKED = {
    "start": frozenset({"event", "mode", "image", "policy_sha256", "version", "key"})
    | {"previous", "previous_sha256", "setup_runs"},
    "request": _OURS | {"by", "address", "credentials"},
    "connection": _OURS,
    "response": _OURS | {"capture"},
    "package": frozenset({"event", "ecosystem", "sha256"}),
    "grant": frozenset({"event", "action", "until"}),
    "credential": frozenset({"event", "name", "action", "expires"}),
    "file": frozenset({"event", "direction", "sha256"}),
    "end": frozenset({"event", "outcome"}),
}
_EVENT_ALONE = frozenset({"event"})
# Unlike a key that is data, such as a host, these are never masked: the record would lose its type.
_FIELD_NAMES = frozenset(Totals.__struct_fields__).union(
    Call.__struct_fields__,
    Usage.__struct_fields__,
    *(part.__annotations__ for part in (Given, GivenMount, GivenPort, GivenLimits, GivenRegistry)),
)
_COMMON_WORDS = frozenset({"", "/", "GET", "POST", "PUT", "HEAD", "A", "AAAA"})


class Masking:
    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask

    def __call__(self, _: object, __: str, record: MutableMapping[str, Any]) -> dict[str, Any]:
        intact = _NEVER_MASKED.get(record["event"], _EVENT_ALONE)
        masked = dict(record)
        for name, value in record.items():
            if not value or name in intact or isinstance(value, int | float):
                continue
            if type(value) is str:
                masked[name] = self._text(value, mask_query if name == "query" else mask_urls)
            elif name == "command":
                masked[name] = self._nested(mask_command(map(self._mask, value)))
            elif name == "findings":
                masked[name] = [self._finding(finding) for finding in _most_important(value)]
            else:
                masked[name] = self._nested(value)
        return masked

    def _text(self, text: str, by_name: Callable[[str], str] = mask_urls) -> str:
        if text in _COMMON_WORDS:
            return text
        # Masked first: a cut through a secret would leave a half that is no longer recognised.
        text = by_name(self._mask(text))
        if not text.isascii():
            text = text.encode(errors="backslashreplace").decode()  # Lone surrogates.
        return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + CUT_MARK

    def _finding(self, finding: Finding) -> dict[str, str]:
        fields = {k: v for k, v in msgspec.to_builtins(finding).items() if v is not None}
        # The workload chose the names of headers, fields and files.
        return fields | {k: self._text(fields[k]) for k in ("where", "file") if k in fields}

    def _nested(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, AddonScript | PolicyFile):
            fields = msgspec.structs.asdict(value).items()
            return {k: v if k == "sha256" else self._nested(v) for k, v in fields if v}
        if isinstance(value, dict):
            return {
                key if key in _FIELD_NAMES else self._text(str(key)): self._nested(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            items = [self._nested(item) for item in value[:LONGEST_LIST]]
            return items if len(value) <= LONGEST_LIST else [*items, CUT_MARK]
        return self._nested(msgspec.to_builtins(value))


def _most_important(findings: Sequence[Finding]) -> Sequence[Finding]:
    """If some must go, waived ones go first, and those that got out last."""
    if len(findings) <= MOST_FINDINGS:
        return findings
    ranked = sorted(findings, key=lambda f: (f.outcome == "ignored", f.outcome != "sent"))
    return ranked[:MOST_FINDINGS]
