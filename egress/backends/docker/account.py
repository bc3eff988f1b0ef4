"""Who the workload runs as: never root unless asked, and someone whose files are the user's."""

import os
from pathlib import Path

from msgspec import Struct

from egress.backends.docker.files import ImageContent
from egress.errors import EgressError
from egress.in_container.tripwire.program import OWN_UID
from egress.policy.model import SandboxSettings

STAND_IN = 61000
"""The workload's id when the user is root. No account has it, so what it owns is the run's."""
HOME = "/home/egress"
ROOT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID")
"""What apt and dpkg need under `--user root`. None of them reaches the network."""


class Account(Struct, frozen=True):
    uid: int
    gid: int
    name: str
    home: str
    passwd: str | None = None
    """A new /etc/passwd, if the image's does not know the user: ssh, Java and Node look there."""

    @property
    def ids(self) -> str:
        return f"{self.uid}:{self.gid}"

    @property
    def env(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}


def choose_account(settings: SandboxSettings, content: ImageContent) -> Account:
    if settings.user:
        account = _look_up(settings.user, content)
    elif owner := _owner_of_files(settings):
        account = _look_up(owner, content)
    else:
        account = _look_up(content.config.get("User") or _the_user(), content)
        if account.uid == 0:
            account = _look_up(_the_user(), content)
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


def _look_up(user: str, content: ImageContent) -> Account:
    return content.remembered("accounts", user, Account, lambda: _read_account(user, content))


def _read_account(user: str, content: ImageContent) -> Account:
    who, _, group = user.strip().partition(":")
    passwd = _text(content, "/etc/passwd")
    row = _row(passwd, who, fields=7)
    if row is None and not _is_id(who):
        raise EgressError(f"the image has no user {who!r}. Give --user one that it has, or an id.")
    uid = int(row[2] if row else who)
    if not group or _is_id(group):
        gid = int(group or (row[3] if row and _is_id(row[3]) else uid))
    elif named := _row(_text(content, "/etc/group"), group, fields=3):
        gid = int(named[2])
    else:
        raise EgressError(f"the image has no group {group!r}. Give one that it has, or an id.")
    if row is None:
        name = "root" if uid == 0 else "egress"
        line = f"{name}:x:{uid}:{gid}::{HOME}:/bin/sh"
        return Account(uid, gid, name, HOME, "\n".join([*passwd.splitlines(), line, ""]))
    # A system account's home, such as / or /var/www, is seldom its own to write in.
    has_home = (uid == 0 or row[5].startswith("/home/")) and content.has(row[5] or "/root")
    return Account(uid, gid, row[0], (row[5] or "/root") if has_home else HOME)


def _text(content: ImageContent, path: str) -> str:
    return content.read(path).get(path, b"").decode(errors="replace")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) < 2**31


def _row(table: str, key: str, fields: int) -> list[str] | None:
    rows = (line.split(":") for line in table.splitlines())
    sound = (row for row in rows if len(row) >= fields and _is_id(row[2]))
    return next((row for row in sound if row[2 if _is_id(key) else 0] == key), None)
