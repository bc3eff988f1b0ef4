"""The public keys that runs are checked against, and whose they are."""

import re
import tempfile
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from egress.audit.keys import (
    PRIVATE_KEY_NAME,
    fingerprint,
    key_directory,
    keys_in,
    public_pem,
    user_key,
)
from egress.errors import EgressError

_NAME = re.compile(r"\w[\w .@+'-]{0,63}(?<![ .])")


class TrustedKey(NamedTuple):
    key: Ed25519PublicKey
    name: str | None


Keys = Mapping[str, TrustedKey]
"""By fingerprint."""


def keyring_directory() -> Path:
    """Holds NAME.pub for each person, with one or more keys."""
    return key_directory() / "keyring"


def keyring() -> Keys:
    files = sorted(keyring_directory().glob("[!.]*.pub"))
    return {fingerprint(k): TrustedKey(k, path.stem) for path in files for k in keys_in(path)}


def trusted_keys(paths: Iterable[Path] = ()) -> Keys:
    """Every key in the files. With no file, the keyring and the user's own key.

    A file's name stands for its owner's, if it has one key and the keyring does not name that.
    """
    named, given = keyring(), dict[str, TrustedKey]()
    for path in paths:
        for key in (keys := keys_in(path)):
            unnamed = TrustedKey(key, None if keys[1:] else path.stem)
            given.setdefault(fingerprint(key), named.get(fingerprint(key), unnamed))
    return given or {**_own_key(), **named}


def usual_keys() -> Keys:
    """For commands that can do without: none if they cannot be read."""
    try:
        return trusted_keys()
    except (EgressError, OSError):
        return {}


def trust(name: str, path: Path) -> list[str]:
    """Adds the file's keys to that person's, and gives their fingerprints."""
    name = unicodedata.normalize("NFC", name)
    file, ring = _file_of(name), keyring()
    new = {fingerprint(key): key for key in keys_in(path)}
    for mark, known in ring.items():
        if known.name != name and (mark in new or _folded(known.name) == _folded(name)):
            what = (
                f"This key is {known.name}'s" if mark in new else f"{known.name} is in the keyring"
            )
            raise EgressError(
                f"{what} already. Use that name, or first run `egress key --forget {known.name!r}`."
            )
    keys = {mark: each.key for mark, each in ring.items() if each.name == name} | new
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_text("".join(map(public_pem, keys.values())))
        draft.replace(file)
    return list(new)


def forget(name: str) -> None:
    try:
        _file_of(unicodedata.normalize("NFC", name)).unlink()
    except FileNotFoundError:
        raise EgressError(f"The keyring has no {name!r}. `egress key --list` shows it.") from None


def _file_of(name: str) -> Path:
    if not _NAME.fullmatch(name) or name.endswith((".pub", ".pem")):
        raise EgressError(
            f"{name!r} is not a person's name, such as alice or alice@example.com. "
            "The name comes first: egress key --trust NAME FILE"
        )
    return keyring_directory() / f"{name}.pub"


def _folded(name: str | None) -> str:
    return (name or "").casefold()


def _own_key() -> Keys:
    if not (key_directory() / PRIVATE_KEY_NAME).exists():
        return {}
    key = user_key().public_key()
    return {fingerprint(key): TrustedKey(key, None)}
