"""Gathers what a run's scanner looks for."""

from collections.abc import Mapping

from egress.credentials.dummies import encoded_login, public_prefix
from egress.credentials.secret import Secret
from egress.credentials.strength import is_plain_word, is_weak, looks_random, share_of_words
from egress.credentials.vault import Vault
from egress.leaks.hit import LONG_PIECE
from egress.leaks.matching.folding import fold
from egress.leaks.matching.known import SHORTEST, Known, KnownValues
from egress.leaks.protected.documents import Documents
from egress.leaks.protected.entries import PART, read_protected


class Targets:
    """The dummies, the real credentials and the protected data, indexed for the scanner."""

    def __init__(self, vault: Vault, protected: Mapping[str, Secret]) -> None:
        self._vault = vault
        entries = {name: read_protected(name, each.reveal()) for name, each in protected.items()}
        self._values = [value for entry in entries.values() for value in entry.values]
        # A file's lines and passages are partial matches, so no real credential may be in them.
        for real in (value for _, value in self._real() if not is_weak(value)):
            for entry in entries.values():
                entry.document = entry.document.replace(real, b"\n" * len(real))
        self.documents = Documents((n.partition(PART)[0], each) for n, each in entries.items())

    def known(self) -> KnownValues:
        """Real credentials come last, so a refresh does not renumber the values with pieces."""
        real = self._real()
        values = [Known("dummy", *each, in_pieces=True) for each in self._vault.dummies.items()]
        for name, value in self._values:
            shared = any(_share_a_secret(value, secret) for _, secret in real)
            values.append(Known("protected", name, value, _has_pieces(value) and not shared))
        # A piece of a JWT's dummy is a claim, such as an account's id, which clients do send.
        values += [Known("dummy", *each, in_pieces=False) for each in self._vault.minted.dummies()]
        return KnownValues([*values, *(Known("credential", *each, False) for each in real)])

    def _real(self) -> list[tuple[str, bytes]]:
        found = []
        for name, secret in self._vault.secrets():
            value = secret.reveal()
            found += [(name, each) for each in (value, encoded_login(value)) if each]
        return [each for each in found if len(each[1]) >= SHORTEST and not is_plain_word(each[1])]


def _has_pieces(value: bytes) -> bool:
    """Whether no piece of it is what honest traffic would hold: a URL's host, or a few words."""
    if b"://" in value or (b" " in value and share_of_words(value) >= 1 / 2):
        return False
    return looks_random(value[public_prefix(value) :])


def _share_a_secret(value: bytes, real: bytes) -> bool:
    value, real = fold(value), fold(real[public_prefix(real) :])
    starts = range(max(1, len(real) - LONG_PIECE + 1))
    return any(real[at : at + LONG_PIECE] in value for at in starts)
