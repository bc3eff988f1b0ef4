"""Tells an API's answer or a web page from a download that could be a package."""

import re

_DOCUMENT = re.compile(rb"\s*[\w.-]+/(?:[\w.-]+\+)?(?:json|html|event-stream)\s*(?:;|$)", re.I)


def is_document(content_type: bytes | None) -> bool:
    return bool(content_type and _DOCUMENT.match(content_type))
