"""YAML that a tool wrote, as plain data in which every single value is text, or perhaps null."""

from typing import Any

import yaml

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 64
_NULLS = ("", "~", "null", "Null", "NULL")


def yaml_documents(text: str, *, nulls: bool = False) -> list[Any]:
    """Raises ValueError. Unlike `yaml.load`, it keeps `1.10` as it is, and follows no alias."""
    documents: list[Any] = []
    open_parts = [documents]
    try:
        for event in yaml.parse(text, Loader):
            if isinstance(event, yaml.ScalarEvent):
                is_null = nulls and event.implicit[0] and event.value in _NULLS
                open_parts[-1].append(None if is_null else event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                open_parts.append([])
                if len(open_parts) > _MAX_DEPTH:
                    raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                items = open_parts.pop()
                is_list = isinstance(event, yaml.SequenceEndEvent)
                if not is_list and any(isinstance(key, list | dict) for key in items[::2]):
                    raise ValueError("it has a key that is not text")
                part = items if is_list else dict(zip(items[::2], items[1::2], strict=True))
                open_parts[-1].append(part)
            elif isinstance(event, yaml.AliasEvent):
                raise ValueError(f"it has the alias *{event.anchor}, which no tool writes there")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"it is broken{where}: {getattr(error, 'problem', 'not text')}") from None
    return documents
