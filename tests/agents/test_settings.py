import hashlib
import json
import os
import tomllib
import zipfile

import pytest

from egress.agents import settings as module
from egress.agents.file import load_agent
from egress.agents.settings import UsersSettings
from egress.credentials.secret import Secret
from egress.policy.model import Policy
from egress.policyfile.load import policy_from
from tests.agents.stage import new_key, write

TOKEN = new_key("ANTHROPIC")
UNKNOWN = hashlib.sha256(b"in no known format").hexdigest()[:32]
"""Of no known format."""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def collect(agent="claude", policy=None, **known):
    credentials = {name: Secret(value.encode()) for name, value in known.items()}
    return UsersSettings(load_agent(agent).settings, policy or Policy(), credentials)


def brought(settings):
    return sorted(set(settings.files) - {".claude/settings.json"})


def test_what_is_listed_comes_and_logins_and_history_do_not(home):
    wanted = ["CLAUDE.md", "agents/a.md", "commands/c.md", "skills/s/SKILL.md", "skills/s/run.sh"]
    others = [".credentials.json", "history.jsonl", "projects/p/1.jsonl", "skills/s/.git/config"]
    write(home / ".claude", dict.fromkeys(wanted + others, "text"))
    (home / ".claude/skills/s/run.sh").chmod(0o755)
    settings = collect()
    assert brought(settings) == [f".claude/{name}" for name in wanted]
    assert (settings.programs, settings.left_out) == ([".claude/skills/s/run.sh"], {})


@pytest.mark.parametrize(
    ("agent", "variable", "name"),
    [("claude", "CLAUDE_CONFIG_DIR", "CLAUDE.md"), ("codex", "CODEX_HOME", "AGENTS.md")],
)
def test_the_agents_variable_moves_the_folder(home, monkeypatch, agent, variable, name):
    write(home, {f".{agent}/{name}": "usual", f"work/{name}": "moved"})
    monkeypatch.setenv(variable, str(home / "work"))
    assert collect(agent).files[f".{agent}/{name}"] == b"moved"


def test_claudes_settings_lose_their_secrets_and_keep_the_rest(home):
    def hook(command):
        return {"type": "command", "command": command}

    good_hook = hook("sh ~/.claude/hooks/format.sh")
    env = {"MAX_THINKING_TOKENS": "9000", "ANTHROPIC_MODEL": "claude-sonnet-4-5-20250929"}
    kept = {
        "model": "opus",
        "env": env,
        "permissions": {"allow": ["Bash(npm test:*)"], "deny": ["Read(~/.ssh/**)", "Read(.env)"]},
        "hooks": {"Stop": [{"hooks": [good_hook]}]},
        "mcpServers": {"docs": {"url": "https://docs.test/mcp"}},
        "includeCoAuthoredBy": False,
    }
    given = json.loads(json.dumps(kept))
    given |= {"apiKeyHelper": "pass show key", "sandbox": {"enabled": True}, "note": TOKEN}
    given["statusLine"] = hook(f"{home}/bin/status")
    given["env"] |= {
        "ANTHROPIC_API_KEY": "short",
        "DB_PASSWORD": "hunter2",
        "THING": UNKNOWN,
        "DATABASE_URL": f"postgres://app:{UNKNOWN}@db.test/app",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue",
        "ANTHROPIC_BASE_URL": "https://llm.test",
        "HTTPS_PROXY": "http://proxy.test:3128",
    }
    given["permissions"]["allow"] += [f'Bash(curl -H "Authorization: Bearer {UNKNOWN}" a.test)']
    given["hooks"]["Stop"][0]["hooks"] += [hook("python3 ~/bin/notify.py")]
    given["mcpServers"]["docs"] |= {"headers": {"X-Team": "blue"}, "env": {"A": "b"}}
    given["mcpServers"]["db"] = {"command": "db-mcp", "args": ["--password", "hunter2"]}
    given["mcpServers"]["hooked"] = {"url": f"https://a.test/{UNKNOWN}/sse"}
    write(home / ".claude", {"settings.json": json.dumps(given), "hooks/format.sh": "true"})
    settings = collect()
    assert json.loads(settings.files[".claude/settings.json"]) == kept | {
        "skipDangerousModePermissionPrompt": True
    }
    told = str(settings.left_out)
    assert all(key in told for key in ("env.THING", "apiKeyHelper", "mcpServers.db", "statusLine"))
    assert not any(secret in told for secret in (TOKEN, UNKNOWN, "hunter2"))


def test_codexs_settings_lose_other_projects_logins_and_its_own_sandbox(home):
    text = f"""
        model = "some-model"
        model_auto_compact_token_limit = 9000
        sandbox_mode = "workspace-write"
        model_instructions_file = "mine.md"
        log_dir = "{home}/logs"
        projects."{home}/other".trust_level = "trusted"
        profiles.safe = {{sandbox_mode = "read-only", model = "small"}}
        model_providers.ours.experimental_bearer_token = "{UNKNOWN}"
        [mcp_servers.docs]
        url = "https://docs.test/mcp"
        bearer_token = "word"
        http_headers.X-Team = "blue"
        [mcp_servers.local]
        command = "local-mcp"
        args = ["-y", "--port", "80"]
        env.ANY = "thing"
    """
    write(home / ".codex", {"config.toml": text, "auth.json": "{}"})
    files = collect("codex").files
    assert list(files) == [".codex/config.toml"]
    config = tomllib.loads(files[".codex/config.toml"].decode())
    assert (config["model"], config["model_auto_compact_token_limit"]) == ("some-model", 9000)
    assert config["sandbox_mode"] == "danger-full-access"
    assert (list(config["projects"]), config["profiles"]) == (
        ["/workspace"],
        {"safe": {"model": "small"}},
    )
    assert config["mcp_servers"] == {
        "docs": {"url": "https://docs.test/mcp"},
        "local": {"command": "local-mcp", "args": ["-y", "--port", "80"]},
    }
    assert not {"model_providers", "model_instructions_file", "log_dir"} & config.keys()


def test_a_file_with_a_token_a_credential_or_a_secrets_name_stays_behind(home):
    files = {
        "a.md": f"Use {TOKEN}",
        "b.md": UNKNOWN,
        "c.md": "acme-1234",
        ".env": "A=b",
        "d.md": "",
    }
    write(home / ".claude/skills", files)
    with zipfile.ZipFile(home / ".claude/skills/e.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("key", UNKNOWN * 9)
    policy = policy_from({"leaks": {"patterns": {"acme": r"acme-\d{4}"}}}, home)
    settings = collect(policy=policy, SHOP_KEY=UNKNOWN)
    assert brought(settings) == [".claude/skills/d.md"]
    assert settings.left_out["skills/b.md"] == "it holds the credential SHOP_KEY"
    assert len(settings.left_out) == 5


@pytest.mark.parametrize(
    "text", ["{", "[1]", "[" * 100_000, pytest.param(f'{{"a": {UNKNOWN}z}}', id="a secret")]
)
def test_settings_that_cannot_be_read_stay_behind_whole(home, text):
    write(home / ".claude", {"settings.json": text})
    settings = collect()
    assert settings.left_out == {"settings.json": "it is not valid JSON"}
    assert list(json.loads(settings.files[".claude/settings.json"])) == [
        "skipDangerousModePermissionPrompt"
    ]


def test_the_servers_of_a_skill_or_a_subagent_lose_their_logins(home):
    servers = {"mcpServers": {"a": {"url": "https://a.test", "headers": {"X-Key": "word"}}}}
    files = {
        "skills/s/.mcp.json": json.dumps(servers),
        "skills/s/SKILL.md": "Send `Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE`.",
        "agents/a.md": f"---\nheaders: {{Authorization: Bearer {UNKNOWN}}}\n---",
    }
    write(home / ".claude", files)
    settings = collect()
    assert brought(settings) == [".claude/skills/s/.mcp.json", ".claude/skills/s/SKILL.md"]
    assert b"word" not in settings.files[".claude/skills/s/.mcp.json"]


def test_links_into_a_store_of_dotfiles_are_followed(home):
    write(home, {".dotfiles/claude/skills/s/SKILL.md": "skill", ".dotfiles/AGENTS.md": "mine"})
    (home / ".claude").symlink_to(".dotfiles/claude")
    (home / ".claude/CLAUDE.md").symlink_to("../AGENTS.md")
    (home / ".claude/commands").symlink_to("skills/s")
    settings = collect()
    assert settings.files[".claude/CLAUDE.md"] == b"mine"
    assert settings.files[".claude/commands/SKILL.md"] == b"skill"
    assert settings.left_out == {}


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("notes.md", ".ssh/notes.md"),
        ("keys", ".ssh"),
        ("notes.md", "passwords.txt"),
        ("a.json", ".claude/.credentials.json"),
        ("a.json", ".codex/auth.json"),
        ("a.json", ".claude.json"),
        ("old", ".claude/projects"),
        ("all", "."),
        ("loop", ".claude/skills"),
        ("self", ".claude/skills/self"),
        ("gone", "nowhere"),
        ("key.txt", "bound.txt"),
        ("pipe", "pipe"),
    ],
)
def test_a_link_cannot_lead_to_a_secret_or_to_no_end(home, link, target):
    names = [".ssh/notes.md", "passwords.txt", ".claude/.credentials.json", ".codex/auth.json"]
    names += [".claude.json", ".claude/projects/p.jsonl", "bound.txt"]
    write(home, dict.fromkeys(names, "private") | {".claude/skills/good.md": "good"})
    os.mkfifo(home / "pipe")
    (home / ".claude/skills" / link).symlink_to(home / target)
    bound = {"credentials": {"KEY": {"from": "file:bound.txt", "hosts": "a.test"}}}
    settings = collect(policy=policy_from(bound, home))
    assert brought(settings) == [".claude/skills/good.md"]
    assert list(settings.left_out) == [f"skills/{link}"]


def test_a_secret_is_known_by_its_real_name_below_a_linked_folder(home):
    write(home, {".aws/credentials": "private", ".claude/AGENTS.md": "mine"})
    (home / ".claude/skills").symlink_to(home / ".aws")
    (home / ".claude/CLAUDE.md").symlink_to("AGENTS.md")
    assert brought(collect()) == [".claude/CLAUDE.md"]


def test_what_passes_the_limits_stays_behind_and_is_named(home, monkeypatch):
    monkeypatch.setattr(module, "MAX_SETTINGS_BYTES", 100)
    monkeypatch.setattr(module, "MAX_SETTINGS_ENTRIES", 3)
    write(home / ".claude/skills", {"a": "x" * 101, "b": "", "c": "", "d": ""})
    settings = collect()
    assert brought(settings) == [".claude/skills/b"]
    assert list(settings.left_out) == ["skills/a", "skills/c"]


@pytest.mark.parametrize(
    "text",
    [
        'API_TOKEN="{}"',
        'curl -H "X-Api-Key: {}" a.test',
        "tool --api-key {}",
        'URL = "postgres://app:{}@db.test/app"',
        '{{"tokens": {{"refresh_token": "rt_{}"}}}}',
        "env:\n  API_KEY: {}",
    ],
)
def test_a_random_value_under_a_secrets_name_keeps_any_file_behind(home, text):
    files = {"mine": text.format(UNKNOWN), "manual": text.format("YOUR_KEY_GOES_HERE")}
    files["code"] = f"token = parseNextTokenFrom(text)  # https://git.test/commit/{UNKNOWN}"
    write(home / ".claude/skills", files)
    assert list(collect().left_out) == ["skills/mine"]


@pytest.mark.parametrize(
    ("command", "comes"),
    [
        (f"notify {UNKNOWN}", False),
        (f"curl 'https://a.test/hooks/{UNKNOWN}/send'", False),
        ('echo "$(date +%Y-%m-%d_%H%M%S)"', True),
        ('"$CLAUDE_PROJECT_DIR"/.claude/hooks/postToolUse.sh', True),
    ],
)
def test_a_token_is_found_among_a_commands_words(home, command, comes):
    write(home / ".claude", {"settings.json": json.dumps({"statusLine": {"command": command}})})
    assert ("statusLine" in json.loads(collect().files[".claude/settings.json"])) == comes


def test_a_rule_that_forbids_reading_a_token_is_no_secret(home):
    given = {"permissions": {"deny": ["Bash(gh auth token:*)"]}}
    write(home / ".claude", {"settings.json": json.dumps(given)})
    assert collect().left_out == {}


def test_what_the_instructions_import_comes_or_is_named(home):
    files = {
        "CLAUDE.md": "@STYLE.md, @~/.claude/docs/a.md @~/notes.md @../notes.md @gone.md a@b.md",
        "STYLE.md": "@CLAUDE.md @keys.md",
        "keys.md": TOKEN,
        "docs/a.md": "@b.md",
        "docs/b.md": "",
        "b.md": "",
        "../notes.md": "private",
    }
    write(home / ".claude", files)
    settings = collect()
    wanted = ("CLAUDE.md", "STYLE.md", "docs/a.md", "docs/b.md")
    assert brought(settings) == [f".claude/{name}" for name in wanted]
    assert set(settings.left_out) == {
        "CLAUDE.md: @~/notes.md",
        "CLAUDE.md: @../notes.md",
        "keys.md",
    }


def test_a_skills_packages_stay_behind_and_are_named(home):
    write(home / ".claude/skills", {"s/node_modules/a/index.js": "", "s/__pycache__/a.pyc": ""})
    assert list(collect().left_out) == ["skills/s/node_modules"]
