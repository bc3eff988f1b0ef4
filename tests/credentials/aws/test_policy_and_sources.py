"""`kind: aws` in a policy, where its key comes from, and the commands that read policies."""

import json
import threading
from pathlib import Path

import pytest
import yaml

from egress.authoring.check import check_policy
from egress.authoring.explain import explain
from egress.credentials.aws import KEY_ID, SECRET_KEY, VARIABLES
from egress.errors import EgressError
from egress.launch.kinds import provider_for
from egress.launch.prepare import prepare
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import policy_from
from egress.policyfile.unsafe import refuse_unsafe
from tests.credentials.aws.signing import new_key, variables

KEY = new_key()
PRINTED = {
    "AccessKeyId": KEY.access_key,
    "SecretAccessKey": KEY.secret_key,
    "SessionToken": KEY.token,
}
STS = "sts.eu-west-1.amazonaws.com"


@pytest.fixture(autouse=True)
def _no_key_of_the_users(monkeypatch, tmp_path):
    for name in (*VARIABLES, "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))


def policy(entry=None, host=STS, others=None, **more):
    credentials = {"AWS": {"kind": "aws", "hosts": [host], **(entry or {})}, **(others or {})}
    return policy_from({"allow": [host], "credentials": credentials, **more}, Path())


def provider(source=None, **more):
    found = policy({"from": source} if source else {}, **more)
    return provider_for(found.credentials[0], found)


def values(secrets):
    return {name: secret.reveal().decode() for name, secret in secrets.items()}


def printing(tmp_path, text):
    (tmp_path / "printed").write_text(text if isinstance(text, str) else json.dumps(text))
    return f"cat {tmp_path}/printed"


@pytest.mark.parametrize(
    "host",
    [
        *("*", "*.amazonaws.com", ".amazonaws.com", "*.eu-west-1.amazonaws.com"),
        *("*.amazonaws.com.cn", "*.compute-1.amazonaws.com", "*.eu-west-1.compute.amazonaws.com"),
        *("*.execute-api.eu-west-1.amazonaws.com", "*.eu-west-1.elb.amazonaws.com"),
        *("my-*.elb.eu-west-1.amazonaws.com", "*.lambda-url.eu-west-1.on.aws", "*.api.aws"),
        *("*.cloudfront.net", "*.s3-object-lambda.eu-west-1.amazonaws.com", "*.herokuapp.com"),
        *("s3.*.amazonaws.com", "*.eu-west-1.es.amazonaws.com"),
    ],
)
def test_a_binding_that_covers_other_peoples_servers_is_an_error(host):
    with pytest.raises(EgressError, match=r"anyone can run a server.*List your own hosts"):
        refuse_unsafe(policy(host=host))


@pytest.mark.parametrize(
    ("host", "warned"),
    [
        ("*.s3.eu-west-1.amazonaws.com", True),
        (".s3.amazonaws.com", True),
        ("logs-*.s3.dualstack.us-gov-west-1.amazonaws.com", True),
        ("*.s3.cn-north-1.amazonaws.com.cn", True),
        ("s3.eu-west-1.amazonaws.com", True),
        ("s3.eu-west-1.amazonaws.com/my-bucket", False),
        ("my-bucket.s3.eu-west-1.amazonaws.com", False),
        ("*.ddb.eu-west-1.amazonaws.com", False),
        ("abc123.execute-api.eu-west-1.amazonaws.com", False),
        ("*.minio.corp.example", False),
    ],
)
def test_check_takes_the_rest_and_warns_of_other_peoples_buckets(host, warned):
    codes = {risk.code for risk in check_policy(policy(host=host)).warnings}
    assert ("other-buckets" in codes) == warned


def test_only_a_signature_may_go_to_every_bucket():
    plain = {"credentials": {"TOKEN": {"hosts": ["*.s3.eu-west-1.amazonaws.com"]}}}
    with pytest.raises(EgressError, match="anyone can run a server"):
        refuse_unsafe(policy_from(plain, Path()))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"others": {"MORE": {"kind": "aws"}}}, "A run has one AWS key"),
        ({"others": {KEY_ID: {}}}, "A run has one AWS key"),
        ({"sandbox": {"env": {SECRET_KEY: "x"}}}, f"Remove {SECRET_KEY}"),
        ({"git": [{"repo": "https://git.test/a/b", "credential": "AWS"}]}, "only signs requests"),
        ({"entry": {"from": "env:KEY"}}, "Leave `from` out"),
        ({"entry": {"in": ["query:key"]}}, "takes no `in`"),
        ({"entry": {"ttl": "1h"}}, "ttl goes with"),
        ({"entry": {"may_issue": ["sts:AssumeRoll"]}}, "Did you mean .?sts:AssumeRole"),
        ({"others": {"TOKEN": {"from": "profile:x"}}}, "goes with `kind: aws` only"),
        ({"others": {"TOKEN": {"may_issue": ["sts:AssumeRole"]}}}, "goes with `kind: aws` only"),
    ],
)
def test_a_mistake_in_the_policy_is_named(given, said):
    with pytest.raises(EgressError, match=said):
        refuse_unsafe(policy(**given))


@pytest.mark.parametrize("entry", [{}, {"from": "profile:a b", "may_issue": ["sts:AssumeRole"]}])
def test_a_runs_policy_loads_to_the_same_binding(entry):
    (before,) = (first := policy(entry)).credentials
    (after,) = policy_from(yaml.safe_load(dump_policy(first)), Path()).credentials
    assert (after.origin, after.kind) == (before.origin, before.kind)


def test_explain_refuses_a_call_that_issues_a_key_and_its_fix_works():
    def explained(given, action):
        return explain(given, "POST", STS, body=b"Action=" + action)

    assert explained(policy(), b"GetCallerIdentity").credentials == ("AWS",)
    refused = explained(policy(), b"AssumeRole")
    assert refused.reason == "operation-not-allowed"
    fixed = policy(yaml.safe_load(refused.fix)["credentials"]["AWS"])
    assert explained(fixed, b"AssumeRole").decision == "allow"
    assert explained(fixed, b"GetSessionToken").decision == "deny"


def test_dummies_last_from_one_start_to_the_next_while_the_key_changes(monkeypatch):
    def dummies(earlier):
        for name, value in variables(new_key()).items():
            monkeypatch.setenv(name, value)
        return prepare(policy(), run_dir=None, earlier_dummies=earlier).dummies

    first = dummies(None)
    assert (tuple(first), dummies(first)) == (VARIABLES, first)
    assert set(dummies(None).values()).isdisjoint(first.values())


def test_a_profile_gives_its_key_and_region(tmp_path):
    lines = "".join(f"{name.lower()} = {value}\n" for name, value in variables(KEY).items())
    (tmp_path / "credentials").write_text(f"[default]\naws_access_key_id = no\n[my build]\n{lines}")
    (tmp_path / "config").write_text('[profile "my build"]\nregion = sa-east-1\ns3 =\n  a = b\n')
    found = provider("profile:my build")
    assert (values(found.read()), found.due) == (variables(KEY), None)
    assert found.variables() == {"AWS_REGION": "sa-east-1", "AWS_DEFAULT_REGION": "sa-east-1"}
    own = provider("profile:my build", sandbox={"env": {"AWS_REGION": "us-east-2"}})
    assert own.variables() == {"AWS_DEFAULT_REGION": "us-east-2"}


def test_a_profiles_process_is_run_by_a_start_and_not_by_check(tmp_path):
    command = f"touch {tmp_path}/ran; {printing(tmp_path, PRINTED)}"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {command}\n")
    assert check_policy(policy({"from": "profile:default"})).missing == []
    assert not (tmp_path / "ran").exists()
    assert values(provider("profile:default").read()) == variables(KEY)


def test_a_profile_with_a_role_is_left_to_the_aws_program(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile dev]\nrole_arn = arn:aws:iam::1:role/x\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EgressError, match="takes the `aws` program"):
        provider("profile:dev").read()
    asked = '[ "$*" = "configure export-credentials --profile=dev" ]'
    (tmp_path / "aws").write_text(f"#!/bin/sh\n{asked} && echo '{json.dumps(PRINTED)}'\n")
    (tmp_path / "aws").chmod(0o755)
    assert values(provider("profile:dev").read()) == variables(KEY)


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        (KEY.secret_key, "did not print a JSON object"),
        ([PRINTED], "did not print a JSON object"),
        (PRINTED | {"SessionToken": 7}, "did not print a JSON object"),
        (PRINTED | {"SecretAccessKey": None}, f"its {SECRET_KEY} is empty"),
        (PRINTED | {"SessionToken": "a\r\nb"}, "character that no key has"),
        (PRINTED | {"SecretAccessKey": "\ud800"}, "character that no key has"),
        (PRINTED | {"SecretAccessKey": '"abc"'}, "is in quotes"),
        (PRINTED | {"Expiration": "soon"}, "Expiration is not a time"),
        (PRINTED | {"Expiration": "2001-01-01T00:00:00+00:00"}, "has expired"),
    ],
    ids=range(9),
)
def test_what_a_command_prints_wrongly_is_named_and_not_repeated(tmp_path, printed, said):
    with pytest.raises(EgressError, match=f"The credential AWS cannot be read: .*{said}") as raised:
        provider(f"command:{printing(tmp_path, printed)}").read()
    assert KEY.secret_key not in str(raised.value)


def test_a_renewal_that_loses_the_session_token_is_an_error(tmp_path):
    found = provider(f"command:{printing(tmp_path, PRINTED)}")
    found.read()
    printing(tmp_path, PRINTED | {"SessionToken": None})
    with pytest.raises(EgressError, match="not of the same sort"):
        found.renew(threading.Event())


def test_check_says_what_is_missing_without_quoting_a_file(tmp_path):
    def missing(entry):
        return " ".join(check_policy(policy(entry)).missing)

    assert f"{KEY_ID} is not set. Export it, or write `from: profile:default`" in missing({})
    assert "there is no profile dev in" in missing({"from": "profile:dev"})
    (tmp_path / "credentials").write_text(f"[dev]\n{KEY.secret_key}\n")
    said = missing({"from": "profile:dev"})
    assert ("has a line that is neither" in said, KEY.secret_key in said) == (True, False)
