"""boto3 and curl hold only dummies, and work against a real S3 server that checks signatures."""

import io
import json
import secrets
from random import Random

import pytest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from tests.credentials.aws.signing import (
    REGION,
    chunked_upload,
    client,
    dummy_key,
    new_key,
    variables,
)
from tests.support.daemons import running  # noqa: F401  It marks these tests as slow.
from tests.support.named import removing_sandboxes
from tests.with_and_without import servers

DATA = Random(1).randbytes(200_000) + b"plain words\n" * 10_000
LARGE = DATA * 30
PASSWORD = secrets.token_hex(20)


@pytest.fixture(scope="module")
def server(ca):
    with servers.s3(ca) as found:
        found.url = f"https://api.test:{found.port}"
        found.real = Credentials(found.key, found.secret)
        yield found


def policy(server, **more):
    hosts = [f"api.test:{server.port}"]
    return {"allow": hosts, "credentials": {"AWS": {"kind": "aws", "hosts": hosts}}, **more}


@pytest.fixture(scope="module")
def gateway(shared_proxy, server):
    leaks = {"action": "redact", "protect": ["env:PASSWORD"]}
    env = variables(server.real) | {"PASSWORD": PASSWORD}
    return shared_proxy(policy(server, leaks=leaks), env=env)


@pytest.fixture(scope="module")
def s3(gateway, server):
    found = client(gateway, "s3", server.url, signature_version="s3v4")
    found.create_bucket(Bucket="files")
    return found


def stored(s3, key):
    return s3.get_object(Bucket="files", Key=key)["Body"].read()


def test_the_server_refuses_a_wrong_secret(proxy, server, s3):
    wrong = Credentials(server.key, secrets.token_hex(20))
    gateway = proxy(policy(server), env=variables(wrong))
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        client(gateway, "s3", server.url).list_buckets()
    assert s3.list_buckets()["Buckets"]


@pytest.mark.parametrize("key", ["plain", "a b+ü/c", "=&?#%25;:@,$!'()*[]~", "日本語/😀"])
def test_boto3_stores_lists_copies_and_deletes(s3, gateway, key):
    note = {"token": "some   words of mine"}
    s3.put_object(Bucket="files", Key=key, Body=DATA, Metadata=note)
    s3.copy_object(Bucket="files", Key=f"{key}2", CopySource={"Bucket": "files", "Key": key})
    assert stored(s3, f"{key}2") == DATA
    listed = s3.list_objects_v2(Bucket="files", Prefix=key)["Contents"]
    assert [each["Key"] for each in listed] == [key, f"{key}2"]
    s3.delete_objects(Bucket="files", Delete={"Objects": [{"Key": each["Key"]} for each in listed]})
    with pytest.raises(s3.exceptions.NoSuchKey):
        stored(s3, key)
    record = gateway.records("request")[-1]
    assert (record["credentials"], record.get("findings", [])) == (["AWS"], [])


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"request_checksum_calculation": "when_required"},
        {"request_checksum_calculation": "when_required", "s3": {"payload_signing_enabled": False}},
    ],
    ids=["trailer", "hashed", "unsigned"],
)
def test_an_upload_past_8_mib_arrives_whole(s3, gateway, server, config):
    client(gateway, "s3", server.url, **config).put_object(Bucket="files", Key="big", Body=LARGE)
    assert stored(s3, "big") == LARGE
    s3.delete_object(Bucket="files", Key="big")


def test_a_multipart_upload_arrives_whole(s3):
    s3.upload_fileobj(io.BytesIO(LARGE), "files", "parts")
    assert stored(s3, "parts") == LARGE


@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize("size", [0, 70_000, len(LARGE)])
def test_signed_chunks_are_signed_again(s3, gateway, server, size, trailer):
    key = f"chunks-{size}-{trailer}"
    upload = chunked_upload(
        dummy_key(gateway), f"{server.url}/files/{key}", LARGE[:size], trailer=trailer
    )
    response = gateway.request(*upload)
    assert response.status == 200, response.text
    assert stored(s3, key) == LARGE[:size]


def test_the_server_checks_the_signature_of_each_chunk(proxy, server, s3):
    plain = proxy({"allow": [f"api.test:{server.port}"]})
    method, url, headers, body = chunked_upload(server.real, f"{server.url}/files/checked", DATA)
    assert plain.request(method, url, headers, body).status == 200
    assert plain.request(method, url, headers, body.replace(b"words", b"wordz", 1)).status >= 400


def test_a_presigned_url_works_through_the_gateway(s3, gateway):
    where = {"Bucket": "files", "Key": "pre signed+"}
    put, get = (s3.generate_presigned_url(each, where) for each in ("put_object", "get_object"))
    assert gateway.request("PUT", put, body=DATA).status == 200
    assert gateway.request("GET", get).body == DATA


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_curl_uploads_and_lists(s3, gateway, server, tmp_path, version):
    key = dummy_key(gateway)
    flags = (version, "--fail-with-body", "--aws-sigv4", f"aws:amz:{REGION}:s3")
    flags += ("--user", f"{key.access_key}:{key.secret_key}")
    for name, data in (("small(1)", DATA), ("large", LARGE)):
        (tmp_path / "file").write_bytes(data)
        done = gateway.curl(*flags, "-T", tmp_path / "file", f"{server.url}/files/c{version}{name}")
        assert done.status == 0, done.stdout
        assert stored(s3, f"c{version}{name}") == data
    listed = gateway.curl(*flags, f"{server.url}/files?prefix=c{version}&list-type=2")
    assert listed.stdout.count("<Key>") == 2, listed.stdout


def test_a_redacted_body_is_stored_under_its_new_hashes(s3, gateway, server):
    hashing = client(gateway, "s3", server.url, request_checksum_calculation="when_required")
    hashing.put_object(Bucket="files", Key="redacted", Body=f"it is {PASSWORD}.".encode())
    assert stored(s3, "redacted") == b"it is [REDACTED]."


@pytest.mark.parametrize("at", [100, len(LARGE) - 100])
def test_a_long_body_whose_hash_is_signed_is_refused_in_place_of_redacted(s3, gateway, server, at):
    hashing = client(gateway, "s3", server.url, request_checksum_calculation="when_required")
    body = LARGE[:at] + f" {PASSWORD} ".encode() + LARGE[at:]
    with pytest.raises(ClientError, match=r"\(leak\).*would fail the body's checksum"):
        hashing.put_object(Bucket="files", Key="long", Body=body)
    assert s3.list_objects_v2(Bucket="files", Prefix="long")["KeyCount"] == 0


def test_another_accounts_key_is_refused_in_words_that_boto3_shows(gateway, server, s3):
    with pytest.raises(ClientError, match=r"\(foreign-credential\).*foreign_credentials: allow"):
        client(gateway, "s3", server.url, new_key()).put_object(Bucket="files", Key="x", Body=b"x")


def test_a_sandbox_signs_without_ever_holding_the_key(run_sandboxed, portal, server, s3, tmp_path):
    portal.forward(server.port, server.port)
    (work := tmp_path / "work").mkdir()
    (work / "notes.txt").write_text(f"my secret is {server.secret}\n")
    (work / "upload.txt").write_text("from the sandbox\n")
    script = f"""
        curl -sS --fail-with-body --aws-sigv4 "aws:amz:$AWS_REGION:s3" -T upload.txt \
            --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" {server.url}/files/sandbox || exit
        env; cat ./*
    """
    env = variables(server.real) | {"AWS_REGION": REGION}
    inside = policy(server, sandbox={"workspace": str(work)})
    run = run_sandboxed(inside, "sh", "-c", script, env=env)
    assert run.status == 0, run.stdout + run.stderr
    assert stored(s3, "sandbox") == b"from the sandbox\n"
    seen = run.stdout + run.stderr + json.dumps(run.records())
    assert f"AWS_DEFAULT_REGION={REGION}" in seen
    assert server.secret not in seen
    assert server.key not in seen


def test_the_dummies_that_a_named_sandbox_saved_sign_with_the_next_starts_key(
    run_sandboxed, portal, server, s3, tmp_path
):
    portal.forward(server.port, server.port)
    (work := tmp_path / "work").mkdir()
    inside = policy(server, sandbox={"workspace": str(work)})
    save = 'echo "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" > ~/saved'
    use = f"""
        test "$(cat ~/saved)" = "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" &&
        curl -sS --fail-with-body --aws-sigv4 aws:amz:{REGION}:s3 --user "$(cat ~/saved)" \
            -X PUT -d again {server.url}/files/named
    """
    with removing_sandboxes():
        for script, secret in ((save, secrets.token_hex(20)), (use, server.secret)):
            env = variables(Credentials(server.key, secret))
            run = run_sandboxed(inside, "sh", "-c", script, env=env, flags=["--name", "cloud"])
            assert run.status == 0, run.stdout + run.stderr
    assert stored(s3, "named") == b"again"
