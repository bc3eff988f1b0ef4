"""The gateway's one way into leak detection."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct

from egress.credentials.secret import Secret
from egress.credentials.vault import Vault
from egress.leaks.budgets import Budgets
from egress.leaks.ceilings import terms_for
from egress.leaks.decoding.archives import declared_in, is_packed
from egress.leaks.foreign import ForeignLogins, is_ordinary_word
from egress.leaks.head import Field, HeadScanner
from egress.leaks.hit import Hit, Uninspectable, without_partial_tokens
from egress.leaks.issued import IssuedTokens
from egress.leaks.logins import Login
from egress.leaks.masking import Masker, masked
from egress.leaks.matching.pieces import SentPieces
from egress.leaks.redaction import redact
from egress.leaks.scanner import Scanner
from egress.leaks.stream import HOLD_PACKED, StreamScan
from egress.leaks.targets import Targets
from egress.leaks.tokens import holds_secret
from egress.leaks.transcripts import Transcript
from egress.leaks.verdict import MAX_FINDINGS, Terms, findings_of, leak, uninspectable
from egress.leaks.work_limit import Allowance
from egress.policy.decision import Decision
from egress.policy.headers import Headers
from egress.policy.model import Leaks
from egress.policy.request import Request
from egress.records import Finding

__all__ = [
    "HOLD_PACKED",
    "MAX_FINDINGS",
    "Allowance",
    "Budgets",
    "Inspection",
    "Inspector",
    "StreamScan",
    "Terms",
    "Transcript",
    "holds_secret",
    "is_packed",
    "terms_for",
]

_SAMPLE = 64 * 1024


class Inspection(Struct, frozen=True):
    findings: tuple[Finding, ...]
    refusal: Decision | None
    request: Request
    """After redaction, as the body is."""
    body: bytes


class Inspector:
    """Scans all that one run sends, and keeps what that takes from one request to the next.

    Threads can share it.
    """

    def __init__(self, vault: Vault, protected: Mapping[str, Secret], leaks: Leaks) -> None:
        self._vault = vault
        self._patterns = leaks.patterns
        self._never_leaves = Terms("block", allow_foreign=False, refused=True, ignore=leaks.ignore)
        self._targets = Targets(vault, protected)
        self._pieces = SentPieces()
        self._issued = IssuedTokens(lambda text: self._scanner.scan_body(text))
        self._foreign = ForeignLogins(vault, self._issued)
        self.refresh()

    def refresh(self) -> None:
        """To be called when the vault has a new secret."""
        self._scanner = Scanner(self._targets.known(), self._targets.documents, self._patterns)
        self._head = HeadScanner(self._scanner)
        self._foreign.refresh()
        self._masker = Masker(self._scanner)

    def inspect(self, request: Request, body: bytes, terms: Terms) -> Inspection:
        """A head, and all of its body or none."""
        blanked, blanked_body = self._vault.blank(request, body)
        try:
            fields = self._head.scan(blanked)
        except Uninspectable as cause:
            return Inspection((), uninspectable("head", cause), request, body)
        in_body, failure = self._scan_body(request.headers, blanked_body) if body else ([], None)
        logins = self._foreign.in_request(request, body, fields + in_body, terms)
        self._pieces.scanned += len(body) + len(request.path) + len(request.query)
        if not (fields or logins or in_body or failure):
            return Inspection((), None, request, body)

        found = [hit for field in fields + in_body for hit in field.hits]
        hits = self._select(request, terms, found, 0) + [login.hit() for login in logins]
        self._mask_later(fields, logins)
        redacted, new_body = request, body
        blocking = [hit for hit in hits if terms.outcome(hit) == "blocked"]
        due = [hit for hit in hits if terms.outcome(hit) == "redacted"]
        if due and not (blocking or failure):
            redacted, new_body, blocking = redact(self._scanner, request, body, fields, due)
        refusal = leak(blocking, terms) if blocking else None
        if failure and not refusal:
            refusal = uninspectable("body", failure)
        findings = findings_of(hits, terms, blocked=refusal is not None)
        return Inspection(findings, refusal, redacted, new_body)

    def stream(
        self,
        request: Request,
        terms: Terms,
        where: str = "body",
        decode: bool = True,
        allowance: Allowance | None = None,
    ) -> StreamScan:
        """With `decode`, the request's Content-Encoding and Content-Type describe the data."""
        headers = request.headers if decode else None
        select = partial(self._select, request, terms)
        return StreamScan(self._scanner, select, terms, where, headers, allowance or Allowance())

    def inspect_text(self, data: bytes, where: str) -> tuple[Finding, ...]:
        """What never leaves: a DNS question, a name in a handshake, a packet."""
        is_name = where in ("dns", "host", "sni")
        try:
            hits = (self._scanner.scan_name if is_name else self._scanner.scan)(data)
        except Uninspectable:
            return ()
        if not (hits := [hit for hit in hits if not is_ordinary_word(self._vault, None, hit)]):
            return ()
        for hit in hits:
            hit.where = where
        findings = findings_of(self._pieces.findings(hits), self._never_leaves, blocked=True)
        if is_name:
            self._mask_later([Field("host", data, hits)], [])
        return findings

    def login_fields(self, request: Request) -> list[str]:
        """The fields of a WebSocket's messages in which the host's own credentials go."""
        return self._foreign.message_fields(request)

    def inspect_logins(self, request: Request, message: bytes, terms: Terms) -> Inspection:
        """Refuses a whole WebSocket message that logs in with a foreign credential."""
        hits = self._foreign.in_message(request, terms, message)
        refusal = leak(hits, terms) if hits else None
        return Inspection(findings_of(hits, terms, blocked=True), refusal, request, message)

    def listen(self, request: Request, headers: Headers) -> Transcript | None:
        """Notes what a response's head issues, and gives what takes its body if that is text."""
        is_login = request.method == "POST" or "token" in request.path
        return self._issued.listen(request, headers, is_login or self._foreign.watches(request))

    def mask(self, text: str) -> str:
        return self._masker.mask(text)

    def mask_body(self, body: bytes) -> bytes:
        return self._masker.mask_body(body)

    def _scan_body(self, headers: Headers, body: bytes) -> tuple[list[Field], Uninspectable | None]:
        try:
            hits, failure = self._scanner.scan_body(body, declared_in(headers)), None
        except Uninspectable as cause:
            hits, failure = [], cause
            # It is refused either way, but the log should tell of a leak where there is one.
            with suppress(Uninspectable):
                hits = self._scanner.scan(body[:_SAMPLE])
        for hit in hits:
            hit.where = "body"
        return [Field("body", body, hits)] if hits else [], failure

    def _select(self, request: Request, terms: Terms, hits: list[Hit], scanned: int) -> list[Hit]:
        self._pieces.scanned += scanned
        if not hits:
            return hits
        hits = without_partial_tokens(hits)
        hits = [hit for hit in hits if not is_ordinary_word(self._vault, request.host, hit)]
        hits = self._issued.leaving(request, terms, hits)
        # A real credential has a token's form too, and may also be in a protected file.
        return self._pieces.findings(_without_named_patterns(hits))

    def _mask_later(self, fields: list[Field], logins: list[Login]) -> None:
        for login in logins:
            if login.parameter:
                self._masker.remember(
                    *(t.decode("latin-1") for t in (login.parameter, login.shown))
                )
        # The log has a host in lower case, in which base64 can no longer be decoded.
        for field in fields:
            if field.where == "host" and field.hits:
                name = field.text.decode("latin-1").lower().rstrip(".").partition(":")[0]
                shown = masked(field.text, field.hits).decode("latin-1").lower().rstrip(".")
                self._masker.remember(name, shown.partition(":")[0])


def _without_named_patterns(hits: list[Hit]) -> list[Hit]:
    """Drops the patterns that only matched what is also known by name."""
    named = {(h.where, h.start, h.end) for h in hits if h.kind in ("credential", "protected")}
    return [h for h in hits if h.kind != "pattern" or (h.where, h.start, h.end) not in named]
