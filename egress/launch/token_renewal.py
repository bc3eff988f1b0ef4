"""Renews a token in step with the gateway, whose side is egress/gateway/renewals.py."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from egress.gateway.messages import Pause, Paused, Renewed, Wanted
from egress.launch.kinds.provider import Moment, Provider, Secrets
from egress.launch.kinds.tokens.answers import TokenError
from egress.launch.kinds.tokens.provider import TokenProvider
from egress.launch.renewal import RETRY_SECONDS, next_pause, wait_for
from egress.notices import say
from egress.records import CredentialRecord
from egress.threads import in_background

PAUSED_SECONDS = 2
"""A gateway that is too busy to answer sooner must not keep the token from being renewed."""
REFUSED_RETRY_SECONDS = 60
"""The longest pause after a refusal. Servers lock out a client that keeps failing to log in."""


class TokenRenewal:
    def __init__(
        self, provider: Provider, send: Callable[[Struct], None], stop: threading.Event
    ) -> None:
        assert isinstance(provider, TokenProvider)
        self._provider = provider
        self._name = provider.binding.name
        self._send = send
        self._stop = stop
        self._paused = threading.Event()
        self._wanted = threading.Event()
        self._number = 0
        """Of the token that the gateway has. The first is 1."""

    def start(self) -> None:
        """Tells the gateway of the first token, for which its requests wait."""
        self._tell("minted", {})
        in_background(self._keep_fresh)

    def hear(self, notice: Paused | Wanted) -> None:
        if isinstance(notice, Paused):
            self._paused.set()
        elif notice.number == self._number:
            self._wanted.set()

    def _keep_fresh(self) -> None:
        """Returns when the run ends."""
        due, pause = self._provider.due, 0.0
        told: set[bool] = set()
        while due and wait_for(due, self._stop, self._wanted):
            self._paused.clear()
            self._send(Pause(self._name))
            self._paused.wait(PAUSED_SECONDS)
            if self._stop.is_set():
                return
            try:
                self._tell("renewed", self._provider.renew(self._stop))
            except TokenError as error:
                self._failed(error, is_news=error.may_pass not in told)
                told.add(error.may_pass)
                pause = next_pause(
                    pause, RETRY_SECONDS if error.may_pass else REFUSED_RETRY_SECONDS
                )
                due = Moment.after(max(pause, error.retry_after))
            else:
                if told:
                    say(f"The credential {self._name} has a new token.")
                due, pause, told = self._provider.due, 0, set()

    def _tell(self, action: str, secrets: Secrets) -> None:
        provider = self._provider
        assert provider.token
        expires = provider.token.expires
        record = CredentialRecord(
            name=self._name,
            action="reused" if provider.is_shared else action,
            url=provider.binding.token_url or "",
            expires=None if expires is None else _as_text(expires),
        )
        self._number += 1
        self._wanted.clear()
        # As a span, since the clock of the engine's machine may differ from ours.
        seconds = None if expires is None else expires - time.time()
        self._send(Renewed(self._name, record, secrets, seconds))

    def _failed(self, error: TokenError, is_news: bool) -> None:
        """Of a row of failures, only the first outage and the first refusal are told."""
        provider, record = self._provider, None
        if is_news and not self._stop.is_set():
            url = provider.binding.token_url or ""
            record = CredentialRecord(name=self._name, action="failed", url=url, error=str(error))
            expires = provider.token and provider.token.expires
            until = f" until {_as_text(expires)}" if expires else ""
            lasts = not expires or expires > time.time()
            state = f"the last one stays in use{until}" if lasts else "the last one has expired"
            say(f"{error} Egress keeps trying, and {state}.")
        self._wanted.clear()
        self._send(
            Renewed(
                self._name,
                record,
                provider.new_secrets(),
                error=str(error),
                may_pass=error.may_pass,
            )
        )


def _as_text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
