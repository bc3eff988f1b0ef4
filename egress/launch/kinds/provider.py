"""What a kind of credential gives a run: its secrets, the workload's variables, and renewal."""

import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from egress.credentials.dummies import make_dummy, public_prefix
from egress.credentials.secret import Secret
from egress.launch.sources import read_secret
from egress.policy.model import Binding, Policy

Secrets = dict[str, Secret]
"""By the binding's name, or as `NAME.part` where a binding has several."""

RENEW_AT = 0.8
"""The share of its lifetime after which a value is renewed, so that it never runs out."""


class Moment(NamedTuple):
    """A time on two clocks: one stands still while a laptop sleeps, the other can be set back."""

    wall: float
    steady: float

    @staticmethod
    def after(seconds: float) -> "Moment":
        return Moment(time.time() + seconds, time.monotonic() + seconds)

    def seconds_left(self) -> float:
        return min(self.wall - time.time(), self.steady - time.monotonic())


class Provider:
    """The host's side of one binding, for one run. Each method may raise EgressError.

    A run calls `read`, `start`, `dummies` and `variables` in that order, and then `renew`
    whenever `due` has come. `check` calls only `check`, and `sync` only `read`.
    """

    def __init__(self, binding: Binding, policy: Policy) -> None:
        self.binding = binding
        self.policy = policy
        self.due: Moment | None = None
        """When `renew` is to be called next. None: never."""

    def check(self) -> None:
        """Finds what would keep a run from starting. It runs nothing and contacts nothing."""
        if self.binding.origin.kind != "command":
            self.read()

    def read(self) -> Secrets:
        """The secrets that the host has already. It may run a command, but contacts nothing."""
        return {self.binding.name: read_secret(self.binding.origin, self.binding.name)}

    def start(self, secrets: Mapping[str, Secret], trusted_pem: str) -> Secrets:
        """The secrets that a server must be asked for. `secrets` are those of every binding."""
        return {}

    def dummies(self, secrets: Mapping[str, Secret], earlier: Mapping[str, str]) -> dict[str, str]:
        """By the workload's variable. `earlier` are those of a named sandbox's last start."""
        name = self.binding.name
        return {name: lasting_dummy(secrets[name], earlier.get(name))}

    def variables(self) -> dict[str, str]:
        """The workload's variables that are neither secrets nor dummies."""
        return {}

    def renew(self, stop: threading.Event) -> Secrets:
        """The secrets that change, which the gateway takes all at once. It moves `due` on.

        `stop` is set when the run ends. After an error it is called again.
        """
        return {}

    def finish(self) -> None:
        """The run has ended. Returns once nothing that must be kept is still on its way."""


def lasting_dummy(secret: Secret, earlier: str | None) -> str:
    """The earlier one, unless the credential is now of another kind: clients go by the prefix."""
    new = make_dummy(secret)
    if earlier is None or earlier.encode() == secret.reveal():
        return new
    kinds = {dummy[: public_prefix(dummy.encode())] for dummy in (earlier, new)}
    return earlier if len(kinds) == 1 else new
