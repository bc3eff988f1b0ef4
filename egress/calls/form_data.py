"""A body in multipart/form-data.

A general parser forgives much, each in its own way. This takes only what clients write.
"""

import re

from egress.policy.body import Sent
from egress.policy.headers import header

_TYPE = re.compile(
    rb"multipart/form-data; ?(?:charset=utf-8; ?)?"
    rb'boundary=("?)([-\w\'()+./:=?]{1,70})\1(?:; ?charset=utf-8)?',
    re.IGNORECASE,
)
_DISPOSITION = re.compile(
    rb'content-disposition: ?form-data; ?name=("?)([-\w.\[\]]{1,200})\1'
    rb'(?:; ?filename="[^"\\\r\n]*")?',
    re.IGNORECASE,
)
_OTHER_HEADER = re.compile(
    rb"content-(?:type: ?[-\w.+/]+(?:; ?(?:charset=(?:utf-8|us-ascii)|codecs=[\w.]+))?|length: ?\d+"
    rb"|transfer-encoding: ?(?:binary|[78]bit))",
    re.IGNORECASE,
)


def form_parts(sent: Sent, most: int) -> list[tuple[str, bytes]] | None:
    """Each part's name and content. None if it is no such form, or has more parts than `most`."""
    kind = _TYPE.fullmatch(header(sent.request.headers, b"content-type") or b"")
    if not kind:
        return None
    # Split at the boundary wherever it is, since some servers do not ask for a line of its own.
    before, *pieces = sent.data.split(b"--" + kind[2], most + 1)
    if before.strip() or not pieces or pieces.pop().rstrip() != b"--":
        return None
    parts = []
    for piece in pieces:
        head, gap, content = piece.partition(b"\r\n\r\n")
        empty, *lines = head.split(b"\r\n", 8)
        named = [
            _DISPOSITION.fullmatch(line) for line in lines if not _OTHER_HEADER.fullmatch(line)
        ]
        if empty or not (gap and content.endswith(b"\r\n") and len(named) == 1 and named[0]):
            return None
        parts.append((named[0][2].decode(), content[:-2]))
    return parts
