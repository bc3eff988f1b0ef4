"""Keeps a refresh token's successors on the host, for the next run and for runs side by side.

A server that rotates refresh tokens takes each one once, and may end the access token along with
it. So runs that begin with the same one take turns at the server, and share what it gives.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from msgspec import DecodeError, Struct

from egress.audit.folder import tokens_directory
from egress.credentials.secret import Secret
from egress.gateway.messages import decode, encode
from egress.launch.kinds.tokens.answers import TokenError
from egress.launch.kinds.tokens.token import Token
from egress.notices import say

TURN_SECONDS = 60
"""Longer than another run's requests can take."""
OTHERS_SECONDS = 1
_POLL_SECONDS = 0.01


class Kept(Struct, frozen=True):
    refresh_token: Secret
    tokens: dict[str, Token] = {}
    """By the digest of what was asked for."""


class TokenStore:
    """One file for each refresh token that a user has given, named by its digest."""

    def __init__(self, server: str, client: str, first: Secret, asked: str) -> None:
        self._first = first
        self._asked = _digest(asked.encode())
        name = _digest(f"{server} {client} ".encode() + first.reveal())
        self._path = tokens_directory() / f"{name}.json"
        self._in_use: BinaryIO | None = None
        """Locked by every run that may send the access token."""
        self._unsaved: Kept | None = None

    @contextmanager
    def turn(self) -> Iterator[tuple[Secret, Token | None]]:
        """Gives the latest refresh token and access token. No other run renews meanwhile."""
        self.close()
        with self._open(".lock") as lock:
            if not _lock(lock, fcntl.LOCK_EX, TURN_SECONDS):
                raise TokenError("another run is renewing it, and may be suspended")
            self._in_use = self._open(f".{self._asked}.lock")
            try:
                self._kept = self._unsaved or self._read()
                yield self._kept.refresh_token, self._kept.tokens.get(self._asked)
            finally:
                fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def before_renewing(self, is_due: bool) -> None:
        """Makes sure that the next refresh token can be kept, before this one is spent."""
        assert self._in_use
        try:
            self._write(self._kept)
        except OSError as error:
            if not self._unsaved:
                raise self._cannot_keep(error) from None
        if is_due:  # Then it is for the other runs too, and they are about to hold their requests.
            _lock(self._in_use, fcntl.LOCK_EX, OTHERS_SECONDS)

    def keep(self, refresh_token: Secret, token: Token | None) -> None:
        tokens = {
            key: each for key, each in self._kept.tokens.items() if each.renew_at > time.time()
        }
        kept = Kept(refresh_token, tokens | ({self._asked: token} if token else {}))
        try:
            self._write(kept)
        except OSError as error:
            self._unsaved = kept
            say(f"{self._cannot_keep(error)}. This run goes on, but the next may need a new one.")

    def close(self) -> None:
        if self._in_use:
            self._in_use.close()

    def _read(self) -> Kept:
        try:
            kept: Kept = decode(self._path.read_bytes(), Kept)
        except FileNotFoundError:
            return Kept(self._first)
        except OSError as error:
            raise self._cannot_keep(error) from None
        except (DecodeError, ValueError):
            raise TokenError(
                f"{self._path} is damaged. Remove it. If the refresh token is then refused, "
                "get a new one"
            ) from None
        return kept

    def _write(self, kept: Kept) -> None:
        partial = self._path.with_suffix(".partial")
        with open(partial, "wb", opener=_privately) as file:
            file.write(encode(kept))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)
        self._unsaved = None

    def _open(self, suffix: str) -> BinaryIO:
        try:
            self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            return open(self._path.with_suffix(suffix), "ab", opener=_privately)
        except OSError as error:
            raise self._cannot_keep(error) from None

    def _cannot_keep(self, error: OSError) -> TokenError:
        return TokenError(
            f"the next refresh token cannot be kept in {self._path.parent}: {error.strerror}. "
            "Mend that, or set XDG_STATE_HOME to a folder that you can write to"
        )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _lock(file: BinaryIO, how: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, how | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
        else:
            return True
    return False
