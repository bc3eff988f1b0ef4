"""An NSS certificate database (cert9.db) that trusts one CA. Every build of Chromium reads one.

No library writes it but NSS itself, which neither the host nor the image need have. It is a
SQLite table of PKCS #11 objects, with a column for each attribute.
"""

import sqlite3
from contextlib import closing, suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

_CLASS, _TOKEN, _PRIVATE, _LABEL, _VALUE = 0x0, 0x1, 0x2, 0x3, 0x11
_CERTIFICATE_TYPE, _ISSUER, _SERIAL_NUMBER, _SUBJECT, _ID = 0x80, 0x81, 0x82, 0x101, 0x102
_SERVER_AUTH, _CLIENT_AUTH, _CODE_SIGNING, _EMAIL = range(0xCE536358, 0xCE53635C)
_STEP_UP, _SHA1, _MD5 = 0xCE536360, 0xCE5363B4, 0xCE5363B5
_CERTIFICATE, _TRUST, _X509 = 1, 0xCE534353, 0
_TRUSTED_CA, _MUST_VERIFY = 0xCE534352, 0xCE534353

# A query fails if it names a column that is missing, so these cover all that NSS knows.
_COLUMNS = (
    *range(0x13),
    *range(0x80, 0x91),
    *range(0x100, 0x135),
    *range(0x160, 0x173),
    *(0x180, 0x181, 0x200, 0x201, 0x202, 0x210, 0x300, 0x301, 0x302),
    *(*range(0x400, 0x407), 0x480, 0x481, 0x482, *range(0x500, 0x504)),
    *(0x40000211, 0x40000212, 0x40000213, 0x80000001, 0xD5A0DB00),
    *range(0xCE534351, 0xCE534379),
    *range(0xCE536351, 0xCE536361),
    *(_SHA1, _MD5),
)
_OURS = b"Egress"
_MOST_STEPS = 10**6
"""Of SQLite's machine, in a database that a workload may have written."""


def database(ca: x509.Certificate) -> bytes:
    names = ", ".join(f"a{n:x}" for n in _COLUMNS)
    with closing(sqlite3.connect(":memory:", autocommit=True)) as db:
        db.execute(f"CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT, {names})")
        _insert(db, ca, 1)
        return db.serialize()


def renewed(content: bytes, ca: x509.Certificate) -> bytes | None:
    """With `ca` in the place of an earlier one of ours. None if it has none, or is damaged."""
    with closing(sqlite3.connect(":memory:", autocommit=True)) as db:
        db.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)
        db.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
        db.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
        db.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_VIEW, False)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2**20)
        db.set_progress_handler(lambda: True, _MOST_STEPS)
        with suppress(sqlite3.Error, UnicodeError, TypeError, OverflowError):
            db.deserialize(content)
            if db.execute(f"DELETE FROM nssPublic WHERE a{_LABEL:x} = ?", (_OURS,)).rowcount:
                (last,) = db.execute("SELECT max(id) FROM nssPublic").fetchone()
                _insert(db, ca, (last or 0) + 1)
                return db.serialize()
    return None


def _insert(db: sqlite3.Connection, ca: x509.Certificate, first_id: int) -> None:
    size = ca.serial_number.bit_length() // 8 + 1
    shared = {
        _TOKEN: b"\1",
        _PRIVATE: b"\0",
        _LABEL: _OURS,
        _ISSUER: ca.issuer.public_bytes(),
        _SERIAL_NUMBER: bytes([2, size]) + ca.serial_number.to_bytes(size),
    }
    certificate = {
        _CLASS: _CERTIFICATE.to_bytes(4),
        _CERTIFICATE_TYPE: _X509.to_bytes(4),
        _SUBJECT: ca.subject.public_bytes(),
        _ID: x509.SubjectKeyIdentifier.from_public_key(ca.public_key()).digest,
        _VALUE: ca.public_bytes(serialization.Encoding.DER),
    }
    trust = {
        _CLASS: _TRUST.to_bytes(4),
        _SERVER_AUTH: _TRUSTED_CA.to_bytes(4),
        **dict.fromkeys((_CLIENT_AUTH, _CODE_SIGNING, _EMAIL), _MUST_VERIFY.to_bytes(4)),
        _STEP_UP: b"\0",
        _SHA1: ca.fingerprint(hashes.SHA1()),
        _MD5: ca.fingerprint(hashes.MD5()),
    }
    for number, own in enumerate((certificate, trust), first_id):
        values = shared | own
        names, marks = ", ".join(f"a{n:x}" for n in values), ", ?" * len(values)
        insert = f"INSERT INTO nssPublic (id, {names}) VALUES (?{marks})"
        db.execute(insert, (number, *values.values()))
