"""The file in which a named sandbox's minted tokens last from one start to the next."""

import os
from pathlib import Path

from msgspec import DecodeError, Struct

from egress.credentials.minted.tokens import Tokens
from egress.errors import EgressError
from egress.gateway.messages import decode, encode


class _Stored(Struct, frozen=True):
    tokens: dict[str, Tokens]
    """By credential. One that a start's policy lacks stays for a later start."""
    v: int = 1


class TokenStore:
    """Only the process that has claimed the sandbox's name writes it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.tokens: dict[str, Tokens] = decode(path.read_bytes(), _Stored).tokens
        except FileNotFoundError:
            self.tokens = {}
        except (OSError, DecodeError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise EgressError(
                f"cannot read the sandbox's sign-in, {path}: {why}. Delete it, and sign in again."
            ) from None

    def save(self, name: str, tokens: Tokens) -> None:
        """The file is the old one or the new one, whenever the power fails. Raises OSError."""
        self.tokens = self.tokens | {name: tokens}
        draft = self._path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(encode(_Stored(self.tokens)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
