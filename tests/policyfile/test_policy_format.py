"""The format as a whole: version 1 stays readable, and the dump and the schema match the reader."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml

from egress.policy.model import Limits, Mount, Origin, Pin, Place, Rate, UpstreamProxy
from egress.policyfile.dump import dump_policy
from egress.policyfile.keys import policy_schema
from egress.policyfile.load import load_policy, policy_from, preset_names, preset_path

V1 = Path(__file__).parent / "fixtures/v1"
FIXTURES = [path for path in sorted(V1.glob("*.yaml")) if path.name != "team.yaml"]
SCHEMA = json.loads(files("egress.policyfile").joinpath("policy.schema.json").read_text())


def meaning(policy):
    """Without where things came from, and without the values that a dump leaves out."""

    def strip(value):
        if isinstance(value, dict):
            skipped = {"files", "includes", "written"} | (
                set() if "target" in value else {"source"}
            )
            return {
                k: list(v) if k == "env" else strip(v) for k, v in value.items() if k not in skipped
            }
        return [strip(each) for each in value] if isinstance(value, list | tuple) else value

    return strip(msgspec.to_builtins(policy))


def reloaded(policy, folder):
    (folder / "dump.yaml").write_text(dump_policy(policy))
    return load_policy(folder / "dump.yaml")


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def properties_in(schema):
    if isinstance(schema, dict):
        return set(schema.get("properties", ())).union(*map(properties_in, schema.values()))
    return set().union(*map(properties_in, schema)) if isinstance(schema, list) else set()


def test_a_version_1_policy_opens_and_means_what_it_did():
    policy = load_policy(V1 / "policy.yaml")
    own = [rule for rule in policy.allow if "allowlists/" not in rule.source]
    assert [(rule.protocol, rule.host, rule.port, *rule.paths) for rule in own] == [
        ("https", "docs.example.com", 443),
        ("https", "*.example.org", 8443),
        ("http", "cdn.example.net", 80, "/assets/**"),
        ("https", "api.example.com", 443, "/v1/issues/**"),
        ("tcp", "db.corp.example", 5432),
        ("tls", "pinned.example.com", 443),
        ("https", "wiki.example.com", 443),
        ("https", "status.example.com", 443),
        ("https", ".static.example.com", 443),
    ]
    api = own[3]
    assert (api.methods, api.max_upload, api.max_rate) == (("GET", "POST"), 10**6, Rate(60, 60))
    assert (api.action, api.allow_foreign_credentials) == ("redact", True)
    assert [(rule.port, rule.protocol) for rule in policy.deny] == [(None, None), (8443, "https")]
    assert {binding.name: binding.origin for binding in policy.credentials} == {
        "API_TOKEN": Origin("env", "SHOP_TOKEN"),
        "GIT_TOKEN": Origin("command", "./mint-token", str(V1 / "tools")),
        "INDEX_LOGIN": Origin("file", str(V1 / "index-login")),
        "ANTHROPIC_API_KEY": Origin("env", "ANTHROPIC_API_KEY"),
        "PROXY_LOGIN": Origin("env", "PROXY_LOGIN"),
    }
    assert policy.credentials[0].places[0] == Place("header", "x-shop-key")
    assert (policy.task, policy.leaks.action) == ("fix-login", "stop")
    pypi, npm, _, apt, _ = policy.registries
    assert pypi.pins == (Pin("shop-client", "1.2.0", ("sha256:" + "ab" * 32,)),)
    assert (pypi.min_age, pypi.option("wheels_only"), npm.url, apt.private) == (
        604800,
        True,
        None,
        False,
    )
    assert [(each.push, each.delete) for each in policy.git] == [(("agent/*",),) * 2, ((), ())]
    assert policy.upstream.proxy == UpstreamProxy("proxy.corp.example", 3128, False, "PROXY_LOGIN")
    assert policy.sandbox.mounts[1] == Mount(str(V1 / "out"), "/out", writable=True)
    assert policy.sandbox.limits == Limits(
        cpus=0.5, memory=2**29, pids=256, disk=5 * 10**9, timeout=5400
    )


def test_the_fixtures_use_every_key():
    used = keys_in([yaml.safe_load(path.read_text()) for path in FIXTURES])
    assert properties_in(SCHEMA) <= used


def test_the_keys_that_the_first_release_lacked_are_read():
    policy = load_policy(V1 / "more-keys.yaml")
    (rule,), (repository,), (pypi, npm) = policy.allow, policy.git, policy.registries
    assert (rule.host, rule.tokens_from) == ("*-model.corp.example", ("login.corp.example",))
    assert (rule.ignore, policy.leaks.ignore) == (("jwt",), ("sha256:1f3a9c0e5b7d2468",))
    assert policy.credentials[0].places == (Place("path", "/bot{}/**"), Place("message", "token"))
    assert (repository.force, repository.ignore) == (("agent/*",), ("jwt",))
    assert (len(pypi.lockfiles), npm.min_age_except, npm.option("audit")) == (
        2,
        ("gear@1.0.1",),
        True,
    )
    assert policy.upstream.proxy.no_proxy == (".corp.example", "10.0.0.0/8")
    sandbox = policy.sandbox
    assert (sandbox.ignored, sandbox.keep, sandbox.hide) == ("skip", ("dev.key",), ("notes/**",))


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    assert [key for key in properties_in(SCHEMA) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("name", [path.name for path in FIXTURES])
def test_a_dump_loads_to_the_same_policy_without_the_files_that_made_it(tmp_path, name):
    policy = load_policy(shutil.copytree(V1, tmp_path / "v1") / name)
    shutil.rmtree(tmp_path / "v1")
    assert meaning(reloaded(policy, tmp_path)) == meaning(policy)
    assert all(rule.text in dump_policy(policy) for rule in policy.allow + policy.deny)


def test_a_dump_keeps_awkward_text_and_empty_lists_but_no_env_value(tmp_path):
    keys = {
        "task": "no: #1",
        "allow": ["[2606:2800::1]:8443", "bücher.example/é,", {"host": "*", "max_upload": 0}],
        "credentials": {"null": {"from": "command:a 'b'\n\"c\" \\"}},
        "leaks": {"patterns": {"a: b": r"\bkey_\d{20}\b "}},
        "registries": {"npm": {"packages": []}, "pypi": [{"pins": []}, {"url": "https://a.test"}]},
        "sandbox": {"env": {"A": "hunter2"}},
    }
    policy = policy_from(keys, tmp_path)
    assert meaning(reloaded(policy, tmp_path)) == meaning(policy)
    assert "hunter2" not in dump_policy(policy)


def test_the_shipped_schema_is_the_readers():
    """To renew it: egress check --schema > egress/policyfile/policy.schema.json"""
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert policy_schema() == SCHEMA


def test_the_schema_accepts_the_fixture_its_dump_and_the_presets():
    texts = [path.read_text() for path in (*FIXTURES, *map(preset_path, preset_names()))]
    validator = jsonschema.Draft7Validator(SCHEMA)
    for text in (*texts, *(dump_policy(load_policy(path)) for path in FIXTURES)):
        assert list(validator.iter_errors(yaml.safe_load(text))) == []


@pytest.mark.parametrize(
    "text", ["alow: []", "allow: [{port: 1}]", "leaks: {action: x}", "git: [{repo: a, puhs: b}]"]
)
def test_the_schema_flags_what_the_reader_refuses(text):
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text))
