"""Between a record and its line in the log."""

from functools import cache
from typing import Any

import msgspec

from egress.records import KINDS, KnownRecord, Record, StartRecord, UnknownRecord, optional_fields

FIRST_PREV = "0" * 64
SIGNATURE_MARK = b',"signature":"'
"""A signature is a line's last field, and covers the line as it would be without it."""
CUT_MARK = "[...cut]"
"""Ends a text that was too long to record whole."""
MASK = "[masked]"
"""Stands for whatever a finding matched."""
DAMAGED = UnknownRecord(event="unreadable")
"""What a reader gets for a damaged line. No log has this event."""

_decode = msgspec.json.Decoder(KnownRecord).decode
_DAMAGE = (msgspec.DecodeError, UnicodeError, RecursionError)
# A later release may give these another shape. The rest of the record is still good then.
_DISPENSABLE: dict[type[Record], tuple[str, ...]] = {
    StartRecord: ("grants", "limits", "registries", "self_check", "services", "addons", "key"),
    UnknownRecord: ("task", "signature"),
}


def parse(line: bytes) -> Record:
    """Never raises."""
    try:
        record: Record = _decode(line)
        return record
    except _DAMAGE:
        pass
    try:
        return _from_another_release(msgspec.json.decode(line, type=dict[str, Any]))
    except _DAMAGE:
        return DAMAGED


def _from_another_release(line: dict[str, Any]) -> Record:
    """It may have an unknown event, a null for a default, or a part in another shape."""
    fields = {name: value for name, value in line.items() if value is not None}
    event = fields.get("event")
    kind = KINDS.get(str(event), UnknownRecord)
    for name in fields.keys() & _DISPENSABLE.get(kind, ()):
        try:
            msgspec.convert({"event": event, name: fields[name]}, kind)
        except msgspec.ValidationError:
            del fields[name]
    return msgspec.convert(fields, kind)


def fields_of(record: Record) -> dict[str, Any]:
    """What its line says, apart from what the chain adds."""
    always, optional = _layout(type(record))
    fields = {name: getattr(record, name) for name in always}
    for name, default in optional:
        # A refusal's words always come with a `fix`, which is null if nothing would allow it.
        if (value := getattr(record, name)) != default or (name == "fix" and "message" in fields):
            fields[name] = value
    return fields


@cache
def _layout(kind: type[Record]) -> tuple[list[str], list[tuple[str, object]]]:
    """The fields that are always written, and the optional ones with their defaults."""
    own = [name for name in kind.__struct_fields__ if name not in Record.__struct_fields__]
    optional = optional_fields(kind)
    return (
        ["event", *(name for name in own if name not in optional)],
        [(name, getattr(kind(), name)) for name in own if name in optional],
    )
