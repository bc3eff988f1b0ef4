"""The user's signing key, and the key of one run that it vouches for."""

import base64
import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from egress.audit.folder import runs_directory, user_directory
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.records import RunKey
from egress.text_files import decode_text, read_bytes

PRIVATE_KEY_NAME = "signing-key.pem"
_MAX_FILE_BYTES = 2**20
_PEM_BEGINS = "-----BEGIN"


def key_directory() -> Path:
    return user_directory("XDG_CONFIG_HOME", ".config")


def run_key(run: str) -> tuple[Secret, dict[str, str]]:
    """A new private key, and the `key` field of the run's `start` record."""
    user, own = user_key(), Ed25519PrivateKey.generate()
    public = _text(_der(own.public_key()))
    return Secret(own.private_bytes_raw()), {
        "algorithm": "ed25519",
        "public": public,
        "signer": fingerprint(user.public_key()),
        "voucher": sign(user, _statement(run, public)),
    }


def is_vouched(run: str, field: RunKey, trusted: Ed25519PublicKey) -> bool:
    """Whether `trusted` vouched for the run's key in a `key` field."""
    return is_signed(trusted, field["voucher"], _statement(run, field["public"]))


def claimed_key(field: RunKey) -> Ed25519PublicKey | None:
    """The run's key in a `key` field, whoever put it there."""
    try:
        key = serialization.load_der_public_key(base64.b64decode(field["public"]))
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, Ed25519PublicKey) else None


def user_key() -> Ed25519PrivateKey:
    """Made on first use."""
    path = key_directory() / PRIVATE_KEY_NAME
    try:
        if not path.exists():
            _create(path)
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise EgressError(
            f"Cannot keep the signing key in {path}: {error.strerror}. "
            "Set XDG_CONFIG_HOME to a folder that you can write to. If all of your home folder "
            f"is read-only, set XDG_STATE_HOME too, for {runs_directory().parent}."
        ) from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise EgressError(
            f"{path} is not an unencrypted Ed25519 key. Restore it, or move it away to get a new "
            "one (earlier runs then need the old public key)."
        )
    return key


def keys_in(path: Path) -> list[Ed25519PublicKey]:
    try:
        data = read_bytes(path, _MAX_FILE_BYTES)
    except ValueError as error:
        raise EgressError(f"Cannot read the key {path}: {error}.") from None
    # A key travels by mail and chat, and `egress key > file` in PowerShell writes UTF-16.
    lines = decode_text(data, str(path), only_ascii_matters=True).splitlines()
    text = "\n".join(map(str.strip, lines))
    blocks = text.split(_PEM_BEGINS)[1:] or [""]
    keys = []
    for number, block in enumerate(blocks, 1):
        try:
            key = serialization.load_pem_public_key((_PEM_BEGINS + block).encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            which = f"Key {number} in {path}" if len(blocks) > 1 else path
            raise EgressError(
                f"{which} is not an Ed25519 public key in PEM form. "
                "Whoever made the run gets it with `egress key > egress.pub`."
            )
        keys.append(key)
    return keys


def public_pem(key: Ed25519PublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def fingerprint(key: Ed25519PublicKey) -> str:
    return "sha256:" + hashlib.sha256(_der(key)).hexdigest()


def sign(key: Ed25519PrivateKey, message: bytes) -> str:
    return _text(key.sign(message))


def is_signed(key: Ed25519PublicKey, signature: str, message: bytes) -> bool:
    try:
        raw = base64.b64decode(signature)
        key.verify(raw, message)
    except (ValueError, InvalidSignature):
        return False
    # Base64 has spare bits, in which a changed byte would otherwise go unnoticed.
    return _text(raw) == signature


def _statement(run: str, public: str) -> bytes:
    return f"egress run key v1 {run} {public}".encode(errors="replace")


def _der(key: Ed25519PublicKey) -> bytes:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.DER, form)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _create(path: Path) -> None:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(pem)
        draft.flush()
        os.fsync(draft.fileno())
        # A link appears whole and replaces nothing, so first runs that race share one key.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
