"""Sends a log's lines to one collector, by OTLP over HTTP."""

import gzip
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from urllib.parse import unquote

from egress.audit.reader import start_record
from egress.errors import EgressError
from egress.launch.kinds.tokens.answers import TokenError
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.otlp.cursor import Cursor
from egress.launch.otlp.messages import export_request
from egress.policy.normalise import request_for

HEADERS_VARIABLE = "EGRESS_OTLP_HEADERS"
BATCH_BYTES = 512 * 2**10

_PATH = "/v1/logs"
_BAD_DATA, _TOO_LARGE = 400, 413
_HEADER = re.compile(r"\s*([\w-]+)\s*=\s*([!-~](?:[ -~]*[!-~])?)\s*", re.ASCII)
_OURS = {"Content-Type": "application/json", "Content-Encoding": "gzip"}


class NotTaken(Exception):
    """The collector does not have these lines. They stay in the log, to be sent again."""

    def __init__(self, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


def headers_for(url: str) -> dict[str, str]:
    """Written as in OTEL_EXPORTER_OTLP_HEADERS. No error quotes them."""
    entries = filter(str.strip, os.environ.get(HEADERS_VARIABLE, "").split(","))
    pairs = [_HEADER.fullmatch(unquote(entry)) for entry in entries]
    if not all(pairs):
        raise EgressError(f"{HEADERS_VARIABLE} is written like authorization=Bearer TOKEN,team=ops")
    request = request_for("POST", url)
    if pairs and not (request.tls or request.host in ("localhost", "127.0.0.1", "::1")):
        raise EgressError(
            f"{HEADERS_VARIABLE} is never sent over plain HTTP; give audit.otlp an https:// URL"
        )
    return {pair[1]: pair[2] for pair in pairs if pair}


class Rejected(NotTaken):
    """It objects to these very lines, so it may take another run's."""


class Collector:
    def __init__(self, url: str, client: HostClient, tell: Callable[[str], None]) -> None:
        self.url, self._client, self._tell = url, client, tell
        self._endpoint = url.rstrip("/").removesuffix(_PATH) + _PATH
        self._headers = headers_for(url) | _OURS
        self._batch_bytes = BATCH_BYTES

    def send(self, cursor: Cursor) -> Iterator[int]:
        """All whole lines from the cursor on, giving the count of each batch. Raises NotTaken."""
        while lines := self._next_lines(cursor):
            if self._post(cursor, lines):
                cursor.advance(sum(map(len, lines)))
                yield len(lines)

    def _next_lines(self, cursor: Cursor) -> list[bytes]:
        """None are left if the log is gone, or its folder has been given to another run."""
        try:
            with cursor.folder.log.open("rb") as file:
                file.seek(cursor.offset)
                # What follows half a line is its other half, which was written meanwhile.
                read = file.readlines(self._batch_bytes)
                lines = list(takewhile(lambda line: line.endswith(b"\n"), read))
            return lines if lines and start_record(cursor.folder.log).run == cursor.run else []
        except FileNotFoundError:
            return []
        except OSError as error:
            raise NotTaken(f"{cursor.folder.log} cannot be read ({error.strerror})") from None

    def _post(self, cursor: Cursor, lines: list[bytes]) -> bool:
        """False if they were too many at once."""
        try:
            body = export_request(start_record(cursor.folder.log), (each[:-1] for each in lines))
            answer = self._client.ask("POST", self._endpoint, self._headers, gzip.compress(body, 1))
        except (TokenError, OSError) as error:
            raise NotTaken(str(error)) from None
        if answer.status == _TOO_LARGE and lines[1:]:
            self._batch_bytes = max(sum(map(len, lines)) // 4, 1)
            return False
        if answer.status in (_BAD_DATA, _TOO_LARGE):
            raise Rejected(f"it answered {answer.status}")
        if answer.status // 100 != 2:
            wait = answer.headers.get("retry-after", "")
            raise NotTaken(f"it answered {answer.status}", int(wait[:9]) if wait.isdecimal() else 0)
        # The protocol forbids sending these again.
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            if rejected := int(json.loads(answer.body)["partialSuccess"]["rejectedLogRecords"]):
                self._tell(f"{self.url} rejected {rejected:,} of the records of run {cursor.run}")
        return True
