"""Stand-ins for the makers' login servers, with what the real programs ask of them."""

import secrets
import time
import uuid

from tests.support.login_server import LoginServer, jwt
from tests.support.routes import json_reply

ACCOUNT, ORGANISATION = (str(uuid.uuid4()) for _ in range(2))


class _MakersLogin(LoginServer):
    """It puts the scripted model behind its tokens."""

    def __init__(self, origin, **more):
        super().__init__(**more)
        self.origin = origin
        self._expired = 0

    @property
    def used(self):
        """The numbers of the answers whose access token the model was called with."""
        calls = (r for r in self.origin.requests if r.path.endswith(("/messages", "/responses")))
        return set(map(self.number_of, calls))

    def expire(self):
        self._expired = len(self.issued)

    def guarded(self, handler):
        def answer(request):
            if self.number_of(request) <= self._expired:
                error = {"type": "authentication_error", "message": "OAuth token has expired."}
                return json_reply({"type": "error", "error": error}, 401)
            return handler(request)

        return answer


class ClaudeLogin(_MakersLogin):
    def __init__(self, origin):
        account = {"uuid": ACCOUNT, "email_address": "ada@example.com", "email": "ada@example.com"}
        organisation = {"uuid": ORGANISATION, "name": "Shop", "organization_type": "claude_max"}
        who = {"account": account, "organization": organisation}
        super().__init__(origin, scope="user:profile user:inference", **who)
        origin.routes |= {
            "/v1/oauth/token": self.token,
            "/api/oauth/profile": lambda _: json_reply(who),
            "/api/oauth/claude_cli/roles": lambda _: json_reply({"organization_role": "user"}),
            "/v1/messages": self.guarded(origin.routes["/v1/messages"]),
        }

    def new_tokens(self):
        kinds = {"access_token": "oat", "refresh_token": "ort"}
        return {name: f"sk-ant-{k}01-{secrets.token_urlsafe(70)}AA" for name, k in kinds.items()}

    def complete_in(self, terminal):
        terminal.wait_for("Paste code")
        terminal.press(f"{secrets.token_urlsafe(36)}#{secrets.token_urlsafe(32)}\r")


class CodexLogin(_MakersLogin):
    CODE = "ABCD-12345"

    def __init__(self, origin):
        super().__init__(origin)
        self._approved = False
        started = {"device_auth_id": secrets.token_hex(16), "user_code": self.CODE, "interval": "1"}
        served = dict.fromkeys(
            ("workspace_backend_origin", "account_routing_override"), "NO_CONSTRAINT"
        )
        accounts = {"accounts": [{"id": ACCOUNT, **served}]}
        origin.routes |= {
            "/backend-api/wham/accounts/check": self.guarded(lambda _: json_reply(accounts)),
            "/backend-api/wham/*": lambda _: json_reply({"plan_type": "plus"}),
            "/api/accounts/deviceauth/usercode": lambda _: json_reply(started),
            "/api/accounts/deviceauth/token": self._poll,
            "/oauth/token": self.token,
            "/backend-api/codex/responses": self.guarded(origin.routes["/v1/responses"]),
        }

    def new_tokens(self):
        account = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus"}
        account["chatgpt_user_id"] = "user-ada"
        claims = {"https://api.openai.com/auth": account, "exp": int(time.time()) + self.lifetime}
        return {
            "id_token": jwt(email="ada@example.com", **claims),
            "access_token": jwt(jti=str(uuid.uuid4()), **claims),
            "refresh_token": f"rt_{secrets.token_urlsafe(32)}.{secrets.token_urlsafe(32)}",
        }

    def complete_in(self, terminal):
        terminal.wait_for(self.CODE)
        self._approved = True

    def _poll(self, _):
        if not self._approved:
            return json_reply({"error": "authorization_pending"}, 403)
        names = ("authorization_code", "code_challenge", "code_verifier")
        return json_reply({name: secrets.token_urlsafe(48) for name in names})
