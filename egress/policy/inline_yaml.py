"""Values as one line of YAML, for a rule's text and for the line that fixes a refusal."""

import re
from collections.abc import Mapping, Sequence

type Value = str | int | float | bool | Sequence[Value] | Mapping[str, Value]

_PLAIN = re.compile(r"(?:[A-Za-z_/]|\.\.?/|\.[A-Za-z]|[0-9])[-\w./:*@%+=~]*(?<!:)", re.ASCII)
# Other YAML readers would take these for something that is not text.
_TYPED = re.compile(
    r"null|true|false|yes|no|on|off|\.inf|\.nan|0[xob]\w+|[-+0-9_:e]*\.?[-+0-9_e]*", re.IGNORECASE
)
_ESCAPED = re.compile(r'["\\]|[^ -~]')


def flow(value: Value) -> str:
    if isinstance(value, str):
        if len(value) < 4096 and _PLAIN.fullmatch(value) and not _is_typed(value):
            return value
        return f'"{_ESCAPED.sub(_escape, value)}"'
    if isinstance(value, int | float):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(flow, value)) + "]"


def _is_typed(text: str) -> bool:
    return len(text) < 100 and _TYPED.fullmatch(text) is not None


def _escape(match: re.Match[str]) -> str:
    character, code = match[0], ord(match[0])
    if character in '"\\':
        return f"\\{character}"
    if character.isprintable():
        return character
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"
