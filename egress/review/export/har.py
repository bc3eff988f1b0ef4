"""The captured exchanges, as an HTTP Archive (HAR 1.2) for mitmproxy or a browser."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO
from urllib.parse import parse_qsl, quote

from egress.audit.folder import RunFolder
from egress.review import text
from egress.review.captured import Part, capture_of, read_capture
from egress.review.entries import Decided, entries, in_order
from egress.version import __version__

HAR_VERSION = "1.2"
_OF_THE_TRANSFER = ("content-encoding", "content-length", "transfer-encoding")
_IN_A_URL = "%/:?#[]@!$&'()*+,;="


def write_har(folders: Iterable[RunFolder], file: TextIO) -> int:
    """Gives the number of exchanges. Only one is in memory at a time."""
    head = {"version": HAR_VERSION, "creator": {"name": "Egress", "version": __version__}}
    file.write(json.dumps({"log": head}).removesuffix("}}") + ', "entries": [')
    count = 0
    for count, exchange in enumerate((each for f in folders for each in _exchanges(f)), 1):
        file.write(("\n" if count == 1 else ",\n") + json.dumps(exchange))
    file.write("\n]}}\n")
    return count


def _exchanges(folder: RunFolder) -> Iterator[dict[str, Any]]:
    for entry in in_order(entries(folder)):
        if isinstance(entry, Decided) and entry.response and (capture := capture_of(entry)):
            asked, answered = read_capture(folder, capture).values()
            record, ended = entry.request, entry.response
            url = quote(text.url(record), safe=_IN_A_URL, encoding="latin-1", errors="replace")
            query = parse_qsl(record.query or "", keep_blank_values=True)
            yield {
                "startedDateTime": record.time,
                "time": ended.ms,
                "request": {
                    "method": record.method,
                    "url": "http" + url.removeprefix("ws") if url.startswith("ws") else url,
                    "queryString": _pairs(query),
                    **_message(asked),
                    **({"postData": _content(asked, "_encoding")} if asked.body else {}),
                },
                "response": {
                    "status": ended.status or 0,
                    "statusText": "",
                    "redirectURL": answered.header("location"),
                    **_message(answered),
                    "content": _content(answered, "encoding") | {"size": len(answered.body)},
                },
                "cache": {},
                "timings": {"send": 0, "wait": ended.ms, "receive": 0},
                "comment": "; ".join(
                    filter(None, (f"run {record.run}, id {record.id}", ended.error, ended.message))
                ),
            }


def _message(part: Part) -> dict[str, Any]:
    """The log does not hold the version of HTTP, and the body is no longer as it was sent."""
    headers = (each for each in part.headers if each[0].lower() not in _OF_THE_TRANSFER)
    sizes = {"headersSize": -1, "bodySize": -1}
    return {"httpVersion": "HTTP/1.1", "cookies": [], "headers": _pairs(headers), **sizes}


def _content(part: Part, encoding_key: str) -> dict[str, Any]:
    """HAR has no field of its own for a request's encoding."""
    content = {"mimeType": part.header("content-type"), "text": part.text}
    if content["text"] is None:
        content |= {"text": base64.b64encode(part.body).decode(), encoding_key: "base64"}
    return content | ({"comment": "It was not kept whole."} if part.is_cut else {})


def _pairs(pairs: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]
