"""The signer against botocore, and the table of issuing calls against botocore's models."""

import re
from random import Random
from urllib.parse import quote

import botocore.session
import pytest

from egress.credentials.aws.chunks import MAX_SIGNED_CHUNK, MAX_TRAILERS, SignedChunks
from egress.credentials.aws.issuing import ISSUING_CALLS, issuing_calls
from egress.credentials.aws.signature import MAX_SCOPE_PART, read_signature
from egress.credentials.aws.signer import PAYLOAD_HASH, UNSIGNED_PAYLOAD, Key, Signer, hex_hash
from egress.credentials.secret import Secret
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.normalise import request_for
from tests.credentials.aws.signing import chunked, is_signed_by, new_key, signed

DUMMY = new_key()
ALPHABET = "abzAZ09-_.~ +%/&=?#:;@*'()ü日😀"


def request_of(method, url, headers, body=None):
    return request_for(method, url, tuple((k.encode(), v.encode()) for k, v in headers.items()))


def signer_for(key, request):
    values = (key.access_key, key.secret_key, key.token)
    claimed = read_signature(request, DUMMY.access_key.encode())
    return Signer(Key(*(each and Secret(each.encode()) for each in values)), claimed)


def test_botocore_agrees_with_every_signature():
    chance = Random(4)

    def text(safe=""):
        return quote("".join(chance.choices(ALPHABET, k=chance.randrange(6))), safe)

    for _ in range(600):
        real, service = new_key(chance.random() < 0.5), chance.choice(["s3", "sqs", "execute-api"])
        presigned, method = chance.random() < 0.3, chance.choice(["GET", "PUT", "POST"])
        segments = (
            chance.choice([text(), text("/"), ".", ".."]) for _ in range(chance.randrange(4))
        )
        pairs = (
            f"k{text()}{chance.choice(['', '=' + text()])}" for _ in range(chance.randrange(4))
        )
        url = (
            f"https://aws.test{chance.choice(['', ':8443'])}/{'/'.join(segments)}?{'&'.join(pairs)}"
        )
        headers = {f"X-Amz-Meta-{n}": f" {text(' ')} \t x" for n in range(chance.randrange(3))}
        body = b"" if presigned else chance.randbytes(chance.randrange(3))
        request = request_of(*signed(DUMMY, service, method, url, headers, body, presigned))
        payload = header(request.headers, PAYLOAD_HASH) or hex_hash(body)
        if presigned and service == "s3":
            payload = UNSIGNED_PAYLOAD
        sent = signer_for(real, request).sign(request, payload)
        seen = [
            ("host", sent.authority),
            *((k.decode().lower(), v.decode()) for k, v in sent.headers),
        ]
        assert is_signed_by(real, method, sent.target, seen, body), url
        assert not is_signed_by(real, "DELETE", sent.target, seen, body)


def test_the_time_may_be_in_the_date_header():
    call = signed(DUMMY, "sqs", "GET", "https://aws.test/", {"Date": "set by botocore"})
    request = request_of(*call)
    again = signer_for(DUMMY, request).sign(request, hex_hash(b""))
    assert header(again.headers, b"authorization").decode() == call[2]["Authorization"]


def test_the_host_is_signed_even_if_the_workload_left_it_out():
    method, url, headers, _ = signed(DUMMY, "sqs", "GET", "https://aws.test/")
    headers["Authorization"] = headers["Authorization"].replace("host;", "")
    request = request_of(method, url, headers)
    again = signer_for(DUMMY, request).sign(request, hex_hash(b""))
    assert b"SignedHeaders=host;" in header(again.headers, b"authorization")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/sqs/", f"/{'s' * (MAX_SCOPE_PART + 1)}/"),
        ("Signature=", "Signature=x"),
        (", Signature", ", Credential=other, Signature"),
        ("aws4_request", "aws4_request/more"),
        ("HMAC-SHA256", "HMAC-SHA512"),
    ],
)
def test_a_signature_of_another_form_is_refused(old, new):
    method, url, headers, _ = signed(DUMMY, "sqs", "GET", "https://aws.test/")
    headers["Authorization"] = headers["Authorization"].replace(old, new)
    with pytest.raises(Refused, match="does not have the form"):
        signer_for(DUMMY, request_of(method, url, headers))


def test_a_url_with_two_keys_is_refused():
    url = signed(DUMMY, "s3", "GET", "https://aws.test/", presigned=True)[1]
    with pytest.raises(Refused, match="does not have the form"):
        signer_for(DUMMY, request_of("GET", f"{url}&X-Amz-Credential=other", {}))


def chunk_signer(key):
    request = request_of(*signed(DUMMY, "s3", "PUT", "https://aws.test/k"))
    signer = signer_for(key, request)
    signer.sign(request, UNSIGNED_PAYLOAD)
    return (
        SignedChunks(signer),
        header(request.headers, b"x-amz-date").decode(),
        signer.latest.decode(),
    )


def test_chunks_are_signed_alike_however_they_arrive():
    chance, real = Random(5), new_key()
    for _ in range(200):
        chunks, time, seed = chunk_signer(real)
        shape = (
            chance.randbytes(chance.randrange(300)),
            chance.randrange(1, 99),
            chance.random() < 0.5,
        )
        body, step = chunked(DUMMY, time, "0" * 64, *shape), chance.randrange(1, 400)
        sent = [chunks.feed(body[at : at + step]) for at in range(0, len(body), step)]
        assert b"".join(sent) + chunks.finish() == chunked(real, time, seed, *shape)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b"%x;chunk-signature=%s\r\n" % (MAX_SIGNED_CHUNK + 1, b"0" * 64), "over 16 MiB"),
        (b"0;chunk-signature=%s\r\n%s" % (b"0" * 64, b"x" * (MAX_TRAILERS + 1)), "over 16 KiB"),
        (b"ff\r\n" + b"x" * 255, "no chunk-signature"),
    ],
)
def test_chunks_past_a_limit_are_refused_at_once(body, why):
    with pytest.raises(Refused, match=why):
        chunk_signer(DUMMY)[0].feed(body)


@pytest.mark.parametrize(
    "service",
    ["sts", "iam", "s3", "s3control", "ssm", "deadline", "eks-auth", "lakeformation", "datazone"],
)
def test_the_calls_that_answer_with_a_secret_key_are_the_ones_refused(service):
    def answers_with_one(shape, depth=0):
        members = getattr(shape, "members", {}) if depth < 4 else {}
        names = {name.lower() for name in members}
        return bool(names & {"secretaccesskey", "servicepassword", "webidentitytoken"}) or any(
            answers_with_one(each, depth + 1) for each in members.values()
        )

    model = botocore.session.get_session().get_service_model(service)
    for call in map(model.operation_model, model.operation_names):
        path = re.sub(r"{.*?}", "x", call.http["requestUri"])
        target = {"X-Amz-Target": f"Service.{call.name}"} if "json" in model.protocol else {}
        request = request_of(call.http["method"], f"https://aws.test{path}", target)
        form = f"Action={call.name}".encode() if model.protocol == "query" else b""
        found = set(issuing_calls(model.signing_name, request, form))
        assert found <= set(ISSUING_CALLS)
        wanted = [call.name] if answers_with_one(call.output_shape) else []
        assert [each.partition(":")[2] for each in found] == wanted, "mend the table in issuing.py"
