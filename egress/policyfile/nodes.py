"""YAML as a tree of text that remembers its lines. No value is ever guessed to be a number."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml
from msgspec import Struct

from egress.errors import EgressError
from egress.policy.limits import MAX_ALIASED_VALUES, MAX_POLICY_DEPTH, MAX_POLICY_VALUES

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BARE_STAR = re.compile(r"(?:^|[\s\[,])(\*[^\s,\]}]*)")
# Text pasted from a page has no-break spaces. Beside YAML's punctuation, and outside quotes, they
# can only have been meant as spaces.
_QUOTED_OR_GAP = re.compile(
    r"""("(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?)"""
    r"|(?:^|(?<=[-:,\[{]))[ \xa0]++|(?<![ \xa0])[ \xa0]++(?=[#\]}]|$)",
    re.MULTILINE,
)
_TOO_DEEP = f"this is nested more than {MAX_POLICY_DEPTH} deep."
_CHARACTERS_A_VALUE = 128
_QUOTE_IT = 'YAML takes a leading * for an alias. Quote it: "{}"'


class Document(Struct, frozen=True):
    name: str
    """What messages and the log call it."""
    folder: Path
    """What its paths are relative to."""
    preset: bool = False


class Node(Struct, frozen=True):
    value: "str | list[Node] | dict[str, Node]"
    document: Document
    line: int = 0
    """For a mapping's value, the line of its key."""
    quoted: bool = False

    @property
    def source(self) -> str:
        return f"{self.document.name}:{self.line}" if self.line else self.document.name

    @property
    def blank(self) -> bool:
        return not self.quoted and self.value in ("", "~", "null")

    def error(self, message: str) -> EgressError:
        return EgressError(f"{self.source}: {message}")


def parse_yaml(text: str, document: Document) -> Node:
    if "\xa0" in text:
        text = _QUOTED_OR_GAP.sub(lambda found: found[1] or " " * len(found[0]), text)
    try:
        return _Builder(yaml.parse(text, _Loader), document).root()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, document) from None
    except yaml.YAMLError:
        lines = enumerate(text.split("\n"), 1)
        line = next((n for n, each in lines if not "".join(each.split()).isprintable()), 1)
        raise Node("", document, line).error("remove the control character here.") from None


def node_from(value: object, document: Document, depth: int = 0) -> Node:
    """The tree for a policy that a program gives as dicts and lists."""
    here = Node("", document)
    if depth > MAX_POLICY_DEPTH:
        raise here.error(_TOO_DEEP)
    if isinstance(value, Mapping):
        entries = {str(key): node_from(each, document, depth + 1) for key, each in value.items()}
        return Node(entries, document)
    if isinstance(value, list | tuple):
        return Node([node_from(each, document, depth + 1) for each in value], document)
    if isinstance(value, str | int | float | os.PathLike):
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return Node(text, document, quoted=True)
    if value is not None:
        raise here.error(f"it cannot hold a {type(value).__name__}; use text, lists and dicts.")
    return here


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], document: Document) -> None:
        self._events = events
        self._document = document
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._count = 0
        self._aliased = 0

    def root(self) -> Node:
        root = Node("", self._document, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if not root.blank and not node.blank:
                    raise self._at(event).error(
                        "a second YAML document starts here. A policy is one document: "
                        "remove the ---, or move the rest to a file and include it."
                    )
                root = root if node.blank else node
        return root

    def _at(self, event: yaml.Event) -> Node:
        return Node("", self._document, event.start_mark.line + 1 if event.start_mark else 0)

    def _node(self, event: yaml.Event, depth: int) -> Node:
        here, before = self._at(event), self._count
        if depth > MAX_POLICY_DEPTH:
            raise here.error(_TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), here)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise here.error("a policy has no YAML tags. If the ! is part of the value, quote it.")
        self._count += 1
        if self._count > MAX_POLICY_VALUES:
            raise here.error(f"the file has more than {MAX_POLICY_VALUES:,} values.")
        if isinstance(event, yaml.ScalarEvent):
            # Or a few aliases of one long text could stand for gigabytes.
            self._count += len(event.value) // _CHARACTERS_A_VALUE
            node = Node(event.value, self._document, here.line, bool(event.style))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(each, depth + 1) for each in self._inside()]
            node = Node(items, self._document, here.line)
        else:
            node = Node(self._entries(depth + 1), self._document, here.line)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = (node, self._count - before)
        return node

    def _inside(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _entries(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for event in self._inside():
            key, node = self._node(event, depth), self._node(next(self._events), depth)
            if not isinstance(key.value, str):
                raise key.error("a key is a word, not a list or a mapping.")
            if key.value in entries:
                first = entries[key.value].line
                raise key.error(f"{key.value!r} is repeated; join it with the one on line {first}.")
            entries[key.value] = Node(node.value, node.document, key.line, node.quoted)
        if merge := entries.pop("<<", None):
            for each in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(each.value, dict):
                    raise merge.error("<< takes the alias of a mapping.")
                entries = each.value | entries
        return entries

    def _alias(self, name: str, here: Node) -> Node:
        if name not in self._anchors:
            raise here.error(_QUOTE_IT.format(f"*{name}"))
        node, size = self._anchors[name]
        self._count += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise here.error(f"its aliases stand for more than {MAX_ALIASED_VALUES:,} values.")
        return node


def _syntax_error(error: yaml.MarkedYAMLError, text: str, document: Document) -> EgressError:
    """PyYAML's own message quotes the line, which could hold a password."""
    lines = text.rstrip("\n").split("\n")
    mark, context = error.problem_mark, error.context or ""
    unclosed = "flow" in context or "quoted" in context or "simple key" in context
    if error.context_mark and unclosed:
        mark = error.context_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    here, line = Node("", document, number), lines[number - 1]
    if "alias" in context and (star := _BARE_STAR.search(line)):
        return here.error(_QUOTE_IT.format(star[1]))
    if "nesting" in (error.problem or ""):
        return here.error(_TOO_DEEP)
    if re.match(r"[ -]*\t", line) or " tab " in (error.problem or ""):
        return here.error("this line is indented with a tab. YAML takes only spaces.")
    if line.startswith("```"):
        return here.error("this line is a Markdown fence. Remove it.")
    advice = "Check its indentation, and quote a value that holds ': ' or starts with a symbol."
    if "simple key" in context:
        advice = "A key ends with a colon and a space, and a list's entry starts with '- '."
    elif unclosed:
        advice = "Check that each bracket and quote that opens here is closed."
    return here.error(f"this is not valid YAML ({error.problem}). {advice}")
