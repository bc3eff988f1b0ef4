"""Has the host store a named sandbox's minted tokens. The gateway itself writes none to disk."""

import asyncio
import itertools
from collections.abc import Callable

from egress.credentials.minted.tokens import Tokens
from egress.gateway.messages import Notice, Save, Saved
from egress.policy.decision import Reason, refuse


class TokenSaver:
    def __init__(self, notify: Callable[[Notice], None], *, wanted: bool) -> None:
        self._notify, self._wanted = notify, wanted
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Saved]] = {}

    async def save(self, name: str, tokens: Tokens) -> None:
        """Returns once they are on the host's disk. Raises Refused."""
        if not self._wanted:
            return
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._notify(Save(number, name, tokens))
            if error := (await answer).error:
                message = f"the tokens of {name} cannot be stored on the host: {error}."
                raise refuse(Reason.INTERNAL_ERROR, message)
        finally:
            del self._waiting[number]

    def saved(self, saved: Saved) -> None:
        if (answer := self._waiting.get(saved.number)) and not answer.done():
            answer.set_result(saved)
