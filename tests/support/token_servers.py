"""An OAuth server and GitHub's API for apps, as routes of an Origin. Both check what they get."""

import base64
import json
import secrets
import threading
import time
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl, unquote_plus

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.routes import Reply

INVALID_TOKEN = Reply("no", 401, {"www-authenticate": 'Bearer error="invalid_token"'})


def as_json(content, status=200, headers=None):
    return Reply(
        json.dumps(content), status, {"content-type": "application/json"} | (headers or {})
    )


class Issuer:
    """Issues tokens, and serves `/me` to those that are valid."""

    def __init__(self, origin, lifetime, revokes):
        self.origin = origin
        self.lifetime = lifetime
        self.revokes = revokes
        """Each new token ends all before it."""
        self.tokens = []
        self.valid_until = {}
        self.accepted, self.refused = [], []
        origin.routes["/me"] = self._me

    def issue(self, prefix=""):
        if self.revokes:
            self.valid_until.clear()
        token = prefix + secrets.token_hex(18 + len(self.tokens) % 3)  # Real ones vary in length.
        self.valid_until[token] = time.time() + self.lifetime
        self.tokens.append(token)
        return token

    def accepts(self, request):
        scheme, _, token = (request.header("authorization") or "").partition(" ")
        if scheme == "Basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        is_valid = time.time() < self.valid_until.get(token, 0)
        (self.accepted if is_valid else self.refused).append(token)
        return is_valid

    def _me(self, request):
        return Reply(bytes(request.body) or "you") if self.accepts(request) else INVALID_TOKEN


class OauthServer(Issuer):
    """`ways` are how it takes the client's secret. A spent refresh token ends the whole sign-in."""

    def __init__(self, origin, *, lifetime=3600, revokes=False, ways=("basic", "body")):
        super().__init__(origin, lifetime, revokes)
        self.ways = ways
        self.client_id = "shop agent"
        self.secret = f"{secrets.token_hex(12)}+:/%"
        self.refresh_tokens = [secrets.token_hex(20)]
        self.rotates = self.tells_lifetime = True
        self.signed_in = True
        self.forms = []
        self.instead = lambda request: None
        """May give a Reply of its own, or take its time."""
        self.afterwards = lambda: None
        self._one_at_a_time = threading.Lock()
        origin.routes["/token"] = self._token

    def binding(self, **keys):
        keys = {
            "kind": "oauth",
            "token_url": self.origin.url("login.test", "/token"),
            "client_id": self.client_id,
            "from": "env:SHOP_SECRET",
            "hosts": ["api.test"],
        } | keys
        return {key: value for key, value in keys.items() if value is not None}

    def policy(self, **keys):
        allow = [f"api.test:{self.origin.port}"]
        return {"allow": allow, "credentials": {"SHOP": self.binding(**keys)}}

    @property
    def env(self):
        return {"SHOP_SECRET": self.secret, "SHOP_REFRESH": self.refresh_tokens[0]}

    def _token(self, request):
        form = parse_qsl(request.body.decode(), strict_parsing=True)
        self.forms.append(form)
        assert request.method == "POST"
        assert request.header("content-type") == "application/x-www-form-urlencoded"
        if reply := self.instead(request):
            return reply
        with self._one_at_a_time:
            reply = self._grant(request, dict(form))
        self.afterwards()
        return reply

    def _grant(self, request, form):
        if not self._knows(request, form):
            return as_json({"error": "invalid_client"}, 401)
        answer = {"token_type": "Bearer"}
        if form["grant_type"] != "client_credentials":
            assert form["grant_type"] == "refresh_token"
            self.signed_in &= form["refresh_token"] == self.refresh_tokens[-1]
            if not self.signed_in:
                return as_json({"error": "invalid_grant"}, 400)
            if self.rotates:
                self.refresh_tokens.append(secrets.token_hex(20))
                answer["refresh_token"] = self.refresh_tokens[-1]
        answer |= {"expires_in": self.lifetime} if self.tells_lifetime else {}
        return as_json(answer | {"access_token": self.issue()})

    def _knows(self, request, form):
        if login := request.header("authorization"):
            parts = base64.b64decode(login.removeprefix("Basic ")).decode().split(":")
            is_right = [*map(unquote_plus, parts)] == [self.client_id, self.secret]
            return is_right and "basic" in self.ways and "client_secret" not in form
        way, secret = ("body", self.secret) if "client_secret" in form else ("none", None)
        given = form.get("client_id"), form.get("client_secret")
        return way in self.ways and given == (self.client_id, secret)


@cache
def app_key(number=0):
    return rsa.generate_private_key(65537, 2048)


def as_pem(key, form="TraditionalOpenSSL", encryption=None):
    encryption = encryption or serialization.NoEncryption()
    pem = serialization.Encoding.PEM
    return key.private_bytes(pem, getattr(serialization.PrivateFormat, form), encryption).decode()


class GithubApi(Issuer):
    """`installations` has each one's account and repositories, by its id."""

    APP_ID = 4711

    def __init__(self, origin, *, lifetime=3600, prefix="/api/v3"):
        super().__init__(origin, lifetime, revokes=False)
        self.installations = {7: ("acme", ["shop", "docs"])}
        self.asked = []
        """Each token's installation, and the request's body."""
        self._prefix = prefix
        for start in ("app", "repos", "orgs", "users"):
            origin.routes[f"{prefix}/{start}/*"] = self._serve

    def _serve(self, request):
        assert request.header("user-agent")
        try:
            claims = jwt.decode(
                request.header("authorization").removeprefix("Bearer "),
                app_key().public_key(),
                ["RS256"],
                issuer=str(self.APP_ID),
                options={"require": ["iat", "exp", "iss"]},
            )
        except jwt.InvalidTokenError:
            return as_json({"message": "The JWT is not this app's"}, 401)
        assert claims["exp"] - claims["iat"] <= 600
        found = {
            number: {"id": number, "account": {"login": account}}
            for number, (account, _) in self.installations.items()
        }
        asked = request.method, request.path.removeprefix(self._prefix)
        if asked == ("GET", "/app/installations"):
            return as_json([*found.values()])
        for number, (account, names) in self.installations.items():
            places = [f"/users/{account}", *(f"/repos/{account}/{name}" for name in names)]
            if asked in [("GET", f"{place}/installation") for place in places]:
                return as_json(found[number])
            if asked == ("POST", f"/app/installations/{number}/access_tokens"):
                return self._token(number, json.loads(request.body))
        return as_json({"message": "Not Found"}, 404)

    def _token(self, number, body):
        if not set(body.get("repositories", ())) <= set(self.installations[number][1]):
            return as_json({"message": "A repository is not in the installation"}, 422)
        self.asked.append((number, body))
        token = self.issue("ghs_")
        end = datetime.fromtimestamp(self.valid_until[token], UTC)
        return as_json({"token": token, "expires_at": f"{end:%Y-%m-%dT%H:%M:%SZ}"}, 201)
