"""Keeps requests from failing while the host renews a token.

A server may end the old token as it issues the new one. So the host first sends a Pause: requests
that carry the token wait, and those that have just left get time to arrive. If a host answers 401
all the same, the token is renewed, and the request is sent again unless it may have had an effect.
"""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from egress.gateway.messages import Notice, Paused, Renewed, Wanted
from egress.gateway.wire import Dropped, Response, UpstreamFailure
from egress.policy.model import Binding
from egress.policy.overrides import methods_and_paths
from egress.policy.request import Request

ARRIVAL_SECONDS = 0.5
"""A request that left this long ago has had its token checked, even if no answer has come."""
MAX_PAUSE_SECONDS = 2
"""After this, requests go on with the old token while a slow server is still being asked."""
MAX_OUTAGE_SECONDS = 10
"""How long requests wait for a new token once theirs is dead, while the server is down."""
MAX_WAIT_SECONDS = 90
QUIET_SECONDS = 60
"""After a 401 that a new token did not cure, so that a workload cannot have many minted."""
_POLL_SECONDS = 0.005
_ONLY_READ = frozenset({"GET", "HEAD", "OPTIONS"})
_INVALID_TOKEN = re.compile(rb'\berror ?= ?"?invalid_token\b')  # RFC 6750 section 3.1


class TokenRejected(Dropped):
    """The origin answered 401, and there is a newer token."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the token of {name} was refused, and has been renewed", unprocessed=True)


class _Token:
    """What the gateway knows of one credential's token. Its value is in the vault."""

    def __init__(self, binding: Binding, notify: Callable[[Notice], None]) -> None:
        self.name = binding.name
        self.in_bodies = any(place.kind == "field" for place in binding.places)
        self.number = 0
        """How many the host has told of."""
        self.leaving: dict[TokenUse, float] = {}
        """The requests that have no answer yet, each with when it left."""
        self.quiet_until = 0.0
        self._notify = notify
        self._expires = 0.0
        """By the wall clock, which goes on while a laptop sleeps."""
        self._paused_until = 0.0
        self._is_renewing = False
        self._error: str | None = None
        self._patience: float = MAX_WAIT_SECONDS
        self._missed_since: float | None = None
        self._changed = asyncio.Event()

    def pause(self) -> None:
        self._is_renewing, self._paused_until = True, time.monotonic() + MAX_PAUSE_SECONDS
        self._answer_pause(time.monotonic() + ARRIVAL_SECONDS)

    def take(self, renewed: Renewed) -> None:
        self._is_renewing, self._paused_until, self._error = False, 0, renewed.error
        if renewed.error:
            self._patience = MAX_OUTAGE_SECONDS if renewed.may_pass else 0
        else:
            self._patience = MAX_WAIT_SECONDS
            self.number, self._missed_since = self.number + 1, None
            self._expires = math.inf if renewed.seconds is None else time.time() + renewed.seconds
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return time.time() < self._expires and self._paused_until <= time.monotonic()

    async def until_ready(self) -> None:
        """Raises UpstreamFailure if it has expired, and no other comes."""
        while not self.is_ready:
            now = time.monotonic()
            if time.time() < self._expires:
                await self._change(self._paused_until - now)
                continue
            if self._missed_since is None:
                self._missed_since = now
                if not self._error:
                    self._want()
            if (left := self._missed_since + self._patience - now) <= 0:
                cause = self._error or "Egress has not renewed it, and may be suspended."
                raise UpstreamFailure(f"the token of {self.name} has expired. {cause}")
            await self._change(left)

    def suspect(self) -> None:
        """An origin has refused it."""
        if not self._is_renewing and self.quiet_until <= time.monotonic():
            self.quiet_until = time.monotonic() + QUIET_SECONDS
            self._want()

    async def until_renewed(self) -> None:
        if self._is_renewing:
            await self._change(MAX_WAIT_SECONDS)

    def _want(self) -> None:
        self._is_renewing = True
        self._notify(Wanted(self.name, self.number))

    def _answer_pause(self, deadline: float) -> None:
        now = time.monotonic()
        if now < deadline and any(now < left + ARRIVAL_SECONDS for left in self.leaving.values()):
            asyncio.get_running_loop().call_later(_POLL_SECONDS, self._answer_pause, deadline)
        else:
            self._notify(Paused(self.name))

    async def _change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)


class TokenUse:
    """One request that leaves with renewed tokens in it."""

    def __init__(self, tokens: Iterable[_Token], is_repeat: bool) -> None:
        self._numbers = {token: token.number for token in tokens}
        self._is_repeat = is_repeat
        self.in_bodies = any(token.in_bodies for token in self._numbers)
        """Then the body may hold the old token in the place of its dummy, and is not sent again."""
        for token in self._numbers:
            token.leaving[self] = time.monotonic()

    def end(self) -> None:
        for token in self._numbers:
            token.leaving.pop(self, None)

    async def answered(
        self, request: Request, response: Response, is_kept: Callable[[], bool]
    ) -> None:
        """Raises TokenRejected if the request is to be sent again.

        A 401 that passes waits for the renewal too, so that the client's own retry succeeds.
        """
        self.end()
        for token, number in self._numbers.items():
            if self._is_repeat:
                token.quiet_until = token.quiet_until if response.status == 401 else 0
            elif response.status == 401:
                if token.number == number:
                    token.suspect()
                    await token.until_renewed()
                is_repeatable = is_kept() and not self.in_bodies
                if token.number != number and is_repeatable and _had_no_effect(request, response):
                    raise TokenRejected(token.name)


def _had_no_effect(request: Request, refusal: Response) -> bool:
    """A server may carry out a write, and then pass on the 401 of a service behind it."""
    return _ONLY_READ.issuperset(methods_and_paths(request)[0]) or any(
        name.lower() == b"www-authenticate" and _INVALID_TOKEN.search(value)
        for name, value in refusal.headers
    )


class Renewals:
    def __init__(self, bindings: Iterable[Binding], notify: Callable[[Notice], None]) -> None:
        self._tokens = {each.name: _Token(each, notify) for each in bindings if each.token_url}

    def pause(self, name: str) -> None:
        self._tokens[name].pause()

    def take(self, renewed: Renewed) -> None:
        """Once its secrets are in the vault."""
        self._tokens[renewed.name].take(renewed)

    async def had_to_wait(self, names: Iterable[str]) -> bool:
        """If so, what was swapped in before is out of date. Raises UpstreamFailure."""
        unready = [token for token in self._of(names) if not token.is_ready]
        for token in unready:
            await token.until_ready()
        return bool(unready)

    def use(self, names: Iterable[str], is_repeat: bool) -> TokenUse | None:
        return TokenUse(tokens, is_repeat) if (tokens := self._of(names)) else None

    def _of(self, names: Iterable[str]) -> list[_Token]:
        return [self._tokens[name] for name in names if name in self._tokens]
