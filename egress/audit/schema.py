"""Makes schema.json from the records' structs: `python -m egress.audit.schema` rewrites it."""

import json
from pathlib import Path
from typing import Any

import msgspec

from egress import records
from egress.records import FORMAT_VERSION, KINDS, Record, SignedRecord, optional_fields

FILE = Path(__file__).with_suffix(".json")


def schema() -> dict[str, Any]:
    _, parts = msgspec.json.schema_components([Record, *KINDS.values()])
    for name, part in parts.items():
        del part["title"]
        kind = getattr(records, name)
        if issubclass(kind, msgspec.Struct):
            # The defaults are for readers. The writer leaves out only what is optional.
            part["required"] = [n for n in kind.__struct_fields__ if n not in optional_fields(kind)]
            for field in part["properties"].values():
                field.pop("default", None)
    common = parts.pop("Record")
    for event, kind in KINDS.items():
        part = parts[event] = parts.pop(kind.__name__)
        for name in ("event", *common["properties"]):
            del part["properties"][name]
        part["required"] = [name for name in part["required"] if name in part["properties"]]
        if issubclass(kind, SignedRecord):
            part["properties"]["signature"] = {"type": "string"}
            part["required"].append("signature")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of an Egress audit log, format version {FORMAT_VERSION}",
        "description": "Readers ignore unknown events and fields: later releases add both.",
        "type": "object",
        "required": [*common["required"], "event"],
        "properties": common["properties"] | {"event": {"type": "string"}},
        "allOf": [
            {
                "if": {"properties": {"event": {"const": event}}},
                "then": {"$ref": f"#/$defs/{event}"},
            }
            for event in KINDS
        ],
        "$defs": parts,
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(schema(), indent=2) + "\n")
