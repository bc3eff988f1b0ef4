from pathlib import Path

import pytest

from egress.agents.file import load_agent, shipped_names
from egress.agents.start import command_for
from egress.errors import EgressError

EXAMPLE = Path(__file__).parents[2] / "examples/mini-swe-agent.yaml"
START = "name: mine\ncommand: mine\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text):
    Path("a.yaml").write_text(text)
    return load_agent("a.yaml")


def test_each_shipped_agent_has_the_name_of_its_file():
    assert [load_agent(name).name for name in shipped_names()] == ["claude", "codex"]


def test_a_bare_name_never_reads_a_file_of_the_folder():
    for name in ("claude", "claude.yaml", "mine.yaml"):
        Path(name).write_text(START)
    assert load_agent("claude").command == ("claude",)
    assert load_agent("./claude").command == ("mine",)
    with pytest.raises(EgressError, match=r"no agent named 'mine'.*write \./mine\.yaml"):
        load_agent("mine")
    with pytest.raises(EgressError, match="Did you mean 'codex'"):
        load_agent("codx")


def test_words_and_steps_keep_their_order_and_their_repeats():
    agent = load("name: a\ncommand: a -c x -c 'y z'\ninstall: {steps: [b, c, b]}\nbefore: [d, d]")
    assert agent.command == ("a", "-c", "x", "-c", "y z")
    assert (agent.install.steps, agent.before) == (("b", "c", "b"), ("d", "d"))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "a.yaml:1: an agent's file needs a `command:`"),
        ("command: a", "a.yaml:1: an agent's file needs a `name:`"),
        ("name: a b\ncommand: a", "a.yaml:1: name cannot be 'a b'"),
        ("name: a\ncommand: []", "a.yaml:2: command is empty"),
        ("name: a\ncommand: a 'b", "a.yaml:2: command cannot be"),
        (START + "version: 2", "a.yaml:3: .* needs a newer Egress"),
        (START + "credentials: [A]", "a.yaml:3: unknown key 'credentials'.*Did you mean 'keys'"),
        (START + "keys: [A_KEY]", "a.yaml:3: nothing says where A_KEY may be sent"),
        (START + "policy:\n  include: antropic", "a.yaml:4: there is no preset named"),
        (START + "policy:\n  alow: [a.test]", "a.yaml:4: unknown key 'alow'"),
        (START + "install:\n  steps: a\n  registries: [pipy]", "a.yaml:5: .*one of pypi"),
        (START + "install:\n  steps: a\n  allow: ['a b']", "a.yaml:5: "),
        (START + "settings: {folder: /etc}", "a.yaml:3: .* a folder in the home folder"),
        (START + "settings: {folder: .}", "a.yaml:3: .* a folder in the home folder"),
        (START + "settings: {folder: ~/.a, bring: [../.ssh]}", "a.yaml:3: .* inside the folder"),
        (START + "settings: {folder: ~/.a, drop: {a.md: [b]}}", "a.yaml:3: .* only a .json"),
        (START + "settings: {folder: ~/.a, set: {a.json: '{'}}", "a.yaml:3: .* text of a.json"),
        (START + "resume: {when: 'true'}", "a.yaml:3: resume needs a `command:`"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, error):
    with pytest.raises(EgressError, match=error):
        load(text)


def test_its_policy_includes_no_other_file():
    Path("more.yaml").write_text("allow: [a.test]")
    with pytest.raises(EgressError, match=r"a\.yaml:4: an agent includes only presets"):
        load(START + "policy:\n  include: ./more.yaml")


def test_a_missing_file_is_named():
    with pytest.raises(EgressError, match=r"cannot read \./none\.yaml: no such file"):
        load_agent("./none.yaml")


@pytest.mark.parametrize(
    ("name", "arguments", "resumes"),
    [
        ("claude", [], True),
        ("claude", ["--model", "opus", "Go on"], True),
        ("claude", ["--resume=abc"], False),
        ("claude", ["-p", "Once"], False),
        ("claude", ["mcp", "list"], False),
        ("codex", ["-m", "other"], True),
        ("codex", ["exec", "Once"], False),
        (str(EXAMPLE), [], False),
    ],
)
def test_the_arguments_decide_whether_it_resumes(name, arguments, resumes):
    agent = load_agent(name)
    assert command_for(agent, arguments, fresh=False)[1].endswith("/resume") == resumes
    assert command_for(agent, arguments, fresh=True)[1:] == [
        "/etc/egress/agent/start",
        *agent.command,
        *arguments,
    ]


def test_the_manual_shows_the_example_as_it_is():
    _, text = EXAMPLE.read_text().split("\n", 1)
    assert f"```yaml\n{text}```" in (EXAMPLE.parents[1] / "docs/agents.md").read_text()
