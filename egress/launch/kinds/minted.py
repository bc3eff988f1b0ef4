"""`kind: minted`: the workload signs in by itself, so the host has no value to give."""

from collections.abc import Mapping

from egress.credentials.secret import Secret
from egress.launch.kinds.provider import Provider, Secrets


class MintedProvider(Provider):
    def read(self) -> Secrets:
        return {}

    def dummies(self, secrets: Mapping[str, Secret], earlier: Mapping[str, str]) -> dict[str, str]:
        return {}
