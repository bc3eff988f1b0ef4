"""A credential in the policy changes only the responses that hold it."""

import gzip
import hashlib
import random
import secrets
import zlib

import pytest

from tests.leaks import ordinary
from tests.leaks.samples import BOUND, make_inspector, post
from tests.support.routes import COMPRESSORS, Reply

REAL = f"shop_{secrets.token_hex(20)}"
TEXT = ordinary.prose(100_000) + b" postgres://postgres@db"
HOSTS = ["api.test", "files.test"]


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    policy = {
        "allow": [f"{host}:{shared_origin.port}" for host in (*HOSTS, "db.test", "postgres.test")],
        "credentials": {name: {"hosts": [f"{name.lower()}.test"]} for name in ("API", "DB", "PIN")},
    }
    env = {"API": REAL, "DB": "postgres", "PIN": "x7K!q"}
    return shared_proxy(policy, env=env)


def stored(content, encoding=None):
    """As an object store serves a file: with its checksum, and by ranges."""

    def serve(request):
        digest = hashlib.sha256(content).hexdigest()
        headers = {"etag": f'"{digest}"', "x-amz-checksum-sha256": digest, "accept-ranges": "bytes"}
        headers |= {"content-encoding": encoding} if encoding else {}
        if not (span := request.header("range")):
            return Reply(content, headers=headers)
        first, _, last = span.removeprefix("bytes=").partition("-")
        first, last = int(first), int(last or len(content) - 1)
        headers["content-range"] = f"bytes {first}-{last}/{len(content)}"
        return Reply(content[first : last + 1], 206, headers)

    return serve


def get(gateway, origin, host, handler, **headers):
    origin.routes["/file"] = handler
    if host == "api.test":
        headers["Authorization"] = f"Bearer {gateway.dummy('API')}"
    return gateway.request("GET", origin.url(host, "/file"), headers)


def assert_as_stored(response, content, encoding):
    assert (response.status, response.body) == (200, content)
    assert response.headers["content-encoding"] == encoding
    assert response.headers["content-length"] == str(len(content))
    assert response.headers["etag"] == f'"{hashlib.sha256(content).hexdigest()}"'


@pytest.mark.parametrize("host", HOSTS)
def test_a_weak_value_is_an_ordinary_word_on_other_hosts(gateway, origin, host):
    assert_as_stored(get(gateway, origin, host, stored(TEXT)), TEXT, None)
    sent = gateway.request("POST", origin.url(host, "/postgres"), body="apt install postgres")
    assert (sent.status, origin.requests[-1].body) == (200, b"apt install postgres")


def test_a_weak_value_in_a_name_is_no_finding_and_is_logged_as_it_is(gateway, origin):
    assert gateway.request("GET", origin.url("postgres.test", "/postgresql-16.deb")).status == 200
    assert gateway.request("GET", origin.url("postgres.example")).refusal != "leak"
    records = gateway.records("request")[-2:]
    assert [each["host"] for each in records] == ["postgres.test", "postgres.example"]
    assert records[0]["path"] == "/postgresql-16.deb"
    assert not any(each["findings"] for each in records)


def test_a_weak_value_with_digits_is_a_leak_only_on_its_own_host():
    inspector = make_inspector(real=b"password123")
    assert post(inspector, b"password123", host=BOUND).refusal.reason == "leak"
    assert post(inspector, b"password123").findings == ()
    assert inspector.inspect_text(b"password123.example", "dns") == ()


def test_a_weak_value_is_scrubbed_on_its_own_host(gateway, origin):
    dummy = gateway.dummy("DB")
    response = gateway.request("GET", origin.url("db.test", "/echo"), {"X-Api-Key": dummy})
    assert origin.requests[-1].header("x-api-key") == "postgres"
    assert response.json()["headers"]["x-api-key"] == dummy


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("encoding", [*COMPRESSORS, "gzip, br"])
def test_an_encoded_file_arrives_as_it_is_stored(gateway, origin, host, encoding):
    content = TEXT
    for name in encoding.split(", "):
        content = COMPRESSORS[name](content)
    assert_as_stored(get(gateway, origin, host, stored(content, encoding)), content, encoding)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("encoding", ["none", "identity", "UTF-8", "binary", "aws-chunked"])
def test_a_label_that_changes_no_byte_is_passed_on(gateway, origin, host, encoding):
    assert_as_stored(get(gateway, origin, host, stored(TEXT, encoding)), TEXT, encoding)
    echo = get(gateway, origin, host, stored(f"it is {REAL}".encode(), encoding))
    assert echo.text == f"it is {gateway.dummy('API')}"


@pytest.mark.parametrize("host", HOSTS)
def test_a_file_under_a_wrong_label_passes_unless_it_holds_the_credential(gateway, origin, host):
    assert_as_stored(get(gateway, origin, host, stored(TEXT, "gzip")), TEXT, "gzip")
    assert REAL not in get(gateway, origin, host, stored(REAL.encode(), "gzip")).text


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_large_encoded_download_can_be_resumed(gateway, origin, host, version, tmp_path):
    content = gzip.compress(random.Random(1).randbytes(3_000_000).hex().encode(), 1)
    origin.routes["/large"] = stored(content, "gzip")
    login = ["-H", f"X-Api-Key: {gateway.dummy('API')}"] if host == "api.test" else []
    file, url = tmp_path / "file", origin.url(host, "/large")
    for options in (["-r", "0-99999"], ["-C", "-"]):
        assert gateway.curl(version, *login, "-f", *options, "-o", file, url).status == 0
    assert file.read_bytes() == content
    assert gateway.curl(version, *login, "-f", "-o", file, url).status == 0
    assert file.read_bytes() == content


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_file_that_holds_the_credential_loses_its_encoding_and_checksums(
    gateway, origin, encoding
):
    content = COMPRESSORS[encoding](TEXT + b" " + REAL.encode())
    response = get(gateway, origin, "files.test", stored(content, encoding))
    assert response.body == TEXT + b" " + gateway.dummy("API").encode()
    for name in ("content-encoding", "etag", "x-amz-checksum-sha256", "accept-ranges"):
        assert response.headers[name] is None


def test_a_credential_far_into_an_encoded_file_cuts_the_download(gateway, origin, tmp_path):
    start = random.Random(1).randbytes(6_000_000)
    origin.routes["/late"] = stored(gzip.compress(start + REAL.encode(), 1), "gzip")
    run = gateway.curl("-o", tmp_path / "file", origin.url("files.test", "/late"))
    arrived = zlib.decompressobj(31).decompress((tmp_path / "file").read_bytes())
    assert run.status != 0
    assert arrived
    assert start.startswith(arrived)


def test_a_range_from_the_start_does_not_give_the_credential_away(gateway, origin):
    content = gzip.compress(REAL.encode() + TEXT)
    response = get(gateway, origin, "files.test", stored(content, "gzip"), Range="bytes=0-999")
    assert response.refusal == "uninspectable"


def events(origin, frames, **headers):
    def stream():
        for frame in frames:
            yield frame
            origin.wait_for_release()

    return lambda _: Reply(stream(), headers={"content-type": "text/event-stream", **headers})


@pytest.mark.parametrize("host", ["files.test", "db.test"])
@pytest.mark.parametrize("start", [b"\0\0\0\0\x0b\n\t", b"event: chunk " * 9 + b"\x08\x96"])
def test_a_binary_frame_arrives_whole_before_the_next_is_sent(gateway, origin, host, start):
    frames = [start + b"HELLOXYZW", b"\x01\x02" + b"Q" * 300, b"WORLD"]
    origin.routes["/frames"] = events(origin, frames)
    with gateway.stream("GET", origin.url(host, "/frames")) as response:
        for frame in frames:
            assert response.read(len(frame)) == frame
            origin.release()
        assert response.read() == b""


def test_a_credential_across_two_binary_frames_is_still_replaced(gateway, origin):
    frames = [b"\0\x01first\0", b"\0\x01" + REAL[:25].encode(), REAL[25:].encode() + b"\0"]
    origin.routes["/frames"] = events(origin, frames)
    with gateway.stream("GET", origin.url("files.test", "/frames")) as response:
        assert response.read(len(frames[0])) == frames[0]
        origin.release()
        assert response.read(2) == b"\0\x01"
        origin.release(2)
        assert response.read() == gateway.dummy("API").encode() + b"\0"


def test_gzipped_events_arrive_one_by_one_and_an_echo_among_them_is_the_dummy(gateway, origin):
    texts = [b"data: one\n\n", b"data: %s\n\n" % REAL.encode(), b"data: three\n\n"]
    packer, unpacker = zlib.compressobj(wbits=31), zlib.decompressobj(31)
    frames = [packer.compress(text) + packer.flush(zlib.Z_SYNC_FLUSH) for text in texts]
    headers = {"content-encoding": "gzip"}
    origin.routes["/packed"] = events(origin, [*frames, packer.flush()], **headers)
    with gateway.stream("GET", origin.url("files.test", "/packed")) as response:
        for text in texts:
            got = b""
            while not got.endswith(b"\n\n"):
                part = response.read1()
                assert part
                got += unpacker.decompress(part)
            assert got == text.replace(REAL.encode(), gateway.dummy("API").encode())
            origin.release()
        origin.release()
        assert (unpacker.decompress(response.read()), unpacker.eof) == (b"", True)
