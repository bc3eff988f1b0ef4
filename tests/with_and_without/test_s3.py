"""boto3, with its default settings, gets the same from a real S3 server with the gateway."""

import gzip
import io
import secrets
from random import Random

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.proxy import RunningProxy
from tests.with_and_without import servers

DATA = Random(1).randbytes(200_000) + b"plain words\n" * 10_000
LARGE = DATA * 30


@pytest.fixture(scope="module")
def s3(ca):
    with servers.s3(ca) as server:
        client(server, "127.0.0.1", ca.path, {}).create_bucket(Bucket="files")
        yield server


@pytest.fixture(scope="module", params=["block", "redact"])
def gateway(request, ca, s3, tmp_path_factory):
    policy = {
        "allow": [f"api.test:{s3.port}"],
        "credentials": {"TOKEN": {"hosts": ["other.test"]}},
        "leaks": {"action": request.param, "protect": ["env:PASSWORD"]},
    }
    env = {"TOKEN": secrets.token_hex(20), "PASSWORD": secrets.token_hex(20)}
    with RunningProxy(tmp_path_factory.mktemp("s3"), ca, policy, env=env) as running:
        running.password = env["PASSWORD"].encode()
        yield running


def client(server, host, ca_file, proxies):
    return boto3.Session(server.key, server.secret, region_name="us-east-1").client(
        "s3",
        endpoint_url=f"https://{host}:{server.port}",
        verify=str(ca_file),
        config=Config(proxies=proxies, retries={"total_max_attempts": 1}),
    )


@pytest.fixture
def clients(ca, s3, gateway):
    through = client(s3, "api.test", gateway.folder / "ca.pem", {"https": gateway.url})
    return client(s3, "127.0.0.1", ca.path, {}), through


def story(s3, prefix):
    def fetched(name, **options):
        got = s3.get_object(Bucket="files", Key=prefix + name, **options)
        kept = ("ETag", "ContentLength", "ContentEncoding", "ContentRange", "ChecksumCRC32")
        return [got.get(key) for key in (*kept, "Metadata")], got["Body"].read()

    uploads = {
        "empty": {"Body": b""},
        "a b+ü/c": {"Body": DATA, "Metadata": {"note": "some words"}},
        "sha": {"Body": DATA, "ChecksumAlgorithm": "SHA256"},
        "packed": {"Body": gzip.compress(DATA, mtime=0), "ContentEncoding": "gzip"},
        "large": {"Body": LARGE},
    }
    for name, options in uploads.items():
        s3.put_object(Bucket="files", Key=prefix + name, **options)
    s3.upload_fileobj(io.BytesIO(LARGE), "files", prefix + "parts")
    s3.copy_object(Bucket="files", Key=prefix + "copy", CopySource=f"files/{prefix}sha")
    seen = [fetched(name) for name in (*uploads, "parts", "copy")]
    seen += [fetched(name, Range="bytes=100-70000") for name in ("large", "packed")]
    assert [body for _, body in seen[:6]] == [each["Body"] for each in uploads.values()] + [LARGE]
    listed = s3.list_objects_v2(Bucket="files", Prefix=prefix)["Contents"]
    s3.delete_objects(Bucket="files", Delete={"Objects": [{"Key": each["Key"]} for each in listed]})
    with pytest.raises(s3.exceptions.NoSuchKey):
        fetched("sha")
    return seen, [(each["Key"].removeprefix(prefix), each["Size"]) for each in listed]


def test_boto3_gets_the_same(clients, gateway):
    direct, through = (story(each, f"{number}/") for number, each in enumerate(clients))
    assert through == direct
    assert gateway.records(decision="deny") == []


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_secret_across_two_chunks_is_refused_and_not_stored(clients, gateway, pack):
    direct, through = clients
    # boto3 cuts a chunk at each MiB.
    body = pack((b"plain words\n" * 90_000)[: 2**20 - 21] + b" " + gateway.password + b"\n")
    options = {"ContentEncoding": "gzip"} if pack is gzip.compress else {}
    with pytest.raises(ClientError) as raised:
        through.put_object(Bucket="files", Key="secret", Body=body, **options)
    assert raised.value.response["ResponseMetadata"]["HTTPHeaders"]["egress-reason"] == "leak"
    assert direct.list_objects_v2(Bucket="files", Prefix="secret")["KeyCount"] == 0
