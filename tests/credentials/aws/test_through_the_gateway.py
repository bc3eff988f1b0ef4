"""What a server gets and what the workload gets back, for a key with a session token."""

import base64
import gzip
import hashlib
import json
import secrets
import zlib
from urllib.parse import quote

import pytest
import yaml
from botocore.exceptions import ClientError

from tests.credentials.aws.signing import (
    arrived_signed,
    chunked_upload,
    client,
    dummy_key,
    new_key,
    signed,
    variables,
)
from tests.support.cli import egress
from tests.support.routes import Reply, json_reply
from tests.support.waiting import wait_for

REAL, OTHER = new_key(), new_key(token=False)
PASSWORD = secrets.token_hex(20)
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    port = shared_origin.port
    shared_origin.routes["/*"] = lambda request: Reply(b"")
    policy = {
        "allow": [
            *(f"{name}.test:{port}" for name in ("aws", "app", "uploads")),
            {"host": "redacting.test", "port": port, "leaks": {"action": "redact"}},
            {"host": "trusting.test", "port": port, "leaks": {"tokens_from": ["app.test"]}},
            f"http://aws.test:{shared_origin.plain_port}",
        ],
        "credentials": {
            "AWS": {
                "kind": "aws",
                "hosts": ["aws.test", "redacting.test", "trusting.test"],
                "may_issue": ["ecr:GetAuthorizationToken"],
            }
        },
        "leaks": {"protect": ["env:PASSWORD"]},
    }
    env = variables(REAL) | {"PASSWORD": PASSWORD, "AWS_DEFAULT_REGION": "eu-west-1"}
    return shared_proxy(policy, env=env | {"AWS_REGION": None})


@pytest.fixture
def send(gateway, origin):
    def send(service, method, path, headers=None, body=None, host="aws.test", key=None, **options):
        url = origin.url(host, path)
        key = key or dummy_key(gateway)
        return gateway.request(*signed(key, service, method, url, headers, body, **options))

    return send


def test_the_workload_gets_dummies_and_the_region(gateway):
    dummy = dummy_key(gateway)
    assert dummy.access_key.startswith("ASIA")
    assert (len(dummy.secret_key), len(dummy.token)) == (len(REAL.secret_key), len(REAL.token))
    assert gateway.env["AWS_REGION"] == gateway.env["AWS_DEFAULT_REGION"] == "eu-west-1"
    assert "AWS" not in gateway.env
    files = b"".join(path.read_bytes() for path in gateway.folder.rglob("*") if path.is_file())
    assert not any(value.encode() in files for value in variables(REAL).values())


@pytest.mark.parametrize("presigned", [False, True])
@pytest.mark.parametrize("service", ["s3", "lambda"])
def test_a_request_arrives_signed_by_the_real_key(send, gateway, origin, service, presigned):
    path = "/functions/arn%3Aaws%3Alambda%3Af%20x/run?b=2&a=%2F%20&a="
    assert send(service, "GET", path, presigned=presigned).status == 200
    assert arrived_signed(REAL, origin.requests[0])
    assert not any(each.encode() in origin.raw for each in variables(dummy_key(gateway)).values())
    assert REAL.secret_key.encode() not in origin.raw
    record = gateway.records("request")[-1]
    assert (record["credentials"], record.get("findings", [])) == (["AWS"], [])
    assert origin.requests[0].target[-64:] not in gateway.log or not presigned


def test_curl_needs_no_session_token_and_may_speak_http2(gateway, origin):
    key = dummy_key(gateway)
    flags = ("--aws-sigv4", "aws:amz:eu-west-1:sqs", "--user", f"{key.access_key}:{key.secret_key}")
    gateway.curl(*flags, "--json", "{}", origin.url("aws.test", "/queue"))
    (received,) = origin.requests
    assert ("2" in received.version, arrived_signed(REAL, received)) == (True, True)


def test_headers_that_the_gateway_changes_do_not_break_the_signature(send, origin):
    headers = {"Accept-Encoding": "gzip, odd", "Connection": "x-hop", "X-Hop": "1", "TE": "gzip"}
    assert send("sqs", "POST", "/", headers | {"X-Kept": "a  b"}, b"{}").status == 200
    (received,) = origin.requests
    assert (received.header("accept-encoding"), received.header("x-hop")) == ("gzip", None)
    assert arrived_signed(REAL, received)
    assert "x-kept" in received.header("authorization")


@pytest.mark.parametrize("headers", [{}, {"Expect": "100-continue"}])
def test_a_body_past_8_mib_is_hashed_for_a_service_that_signs_it(send, origin, headers):
    body = b"plain words\n" * 800_000
    assert send("lambda", "PUT", "/code", headers, body).status == 200
    assert origin.requests[0].body == body
    assert arrived_signed(REAL, origin.requests[0])


def test_a_body_too_large_to_hash_is_refused(gateway, origin):
    headers = {"Content-Length": str(65 * 2**20), "Expect": "100-continue"}
    call = signed(dummy_key(gateway), "lambda", "PUT", origin.url("aws.test", "/code"), headers)
    response = gateway.request(*call)
    assert (response.refusal, "over 64 MiB" in response.text) == ("uninspectable", True)
    assert origin.requests == []


def test_a_redacted_body_gets_its_signature_and_checksums_anew(send, origin):
    def sums(body):
        digests = {"Content-MD5": hashlib.md5(body).digest()}
        digests["x-amz-checksum-crc32"] = zlib.crc32(body).to_bytes(4)
        return {name: base64.b64encode(value).decode() for name, value in digests.items()}

    body = f"it is {PASSWORD}".encode()
    for service in ("s3", "sqs"):
        assert send(service, "PUT", "/k", sums(body), body, "redacting.test").status == 200
        received = origin.requests[-1]
        assert (received.body, arrived_signed(REAL, received)) == (b"it is [REDACTED]", True)
        assert sums(received.body) == {name: received.header(name.lower()) for name in sums(b"")}
    origin.forget()
    unknown = {"x-amz-checksum-crc32c": "AAAAAA=="}
    assert send("s3", "PUT", "/k", unknown, body, "redacting.test").refusal == "leak"
    assert origin.requests == []


def test_a_secret_across_two_signed_chunks_is_refused(gateway, origin):
    data = b"x " * 500 + PASSWORD.encode()
    upload = chunked_upload(dummy_key(gateway), origin.url("aws.test", "/k"), data, 1020)
    assert gateway.request(*upload).refusal == "leak"
    assert origin.requests == []


@pytest.mark.parametrize("presigned", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_an_error_that_repeats_the_request_holds_nothing_real(send, origin, presigned, packed):
    def mismatch(request):
        text = f"{request.target}\n{request.header('x-amz-security-token')}"
        body = (
            f"<Error>{text}{request.header('authorization')}<B>{text.encode().hex(' ')}</B></Error>"
        )
        headers = {"location": request.target} | ({"content-encoding": "gzip"} if packed else {})
        return Reply(gzip.compress(body.encode()) if packed else body, 403, headers)

    origin.routes["/mismatch"] = mismatch
    response = send("s3", "GET", "/mismatch", presigned=presigned)
    (received,) = origin.requests
    signature = (received.header("authorization") or received.target)[-64:]
    seen = response.text + str(response.headers)
    assert response.text.startswith("<Error>/mismatch")
    for real in (REAL.token, quote(REAL.token, safe=""), signature):
        assert real[-40:] not in seen
        assert real[-40:].encode().hex(" ") not in seen
    assert REAL.access_key not in seen


def test_an_error_with_nothing_real_in_it_comes_as_it_was_sent(send, origin):
    origin.routes["/missing"] = lambda request: Reply(b"<Error>no such key</Error>", 404)
    response = send("s3", "GET", "/missing")
    assert (response.body, response.headers["content-length"]) == (
        b"<Error>no such key</Error>",
        "26",
    )


def test_a_dummy_outside_its_place_is_a_leak(send, gateway, origin):
    dummy = dummy_key(gateway)
    plain = signed(dummy, "s3", "GET", origin.url("aws.test", "/", "http"))
    refused = [
        send("s3", "GET", "/", host="app.test"),
        send("s3", "GET", "/", host="app.test", presigned=True),
        gateway.request(*plain),
        send("s3", "GET", f"/{dummy.access_key}"),
        send("s3", "PUT", "/k", {"x-amz-meta-note": dummy.token}),
        send("s3", "PUT", "/k", body=dummy.secret_key.encode()),
    ]
    assert [each.refusal for each in refused] == ["leak"] * 6
    assert origin.requests == []


@pytest.mark.parametrize("method", ["GET", "PUT"])
@pytest.mark.parametrize("presigned", [False, True])
def test_another_accounts_key_is_foreign(send, origin, method, presigned):
    options = {"key": OTHER, "presigned": presigned}
    assert send("s3", method, "/k", **options).refusal == "foreign-credential"
    assert origin.requests == []
    assert send("s3", method, "/k", host="uploads.test", **options).status == 200


def test_another_accounts_key_beside_the_dummy_is_foreign(send, origin):
    theirs = signed(OTHER, "s3", "GET", "https://aws.test/k", presigned=True)[1].partition("?")[2]
    assert send("s3", "GET", f"/k?{theirs}").refusal == "foreign-credential"
    old = f"Action=SendMessage&AWSAccessKeyId={OTHER.access_key}&Signature=abc"
    assert send("sqs", "POST", "/", FORM, old.encode()).refusal == "foreign-credential"
    assert origin.requests == []


@pytest.mark.parametrize("given_in", ["redirect", "json", "html"])
def test_a_presigned_download_that_an_allowed_host_gave_out_passes(gateway, origin, given_in):
    url = signed(OTHER, "s3", "GET", origin.url("aws.test", f"/by-{given_in}"), presigned=True)[1]
    origin.routes["/link"] = lambda request: {
        "redirect": Reply(b"", 302, {"location": url}),
        "json": json_reply({"files": [{"at": url}]}),
        "html": Reply(
            f'<a href="{url.replace("&", "&amp;")}">', 200, {"content-type": "text/html"}
        ),
    }[given_in]
    assert gateway.request("GET", url).refusal == "foreign-credential"
    gateway.request("GET", origin.url("app.test", "/link"))
    assert gateway.request("GET", url).status == 200
    assert arrived_signed(OTHER, origin.requests[-1])


def test_a_presigned_upload_passes_if_a_trusted_host_gave_it_out(gateway, origin):
    urls = [
        signed(new_key(), "s3", "PUT", origin.url(host, "/given"), presigned=True)[1]
        for host in ("aws.test", "trusting.test")
    ]
    origin.routes["/links"] = lambda request: json_reply({"places": urls})
    assert gateway.request("PUT", urls[1], body=b"data").refusal == "foreign-credential"
    gateway.request("GET", origin.url("app.test", "/links"))
    assert "tokens_from: [app.test]" in gateway.request("PUT", urls[0], body=b"data").text
    assert gateway.request("PUT", urls[1], body=b"data").status == 200
    assert [each.method for each in origin.requests] == ["GET", "PUT"]


def post_form(gateway, url, fields, file=b"data", spell='name="{}"'):
    parts = [(spell.format(name), value.encode()) for name, value in fields.items()]
    head = b"--cut\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    body = b"".join(head % (n.encode(), v) for n, v in [*parts, ('name="file"', file)])
    headers = {"Content-Type": "multipart/form-data; boundary=cut"}
    return gateway.request("POST", url, headers, body + b"--cut--\r\n")


def form_fields(gateway, key):
    s3 = client(gateway, "s3", "https://aws.test", key, signature_version="s3v4")
    return s3.generate_presigned_post("files", secrets.token_hex(4))["fields"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"spell": "NAME={}"},
        {"spell": 'name="\\{}"'},
        {"spell": "name*=utf-8''%78{}"},
        {"file": b"plain words\n" * 800_000},
    ],
    ids=["plain", "bare", "escaped", "rfc-2231", "large"],
)
def test_another_accounts_upload_form_is_foreign(gateway, origin, options):
    fields = form_fields(gateway, OTHER)
    refused = post_form(gateway, origin.url("aws.test"), fields, **options)
    assert (refused.refusal, origin.requests) == ("foreign-credential", [])
    assert post_form(gateway, origin.url("uploads.test"), fields, **options).status == 200


def test_a_form_passes_if_it_has_no_key_or_a_trusted_host_gave_it_out(gateway, origin):
    assert post_form(gateway, origin.url("aws.test"), {"note": "hello"}).status == 200
    fields = form_fields(gateway, OTHER)
    origin.routes["/form"] = lambda request: json_reply({"fields": fields})
    gateway.request("GET", origin.url("app.test", "/form"))
    assert "tokens_from: [app.test]" in post_form(gateway, origin.url("aws.test"), fields).text
    assert post_form(gateway, origin.url("trusting.test"), fields).status == 200
    both = fields | {name.upper(): value for name, value in form_fields(gateway, OTHER).items()}
    assert post_form(gateway, origin.url("trusting.test"), both).refusal == "foreign-credential"


def test_other_versions_of_the_signature_are_refused_by_name(send, gateway, origin):
    url, dummy = origin.url("aws.test"), dummy_key(gateway)
    old = client(gateway, "s3", url, signature_version="s3")
    with pytest.raises(ClientError, match="Signature Version 2"):
        old.list_buckets()
    link = old.generate_presigned_url("get_object", {"Bucket": "files", "Key": "k"})
    assert "signature_version='s3v4'" in gateway.request("GET", link).text
    headers = signed(dummy, "s3", "GET", url)[2]
    headers["Authorization"] = headers["Authorization"].replace("HMAC", "ECDSA-P256")
    assert "SigV4a" in gateway.request("GET", url, headers).text
    events = {"X-Amz-Content-SHA256": "STREAMING-AWS4-HMAC-SHA256-EVENTS"}
    assert "signed events" in send("transcribe", "POST", "/stream", events).text
    assert origin.requests == []


ROLE = {"RoleArn": "arn:aws:iam::123456789012:role/x", "RoleSessionName": "mine"}


@pytest.mark.parametrize(
    ("service", "call", "arguments", "named"),
    [
        ("sts", "assume_role", ROLE, "sts:AssumeRole"),
        ("iam", "create_access_key", {}, "iam:CreateAccessKey"),
        ("s3", "create_session", {"Bucket": "files"}, "s3express:CreateSession"),
        ("ssm", "get_access_token", {"AccessRequestId": "x"}, "ssm:GetAccessToken"),
        ("gamelift", "create_build", {}, "gamelift:CreateBuild"),
        ("codeartifact", "get_authorization_token", {"domain": "mine"}, "codeartifact:GetAuth"),
    ],
)
def test_a_call_that_issues_a_credential_is_refused_in_the_sdks_own_form(
    gateway, origin, service, call, arguments, named
):
    with pytest.raises(ClientError) as raised:
        getattr(client(gateway, service, origin.url("aws.test")), call)(**arguments)
    error = raised.value.response["Error"]
    assert (error["Code"], origin.requests) == ("operation-not-allowed", [])
    assert f": {named}" in error["Message"]
    assert "credentials: {AWS: {may_issue: [" in error["Message"]


def test_other_calls_and_those_in_may_issue_pass(send, origin):
    assert send("sts", "POST", "/", FORM, b"Action=GetCallerIdentity").status == 200
    assert send("iam", "POST", "/", FORM, b"Action=CreateRole&Doc=sts%3AAssumeRole").status == 200
    assert (
        send("ecr", "POST", "/", {"X-Amz-Target": "V.GetAuthorizationToken"}, b"{}").status == 200
    )
    assert all(arrived_signed(REAL, each) for each in origin.requests)


@pytest.mark.parametrize(
    ("service", "headers", "body"),
    [
        ("sts", {}, b"Action=GetCallerIdentity;%61ction=assumerole"),
        ("s3", FORM, b"Action=AssumeRole"),
        ("sts", {"Content-Encoding": "gzip"}, gzip.compress(b"Action=AssumeRole")),
        ("sts", {"Content-Type": "multipart/form-data; boundary=a"}, b"--a--"),
        ("sts", {"X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"}, b"a=b c&" * 1_500_000),
    ],
    ids=["twice", "as-s3", "packed", "multipart", "long"],
)
def test_a_form_cannot_hide_its_action(send, origin, service, headers, body):
    refusal = send(service, "POST", "/", headers, body).refusal
    assert (refusal in ("operation-not-allowed", "uninspectable"), origin.requests) == (True, [])


def test_a_commands_key_is_renewed_before_it_expires(proxy, origin, tmp_path):
    keys = [new_key(), new_key()]

    def write(key, expires):
        fields = {"AccessKeyId": key.access_key, "SecretAccessKey": key.secret_key}
        fields |= {"Version": 1, "SessionToken": key.token, "Expiration": expires}
        (tmp_path / "new").write_text(json.dumps(fields))
        (tmp_path / "new").replace(tmp_path / "key.json")

    def is_signed_by_the_second():
        assert gateway.request(*signed(dummy_key(gateway), "s3", "GET", url)).status == 200
        by = [arrived_signed(key, origin.requests[-1]) for key in keys]
        assert any(by)
        return by[1]

    write(keys[0], "SOON")
    soon = "$(date -u -d '+3 seconds' +%FT%TZ)"
    entry = {"kind": "aws", "from": f'command:sed "s/SOON/{soon}/" {tmp_path}/key.json'}
    policy = {"allow": [f"aws.test:{origin.port}"]}
    gateway = proxy(policy | {"credentials": {"AWS": entry | {"hosts": ["aws.test"]}}})
    url = origin.url("aws.test", "/echo")
    assert not is_signed_by_the_second()
    write(keys[1], "2999-01-01T00:00:00Z")
    wait_for(is_signed_by_the_second)
    echoed = gateway.request(*signed(dummy_key(gateway), "s3", "GET", url)).json()["headers"]
    assert echoed["x-amz-security-token"] == dummy_key(gateway).token


def test_learn_keeps_the_binding_and_replay_follows_may_issue(proxy, origin, tmp_path):
    entry = {"kind": "aws", "hosts": ["aws.test"], "may_issue": ["sts:GetSessionToken"]}
    policy = {"allow": [f"aws.test:{origin.port}"], "credentials": {"AWS": entry}}
    gateway = proxy(policy, env=variables(REAL))
    for action in (b"Action=GetSessionToken", b"Action=AssumeRole"):
        url = origin.url("aws.test", "/echo")
        gateway.request(*signed(dummy_key(gateway), "sts", "POST", url, FORM, action))
    learned = yaml.safe_load(egress("learn", gateway.stop().folder).stdout)
    assert learned["credentials"] == {"AWS": entry}

    def unchanged(*may_issue):
        given = yaml.safe_load(gateway.policy.read_text())
        given["credentials"]["AWS"]["may_issue"] = list(may_issue)
        (tmp_path / "other.yaml").write_text(json.dumps(given))
        replayed = egress("replay", gateway.folder, "--policy", tmp_path / "other.yaml", "--json")
        return replayed.json()["unchanged"]

    assert unchanged("sts:GetSessionToken") == 2
    assert unchanged("sts:GetSessionToken", "sts:AssumeRole") == 1
    assert unchanged("sts:AssumeRole") == 0


def test_a_key_id_that_is_a_users_name_is_neither_scrubbed_nor_a_leak(proxy, origin):
    key = new_key(token=False)
    key.access_key = "photo-uploader"
    credentials = {"AWS": {"kind": "aws", "hosts": ["aws.test"]}}
    policy = {"allow": [f"aws.test:{origin.port}"], "credentials": credentials}
    gateway = proxy(policy, env=variables(key))
    url, body = origin.url("aws.test", "/echo"), b"by photo-uploader"
    response = gateway.request(*signed(dummy_key(gateway), "s3", "PUT", url, body=body))
    assert response.json()["body"] == body.decode()
    assert arrived_signed(key, origin.requests[0])
    assert "AWS_SESSION_TOKEN" not in gateway.env
