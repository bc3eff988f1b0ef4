"""`kind: oauth`: access tokens for a client's secret or for a refresh token (RFC 6749)."""

import base64
import json
import threading
import time
from contextlib import suppress
from urllib.parse import quote_plus, urlencode

from egress.credentials.secret import Secret
from egress.launch.kinds.provider import Secrets
from egress.launch.kinds.tokens.answers import Answer, TokenError, as_lifetime
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.kinds.tokens.provider import TokenProvider
from egress.launch.kinds.tokens.store import TokenStore
from egress.launch.kinds.tokens.token import Token, issued
from egress.launch.sources import read_secret
from egress.policy.model import Binding, OauthSettings, Origin, Policy

# The server knew the client, so sending its secret in another way would not help.
_PAST_THE_LOGIN = ("invalid_grant", "invalid_scope", "invalid_target", "unsupported_grant_type")


class OauthProvider(TokenProvider):
    def __init__(self, binding: Binding, policy: Policy) -> None:
        super().__init__(binding, policy)
        assert isinstance(binding.kind, OauthSettings)
        self._settings = settings = binding.kind
        self._ways = [settings.client_auth] if settings.client_auth else ["basic", "body"]
        self._origins: dict[str, Origin] = {}
        if settings.client_auth != "none":
            self._origins["client_secret"] = binding.origin
        if settings.refresh_token:
            self._origins["refresh_token"] = settings.refresh_token
        self._asked = [
            *([("scope", " ".join(settings.scopes))] if settings.scopes else []),
            *([("audience", settings.audience)] if settings.audience else []),
            *(("resource", each) for each in settings.resource),
        ]
        self._given: Secrets = {}
        self._rotated: Secrets = {}
        self._store: TokenStore | None = None
        self._renewing = threading.Lock()
        """Held from spending a refresh token until the next one is kept."""
        self._has_ended = False

    def check(self) -> None:
        for origin in self._origins.values():
            if origin.kind != "command":
                read_secret(origin, self.binding.name)

    def read(self) -> Secrets:
        name, settings = self.binding.name, self._settings
        self._given = {part: read_secret(origin, name) for part, origin in self._origins.items()}
        if first := self._given.get("refresh_token"):
            self._store = TokenStore(
                settings.token_url, settings.client_id, first, urlencode(self._asked)
            )
        return {f"{name}.{part}": secret for part, secret in self._given.items()}

    def new_secrets(self) -> Secrets:
        return super().new_secrets() | self._rotated

    def obtain(self, client: HostClient) -> Token:
        if self._store:
            with self._renewing:
                if self._has_ended:
                    raise TokenError("the run has ended")
                return self._refresh(client, self._store)
        began = time.monotonic()
        return self._token_in(self._ask(client, None), began)

    def finish(self) -> None:
        self._has_ended = True
        with self._renewing:
            if self._store:
                self._store.close()

    def _refresh(self, client: HostClient, store: TokenStore) -> Token:
        with store.turn() as (refresh_token, token):
            self._note(refresh_token)
            is_due = token is not None and token.renew_at <= time.time()
            # Our own is not due either when a host has just refused it.
            self.is_shared = token is not None and not is_due and token != self.token
            if token and self.is_shared:
                return token
            store.before_renewing(is_due)
            began, token = time.monotonic(), None
            answer = self._ask(client, refresh_token)
            refresh_token = answer.token("refresh_token") or refresh_token
            try:
                return (token := self._token_in(answer, began))
            finally:
                store.keep(refresh_token, token)
                self._note(refresh_token)

    def _note(self, refresh_token: Secret) -> None:
        if refresh_token != self._given["refresh_token"]:
            self._rotated = {f"{self.binding.name}.rotated_refresh_token": refresh_token}

    def _ask(self, client: HostClient, refresh_token: Secret | None) -> Answer:
        """Gives an answer that is a success."""
        grant = [("grant_type", "refresh_token" if refresh_token else "client_credentials")]
        grant += [("refresh_token", refresh_token.reveal().decode())] if refresh_token else []
        refusals = []
        for way in self._ways:
            headers, fields = self._login(way)
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            form = urlencode([*grant, *self._asked, *fields]).encode()
            answer = client.ask("POST", self._settings.token_url, headers, form)
            if answer.is_success:
                self._ways = [way]
                return answer
            refusals.append(answer)
            if (
                answer.status not in (200, 400, 401, 403)
                or answer.field("error") in _PAST_THE_LOGIN
            ):
                raise self._refusal(answer)
        named = (each for each in refusals if each.field("error") != "invalid_request")
        raise self._refusal(next(named, refusals[-1]))

    def _login(self, way: str) -> tuple[dict[str, str], list[tuple[str, str]]]:
        """The headers and the form's fields that say which client asks (section 2.3.1)."""
        client_id = self._settings.client_id
        if way == "none":
            return {}, [("client_id", client_id)]
        secret = self._given["client_secret"].reveal().decode()
        if way == "body":
            return {}, [("client_id", client_id), ("client_secret", secret)]
        login = f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()
        return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}, []

    def _refusal(self, answer: Answer) -> TokenError:
        advice = {
            "invalid_client": "Check client_id, and the client's secret in `from`",
            "invalid_scope": "Check scopes",
            "invalid_grant": "Sign in again, for a new refresh token" if self._store else "",
        }.get(str(answer.field("error")), "")
        return answer.refusal([*self._given.values(), *self.new_secrets().values()], advice)

    def _token_in(self, answer: Answer, began: float) -> Token:
        if not (value := answer.token("access_token")):
            raise TokenError("its answer is not JSON with a usable access_token. Check token_url")
        return issued(value, lifetime_of(value, answer), self.binding.ttl, time.monotonic() - began)


def lifetime_of(token: Secret, answer: Answer) -> float | None:
    """By `expires_in`, or else by the token's own `exp` if it is a JWT."""
    if stated := as_lifetime(answer.field("expires_in")):
        return stated
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):
        _, claims, _ = token.reveal().split(b".")
        return as_lifetime(
            json.loads(base64.urlsafe_b64decode(claims + b"=="))["exp"] - answer.now()
        )
    return None
