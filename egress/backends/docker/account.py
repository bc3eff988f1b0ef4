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


def choose_account(
    settings: SandboxSettings, content: ImageContent, *, rootless: bool = False
) -> Account:
    """To a `rootless` engine's containers the user is root, and so gets the stand-in too."""
    is_root = rootless or not os.getuid()
    the_user = f"{STAND_IN}:{STAND_IN}" if is_root else f"{os.getuid()}:{os.getgid()}"
    if settings.user:
        account = look_up(settings.user, content)
    elif owner := _owner_of_files(settings, the_user, rootless):
        account = look_up(owner, content)
    else:
        account = look_up(content.config.get("User") or the_user, content)
        if account.uid == 0:
            account = look_up(the_user, content)
    if account.uid == OWN_UID:
        raise EgressError(f"the user id {OWN_UID} is the tripwire's. Give --user another.")
    return account


def _owner_of_files(settings: SandboxSettings, the_user: str, rootless: bool) -> str | None:
    """Mounts overrule the image's user, who could not read or write the user's files."""
    writable = [Path(mount.source).stat() for mount in settings.mounts if mount.writable]
    if os.getuid() or rootless:
        return the_user if settings.mounts or settings.workspace else None
    # Under sudo, the files are their owner's and not root's.
    theirs = (f"{found.st_uid}:{found.st_gid}" for found in writable if found.st_uid)
    return next(theirs, the_user) if writable else None
