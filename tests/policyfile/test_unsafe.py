"""Policies with which no run starts."""

import json
import random
import string

import pytest
import yaml

from egress.errors import EgressError
from egress.launch.prepare import prepare
from egress.policyfile.load import load_policy, policy_from
from tests.support.cli import egress

TOKEN = "hf_" + "".join(random.Random(1).choices(string.ascii_letters, k=34))
REAL = random.Random(2).randbytes(12).hex()
PUSH = "git: {repo: 'https://github.com/acme/shop', push: agent/*%s}\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("A", REAL)
    return lambda text: prepare(policy_from(yaml.safe_load(text), tmp_path), run_dir=tmp_path / "r")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("credentials: {A: {hosts: '*.herokuapp.com'}}", "anyone can run a server"),
        ("credentials: {A: {hosts: 'acme-*.herokuapp.com'}}", "anyone can run a server"),
        ("credentials: {A: {hosts: [a.test, .co.uk]}}", "anyone can run a server"),
        ("credentials: {A: {hosts: '*'}}", "anyone can run a server"),
        (f"sandbox: {{env: {{HF: {TOKEN}}}}}", "HF, which holds a real token"),
        (f"sandbox: {{env: {{URL: 'https://me:{TOKEN}@a.test'}}}}", "holds a real token"),
        (f"credentials: {{A: }}\nsandbox: {{env: {{B: x{REAL}}}}}", "the real value of A"),
        (PUSH % "" + "allow: api.github.com", "forge_api: allow"),
        (PUSH % "" + "allow: '*'\ncredentials: {A: {hosts: api.github.com}}", "forge_api: allow"),
        ("git: {repo: 'https://git.test/a/b', credential: A}\nallow: git.test", "forge_api: allow"),
    ],
)
def test_a_policy_that_gives_away_what_it_guards_starts_nothing(start, tmp_path, text, said):
    with pytest.raises(EgressError, match=said) as raised:
        start(text)
    assert TOKEN not in str(raised.value)
    assert REAL not in str(raised.value)
    assert not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    "text",
    [
        "credentials: {A: {hosts: ['*.example.com', acme.herokuapp.com, '*.corp']}}",
        "credentials: {A: {hosts: ['*-aiplatform.googleapis.com']}}",
        "sandbox: {env: {CI: 'true', COMMIT: 0123456789abcdef0123456789abcdef01234567}}",
        f"sandbox: {{env: {{SAMPLE: {TOKEN}}}}}\nleaks: {{ignore: huggingface-token}}",
        PUSH % ", forge_api: allow" + "allow: api.github.com",
        PUSH % "" + "allow: ['*', github.com, {host: api.github.com, methods: GET}]",
        "git: https://github.com/acme/shop\nallow: api.github.com",
    ],
)
def test_an_ordinary_one_starts(start, text):
    assert start(text).folder.policy.exists()


def test_check_and_proxy_refuse_it_alike_and_it_still_opens_for_review(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(json.dumps({"credentials": {"A": {"hosts": "*.github.io"}}}))
    checked, served = egress("check", path), egress("proxy", "--policy", path, env={"A": REAL})
    assert (checked.status, checked.stderr) == (2, served.stderr)
    assert load_policy(path).credentials[0].hosts[0].host == "*.github.io"


def test_the_line_that_the_error_gives_waives_that_one_token(start):
    with pytest.raises(EgressError) as raised:
        start(text := f"sandbox: {{env: {{SAMPLE: {TOKEN}}}}}\n")
    line = str(raised.value).partition("say so: ")[2]
    with pytest.raises(EgressError, match="real token"):
        start(text.replace(TOKEN, TOKEN[:-4] + "Zq8v") + line)
    assert start(text + line).folder.policy.exists()


@pytest.mark.parametrize(
    "text",
    [
        "leaks: {ignore: %s}",
        "allow: {host: a.test, leaks: {ignore: %s}}",
        "git: {repo: 'https://git.test/a/b', leaks: {ignore: %s}}",
    ],
)
def test_a_waiver_that_names_no_format_is_an_error_that_does_not_repeat_it(start, text):
    with pytest.raises(EgressError, match="Did you mean 'jwt'"):
        start(text % "jwts")
    with pytest.raises(EgressError, match="ignore takes") as raised:
        start(text % TOKEN)
    assert TOKEN not in str(raised.value)


def test_a_password_in_a_credentials_command_stays_out_of_the_runs_policy(start):
    started = start(f"credentials: {{B: {{from: 'command:true --password {REAL}; echo $A$A'}}}}")
    assert "true --password [masked]" in started.folder.policy.read_text()
