"""A credential with no `kind`: one value, which is read again if it has a `ttl`."""

import threading
from collections.abc import Mapping

from egress.credentials.secret import Secret
from egress.launch.kinds.provider import RENEW_AT, Moment, Provider, Secrets
from egress.launch.sources import read_again


class PlainProvider(Provider):
    def start(self, secrets: Mapping[str, Secret], trusted_pem: str) -> Secrets:
        self._first = secrets[self.binding.name]
        self._set_due()
        return {}

    def renew(self, stop: threading.Event) -> Secrets:
        binding = self.binding
        secret = read_again(binding.origin, binding.name, self._first, stop)
        self._set_due()
        return {binding.name: secret}

    def _set_due(self) -> None:
        if ttl := self.binding.ttl:
            self.due = Moment.after(ttl * RENEW_AT)
