"""A login endpoint's answer is held whole, and goes on only once its tokens have been kept."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from urllib.parse import urljoin

from msgspec import structs

from egress.compression import CompressionError, Decompressor
from egress.credentials.minted.answers import MOST_ANSWER_BYTES, Answer, Found, Unreadable
from egress.credentials.minted.endpoints import settings_of
from egress.credentials.minted.tokens import Token
from egress.gateway.attempt import Attempt
from egress.gateway.response_filter import without_description
from egress.gateway.run_state import RunState
from egress.gateway.side_work import off_loop
from egress.gateway.wire import Response
from egress.leaks.inspector import holds_secret
from egress.policy.decision import Reason, refuse
from egress.policy.headers import Headers, header, replaced, without
from egress.policy.model import Binding
from egress.policy.normalise import request_for
from egress.policy.request import Request

Read = Callable[[], Awaitable[bytes]]

_ASK_FOR_A_PART = (b"range", b"if-range", b"request-range")
_ASK_AGAIN_ELSEWHERE = (307, 308)
_CODINGS = (b"content-encoding", b"transfer-encoding")


class SignIn:
    """One request to a minted credential's `by`, and its answer."""

    def __init__(self, run: RunState, binding: Binding, request: Request, body: bytes) -> None:
        """`body` still has its dummies."""
        self._run, self._binding, self._request = run, binding, request
        self._given: Sequence[Token] = [t for _, t in run.vault.minted.presented(request, body)[1]]

    @classmethod
    def of(cls, run: RunState, request: Request, body: bytes) -> "SignIn | None":
        binding = run.vault.minted.endpoints.may_issue(request)
        return cls(run, binding, request, body) if binding else None

    def outgoing(self, request: Request) -> Request:
        return structs.replace(request, headers=without(request.headers, _ASK_FOR_A_PART))

    async def answer(
        self, attempt: Attempt, response: Response, read: Read
    ) -> tuple[Response, Read]:
        """The head and the body that take the place of the origin's. Raises Refused."""
        try:
            sent = await _whole(response, read)
            body = _unpacked(response, sent)
            headers, new = await self._with_dummies(attempt, response, body)
        except Unreadable as why:
            raise refuse(
                Reason.UNINSPECTABLE,
                f"this endpoint issues the tokens of {self._binding.name}, and its answer {why}, "
                "so it is withheld.",
            ) from None
        if new != body:
            headers = without(without_description(headers), _CODINGS)
            headers, sent = replaced(headers, b"Content-Length", b"%d" % len(new)), new
        parts = iter((sent,))

        async def read_again() -> bytes:
            return next(parts, b"")

        return structs.replace(response, headers=headers), read_again

    async def _with_dummies(
        self, attempt: Attempt, response: Response, body: bytes
    ) -> tuple[Headers, bytes]:
        vault, names = self._run.vault, settings_of(self._binding).tokens
        answer = await off_loop(
            len(body), lambda: Answer(response.status, response.headers, body, names, holds_secret)
        )
        # An answer may repeat a dummy, or another credential, which the scrubber then replaces.
        others = {each.decode("latin-1") for each in vault.all_but_tokens_of(self._binding.name)}
        issued = {token: found for token, found in answer.tokens.items() if token not in others}
        if not issued or response.status in _ASK_AGAIN_ELSEWHERE:
            self._check_redirect(response)
        dummies = await self._keep(attempt, issued) if issued else {}
        scrubbed = (secret.reveal().decode("latin-1") for _, secret in vault.secrets())
        return answer.headers_with(dummies), answer.with_dummies(dummies, [*others, *scrubbed])

    async def _keep(self, attempt: Attempt, issued: dict[str, Found]) -> dict[str, str]:
        run, name = self._run, self._binding.name
        earlier = {each.dummy for each in run.vault.minted.kept[name]}
        dummies = run.vault.keep(name, self._request.host, issued, self._given)
        run.inspector.refresh()
        is_further = earlier and not self._given and earlier.isdisjoint(dummies.values())
        notice = f"a further sign-in for {name}, which may be to another account"
        kept = [f"{name}:{found.field}" for found in issued.values()]
        attempt.kept(kept, notice if is_further else None)
        await run.token_saver.save(name, run.vault.minted.kept[name])
        return dummies

    def _check_redirect(self, response: Response) -> None:
        """The client would get its tokens from the new place."""
        location = header(response.headers, b"location")
        if not (location and 300 <= response.status < 400):
            return
        with suppress(ValueError):
            url = urljoin(self._request.url, location.decode("latin-1"))
            if self._run.vault.minted.endpoints.may_issue(request_for("POST", url)):
                return
        raise Unreadable("redirects to a URL that its `by` does not list")


async def _whole(response: Response, read: Read) -> bytes:
    if response.status in (101, 206):
        raise Unreadable("is a WebSocket or a part of a body")
    body = bytearray()
    while chunk := await read():
        body += chunk
        _check_size(body)
    return bytes(body)


def _unpacked(response: Response, sent: bytes) -> bytes:
    codings = b", ".join(filter(None, (header(response.headers, name) for name in _CODINGS)))
    body = bytearray()
    try:
        decompressor = Decompressor(codings.decode("latin-1") if sent else "")
        for piece in decompressor.feed(sent):
            body += piece
            _check_size(body)
        decompressor.finish()
    except CompressionError as error:
        raise Unreadable(f"cannot be unpacked ({error})") from None
    return bytes(body)


def _check_size(body: bytearray) -> None:
    if len(body) > MOST_ANSWER_BYTES:
        raise Unreadable(f"is larger than {MOST_ANSWER_BYTES // 2**10} KiB")
