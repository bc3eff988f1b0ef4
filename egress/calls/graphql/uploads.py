"""A GraphQL request with files: multipart/form-data, with the parts `operations` and `map`.

A general parser forgives much, each in its own way. This takes only what clients write.
"""

import re

from egress.policy.body import Sent, read_json, unreadable
from egress.policy.decision import Refused
from egress.policy.headers import header

MAX_FILES = 100

_TYPE = re.compile(
    rb"multipart/form-data; ?(?:charset=utf-8; ?)?"
    rb'boundary=("?)([-\w\'()+./:=?]{1,70})\1(?:; ?charset=utf-8)?',
    re.IGNORECASE,
)
_DISPOSITION = re.compile(
    rb'content-disposition: ?form-data; ?name=("?)([-\w.]+)\1(?:; ?filename="[^"\\\r\n]*")?',
    re.IGNORECASE,
)
_OTHER_HEADER = re.compile(
    rb"content-(?:type: ?[-\w.+/]+(?:; ?charset=(?:utf-8|us-ascii))?|length: ?\d+"
    rb"|transfer-encoding: ?(?:binary|[78]bit))",
    re.IGNORECASE,
)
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
    kind = _TYPE.fullmatch(header(sent.request.headers, b"content-type") or b"")
    if not kind:
        raise _not_an_upload()
    # Split at the boundary wherever it is, since some servers do not ask for a line of its own.
    before, *pieces = sent.data.split(b"--" + kind[2], MAX_FILES + 3)
    if before.strip() or not pieces or pieces.pop().rstrip() != b"--":
        raise _not_an_upload()
    parts: dict[str, bytes] = {}
    for piece in pieces:
        head, gap, content = piece.partition(b"\r\n\r\n")
        empty, *lines = head.split(b"\r\n", 8)
        named = [
            _DISPOSITION.fullmatch(line) for line in lines if not _OTHER_HEADER.fullmatch(line)
        ]
        if empty or not (gap and content.endswith(b"\r\n") and len(named) == 1 and named[0]):
            raise _not_an_upload()
        if (name := named[0][2].decode()) in parts:
            raise _not_an_upload()
        parts[name] = content[:-2]
    return parts


def _not_an_upload() -> Refused:
    return unreadable(f"it is not a GraphQL upload of at most {MAX_FILES} files")
