"""The CA at the places where clients look that read no variable."""

import ssl
from pathlib import Path

import pytest
from cryptography import x509

from egress.addons.engine.authority import Authority
from egress.backends.docker.files import FileEntry, outside
from egress.backends.docker.system_files import CODEX_SETTINGS, TrustStores, additions, bundles
from egress.sandbox import nss
from tests.support.cli import execute

IMAGE = TrustStores({"/certs/all.pem": b"its own"}, "/certs", "/anchors", True, False)


@pytest.mark.parametrize("trusted", [True, False])
def test_chromium_trusts_what_the_database_holds(ca, origin, tmp_path, trusted):
    pem = Path(ca.path).read_text() if trusted else Authority("other").pem
    (folder := tmp_path / ".pki/nssdb").mkdir(parents=True)
    (folder / "cert9.db").write_bytes(nss.database(x509.load_pem_x509_certificate(pem.encode())))
    only_ours = "--host-resolver-rules=MAP api.test 127.0.0.1, MAP * ~NOTFOUND"
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", only_ours]
    command = ["chromium", *flags, "--dump-dom", origin.url("api.test")]
    # It drops its requests whenever the machine's interfaces change, as when a container starts.
    for _ in range(20):
        said = execute(command, env={"HOME": tmp_path}).stderr
        if "ERR_NETWORK_CHANGED" not in said:
            break
    assert bool(origin.requests) == trusted
    assert ("ERR_CERT_AUTHORITY_INVALID" in said) != trusted


def test_the_ca_has_the_name_that_openssl_looks_for():
    pem = Authority("20260101-120000-AbC123").pem
    name = execute(["openssl", "x509", "-noout", "-subject_hash"], input=pem).stdout.strip()
    assert additions(IMAGE, pem)[f"/certs/{name}.0"].content == pem.encode()


def test_what_the_image_has_is_kept():
    pem = Authority("run").pem
    bundle = bundles(IMAGE, pem)["/certs/all.pem"].content
    assert bundle.startswith(b"its own\n" + ssl.PEM_HEADER.encode())
    assert CODEX_SETTINGS not in additions(IMAGE, pem)


def test_nothing_is_written_into_a_mount():
    entries = dict.fromkeys(
        ("/etc/ssl/certs/a.0", "/etc/ssl2/b", "/etc/passwd"), FileEntry(b"", 0o644)
    )
    assert list(outside(["/etc/ssl/", "/etc/passwd"], entries)) == ["/etc/ssl2/b"]
