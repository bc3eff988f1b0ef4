"""The forms that a policy's values take. Each reads itself, and gives its own JSON Schema."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Protocol

from msgspec import Struct

from egress.policy.shorthand import without_login
from egress.policyfile.nodes import Node

Schema = dict[str, Any]


class Setting(Struct, frozen=True):
    """What was read, and where. `value` is a single value, or a list or a dict of Settings."""

    value: Any
    node: Node

    def get(self, key: str, default: Any = None) -> Any:
        return self.value[key].value if key in self.value else default

    def each(self, key: str) -> tuple[Any, ...]:
        """The values of a list, without repeats."""
        return tuple(dict.fromkeys(item.value for item in self.get(key, ())))

    def part(self, key: str) -> "Setting":
        part: Setting = self.value.get(key) or Setting({}, self.node)
        return part

    def bare(self) -> Any:
        """The value without its places. A list, of single values, is a tuple without repeats."""
        if isinstance(self.value, dict):
            return self.given(*self.value)
        if isinstance(self.value, list):
            return tuple(dict.fromkeys(item.value for item in self.value))
        return self.value

    def given(self, *keys: str) -> dict[Any, Any]:
        """Those of the keys that are set, so that the model's own defaults stand for the rest."""
        return {key: self.value[key].bare() for key in keys if key in self.value}


class Shape(Protocol):
    def read(self, node: Node, key: str) -> Setting: ...

    def schema(self) -> Schema: ...


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word[:100].lower(), list(choices), n=1, cutoff=0.65)
    return f" Did you mean {close[0]!r}?" if close else ""


class Single(Struct, frozen=True):
    parse: Callable[[str, Node], Any]
    """Raises ValueError."""
    json: Mapping[str, Any] | None = None
    secret: bool = False
    """Someone may have put a secret here, so no error repeats it."""
    verbatim: bool = False

    def read(self, node: Node, key: str) -> Setting:
        if not isinstance(node.value, str):
            found = "a list" if isinstance(node.value, list) else "a mapping"
            raise node.error(f"{key} takes one value here, not {found}. If it is one, quote it.")
        text = node.value if self.verbatim else node.value.strip()
        if not self.verbatim and (node.blank or not text):
            raise node.error(f"{key} has no value. Give it one, or remove it.")
        try:
            if "\0" in text:
                raise ValueError("it holds a NUL character")
            text.encode()
            return Setting(self.parse(text, node), node)
        except ValueError as error:
            shown = "this" if self.secret else repr(without_login(text))
            cause = str(error) if str(error).endswith(("?", ".")) else f"{error}."
            raise node.error(f"{key} cannot be {shown}: {cause}") from None

    def schema(self) -> Schema:
        return dict(self.json or {"type": "string"})


class ListOf(Struct, frozen=True):
    """A single value stands for a list of one."""

    item: Shape
    narrows: bool = False
    """Leaving it out means "all", so an empty one must not be taken for that."""

    def read(self, node: Node, key: str) -> Setting:
        items = node.value if isinstance(node.value, list) else [] if node.blank else [node]
        items = [each for each in items if each.quoted or each.value != ""]  # A `-` alone.
        if self.narrows and not items:
            raise node.error(f"{key} is empty. List at least one, or remove it to mean all.")
        return Setting([self.item.read(each, f"an entry of {key}") for each in items], node)

    def schema(self) -> Schema:
        item = self.item.schema()
        if self.narrows:
            return {"anyOf": [{"type": "array", "items": item, "minItems": 1}, item]}
        return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}


class Fields(Struct, frozen=True):
    keys: Mapping[str, tuple[Shape, str]]
    """Each key's shape and description."""
    required: str | None = None
    short: Single | None = None
    """What reads it when it is written as one value."""
    title: str | None = None
    """Its name among the schema's definitions."""
    synonyms: Mapping[str, str] | None = None
    """For a word that is no key here, the key that was probably meant."""

    def read(self, node: Node, key: str) -> Setting:
        if self.short and not isinstance(node.value, dict):
            return self.short.read(node, key)
        entries = _entries(node, f"{key} takes keys such as `{next(iter(self.keys))}:`.")
        for name, each in entries.items():
            if name not in self.keys:
                advice = suggestion((self.synonyms or _USUAL_WORDS).get(name, name), self.keys)
                advice = advice or f" The keys here are {', '.join(self.keys)}."
                raise each.error(f"unknown key {without_login(name)!r} in {key}.{advice}")
        if self.required and self.required not in entries:
            raise node.error(f"{key} needs a `{self.required}:`.")
        return Setting({n: self.keys[n][0].read(each, n) for n, each in entries.items()}, node)

    def schema(self) -> Schema:
        schema: Schema = {
            "type": "object" if self.required else ["object", "null"],
            "properties": {
                name: {"description": description, **shape.schema()}
                for name, (shape, description) in self.keys.items()
            },
            "additionalProperties": False,
        }
        if self.required:
            schema["required"] = [self.required]
        schema = {"anyOf": [self.short.schema(), schema]} if self.short else schema
        return {"title": self.title, **schema} if self.title else schema


class Named(Struct, frozen=True):
    """A mapping whose keys the user chooses."""

    name: Single
    item: Shape

    def read(self, node: Node, key: str) -> Setting:
        named: dict[str, Setting] = {}
        for text, each in _entries(node, f"{key} takes `NAME:` entries.").items():
            name = self.name.read(Node(text, each.document, each.line, True), f"a name in {key}")
            if name.value in named:
                first = named[name.value].node.line
                raise each.error(f"{text!r} is repeated; it is also on line {first}.")
            named[name.value] = self.item.read(each, name.value)
        return Setting(named, node)

    def schema(self) -> Schema:
        return {"type": ["object", "null"], "additionalProperties": self.item.schema()}


class OneOrMore(Struct, frozen=True):
    """A mapping, which merges with an included one, or a list of them, which joins."""

    item: Fields

    def read(self, node: Node, key: str) -> Setting:
        return (ListOf(self.item) if isinstance(node.value, list) else self.item).read(node, key)

    def schema(self) -> Schema:
        item = self.item.schema()
        return {"anyOf": [item, {"type": "array", "items": item}]}


# What other tools call the same thing, where the spelling gives no hint.
_USUAL_WORDS = {
    "allowlist": "allow",
    "whitelist": "allow",
    "domains": "allow",
    "block": "deny",
    "blocklist": "deny",
    "secrets": "credentials",
    "extends": "include",
    "domain": "host",
    "scheme": "protocol",
    "volumes": "mounts",
    "environment": "env",
    "url": "repo",
    "branches": "push",
}


def _entries(node: Node, otherwise: str) -> dict[str, Node]:
    if node.blank:
        return {}
    if not isinstance(node.value, dict):
        raise node.error(otherwise)
    return node.value
