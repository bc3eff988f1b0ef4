"""curl gets the same from nginx and httpbin, with the gateway and without."""

import gzip
import re
from random import Random

import pytest

from tests.support.cli import execute
from tests.with_and_without.servers import RETIRED_AFTER

VERSIONS = {"http2": "--http2", "http1": "--http1.1", "http1.0": "--http1.0", "plain": "--http2"}
CONTENT = b"".join(b"row %d of some plain words\n" % n for n in Random(1).sample(range(9**6), 9000))
LOGIN = ["-H", "Authorization: Bearer {token}"]
# As curl's arguments. `{here}` is the folder of the files that nginx serves.
REQUESTS = [
    ["/files/text"],
    ["/files/text", "--compressed"],
    ["/files/text", "-I"],
    ["/files/text", "-r", "100-199"],
    ["/files/text", "-r", "-50", *LOGIN],
    ["/files/text", "-r", "9999999-"],
    ["/files/text", "-z", "1 Jan 2100"],
    ["/files/packed", "-H", "Accept-Encoding: gzip"],
    ["/files/packed", "-H", "Accept-Encoding: gzip", *LOGIN],
    ["/files/stored"],
    ["/files/stored", "-r", "1000-"],
    ["/files/café"],
    ["/files/folder", "-L"],
    ["/files/missing"],
    ["/anything/%C3%A9?a=1&a=2&b=é", "-H", "x-MiXed: a,  b", "-H", "X-Empty;", "-b", "a=1; b=2"],
    ["/anything?"],
    ["/anything", "-d", "a=1&b=two"],
    ["/anything", "-d", ""],
    ["/anything", "-X", "DELETE"],
    ["/anything", "-T", "{here}/text", "-H", "Expect: 100-continue"],
    ["/anything", "--data-binary", "@{here}/stored", "-H", "Content-Encoding: gzip"],
    ["/closed", "-T", "{here}/text", "-H", "Expect: 100-continue", "--http1.1"],
    ["/gzip", "--compressed"],
    ["/deflate", "--compressed"],
    ["/brotli", "--compressed"],
    ["/redirect/3", "-L"],
    ["/redirect-to?url=/anything&status_code=307", "-L", "-d", "a=1"],
    ["/cookies/set?a=1&b=2", "-L", "-b", ""],
    ["/response-headers?X-A=1&X-A=2"],
    ["/range/2000", "-r", "10-99"],
    ["/stream-bytes/50000?seed=1&chunk_size=999"],
    ["/drip?numbytes=4&duration=0.1&delay=0"],
    ["/etag/abc", "-H", 'If-None-Match: "abc"'],
    ["/image/png"],
    *([f"/status/{code}"] for code in (204, 401, 418, 503)),
]

_CHUNKS = b"\r\n5\r\nhello\r\n0\r\n\r\n"
_OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
ODD_REPLIES = {
    "two lengths": _OK + b"Content-Length: 5\r\ncontent-length: 5\r\n\r\nhello",
    "a list of lengths": _OK + b"Content-Length: 5, 5\r\n\r\nhello",
    "a padded length": _OK + b"Content-Length:  005 \r\n\r\nhello",
    "more than its length": _OK + b"Content-Length: 5\r\n\r\nhello\r\n",
    "a length and chunks": _OK + b"Content-Length: 99\r\nTransfer-Encoding: chunked\r\n" + _CHUNKS,
    "chunked twice": _OK + b"Transfer-Encoding: chunked\r\n" * 2 + _CHUNKS,
    "identity": _OK + b"Transfer-Encoding: identity\r\n\r\nhello",
    "identity and a length": _OK + b"Transfer-Encoding: identity\r\nContent-Length: 5\r\n\r\nhello",
    "a padded chunk size": _OK + b"Transfer-Encoding: chunked\r\n\r\n5  \r\nhello\r\n0\r\n\r\n",
    "chunks from HTTP/1.0": b"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n" + _CHUNKS,
    "encoding none": _OK + b"Content-Encoding: none\r\nContent-Length: 5\r\n\r\nhello",
    "a charset as encoding": _OK + b"Content-Encoding: UTF-8\r\n\r\nhello",
    "an empty encoding": _OK + b"Content-Encoding:\r\n\r\nhello",
    "no phrase": b"HTTP/1.0 200\r\n\r\nhello",
    "a phrase in Latin-1": b"HTTP/1.0 200 Tr\xe8s bien\r\n\r\nhello",
    "bare line feeds": b"HTTP/1.0 200 OK\nContent-Length: 5\n\nhello",
    "a folded line": _OK + b"X-Folded: a\r\n  b\r\n\r\nhello",
    "a space before the colon": _OK + b"X-Spaced : a\r\n\r\nhello",
    "a space in a name": _OK + b"X Spaced: a\r\n\r\nhello",
    "an unasked 100": b"HTTP/1.1 100 Continue\r\n\r\n" + _OK + b"\r\nhello",
}


@pytest.fixture(scope="module")
def nginx(peers):
    files, packed = peers.nginx.files, gzip.compress(CONTENT)
    for name in ("text", "café", "packed"):
        (files / name).write_bytes(CONTENT)
    for name in ("stored", "packed.gz"):
        (files / name).write_bytes(packed)
    (files / "folder").mkdir()
    (files / "folder/index.html").write_text("an index")
    return peers.nginx


def curl(way, *arguments):
    return execute(["curl", "-sS", "--max-time", 120, *way.curl_flags(), *arguments])


def fetch(way, url, flags, out):
    out.write_bytes(b"")
    done = curl(way, url, "-D", "-", "-o", out, *flags)
    heads = []
    for head in done.stdout.strip().split("\r\n\r\n"):
        line, *lines = head.split("\r\n")
        fields = [tuple(re.split(": ?", each, maxsplit=1)) for each in lines]
        if line.split()[1] != "100":  # The gateway asks for a body that it scans whole.
            heads.append((line, [f for f in way.fields(fields) if f[0].lower() != "date"]))
    return done.status, heads, b"" if "-I" in flags else out.read_bytes()


@pytest.mark.parametrize("version", VERSIONS)
def test_curl_gets_the_same(ways, nginx, tmp_path, version):
    secure = version != "plain"
    base = f"https://api.test:{nginx.port}" if secure else f"http://api.test:{nginx.plain_port}"
    differing = []
    for path, *flags in REQUESTS:
        if secure or LOGIN[1] not in flags:
            words = [VERSIONS[version], *flags]
            direct, through = (
                fetch(
                    way,
                    base + path,
                    [word.format(token=way.token, here=nginx.files) for word in words],
                    tmp_path / "body",
                )
                for way in ways
            )
            assert direct[0] == 0
            if direct != through:
                differing.append(f"{path} {flags}\n  {direct!s:.900}\n  {through!s:.900}")
    assert not differing, "\n".join(differing)


def test_a_login_to_a_host_with_no_bound_credential_is_the_same(ways, nginx, tmp_path):
    url, flags = f"https://www.test:{nginx.port}/basic-auth/me/word", ["-u", "me:word", "--anyauth"]
    direct, through = (fetch(way, url, flags, tmp_path / "body") for way in ways)
    assert through == direct
    assert b'"authenticated": true' in through[2]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("name", ODD_REPLIES)
def test_an_odd_reply_that_curl_reads_is_read_through_the_gateway(ways, peers, name, version):
    origin = peers.scripted
    for way in ways:
        origin.replies.clear()
        origin.replies.append((ODD_REPLIES[name], True))
        done = curl(way, f"https://api.test:{origin.port}/", version, "-w", " %{http_code}")
        assert (done.stdout, done.stderr) == ("hello 200", "")


def test_a_stored_gzip_file_is_resumed_whole(ways, nginx, tmp_path):
    stored, out = (nginx.files / "stored").read_bytes(), tmp_path / "part"
    for way in ways:
        url = f"https://api.test:{nginx.port}/files/stored"
        assert curl(way, url, "-r", "0-999", "-o", out).status == 0
        assert curl(way, url, "-C", "-", "-o", out).status == 0
        assert out.read_bytes() == stored


@pytest.mark.parametrize(("count", "size"), [(300, 400_000), (RETIRED_AFTER + 4, 9_000_000)])
def test_no_upload_is_lost_when_nginx_retires_a_connection(ways, nginx, tmp_path, count, size):
    (tmp_path / "up").write_bytes(body := (CONTENT * 50)[:size])
    url = f"https://api.test:{nginx.port}/files/up-{size}-[1-{count}]"
    flags = ["--parallel", "-T", tmp_path / "up", "-w", "%{http_code} "]
    assert curl(ways[1], url, *flags).stdout.split() == ["201"] * count
    for stored in nginx.files.glob("up-*"):
        assert stored.read_bytes() == body
        stored.unlink()
