"""Settings for clients that read no variable, at the places where each of them looks.

They are above all the run's CA, for `env -i curl`, for a build that clears its variables, and for
Chromium.
"""

import base64
import binascii
import hashlib
import json
import posixpath
import re
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec import Struct

from egress.errors import EgressError
from egress.launch.prepare import SYSTEM_BUNDLES
from egress.sandbox import nss
from egress.sandbox.accounts import Account
from egress.sandbox.image_contents import FileEntry, ImageContents

BUNDLES = (*SYSTEM_BUNDLES, "/opt/conda/ssl/cacert.pem")
CERTIFICATES = "/etc/ssl/certs"
DEBIAN_ANCHORS = "/usr/local/share/ca-certificates"
RED_HAT_ANCHORS = "/etc/pki/ca-trust/source/anchors"
BROWSERS = ("chromium", "opt/chrome", "opt/chrome_for_testing")
BROWSER_POLICIES = tuple(f"/etc/{browser}/policies/managed/egress.json" for browser in BROWSERS)
CODEX_SETTINGS = "/etc/codex/config.toml"
CODEX_DEFAULTS = b"""\
# Codex's own sandbox needs user namespaces, which Egress's withholds.
sandbox_mode = "danger-full-access"
"""
NSS_FOLDERS = (".pki", ".local/share/pki")
NSS_DATABASE = ".pki/nssdb/cert9.db"
_CERTIFICATE = re.compile(rb"\n?-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----\n?")


class TrustStores(Struct, frozen=True):
    """What an image has where clients look for certificates and settings. Links are resolved."""

    bundles: dict[str, bytes]
    certificates: str
    anchors: str
    has_codex_settings: bool
    has_nss_database: bool
    nss_database: bytes = b""
    """Read only from a named sandbox's own image, where an earlier start may have put it."""


def trust_stores(image: ImageContents, account: Account, *, resumed: bool = False) -> TrustStores:
    def content(path: str) -> bytes:
        try:
            return image.read(path).get(path, b"")
        except EgressError:
            if resumed:  # Whatever a workload has put there must not keep it from starting again.
                return b""
            raise

    def read() -> TrustStores:
        database = content(f"{account.home}/{NSS_DATABASE}") if resumed else b""
        certificates = image.resolve(CERTIFICATES) or CERTIFICATES
        found = filter(None, dict.fromkeys(map(image.resolve, BUNDLES)))
        bundles = {path: text for path in found if (text := content(path))}
        return TrustStores(
            bundles=bundles or {f"{certificates}/ca-certificates.crt": b""},
            certificates=certificates,
            anchors=image.resolve(RED_HAT_ANCHORS) or DEBIAN_ANCHORS,
            has_codex_settings=image.has(CODEX_SETTINGS),
            nss_database=database,
            has_nss_database=bool(database)
            or any(image.has(f"{account.home}/{folder}") for folder in NSS_FOLDERS),
        )

    return image.remembered("surveys", account.home, TrustStores, read)


def additions(image: TrustStores, ca_pem: str) -> dict[str, FileEntry]:
    """New files, which no program of the image's has a reason to rewrite."""
    ca = x509.load_pem_x509_certificate(ca_pem.encode())
    policy = {"CACertificates": [base64.b64encode(ca.public_bytes(Encoding.DER)).decode()]}
    files = {f"{image.certificates}/{_subject_hash(ca)}.0": ca_pem.encode()}
    files |= dict.fromkeys(BROWSER_POLICIES, json.dumps(policy).encode())
    if not image.has_codex_settings:
        files[CODEX_SETTINGS] = CODEX_DEFAULTS
    return {path: FileEntry(content, 0o644) for path, content in files.items()}


def bundles(image: TrustStores, ca_pem: str) -> dict[str, FileEntry]:
    """The image's own with the CA, and the file that keeps it there when they are made anew."""
    files = {path: with_ca(text, ca_pem) for path, text in image.bundles.items()}
    files[f"{image.anchors}/egress.crt"] = ca_pem.encode()
    return {path: FileEntry(content, 0o644) for path, content in files.items()}


def with_ca(bundle: bytes, ca_pem: str) -> bytes:
    return b"\n".join([without_ca(bundle, ca_pem), ca_pem.encode()])


def without_ca(bundle: bytes, ca_pem: str) -> bytes:
    """Nor any CA of the same name, as those of a named sandbox's earlier starts have."""
    name = x509.load_pem_x509_certificate(ca_pem.encode()).subject.public_bytes()

    def unless_named(certificate: re.Match[bytes]) -> bytes:
        with suppress(binascii.Error):
            if name in base64.b64decode(certificate[1]):
                followed = certificate.end() < len(bundle)
                return b"\n" if followed and certificate[0].startswith(b"\n") else b""
        return certificate[0]

    return _CERTIFICATE.sub(unless_named, bundle)


def home_files(image: TrustStores, ca_pem: str, account: Account) -> dict[str, FileEntry]:
    """For the builds of Chromium that read no policy, such as Playwright's headless shell."""
    ca = x509.load_pem_x509_certificate(ca_pem.encode())
    owner, path = (account.uid, account.gid), f"{account.home}/{NSS_DATABASE}"
    if image.has_nss_database:
        renewed = image.nss_database and nss.renewed(image.nss_database, ca)
        return {path: FileEntry(renewed, 0o600, *owner)} if renewed else {}
    folder = posixpath.dirname(path)
    return {
        posixpath.dirname(folder): FileEntry(None, 0o700, *owner),
        folder: FileEntry(None, 0o700, *owner),
        path: FileEntry(nss.database(ca), 0o600, *owner),
    }


def _subject_hash(ca: x509.Certificate) -> str:
    """The name under which OpenSSL looks for it in a folder. Our subject is one short name."""
    lowered = x509.Name(x509.NameAttribute(a.oid, str(a.value).lower()) for a in ca.subject)
    digest = hashlib.sha1(lowered.public_bytes()[2:], usedforsecurity=False).digest()
    return digest[3::-1].hex()
