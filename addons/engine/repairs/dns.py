"""DNS names. Stock decodes labels as IDNA 2003, which fails on names such as `xn--fa-hia`."""

import struct

from mitmproxy.net.dns import domain_names

_LONGEST_LABEL = 63


def _unpack_label_into(labels: list[str], buffer: bytes, offset: int) -> int:
    size: int = struct.unpack_from("!B", buffer, offset)[0]
    if size > _LONGEST_LABEL:
        raise struct.error("a label is too long")
    if size:
        labels.append(struct.unpack_from(f"{size}s", buffer, offset + 1)[0].decode("ascii"))
    return 1 + size


def keep_labels_as_sent() -> None:
    domain_names._unpack_label_into = _unpack_label_into
