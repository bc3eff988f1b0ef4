"""What a workload signs is signed again or refused, and nothing of its own signature leaves."""

from egress.credentials.aws.chunks import SignedChunks
from egress.credentials.aws.issuing import ISSUING_CALLS, issuing_calls
from egress.credentials.aws.signature import Signature, read_signature
from egress.credentials.aws.signer import UNSIGNED_PAYLOAD, Key, Signer
from egress.credentials.secret import Secret
from egress.leaks.aws_logins import with_aws_logins
from egress.leaks.issued import IssuedTokens
from egress.leaks.verdict import Terms
from egress.policy.decision import Refused
from egress.policy.normalise import normalise
from egress.policy.request import RawRequest

WORDS = [
    b"DUMMY",
    b"X-Amz-Signature=",
    b"AWS4-",
    b"%2F",
    b"/../",
    b";chunk-signature=",
    b"\r\n",
    b"&",
]
KEY = Key(Secret(b"REAL"), Secret(b"secret"), Secret(b"a+token/="))
_HEX = b"0123456789abcdef" * 4
_SCOPE = b"DUMMY/20260131/eu-west-1/s3/aws4_request"
_CLAIMED = Signature(
    in_query=False, time=b"", day=b"", region=b"", service="s3", headers=frozenset(), value=_HEX
)


def seeds():
    """Each is a target, headers and a body, with `|` between them."""
    signed = b"Authorization:AWS4-HMAC-SHA256 Credential=%s, SignedHeaders=host;date, Signature=%s"
    signed %= _SCOPE, _HEX
    query = b"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Date=20260131T235959Z&X-Amz-SignedHeaders=host"
    chunks = b"3;chunk-signature=%s\r\nabc\r\n0;chunk-signature=%s\r\n" % (_HEX, _HEX)
    form = b'--a\r\nname="AWSAccessKeyId"\r\n\r\nk\r\n--a\r\nname="signature"\r\n\r\ns\r\n--a--'
    return [
        b"/a%%20b?x=1|%s\nX-Amz-Date:20260131T235959Z|%s\r\n" % (signed, chunks),
        b"/|%s\nDate:Sat, 31 Jan 2026 23:59:59 +0100|Action=AssumeRole" % signed,
        b"/k?%s&X-Amz-Credential=%s&X-Amz-Signature=%s||" % (query, _SCOPE, _HEX),
        b"/|Content-Type:multipart/form-data; boundary=a|" + form,
        b"/||%sx-amz-checksum-crc32:AAAAAA==\r\nx-amz-trailer-signature:%s\r\n\r\n"
        % (chunks, _HEX),
    ]


def check(data):
    target, lines, body = (data + b"||").split(b"|")[:3]
    whole = _chunks([body])
    assert whole is None or len(whole) == len(body)
    assert _chunks([body[at : at + 7] for at in range(0, len(body), 7)]) == whole
    headers = tuple(line.partition(b":")[::2] for line in lines.split(b"\n") if line)
    raw = RawRequest(
        method=b"POST", target=target, headers=headers, tls=True, has_body=True, sni=b"aws.test"
    )
    request, fault = normalise(raw)
    if fault:
        return
    with_aws_logins([], request, body, IssuedTokens(lambda text: []), Terms("block", False))
    assert set(issuing_calls("s3", request, body)) <= set(ISSUING_CALLS)
    try:
        claimed = read_signature(request, b"DUMMY")
    except Refused:
        return
    if claimed:
        signed = Signer(KEY, claimed).sign(request, UNSIGNED_PAYLOAD)
        again = read_signature(signed, b"REAL")
        assert (again.scope, again.in_query) == (claimed.scope, claimed.in_query)
        assert again.value != claimed.value
        assert b"host" in again.headers


def _chunks(parts):
    chunks = SignedChunks(Signer(KEY, _CLAIMED))
    try:
        return b"".join(map(chunks.feed, parts)) + chunks.finish()
    except Refused:
        return None
