"""An OAuth server with an API behind it, which takes only the tokens that it issued."""

import base64
import json
import secrets
import time
from urllib.parse import parse_qsl

from tests.support.routes import json_reply


def jwt(**claims):
    parts = [json.dumps(each).encode() for each in ({"alg": "RS256", "typ": "JWT"}, claims)]
    parts.append(secrets.token_bytes(256))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def fields_of(request):
    text = request.body.decode()
    return json.loads(text) if text.startswith("{") else dict(parse_qsl(text))


def holding(folder, tokens):
    """The files below it that hold one of the tokens as it is."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if any(each.encode() in path.read_bytes() for each in tokens)]


class LoginServer:
    """Any code signs in. A refresh token is good once."""

    def __init__(self, **more):
        self.more = more
        """Further fields of each answer that has tokens."""
        self.lifetime = 3600
        self.issued: list[dict] = []
        self.refreshes = 0
        self._unspent = set()

    def new_tokens(self):
        return {
            "access_token": f"at_{secrets.token_urlsafe(32)}",
            "refresh_token": f"1//{secrets.token_urlsafe(32)}",
            "id_token": jwt(sub="ada", exp=int(time.time()) + self.lifetime),
        }

    @property
    def real(self):
        """Every token so far. Of a JWT only the signature, since its dummy has the rest."""
        return [token.rpartition(".")[2] for each in self.issued for token in each.values()]

    def token(self, request):
        fields = fields_of(request)
        if fields.get("device_code") == "unapproved":
            return json_reply({"error": "authorization_pending"}, 400)
        if fields.get("grant_type") == "refresh_token":
            if (given := fields["refresh_token"]) not in self._unspent:
                return json_reply({"error": "invalid_grant", "error_description": given}, 400)
            self._unspent.remove(given)
            self.refreshes += 1
        self.issued.append(tokens := self.new_tokens())
        self._unspent.add(tokens["refresh_token"])
        return json_reply(
            tokens | {"token_type": "Bearer", "expires_in": self.lifetime} | self.more
        )

    def number_of(self, request):
        """Which answer gave the request's access token, from 1. 0 if none did."""
        given = [f"Bearer {each['access_token']}" for each in self.issued]
        sent = request.header("authorization")
        return given.index(sent) + 1 if sent in given else 0

    def me(self, request):
        number = self.number_of(request)
        return json_reply({"token": number}, 200 if number else 401)
