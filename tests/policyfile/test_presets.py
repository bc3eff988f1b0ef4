from pathlib import Path

import pytest
from msgspec.structs import replace

from egress.authoring.check import policy_risks
from egress.policy.model import Policy, SandboxSettings
from egress.policyfile.load import load_preset, policy_from, preset_names, preset_path
from tests.policy.deciding import decide, judge
from tests.support.cli import egress

REACH = Path(__file__).parent / "fixtures/preset-reach.txt"
GEMINI = "generativelanguage.googleapis.com"


def reach(name):
    policy = load_preset(name)
    yield from (f"{name} allows {rule.text}" for rule in policy.allow)
    yield from (f"{name} denies {rule.text}" for rule in policy.deny)
    for binding in policy.credentials:
        hosts = " ".join(rule.text for rule in binding.hosts)
        places = " ".join(place.name for place in binding.places)
        yield f"{name} offers {binding.name} from {binding.origin.value} to {hosts} in {places}"


def test_no_presets_reach_has_changed():
    """Widening one is a breaking change: add a preset with a new name instead."""
    now = [line for name in preset_names() for line in reach(name)]
    known = REACH.read_text().splitlines()
    assert now == known, "\n".join(["New:", *(line for line in now if line not in known)])


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_grants_only_hosts_and_draws_no_warning(name):
    policy = load_preset(name)
    rest = replace(policy, allow=(), deny=(), credentials=(), files=())
    assert rest == Policy(sandbox=SandboxSettings(env=policy.sandbox.env))
    assert policy_risks(policy) == []


def test_a_fetch_at_any_depth_draws_a_warning_unless_the_api_is_denied():
    rule = {"host": "gitlab.com", "methods": ["POST"], "paths": ["/**/git-upload-pack"]}
    assert [r.code for r in policy_risks(policy_from({"allow": [rule]}, Path()))] == ["open-upload"]


@pytest.mark.parametrize("name", preset_names())
def test_each_rule_of_a_preset_gives_its_reason(name):
    lines = preset_path(name).read_text().splitlines()
    assert [line for line in lines if line.lstrip().startswith("- ") and " # " not in line] == []


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        (
            "github",
            "POST github.com/a/b.git/git-upload-pack",
            "POST github.com/a/b/git-receive-pack",
        ),
        ("github", "api.github.com/repos/a/b/issues", "POST api.github.com/gists"),
        ("github", "raw.githubusercontent.com/a/b/main/c", "POST api.github.com/graphql"),
        (
            "gitlab",
            "POST gitlab.com/a/b/c.git/git-upload-pack",
            "POST gitlab.com/api/v4/projects/1/repository/files/a.git/git-upload-pack",
        ),
        (
            "gitlab",
            f"POST gitlab.com{'/group' * 20}/c.git/git-upload-pack",
            "POST gitlab.com/a/b/-/create/main/c.git/git-upload-pack",
        ),
        (
            "gitlab",
            "POST gitlab.com/a/api/c.git/info/lfs/objects/batch",
            "POST gitlab.com/api/v4/projects/1/repository/files/a.git%2Fgit-upload-pack",
        ),
        (
            "gitlab",
            "POST gitlab.com/a/b/c/d/e/git-upload-pack",
            "POST gitlab.com/API//v4/projects/1/repository/files/git-upload-pack",
        ),
        ("gitlab", "cdn.artifacts.gitlab-static.net/a/b.zip", "POST gitlab.com/api/v4/jobs/1"),
        (
            "gitlab",
            "storage.googleapis.com/gitlab-gprd-artifacts/ab/artifacts.zip",
            "storage.googleapis.com/gitlab-gprd-anyones/x",
        ),
        (
            "github",
            "POST github.com/a/b.git/info/lfs/objects/batch",
            "PUT github-cloud.githubusercontent.com/x",
        ),
        ("claude-code", "api.anthropic.com/api/hello", "POST api.anthropic.com/api/hello"),
        (
            "claude-code",
            "platform.claude.com/v1/oauth/hello",
            "POST platform.claude.com/v1/oauth/token",
        ),
        *(
            ("huggingface", f"POST huggingface.co/api/{asks}", f"POST huggingface.co/api/{writes}")
            for asks, writes in [
                ("models/gpt2/paths-info/main", "models/ann/paths-info/commit/main"),
                ("datasets/squad/paths-info/refs%2Fpr%2F1", "models/ann/paths-info/commit%2Fv1"),
                ("models/gpt2/paths-info/607a30d783df", "models/ann/paths-info/discussions"),
                ("models/a/b/paths-info/refs%2Fpr%2F1", "models/a/b/paths-info/..%2Fcommit%2Fx"),
            ]
        ),
        ("gitlab", "gitlab.com/api/v4/projects/a%2Fb", "POST gitlab.com/api/v4/snippets"),
        ("anthropic", "POST api.anthropic.com/v1/messages", "POST api.anthropic.com/v1/files"),
        ("claude-code", "POST api.anthropic.com/v1/messages?beta=true", "claude.ai/"),
        ("codex", "chatgpt.com/backend-api/codex/models", "chatgpt.com/backend-api/me"),
        ("openai", "POST api.openai.com/v1/chat/completions", "POST api.openai.com/v1/files"),
        ("codex", "wss://api.openai.com/v1/responses", "wss://api.openai.com/v1/realtime"),
        (
            "gemini",
            f"POST {GEMINI}/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse",
            f"POST {GEMINI}/upload/v1beta/files",
        ),
        (
            "huggingface",
            "HEAD huggingface.co/a/b/resolve/main/config.json",
            "POST huggingface.co/api/models/a/b/commit/main",
        ),
        ("huggingface", "us.aws.cdn.hf.co/x", "POST cas-server.xethub.hf.co/v1/shards"),
    ],
)
def test_a_preset_allows_its_job_and_no_upload(name, allowed, refused):
    rules = judge(include=name)
    assert decide(rules, allowed).allowed
    assert not decide(rules, refused).allowed


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "claude-code", "codex"])
def test_a_model_preset_redacts_rather_than_blocks(name):
    assert {rule.action for rule in load_preset(name).allow if "POST" in rule.methods} == {"redact"}


def test_a_binding_is_off_until_the_users_own_policy_names_it():
    assert policy_from({"include": preset_names()}, Path()).credentials == ()
    named = {"include": "github", "credentials": {"GH_TOKEN": {"from": "env:MINE"}}}
    [binding] = policy_from(named, Path()).credentials
    assert binding.origin.value == "MINE"
    assert "api.github.com" in [rule.host for rule in binding.hosts]


def test_using_a_credential_for_one_repository_does_not_turn_on_a_presets_binding():
    git = {"repo": "https://github.com/a/b", "credential": "GITHUB_TOKEN"}
    [binding] = policy_from({"include": "github", "git": git}, Path()).credentials
    assert binding.hosts == ()


def test_the_command_lists_presets_and_shows_one():
    assert [each["name"] for each in egress("presets", "--json").json()] == preset_names()
    assert egress("presets", "github").stdout == preset_path("github").read_text()
    unknown = egress("presets", "../config/policy")
    assert (unknown.status, "no preset named" in unknown.stderr) == (2, True)
