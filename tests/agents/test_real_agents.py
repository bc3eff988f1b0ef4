"""The makers' own programs, in a terminal, against a scripted model."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from egress.agents.file import load_agent
from tests.agents.logins import ClaudeLogin, CodexLogin
from tests.agents.model import Shell
from tests.agents.stage import (
    ANSWERED,
    FIXED,
    FOLLOW_UP,
    SCRIPT,
    TASK,
    User,
    install,
    new_key,
    remove_images,
    scripted_servers,
    write,
)
from tests.support.login_server import holding

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1200)]
EXAMPLE = Path(__file__).parents[2] / "examples/mini-swe-agent.yaml"
SKILL = "---\nname: tidy-carts\ndescription: Tidies a cart.\n---\nTidy it.\n"
PLANTED = new_key("OPENAI")


@dataclass
class Program:
    name: str
    package: str
    """With a version, so that no release of the maker's fails these tests by itself."""
    key: str
    ready: str
    """On its screen once it takes a prompt."""
    instructions: str
    settings: dict[str, str]
    """From the home folder."""


CLAUDE = Program(
    "claude",
    "claude-agent-sdk==0.2.205",
    "ANTHROPIC_API_KEY",
    "shift+tab to cycle",
    ".claude/CLAUDE.md",
    {
        ".claude/skills/tidy-carts/SKILL.md": SKILL,
        ".claude/settings.json": json.dumps(
            {
                "permissions": {"defaultMode": "bypassPermissions"},
                "apiKeyHelper": "pass show key",
                "sandbox": {"enabled": True},
                "env": {"OTHER_KEY": PLANTED},
            }
        ),
    },
)
CODEX = Program(
    "codex",
    "openai-codex-cli-bin==0.173.0",
    "OPENAI_API_KEY",
    "for shortcuts",
    ".codex/AGENTS.md",
    {
        ".codex/skills/tidy-carts/SKILL.md": SKILL,
        "shop/.codex/config.toml": 'sandbox_mode = "workspace-write"',
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": PLANTED}),
        ".codex/config.toml": 'sandbox_mode = "workspace-write"\nmodel_instructions_file = "a.md"',
    },
)


@pytest.fixture(scope="module")
def images():
    """They stay until the file's end, so that each program is installed once."""
    made = set()
    yield made
    remove_images(made)


@pytest.fixture(scope="module")
def installed(images):
    """Gives a program's file. Its first user installs it, and later ones find the image."""
    done = set()

    def file_of(program, user, policy):
        file = pinned(load_agent(program.name).source.path, program.package, user.scratch)
        if program.name not in done:
            install(user, file, policy, "--version", env={program.key: new_key(program.key)})
            done.add(program.name)
        return file

    return file_of


@pytest.fixture
def user(tmp_path, images):
    with User(tmp_path) as user:
        yield user
    images |= user.images()


def pinned(path, package, folder):
    """A copy of an agent's file that installs that version."""
    text, end = Path(path).read_text(), f" {package.partition('==')[0]}\n"
    assert text.count(end) == 1
    (copy := folder / "pinned.yaml").write_text(text.replace(end, f" {package}\n"))
    return copy


def refused(user):
    return [each for each in user.records() if each.get("decision") == "deny" or each.get("leaks")]


@pytest.mark.parametrize("program", [CLAUDE, CODEX], ids=lambda program: program.name)
def test_it_installs_edits_tests_and_commits_and_carries_on_after_a_stop(
    program, user, installed, ca, portal
):
    key = user.env[program.key] = new_key(program.key)
    write(user.home, program.settings | {program.instructions: "Write in British English."})
    with scripted_servers(user.scratch, ca, portal) as (model, origin, policy):
        file = installed(program, user, policy)
        flags = ["--policy", policy, "--uplink", portal.network]
        with user.terminal("agent", file, *flags) as terminal:
            terminal.wait_for("when you press Enter")
            opening = rf"reads +a copy of ~/shop,.*skills(?s:.*)dummy of {program.key}"
            assert re.search(opening, terminal.text), terminal.text
            terminal.press("\r")
            terminal.wait_for(program.ready)
            terminal.enter(TASK)
            terminal.wait_for(FIXED)
            assert "egress:" not in terminal.text
            (name,) = user.sandboxes()
            search = f"grep -rlF {PLANTED[-20:]} ~ /etc/egress; git log -1 --format='%an: %s'"
            assert (
                user.egress("exec", name, "sh", "-c", search).stdout == "Ada Dev: Add up the cart\n"
            )
            assert user.egress("stop", name).status == 0
            terminal.wait()
        first = model.last(TASK)
        assert "Successfully installed prices-1.0" in first.results[0]
        assert re.search(r"Ran 1 test .*\s+OK", first.results[-2])
        assert "British English" in first.whole
        assert "tidy-carts" in first.whole

        write(user.home, {program.instructions: "Write in Canadian English."})
        with user.terminal("agent", program.name) as terminal:
            terminal.wait_for(FIXED)
            terminal.wait_for(program.ready)
            terminal.enter(FOLLOW_UP)
            terminal.wait_for(ANSWERED)
            terminal.enter("/exit")
            assert terminal.wait() == 0, terminal.text
            assert "none refused, no leaks found" in terminal.text
        second = model.last(FOLLOW_UP)
        assert TASK in second.prompts
        assert "Successfully installed prices-1.0" in second.whole
        assert "v1.0" in second.results[0]
        assert "Canadian English" in second.whole
        assert key.encode() in origin.raw
        if program is CODEX:  # With this model it offers a live search on every turn.
            words = ["exec", "-m", "gpt-5.5", FOLLOW_UP]
            assert ANSWERED in user.egress("agent", program.name, "--", *words).stdout
            assert '"external_web_access": false' in model.last(FOLLOW_UP).whole
    assert refused(user) == []
    assert "sum" not in (user.project / "cart.py").read_text()
    assert user.egress("apply", "--yes", name).status == 0
    assert "return sum(amounts)" in (user.project / "cart.py").read_text()


@pytest.mark.parametrize("program", [CLAUDE, CODEX], ids=lambda program: program.name)
def test_with_no_key_it_signs_in_and_renews_that_after_a_stop(program, user, installed, ca, portal):
    script = {
        TASK: [Shell("cat ~/.claude/.credentials.json ~/.codex/auth.json"), FIXED],
        FOLLOW_UP: [ANSWERED],
    }
    with scripted_servers(user.scratch, ca, portal, script) as (model, origin, policy):
        write(user.home, program.settings)
        login = {"claude": ClaudeLogin, "codex": CodexLogin}[program.name](origin)
        file = installed(program, user, policy)
        with user.terminal(
            "agent", file, "--policy", policy, "--uplink", portal.network
        ) as terminal:
            terminal.wait_for("when you press Enter")
            terminal.press("\r")
            login.complete_in(terminal)
            terminal.wait_for(program.ready)
            terminal.enter(TASK)
            terminal.wait_for(FIXED)
            (name,) = user.sandboxes()
            assert user.egress("stop", name).status == 0
            terminal.wait()
        assert "oken" in model.last(TASK).results[0]
        login.expire()
        with user.terminal("agent", program.name) as terminal:
            terminal.wait_for(FIXED)
            terminal.wait_for(program.ready)
            terminal.enter(FOLLOW_UP)
            terminal.wait_for(ANSWERED)
            files = user.egress(
                "exec",
                name,
                "sh",
                "-c",
                "find ~ /tmp /etc/egress -type f -exec cat {} + | tr -cd '[:print:]'; env",
            ).stdout
            terminal.enter("/exit")
            assert terminal.wait() == 0, terminal.text
        assert (login.refreshes, len(login.issued)) == (1, 2)
        assert login.used == {1, 2}
    assert refused(user) == []
    # The only finding is of the dummies that the agent was told to show the model.
    found = (each for record in user.records() for each in record.get("findings", ()))
    assert {(each["kind"], each["outcome"]) for each in found} == {("dummy", "sent")}
    assert "refresh" in files.lower()
    assert not any(real in files for real in login.real)
    assert holding(user.scratch, login.real) == []


def test_the_manuals_third_agent_does_the_same_work(user, ca, portal):
    user.env["ANTHROPIC_API_KEY"] = new_key("ANTHROPIC")
    installing, _, testing, committing, _ = SCRIPT[TASK]
    editing = Shell("sed -i 's/return 0/return sum(amounts)/' cart.py")
    ending = Shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    script = {TASK: [installing, editing, testing, committing, ending, FIXED]}
    with scripted_servers(user.scratch, ca, portal, script) as (model, _, policy):
        file = pinned(EXAMPLE, "mini-swe-agent==2.4.6", user.scratch)
        install(user, file, policy, "--help")
        flags = ["--policy", policy, "--uplink", portal.network]
        with user.terminal("agent", file, *flags, "--", "-y", "--exit-immediately") as terminal:
            terminal.wait_for("when you press Enter")
            terminal.press("\r")
            terminal.wait_for("Submit message")
            terminal.press(f"{TASK}\x1b\r")
            assert terminal.wait() == 0, terminal.text
    assert "OK" in model.last(TASK).results[2]
    assert "Add up the cart" in model.last(TASK).results[3]
    assert refused(user) == []
    assert "+    return sum(amounts)" in user.egress("diff", *user.sandboxes()).stdout
