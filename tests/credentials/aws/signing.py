"""Keys made at run time, and signatures by botocore, which is the oracle."""

import base64
import hashlib
import hmac
import re
import secrets
import zlib
from urllib.parse import urlsplit

import boto3
from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from egress.credentials.aws import VARIABLES

REGION = "eu-west-1"
SIGNED_CHUNKS = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"


def new_key(token=True):
    key_id = ("ASIA" if token else "AKIA") + base64.b32encode(secrets.token_bytes(10)).decode()
    secret, session = (base64.b64encode(secrets.token_bytes(n)).decode() for n in (30, 601))
    return Credentials(key_id, secret, session if token else None)


def variables(key):
    return dict(zip(VARIABLES, (key.access_key, key.secret_key, key.token), strict=True))


def dummy_key(proxy):
    return Credentials(*map(proxy.env.get, VARIABLES))


def client(proxy, service, url, key=None, **config):
    key = key or dummy_key(proxy)
    config = Config(proxies={"https": proxy.url}, retries={"total_max_attempts": 1}, **config)
    return _SESSION.client(
        service,
        region_name=REGION,
        endpoint_url=url,
        verify=str(proxy.folder / "ca.pem"),
        config=config,
        aws_access_key_id=key.access_key,
        aws_secret_access_key=key.secret_key,
        aws_session_token=key.token,
    )


_SESSION = boto3.Session()


def signer(key, service, presigned=False):
    kinds = (
        (auth.SigV4QueryAuth, auth.S3SigV4QueryAuth) if presigned else (auth.SigV4Auth, _AsGiven)
    )
    return kinds[service == "s3"](key, service, REGION)


class _AsGiven(auth.S3SigV4Auth):
    """It leaves a payload hash that the test has set."""

    def _modify_request_before_signing(self, request):
        given = request.headers.get("X-Amz-Content-SHA256")
        super()._modify_request_before_signing(request)
        if given:
            request.headers.replace_header("X-Amz-Content-SHA256", given)


def signed(key, service, method, url, headers=None, body=None, presigned=False):
    """The arguments of `RunningProxy.request`."""
    request = AWSRequest(method, url, headers or {}, None if presigned else body)
    signer(key, service, presigned).add_auth(request)
    return method, request.url, dict(request.headers), body


def is_signed_by(key, method, target, headers, body):
    """As a server decides it. `headers` are pairs, with names in lower case."""
    found, (path, _, query) = dict(headers), target.partition("?")
    presigned = "authorization" not in found
    if presigned:
        query, value = query.rsplit("&X-Amz-Signature=")
        given = {k: auth.unquote(v) for k, _, v in (p.partition("=") for p in query.split("&"))}
        scope, names = given["X-Amz-Credential"], given["X-Amz-SignedHeaders"]
        time, token = given["X-Amz-Date"], given.get("X-Amz-Security-Token")
    else:
        scope, names, value = re.findall(r"=([^,]+)", found["authorization"])
        time, token = found["x-amz-date"], found.get("x-amz-security-token")
    key_id, _, _, service, _ = scope.split("/")
    request = AWSRequest(method, f"https://{found['host']}{path}?{query}", data=bytes(body))
    for name, text in headers:
        if name in names.split(";"):
            request.headers[name] = text
    request.context["timestamp"] = time
    oracle = signer(key, service, presigned)
    text = oracle.string_to_sign(request, oracle.canonical_request(request))
    declared = found.get("x-amz-content-sha256", "")
    return (
        (key_id, token, value) == (key.access_key, key.token, oracle.signature(text, request))
        and (presigned or not token or "x-amz-security-token" in names)
        and (len(declared) != 64 or declared == hashlib.sha256(body).hexdigest())
    )


def arrived_signed(key, received):
    return is_signed_by(key, received.method, received.target, received.headers, received.body)


def chunked(key, time, seed, data, size, trailer):
    """A body in signed chunks, which botocore cannot make. The S3 server is the oracle for it."""
    scope, derived = f"{time[:8]}/{REGION}/s3/aws4_request", f"AWS4{key.secret_key}".encode()
    for part in scope.split("/"):
        derived = hmac.digest(derived, part.encode(), "sha256")

    def sign(purpose, before, *hashed):
        lines = [f"AWS4-HMAC-SHA256-{purpose}", time, scope, before]
        lines += [hashlib.sha256(each).hexdigest() for each in hashed]
        return hmac.digest(derived, "\n".join(lines).encode(), "sha256").hex()

    parts = []
    for chunk in [*(data[at : at + size] for at in range(0, len(data), size)), b""]:
        seed = sign("PAYLOAD", seed, b"", chunk)
        parts += [f"{len(chunk):x};chunk-signature={seed}\r\n".encode(), chunk and chunk + b"\r\n"]
    if trailer:
        line = b"x-amz-checksum-crc32:" + base64.b64encode(zlib.crc32(data).to_bytes(4))
        last = sign("TRAILER", seed, line + b"\n")
        parts.append(b"%s\r\nx-amz-trailer-signature:%s\r\n" % (line, last.encode()))
    return b"".join(parts) + b"\r\n"


def chunked_upload(key, url, data, size=2**16, trailer=False):
    headers = {
        "Host": urlsplit(url).netloc,
        "Content-Encoding": "aws-chunked",
        "X-Amz-Decoded-Content-Length": str(len(data)),
        "X-Amz-Content-SHA256": SIGNED_CHUNKS + "-TRAILER" * trailer,
        **({"X-Amz-Trailer": "x-amz-checksum-crc32"} if trailer else {}),
    }
    _, _, headers, _ = signed(key, "s3", "PUT", url, headers)
    body = chunked(key, headers["X-Amz-Date"], headers["Authorization"][-64:], data, size, trailer)
    return "PUT", url, headers, body
