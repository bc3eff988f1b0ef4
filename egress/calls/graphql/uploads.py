"""A GraphQL request with files: multipart/form-data, with the parts `operations` and `map`."""

import re

from egress.calls.form_data import form_parts
from egress.policy.body import Sent, read_json, unreadable
from egress.policy.decision import Refused

MAX_FILES = 100

# A path that led to `query` would put a file in the document's place.
_TO_A_VARIABLE = re.compile(r"(?:\d+\.)?variables(?:\.(?!__proto__|constructor)\w+)+")


def operations_part(sent: Sent) -> bytes:
    """Raises Refused."""
    parts = _parts(sent)
    places = read_json(parts.pop("map", b"{}"))
    if "operations" not in parts or not isinstance(places, dict):
        raise _not_an_upload()
    operations = parts.pop("operations")
    if not parts.keys() <= places.keys() - {"query", "variables", "extensions"}:
        raise _not_an_upload()
    for paths in places.values():
        if not isinstance(paths, list) or not all(map(_leads_to_a_variable, paths)):
            raise unreadable("its `map` puts a file somewhere other than in a variable")
    return operations


def _leads_to_a_variable(path: object) -> bool:
    return isinstance(path, str) and bool(_TO_A_VARIABLE.fullmatch(path))


def _parts(sent: Sent) -> dict[str, bytes]:
    parts = form_parts(sent, MAX_FILES + 2)
    if parts is None or len(dict(parts)) < len(parts):
        raise _not_an_upload()
    return dict(parts)


def _not_an_upload() -> Refused:
    return unreadable(f"it is not a GraphQL upload of at most {MAX_FILES} files")
