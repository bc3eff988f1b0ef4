"""What the kinds share whose value is a token that Egress gets from a server."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Future

from egress.credentials.dummies import documented_prefix
from egress.credentials.secret import Secret
from egress.launch.kinds.provider import Moment, Provider, Secrets
from egress.launch.kinds.tokens.answers import TokenError
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.kinds.tokens.token import Token
from egress.threads import in_background

START_PAUSES = (0.5, 1, 2)
"""Between the tries at a run's start, while the server is down."""


class TokenProvider(Provider, ABC):
    token: Token | None = None
    is_shared = False
    """Another run got the token."""

    @abstractmethod
    def obtain(self, client: HostClient) -> Token:
        """Raises TokenError."""

    def new_secrets(self) -> Secrets:
        """All that the server has given."""
        return {self.binding.name: self.token.value} if self.token else {}

    def start(self, secrets: Mapping[str, Secret], trusted_pem: str) -> Secrets:
        self._client = HostClient(self.policy, trusted_pem, secrets)
        for pause in START_PAUSES:
            try:
                return self._next()
            except TokenError as error:
                if not error.may_pass or error.retry_after > START_PAUSES[-1]:
                    raise
                time.sleep(max(pause, error.retry_after))
        return self._next()

    def dummies(self, secrets: Mapping[str, Secret], earlier: Mapping[str, str]) -> dict[str, str]:
        """Each start has a new token. A JWT's new header, or a chance prefix, is no new kind."""
        name, made = self.binding.name, super().dummies(secrets, {})
        if name in earlier and documented_prefix(earlier[name]) == documented_prefix(made[name]):
            return {name: earlier[name]}
        return made

    def renew(self, stop: threading.Event) -> Secrets:
        return self._next()

    def _obtain_into(self, result: Future[Token]) -> None:
        try:
            result.set_result(self.obtain(self._client))
        except Exception as error:
            result.set_exception(error)

    def _next(self) -> Secrets:
        # In a thread, which Ctrl-C does not reach, and in which no loop of the caller's runs.
        result: Future[Token] = Future()
        in_background(self._obtain_into, result)
        try:
            self.token = result.result()
        except TokenError as error:
            name, url = self.binding.name, self.binding.token_url
            text = f"The credential {name} gets no token from {url}: {error}."
            raise TokenError(text, may_pass=error.may_pass, retry_after=error.retry_after) from None
        except BaseException:
            self.finish()
            raise
        self.due = Moment.after(self.token.renew_at - time.time())
        return self.new_secrets()
