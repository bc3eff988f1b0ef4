"""The CA at the places where clients look that read no variable."""

import sqlite3
import ssl
from contextlib import closing
from pathlib import Path

import pytest
from cryptography import x509

from egress.addons.engine.authority import Authority
from egress.backends.docker.files import outside
from egress.sandbox import nss
from egress.sandbox.image_contents import FileEntry
from egress.sandbox.system_files import (
    CODEX_SETTINGS,
    TrustStores,
    additions,
    bundles,
    with_ca,
)
from tests.support.cli import execute

IMAGE = TrustStores({"/certs/all.pem": b"its own"}, "/certs", "/anchors", True, False)


@pytest.mark.parametrize("renewed", [False, True])
@pytest.mark.parametrize("trusted", [True, False])
def test_chromium_trusts_what_the_database_holds(ca, origin, tmp_path, trusted, renewed):
    pems = [Path(ca.path).read_text(), Authority("other").pem][:: 1 if trusted else -1]
    now, before = (x509.load_pem_x509_certificate(pem.encode()) for pem in pems)
    (folder := tmp_path / ".pki/nssdb").mkdir(parents=True)
    (folder / "cert9.db").write_bytes(
        nss.renewed(nss.database(before), now) if renewed else nss.database(now)
    )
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


def test_a_sandboxs_new_ca_takes_the_place_of_its_last_and_of_no_other():
    first, second = (Authority(run, sandbox="shop").pem for run in ("1", "2"))
    own, added = (Authority(run).pem.encode() for run in ("own", "added"))
    assert with_ca(with_ca(own, first), second) == with_ca(own, second)
    bundle = with_ca(with_ca(own, first) + added, second)
    assert bundle == with_ca(own + b"\n" + added, second)


def changed(database, *statements):
    with closing(sqlite3.connect(":memory:", autocommit=True)) as db:
        db.deserialize(database)
        for statement in statements:
            db.execute(statement)
        return db.serialize()


def test_renewing_a_database_keeps_the_users_entries_and_runs_none_of_its_code():
    old, new = (x509.load_pem_x509_certificate(Authority(run).pem.encode()) for run in "12")
    used = changed(
        nss.database(old),
        "INSERT INTO nssPublic (id, a3) VALUES (7, 'mine')",
        "CREATE TRIGGER t AFTER INSERT ON nssPublic BEGIN DELETE FROM nssPublic; END",
    )
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(nss.renewed(used, new))
        rows = db.execute("SELECT a3, a81 FROM nssPublic ORDER BY id").fetchall()
    assert rows == [("mine", None), *[(b"Egress", new.issuer.public_bytes())] * 2]


def test_a_database_that_is_damaged_or_not_ours_is_left_alone():
    ca = x509.load_pem_x509_certificate(Authority("1").pem.encode())
    ours = nss.database(ca)
    for database in (
        b"not a database" * 100,
        ours[:5000],
        changed(ours, "UPDATE nssPublic SET a3 = 'mine'"),
        changed(ours, "INSERT INTO nssPublic (id) VALUES ('no number')"),
        changed(ours, "DROP TABLE nssPublic", "CREATE VIEW nssPublic AS SELECT 1 AS a3"),
    ):
        assert nss.renewed(database, ca) is None
