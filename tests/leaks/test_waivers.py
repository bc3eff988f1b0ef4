import base64
import gzip
import json
import re
import zlib

import pytest
import yaml

from egress.leaks.inspector import Terms
from egress.leaks.stream import HOLD_PACKED
from egress.policy.decision import Refused
from tests.leaks import matrix
from tests.leaks.samples import (
    BLOCK,
    DUMMY,
    PASSWORD,
    REAL,
    SHOP_KEY,
    TOKEN,
    chars,
    make_inspector,
    post,
    private_key,
    request,
)


def jwt(subject="ann", signature=43):
    parts = {"alg": "HS256", "typ": "JWT"}, {"sub": subject}
    encoded = [base64.urlsafe_b64encode(json.dumps(each).encode()).strip(b"=") for each in parts]
    return b".".join([*encoded, chars(signature, seed=subject).encode()])


SAMPLES = {"jwt": jwt(signature=342), "key": private_key().encode(), "own pattern": SHOP_KEY}
each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


@pytest.fixture(scope="module")
def inspector():
    return make_inspector()


def waiving(inspector, body, action="block"):
    """The terms after the refusal's line has been added."""
    fix = yaml.safe_load(post(inspector, body).refusal.fix)
    return Terms(action, False, ignore=tuple(fix["leaks"]["ignore"]))


def outcomes(inspection):
    return {(finding.name, finding.outcome) for finding in inspection.findings}


@each_sample
@pytest.mark.parametrize("action", ["block", "stop", "redact", "record"])
def test_the_refusals_line_lets_that_token_through_unchanged(inspector, sample, action):
    terms = waiving(inspector, sample, action)
    inspection = post(inspector, sample, terms)
    assert (inspection.body, inspection.refusal) == (sample, None)
    assert [(f.outcome, f.fingerprint) for f in inspection.findings] == [("ignored", *terms.ignore)]
    assert re.fullmatch("sha256:[0-9a-f]{16}", *terms.ignore)


@each_sample
def test_a_fingerprint_is_the_same_however_the_token_is_written(inspector, sample):
    terms, text = waiving(inspector, sample), f'KEY = """{sample.decode()}"""\n'
    for body in (
        json.dumps({"content": text}).encode(),
        text.replace("\n", "\r\n").encode(),
        "".join(f"+{line}\n" for line in text.splitlines()).encode(),
        *(matrix.under([each], text.encode()) for each in ("base64", "percent", "gzip", "zip")),
    ):
        assert {each.outcome for each in post(inspector, body, terms).findings} == {"ignored"}, body


@pytest.mark.parametrize(
    ("sample", "other"),
    [
        (jwt(), jwt("bob")),
        (jwt(), jwt() + b"more"),
        (private_key().encode(), private_key(1).encode()),
        (private_key().encode(), private_key().encode()[:-40] + private_key(1).encode()[-40:]),
    ],
    ids=["another token", "a longer token", "another key", "another last line"],
)
def test_a_fingerprint_waives_no_other_token(inspector, sample, other):
    inspection = post(inspector, sample + b" " + other, waiving(inspector, sample))
    assert inspection.refusal.reason == "leak"
    assert [each.outcome for each in inspection.findings] == ["blocked", "ignored"]


def test_one_line_covers_every_token_of_a_request(inspector):
    body = b" ".join([jwt(), jwt("bob"), TOKEN, jwt()])
    terms = waiving(inspector, body)
    assert (len(terms.ignore), post(inspector, body, terms).refusal) == (3, None)


@pytest.mark.parametrize("secret", [DUMMY, REAL, PASSWORD])
def test_no_waiver_covers_or_is_offered_for_what_is_known_by_name(inspector, secret):
    terms = Terms("block", False, ignore=("github-token", "jwt", "API_TOKEN", "env:DB_PASSWORD"))
    for body in (secret, jwt(secret.decode())):
        for inspection in (post(inspector, body, terms), post(inspector, body)):
            assert (inspection.refusal.reason, inspection.refusal.fix) == ("leak", None)
            assert {f.fingerprint for f in inspection.findings if f.kind != "pattern"} == {None}


def test_a_waived_format_does_not_cover_a_token_inside_it(inspector):
    inspection = post(inspector, jwt(TOKEN.decode()), Terms("block", False, ignore=("jwt",)))
    assert outcomes(inspection) == {("jwt", "ignored"), ("npm-token", "blocked")}


def test_waived_tokens_do_not_crowd_a_leak_out_of_the_record(inspector):
    body = b" ".join([*(jwt(str(number)) for number in range(100)), TOKEN])
    inspection = post(inspector, body, Terms("record", False, ignore=("jwt",)))
    assert ("npm-token", "sent") in outcomes(inspection)


@pytest.mark.parametrize("packed", [False, True])
def test_redacting_leaves_a_waived_token_beside_one_of_its_format(inspector, packed):
    pack, unpack = (gzip.compress, gzip.decompress) if packed else (bytes, bytes)
    headers = {b"Content-Encoding": b"gzip"} if packed else {}
    terms = waiving(inspector, jwt(), "redact")
    inspection = post(inspector, pack(jwt() + b" " + jwt("bob")), terms, headers=headers)
    assert unpack(inspection.body) == jwt() + b" [REDACTED]"


@each_sample
def test_a_waiver_holds_wherever_a_stream_is_cut(inspector, sample):
    terms, body = waiving(inspector, sample), b"before\n" + sample + b"\nafter"
    for at in range(len(body)):
        stream = inspector.stream(request(), terms)
        assert stream.feed(body[:at]) + stream.feed(body[at:]) + stream.finish() == body
        assert [each.fingerprint for each in stream.take_findings()] == [*terms.ignore], at


@each_sample
def test_a_waiver_holds_wherever_a_compressed_stream_is_cut(inspector, sample):
    terms, body = waiving(inspector, sample), gzip.compress(b"before\n" + sample + b"\nafter")
    for at in range(len(body)):
        stream = inspector.stream(request(), terms)
        assert stream.feed(body[:at]) + stream.feed(body[at:]) + stream.finish() == body
        assert [each.fingerprint for each in stream.take_findings()] == [*terms.ignore], at


def test_a_token_at_the_end_of_what_is_unpacked_is_not_let_out_by_padding(inspector):
    packer, nothing = zlib.compressobj(wbits=31), b"\0\0\0\xff\xff" * 20_000
    start = packer.compress(b"before " + jwt()) + packer.flush(zlib.Z_SYNC_FLUSH)
    stream, released = inspector.stream(request(), BLOCK), []
    with pytest.raises(Refused, match="holds a secret"):
        released.extend(map(stream.feed, (start + nothing * 3, *[nothing] * 3)))
    assert not any(released)


def test_a_compressed_stream_of_waived_tokens_keeps_flowing(inspector):
    lines = (chars(40, seed=n).encode() + b" " + jwt() for n in range(5000))
    body, released = gzip.compress(b" ".join(lines), 0), 0
    stream = inspector.stream(request(), waiving(inspector, jwt()))
    for at in range(0, len(body), 30_000):
        released += len(stream.feed(body[at : at + 30_000]))
    assert released > len(body) - 2 * HOLD_PACKED


@each_sample
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("end", [None, -30])
def test_a_stream_that_ends_in_a_token_is_refused_before_it_leaves(inspector, sample, pack, end):
    sample = sample if sample == SHOP_KEY else sample[:end]
    stream = inspector.stream(request(), BLOCK)
    with pytest.raises(Refused, match="holds a secret"):
        assert stream.feed(pack(sample)) + stream.finish() == b""
