"""Who the workload runs as: never root unless asked, and someone whose files are the user's."""

import os
from pathlib import Path

from egress.backends.docker.files import ImageContent
from egress.errors import EgressError
from egress.in_container.tripwire.program import OWN_UID
from egress.policy.model import SandboxSettings
from egress.sandbox.accounts import STAND_IN, Account, look_up

ROOT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID")
"""What apt and dpkg need under `--user root`. None of them reaches the network."""


def choose_account(settings: SandboxSettings, content: ImageContent) -> Account:
    if settings.user:
        account = look_up(settings.user, content)
    elif owner := _owner_of_files(settings):
        account = look_up(owner, content)
    else:
        account = look_up(content.config.get("User") or _the_user(), content)
        if account.uid == 0:
            account = look_up(_the_user(), content)
    if account.uid == OWN_UID:
        raise EgressError(f"the user id {OWN_UID} is the tripwire's. Give --user another.")
    return account


def _the_user() -> str:
    return f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{STAND_IN}:{STAND_IN}"


def _owner_of_files(settings: SandboxSettings) -> str | None:
    """Mounts overrule the image's user, who could not read or write the user's files."""
    writable = [Path(mount.source).stat() for mount in settings.mounts if mount.writable]
    if os.getuid():
        return _the_user() if settings.mounts or settings.workspace else None
    # Under sudo, the files are their owner's and not root's.
    theirs = (f"{found.st_uid}:{found.st_gid}" for found in writable if found.st_uid)
    return next(theirs, _the_user()) if writable else None
