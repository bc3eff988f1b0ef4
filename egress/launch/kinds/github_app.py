"""`kind: github-app`: an installation's tokens, for a JWT that the app's key signs."""

import base64
import json
import re
import time
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.launch.kinds.provider import Secrets
from egress.launch.kinds.tokens.answers import Answer, TokenError
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.kinds.tokens.provider import TokenProvider
from egress.launch.kinds.tokens.token import Token, issued
from egress.launch.sources import read_secret
from egress.policy.model import Binding, GithubAppSettings, Policy

# GitHub takes a JWT of up to ten minutes. These leave room for a clock that is off either way.
JWT_SINCE_SECONDS, JWT_UNTIL_SECONDS = 60, 480
_SHORTEST_LINE = 16
_MOST_NAMED = 10
_ADVICE = {
    401: "Check app_id, the key in `from`, and this machine's clock",
    422: "The installation must have each of the repositories and permissions",
}


class GithubAppProvider(TokenProvider):
    def __init__(self, binding: Binding, policy: Policy) -> None:
        super().__init__(binding, policy)
        assert isinstance(binding.kind, GithubAppSettings)
        self._settings = binding.kind
        self._installation = binding.kind.installation_id

    def read(self) -> Secrets:
        """Each line of the key, so that a part of it is found too, however a text wraps it."""
        name = self.binding.name
        # CI systems often keep a key on one line, with \n written out.
        pem = (
            read_secret(self.binding.origin, name, several_lines=True)
            .reveal()
            .replace(b"\\n", b"\n")
        )
        self._key = _load_key(pem, name)
        lines = re.findall(rb"[A-Za-z0-9+/]{%d,64}" % _SHORTEST_LINE, pem)
        return {f"{name}.private_key.{at}": Secret(line) for at, line in enumerate(lines, 1)}

    def obtain(self, client: HostClient) -> Token:
        settings = self._settings
        self._installation = self._installation or self._find_installation(client)
        asked = {"repositories": settings.narrowed_to, "permissions": dict(settings.permissions)}
        began = time.monotonic()
        answer = self._ask(
            client,
            f"/app/installations/{self._installation}/access_tokens",
            f"Check that the app has the installation {self._installation}, and api_url",
            json.dumps({key: value for key, value in asked.items() if value}).encode(),
        )
        if not (value := answer.token("token")):
            raise TokenError("its answer is not JSON with a usable token. Check api_url")
        lifetime = answer.seconds_until("expires_at")
        return issued(value, lifetime, self.binding.ttl, time.monotonic() - began)

    def _find_installation(self, client: HostClient) -> str:
        repositories = self._settings.repositories
        if named := next((each for each in repositories if "*" not in each), None):
            advice = f"Install the app on {named}, or check api_url"
            return _id_of(self._ask(client, f"/repos/{named}/installation", advice).json())
        if repositories:
            owner = repositories[0].partition("/")[0]
            answer = self._send(client, f"/orgs/{owner}/installation")[0]
            if not answer.is_success:
                advice = f"Install the app on {owner}, or check api_url"
                answer = self._ask(client, f"/users/{owner}/installation", advice)
            return _id_of(answer.json())
        found = self._ask(client, "/app/installations", "Check api_url").json()
        if found == []:
            raise TokenError("the app is installed nowhere. Install it on an account")
        if isinstance(found, list) and len(found) > 1:
            listed = ", ".join(map(_with_account, found[:_MOST_NAMED]))
            raise TokenError(
                f"the app has several installations: {listed}. "
                "Choose one with `installation_id:`, or name its `repositories:`"
            )
        return _id_of(found[0] if isinstance(found, list) else None)

    def _ask(self, client: HostClient, path: str, if_missing: str, body: bytes = b"") -> Answer:
        """Gives an answer that is a success."""
        answer, jwt = self._send(client, path, body)
        if answer.is_success:
            return answer
        advice = if_missing if answer.status == 404 else _ADVICE.get(answer.status, "")
        raise answer.refusal([jwt, *self.new_secrets().values()], advice)

    def _send(self, client: HostClient, path: str, body: bytes = b"") -> tuple[Answer, Secret]:
        jwt = self._jwt()
        headers = {
            "Authorization": f"Bearer {jwt.reveal().decode()}",
            "Accept": "application/vnd.github+json",
            **({"Content-Type": "application/json"} if body else {}),
        }
        url = self._settings.api_url + path
        return client.ask("POST" if body else "GET", url, headers, body), jwt

    def _jwt(self) -> Secret:
        """RS256 (RFC 7518 section 3.3)."""
        now, issuer = int(time.time()), self._settings.app_id
        claims = {"iat": now - JWT_SINCE_SECONDS, "exp": now + JWT_UNTIL_SECONDS, "iss": issuer}
        parts = ({"alg": "RS256", "typ": "JWT"}, claims)
        signed = b".".join(_url_safe(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
        return Secret(signed + b"." + _url_safe(signature))


def _load_key(pem: bytes, name: str) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except TypeError:
        cause = "its key is encrypted. Give a `from: command:…` that prints it decrypted"
    except (ValueError, UnsupportedAlgorithm):
        cause = "it is no private key in PEM. Name the app's .pem file, as `from: file:PATH`"
    else:
        if isinstance(key, rsa.RSAPrivateKey):
            return key
        cause = "it is not an RSA key, as an app's is. Give the .pem file from the app's page"
    raise EgressError(f"The credential {name} cannot be read: {cause}.")


def _url_safe(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _id_of(installation: Any) -> str:
    number = installation.get("id") if isinstance(installation, dict) else None
    if type(number) is not int:
        raise TokenError("its answer names no installation. Check api_url")
    return str(number)


def _with_account(installation: Any) -> str:
    number, account = _id_of(installation), installation.get("account")
    login = account.get("login") if isinstance(account, dict) else None
    is_name = isinstance(login, str) and re.fullmatch(r"[-A-Za-z0-9_]{1,39}", login)
    return f"{number} ({login})" if is_name else number
