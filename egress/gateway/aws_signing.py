"""The part of the swap step that signs a request again for AWS, and what it needs of the body."""

from contextlib import suppress

from msgspec import structs

from egress.credentials.aws.account import AwsAccount
from egress.credentials.aws.chunks import SignedChunks
from egress.credentials.aws.echoes import Echoes
from egress.credentials.aws.issuing import BY_FORM, MAX_FORM_BYTES, refusal_to_issue
from egress.credentials.aws.payload import gives_a_hash, not_redactable, with_hashes_of
from egress.credentials.aws.signature import Signature, unsignable
from egress.credentials.aws.signer import PAYLOAD_HASH, UNSIGNED_PAYLOAD, Signer, hex_hash
from egress.gateway.aws_chunked import is_aws_chunked
from egress.gateway.request_body import RequestBody
from egress.gateway.side_work import off_loop
from egress.policy.body import MAX_CALL_BYTES, Sent
from egress.policy.decision import Refused
from egress.policy.headers import Headers, header
from egress.policy.parts import Download
from egress.policy.request import Request

_SIGNED_CHUNKS = b"STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
_HASHED_PER_SCANNED = 8
"""Bytes that are hashed in about the time that it takes to scan one."""


class AwsSigning:
    """For one request to a host of the AWS credential. It acts only on what the dummy signed."""

    def __init__(self, account: AwsAccount, body: RequestBody) -> None:
        self._account = account
        self._body = body
        self._chunks: SignedChunks | None = None
        self._signed: Request | None = None
        """For a second try, as the chunks that are kept for it hang on this head's signature."""
        self._is_changed = False
        self._echoes: Echoes | None = None

    async def hold(self) -> None:
        """Before the scan: reads on, if the signature hangs on all of the body."""
        request = self._body.request
        with suppress(Refused):  # `check` refuses it, once it has been scanned.
            if (claimed := self._account.signature(request)) and _needs_body(claimed, request):
                await self._body.hold_whole()

    async def check(self, request: Request) -> None:
        """Before anything is looked up. Raises Refused for what the gateway will not sign."""
        if not (claimed := self._account.signature(request)):
            return
        body, declared = self._body, header(request.headers, PAYLOAD_HASH) or b""
        if declared.startswith(b"STREAMING-AWS4-") and not declared.startswith(_SIGNED_CHUNKS):
            raise unsignable("its body is a stream of signed events")
        if _needs_body(claimed, request) and not body.complete:
            limit = MAX_CALL_BYTES // 2**20
            raise unsignable(f"that takes all of its body, which is endless or over {limit} MiB")
        sent = Sent(request, body.ready if _may_be_a_form(claimed, request) else b"")
        work = len(request.query) + (MAX_FORM_BYTES if sent.body else 0)
        await off_loop(work, lambda: self._refuse_to_issue(claimed, sent))

    async def sign(self, request: Request) -> tuple[Request, tuple[str, ...]]:
        """The request as it leaves, and the credential's name if it was used. Raises Refused."""
        if not (claimed := self._account.signature(request)):
            return request, ()
        if self._chunks and self._signed:
            return self._signed, (self._account.binding.name,)
        account, key = self._account, self._account.key()
        signer = Signer(key, claimed)
        request, payload_hash = await off_loop(
            len(self._body.ready) // _HASHED_PER_SCANNED, lambda: self._hashed(claimed, request)
        )
        self._signed = request = signer.sign(request, payload_hash)
        pairs = [(signer.latest, claimed.value)]
        if key.token and account.dummy_token:
            pairs.append((key.token.reveal(), account.dummy_token))
        self._echoes = Echoes(pairs)
        if payload_hash.startswith(_SIGNED_CHUNKS):
            self._chunks = SignedChunks(signer)
        if self._chunks or (gives_a_hash(request.headers) and not self._body.complete):
            self._body.send_through(self._onward)
        return request, (account.binding.name,)

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        return self._echoes.incoming(status, headers) if self._echoes else (headers, None)

    def _refuse_to_issue(self, claimed: Signature, sent: Sent) -> None:
        form = sent.data if sent.body else b""
        kind = (header(sent.request.headers, b"content-type") or b"").lower()
        if form and (b"multipart" in kind or is_aws_chunked(sent.request)):
            raise unsignable("its body may name an Action, and is not a plain form")
        if len(form) > MAX_FORM_BYTES:
            raise unsignable(f"its form is larger than {MAX_FORM_BYTES // 2**20} MiB")
        if refusal := refusal_to_issue(self._account.binding, claimed.service, sent.request, form):
            raise Refused(refusal)

    def _hashed(self, claimed: Signature, request: Request) -> tuple[Request, bytes]:
        """The request with hashes that fit its body as it leaves, and the one that is signed."""
        body, headers = self._body, request.headers
        if not self._signed:  # By a second try, what came is no longer kept.
            self._is_changed = body.complete and body.ready != body.held
        if self._is_changed:
            headers = with_hashes_of(body.ready, headers)
        declared = header(headers, PAYLOAD_HASH)
        if claimed.is_for_s3 and claimed.in_query:
            declared = (
                declared if declared and PAYLOAD_HASH in claimed.headers else UNSIGNED_PAYLOAD
            )
        elif not declared:
            declared = hex_hash(body.ready) if body.complete else UNSIGNED_PAYLOAD
            if claimed.is_for_s3:  # It demands the header, which older curls leave out.
                headers += ((PAYLOAD_HASH, declared),)
        return structs.replace(request, headers=headers), declared

    def _onward(self, part: bytes) -> bytes:
        """A part of a body whose hash has left already, or whose chunks are signed."""
        if self._body.is_redacted:
            raise not_redactable()
        if not self._chunks:
            return part
        return self._chunks.feed(part) + (self._chunks.finish() if self._body.complete else b"")


def _may_be_a_form(claimed: Signature, request: Request) -> bool:
    at_the_root = request.method == "POST" and not request.path.strip("/")
    kind = (header(request.headers, b"content-type") or b"").lower()
    return claimed.service in BY_FORM or (claimed.is_for_s3 and at_the_root and b"form" in kind)


def _needs_body(claimed: Signature, request: Request) -> bool:
    unhashed = not (claimed.is_for_s3 or header(request.headers, PAYLOAD_HASH))
    return unhashed or _may_be_a_form(claimed, request)
