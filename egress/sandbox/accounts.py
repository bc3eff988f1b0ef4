"""A user as an image's account files have it, or as they must be changed to."""

from msgspec import Struct

from egress.errors import EgressError
from egress.sandbox.image_contents import ImageContents

STAND_IN = 61000
"""The workload's id when the user is root. No account has it, so what it owns is the run's."""
HOME = "/home/egress"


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


def look_up(user: str, content: ImageContents) -> Account:
    return content.remembered("accounts", user, Account, lambda: _read_account(user, content))


def _read_account(user: str, content: ImageContents) -> Account:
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


def _text(content: ImageContents, path: str) -> str:
    return content.read(path).get(path, b"").decode(errors="replace")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) < 2**31


def _row(table: str, key: str, fields: int) -> list[str] | None:
    rows = (line.split(":") for line in table.splitlines())
    sound = (row for row in rows if len(row) >= fields and _is_id(row[2]))
    return next((row for row in sound if row[2 if _is_id(key) else 0] == key), None)
