"""What a kind of credential adds to an entry of `credentials`."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from egress.policy.inline_yaml import Value
from egress.policy.model import Binding, Policy
from egress.policyfile.shapes import Setting, Shape


class CredentialKind(Struct, frozen=True, kw_only=True):
    keys: Mapping[str, tuple[Shape, str]]
    """Its own keys, each with its shape and description."""
    build: Callable[[Binding, Setting], Binding]
    """From what the common keys gave, and the entry. Raises EgressError."""
    dump: Callable[[Binding], Mapping[str, Value | None]]
    """Its keys for a run's policy.yaml. None takes a common key out."""
    complete: Callable[[Binding, Policy], Binding] = lambda binding, _: binding
    """Adds what follows from the rest of the policy. Raises EgressError."""
