"""Tells a token that only goes back to the host that sent it from one that is leaving."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from egress.compression import CompressionError
from egress.credentials.vault import Vault
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.issued import Issued, Source, trusts
from egress.leaks.transcripts import MOST_READ_AT_ONCE, Transcript, Transcripts
from egress.leaks.verdict import Terms
from egress.policy.headers import Headers, header
from egress.policy.model import Host
from egress.policy.request import Request

_TEXT = re.compile(rb"(?i)text/|json|xml|urlencoded|jwt|yaml|pem")
_MAY_ISSUE = re.compile(rb"(?i)json|urlencoded")


class Returning:
    def __init__(self, vault: Vault, issued: Issued, scan: Callable[[bytes], list[Hit]]) -> None:
        self._vault = vault
        self._issued = issued
        self._scan = scan
        self._transcripts = Transcripts()
        self._reading = threading.Lock()

    def listen(self, request: Request, headers: Headers, watched: bool) -> Transcript | None:
        """Notes a response's head, and gives what takes its body if that is text."""
        self._issued.note(request, headers, b"")
        kind = header(headers, b"content-type") or b""
        if not (request.websocket or not kind or _TEXT.search(kind)):
            return None
        may_issue = watched and (not kind or _MAY_ISSUE.search(kind))
        read = partial(self._issued.note, request, ()) if may_issue else None
        encoding = (header(headers, b"content-encoding") or b"").decode("latin-1")
        try:
            return Transcript(self._transcripts, request.host, encoding, read)
        except CompressionError:
            return None

    def leaving(self, request: Request, terms: Terms, hits: list[Hit]) -> list[Hit]:
        """The hits that count. A token that another host sent gets that host as its `issuer`."""
        hits = [hit for hit in hits if not is_ordinary_word(self._vault, request.host, hit)]
        if not any(hit.kind == "pattern" for hit in hits):
            return hits
        hits = [hit for hit in hits if not self._returns(request, terms, hit)]
        if not any(hit.kind == "pattern" for hit in hits):
            return hits
        # Other hosts' short answers are read only to name the issuer in the refusal.
        self._read(lambda host, size: size <= MOST_READ_AT_ONCE or trusts(request, terms, host))
        hits = [hit for hit in hits if not self._returns(request, terms, hit)]
        for hit in hits:
            if hit.kind == "pattern" and (sources := self._issued.sources(hit.text)):
                hit.issuer = sources[0].host
        return hits

    def _returns(self, request: Request, terms: Terms, hit: Hit) -> bool:
        return hit.kind == "pattern" and any(
            source.may_go_to(request, terms) or source.is_for(request)
            for source in self._issued.sources(hit.text)
        )

    def _read(self, wanted: Callable[[str, int], bool]) -> None:
        with self._reading:
            for host, text in self._transcripts.unread(wanted):
                with suppress(Uninspectable):
                    for hit in self._scan(text):
                        if hit.kind == "pattern":
                            self._issued.add(hit.text, Source(host, as_login=False))


def is_ordinary_word(vault: Vault, host: Host | None, hit: Hit) -> bool:
    """The workload never held a credential, so a weak one on another host is there by chance."""
    return hit.kind == "credential" and vault.is_weak_away_from(hit.name, host)
