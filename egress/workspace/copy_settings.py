"""What a copy was filtered with, for `sync`. A resume reads this, and not the copy."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.policy.model import Binding, Limits, Origin, Policy, SandboxSettings
from egress.workspace.changes import Store

FINGERPRINT_ROUNDS = 10_000
"""A few milliseconds for each credential at every start, and as long for each guess at one."""


class CopySettings(Struct, frozen=True, kw_only=True):
    """As of the latest start. `sync` filters with the same."""

    source: str
    owner: tuple[int, int]
    size: int = 0
    """What the copy took up when it was made, in bytes."""
    disk: int
    ignored: Literal["keep", "skip"]
    keep: tuple[str, ...]
    hide: tuple[str, ...]
    policy_files: tuple[str, ...]
    origins: dict[str, Origin]
    """Where each credential is read from."""
    with_kinds: tuple[Binding, ...] = ()
    """The credentials that take more than their origin to read."""
    logins: dict[str, str]
    """For each credential that was found in a package client's settings, the ecosystem."""
    salt: str
    searched: dict[str, str]
    """The fingerprint of each credential that the copy is known not to hold."""

    def policy(self) -> Policy:
        """As much of one as filtering needs."""
        plain = {name: Binding(name=name, origin=at) for name, at in self.origins.items()}
        return Policy(
            files=self.policy_files,
            credentials=tuple((plain | {each.name: each for each in self.with_kinds}).values()),
            sandbox=SandboxSettings(
                ignored=self.ignored, keep=self.keep, hide=self.hide, limits=Limits(disk=self.disk)
            ),
        )


def settings_for(
    source: str,
    owner: tuple[int, int],
    policy: Policy,
    secrets: Mapping[str, Secret],
    earlier: CopySettings | None = None,
) -> CopySettings:
    salt, sandbox = earlier.salt if earlier else os.urandom(16).hex(), policy.sandbox
    return CopySettings(
        source=source,
        owner=owner,
        size=earlier.size if earlier else 0,
        disk=sandbox.limits.disk,
        ignored=sandbox.ignored,
        keep=sandbox.keep,
        hide=sandbox.hide,
        policy_files=policy_files(policy),
        origins={binding.name: binding.origin for binding in policy.credentials},
        with_kinds=tuple(binding for binding in policy.credentials if binding.kind),
        logins={
            each.credential: each.ecosystem
            for each in policy.registries
            if each.credential and each.credential.startswith(f"EGRESS_{each.ecosystem.upper()}_")
        },
        salt=salt,
        searched=fingerprints(secrets, salt),
    )


def policy_files(policy: Policy) -> tuple[str, ...]:
    lockfiles = (name for each in policy.registries for name in each.lockfiles)
    return tuple(filter(None, (*policy.files, *lockfiles)))


def fingerprints(secrets: Mapping[str, Secret], salt: str) -> dict[str, str]:
    return {
        name: hashlib.pbkdf2_hmac("sha256", each.reveal(), salt.encode(), FINGERPRINT_ROUNDS).hex()
        for name, each in secrets.items()
    }


def read_settings(store: Store) -> CopySettings:
    try:
        return msgspec.convert(json.loads(store.settings.read_bytes()), CopySettings)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise EgressError(
            f"{store.settings} is unreadable ({error}). Restore it from a copy. "
            f"The sandbox's files are in {store.copy}."
        ) from None
