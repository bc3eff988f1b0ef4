"""The run's certificate authority. Its key is in memory only, unless it is mitmproxy's."""

import ipaddress
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cachetools import TTLCache
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from egress.credentials.secret import Secret
from egress.policy.model import Host

from .limits import MAX_CERTIFICATES

CLOCK_SKEW = timedelta(days=1)
LIFETIME = timedelta(days=365)
"""Of a host's certificate. Some clients refuse one that lasts much longer."""
AUTHORITY_LIFETIME = timedelta(days=20 * 365)
"""A workload cannot be given a new CA while it runs. Its key ends with the run in any case."""


class Authority:
    _key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

    def __init__(self, run: str, given: Secret | None = None, sandbox: str | None = None) -> None:
        """All starts of a named sandbox have one subject, so that each CA replaces the last."""
        if given:
            # mitmproxy has checked the key, and checking an RSA key again is slow.
            key = serialization.load_pem_private_key(
                given.reveal(), None, unsafe_skip_rsa_key_validation=True
            )
            assert isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
            self._key, self._certificate = key, x509.load_pem_x509_certificate(given.reveal())
            self._name = self._certificate.subject
        else:
            self._key = ec.generate_private_key(ec.SECP256R1())
            self._name = _name(
                (f"Egress sandbox {sandbox}" if sandbox else f"Egress run {run}")[:64]
            )
            self._certificate = (
                self._draft(self._name, self._key, authority=True)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .sign(self._key, hashes.SHA256())
            )
        self.pem = self._certificate.public_bytes(serialization.Encoding.PEM).decode()
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: TTLCache[Host, ssl.SSLContext] = TTLCache(
            MAX_CERTIFICATES, LIFETIME.total_seconds() / 2, timer=lambda: _now().timestamp()
        )

    def context_for(self, host: Host) -> ssl.SSLContext:
        """A certificate is made anew long before it runs out."""
        if (context := self._contexts.get(host)) is None:
            context = self._contexts[host] = self._context_for(host)
        return context

    def _context_for(self, host: Host) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["h2", "http/1.1"])
        context.num_tickets = 0
        key = self._leaf_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        with _piped(self._issue(host)) as certificate_path, _piped(key) as key_path:
            context.load_cert_chain(certificate_path, key_path)
        return context

    def _issue(self, host: Host) -> bytes:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for each in self._certificate.extensions:
            if isinstance(each.value, x509.SubjectKeyIdentifier):  # It may be made another way.
                issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(each.value)
        return (
            self._draft(_name("Egress gateway"), self._leaf_key, authority=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, authority: bool
    ) -> x509.CertificateBuilder:
        now = _now()
        # Python 3.13's strict checks want a key usage and key identifiers.
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=authority,
            crl_sign=authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now + (AUTHORITY_LIFETIME if authority else LIFETIME))
            .add_extension(usage, critical=True)
            .add_extension(identifier, critical=False)
        )


def _now() -> datetime:
    return datetime.now(UTC)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    """The ssl module loads keys only by path. A pipe has one, and is on no disk."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
