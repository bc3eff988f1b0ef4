"""Encrypts the gateway's output where others can read it, as in a pod's log.

Each line is encrypted by itself, with its number as the nonce. So a line that was changed, left
out, repeated or moved fails to decrypt.
"""

import base64
import itertools
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from egress.credentials.secret import Secret

_KEY_BYTES = 32
_NONCE_BYTES = 12


class Altered(Exception):
    """This is not the next line that the gateway wrote."""


def new_output_key() -> Secret:
    """For one Launch only, since every gateway numbers its lines from 0."""
    return Secret(os.urandom(_KEY_BYTES))


class LineCipher:
    """One end of the pipe: it either encrypts every line in turn, or decrypts them."""

    def __init__(self, key: Secret) -> None:
        self._cipher = ChaCha20Poly1305(key.reveal())
        self._nonces = (number.to_bytes(_NONCE_BYTES) for number in itertools.count())

    def encrypt(self, line: bytes) -> bytes:
        return base64.b64encode(self._cipher.encrypt(next(self._nonces), line, None)) + b"\n"

    def decrypt(self, line: bytes) -> bytes:
        try:
            encrypted = base64.b64decode(line.removesuffix(b"\n"), validate=True)
            return self._cipher.decrypt(next(self._nonces), encrypted, None)
        except (ValueError, InvalidTag):
            raise Altered from None
