"""`egress agent` itself, with a shell script for an agent."""

import json
import re

import pytest

from tests.agents.stage import User, new_key, remove_images, write

AGENT = """\
name: shell
command: [sh, /usr/local/bin/agent, new]
install:
  steps:
    - date +%s%N > /opt/installed
    - echo 'echo "$1 conversation"; touch ~/history; shift; eval "$@"' > /usr/local/bin/agent
keys: [FIRST_KEY, SECOND_KEY]
policy:
  allow: [model.test]
  credentials:
    FIRST_KEY: {hosts: [model.test]}
    SECOND_KEY: {hosts: [model.test]}
settings: {folder: ~/.shell, bring: [notes.md, private.md]}
resume: {command: [sh, /usr/local/bin/agent, old], when: test -e ~/history}
"""


@pytest.fixture
def user(tmp_path):
    with User(tmp_path) as user:
        write(user.project, {"shell.yaml": AGENT})
        user.env["SECOND_KEY"] = new_key("SECOND_KEY")
        yield user


@pytest.fixture(scope="module")
def images():
    """The ids of those that the tests had made."""
    yield (made := set())
    remove_images(made)


@pytest.fixture
def agent(user, uplink, images):
    yield lambda which, *words: user.egress("agent", which, "--uplink", uplink, *words)
    images.update(user.images())


def failure(user, *words, **options):
    done = user.egress("agent", *words, **options)
    assert (done.status, done.stdout, done.stderr.count("\n")) == (125, "", 1), done.stderr
    assert user.sandboxes() == user.records() == []
    return done.stderr


@pytest.mark.parametrize("flags", [[], ["--tty"]], ids=["plain", "with a terminal inside"])
def test_a_missing_key_is_one_sentence(user, flags):
    assert failure(user, "claude", *flags, env={"ANTHROPIC_API_KEY": " "}) == (
        "egress: claude needs a key: export ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN, "
        "of which it will get only a dummy, or start it in a terminal to sign in.\n"
    )


def test_an_unknown_flag_may_be_the_agents(user):
    done = user.egress("agent", "claude", "--model", "opus")
    assert done.status == 125
    assert "own arguments go after --" in done.stderr


def test_the_home_folder_and_those_above_it_are_refused(user):
    assert "is your home folder" in failure(user, "./shop/shell.yaml", cwd=user.home)
    assert "/ holds your home folder" in failure(user, "claude", cwd="/")


def test_a_key_for_another_server_is_not_sent_to_the_maker(user):
    env = {"OPENAI_API_KEY": new_key("OPENAI"), "OPENAI_BASE_URL": "https://llm.test/v1"}
    assert "OPENAI_BASE_URL names a server" in failure(user, "codex", env=env)


def test_a_first_start_says_what_it_gives_and_the_next_resumes(user, agent):
    write(user.home / ".shell", {"notes.md": "first\n", "private.md": user.env["SECOND_KEY"]})
    write(user.project, {"egress.yaml": "allow: [unnamed.test]"})
    script = "cat ~/.shell/*; echo ${FIRST_KEY-none} ${#SECOND_KEY}; echo '# more' >> shell.yaml"
    first = agent("./shell.yaml", "--", f"{script}; exit 7")
    assert (first.status, first.stdout) == (7, "new conversation\nfirst\nnone 88\n"), first.stderr
    (name,) = user.sandboxes()
    assert re.fullmatch(r"shell-shop-\w{6}", name)
    for line in (
        "egress.yaml is not read",
        "reads     a copy of ~/shop, which `egress sync` updates; your notes.md\n",
        "reaches   model.test; pypi (downloads only)\n",
        "holds     only a dummy of SECOND_KEY\n",
        "left out  private.md (it holds the credential SECOND_KEY)\n",
        f"egress diff {name}",
    ):
        assert line in first.stderr
    *_, start = user.records("start")
    assert len(start["setup_runs"]) == 1
    assert "the next run would obey it" in user.egress("diff", name).stdout

    write(user.home / ".shell", {"notes.md": "second\n"})
    write(user.project, {"shell.yaml": AGENT.replace("allow: [", "allow: [wider.test, ")})
    second = agent("shell", "--policy", "egress.yaml", "--", "cat ~/.shell/*")
    assert second.stdout == "old conversation\nsecond\n"
    assert "keeps the old text" in second.stderr
    assert "reaches   model.test, unnamed.test\n" in second.stderr

    third = agent("./shell.yaml", "--new")
    assert third.stdout == "new conversation\n"
    assert "has changed since the last start" in third.stderr
    assert "reaches   wider.test, model.test, unnamed.test\n" in third.stderr


def test_the_users_setup_stacks_on_it_and_an_update_keeps_the_files(user, agent):
    write(user.project, {"p.yaml": "sandbox: {setup: [cp /opt/installed /opt/copied]}"})
    first = agent("./shell.yaml", "--policy", "p.yaml", "--", "cat /opt/installed /opt/copied")
    _, installed, copied = first.stdout.splitlines()
    assert installed == copied
    second = agent("shell", "--update", "--", "cat /opt/installed /opt/copied").stdout.splitlines()
    assert (second[0], second[2]) == ("old conversation", copied)
    assert second[1] > installed


def test_a_failed_install_names_the_agent_and_leaves_no_sandbox(user, agent):
    write(user.project, {"bad.yaml": "{name: bad, command: sh, install: {steps: [exit 3]}}"})
    done = agent("./bad.yaml")
    assert (done.status, user.sandboxes()) == (125, [])
    assert "cannot install bad: step 1, `exit 3`, ended with status 3" in done.stderr


def test_a_running_agent_is_attached_to_or_gets_a_second_session(user, agent):
    assert agent("./shell.yaml", "--detach", "--", "PS1=ready: sh").status == 0
    (name,) = user.sandboxes()
    second = agent("./shell.yaml", "--", "echo beside > ~/made")
    assert (second.status, second.stdout) == (0, "new conversation\n"), second.stderr
    wider = agent("shell", "--allow", "wider.test")
    assert wider.status == 125
    assert f"egress stop {name}" in wider.stderr
    with user.terminal("agent", "shell") as terminal:
        terminal.wait_for("attached")
        terminal.enter("cat ~/made")
        terminal.wait_for("beside")
        terminal.enter("exit 4")
        assert terminal.wait() == 4
    assert json.loads(user.egress("ps", "--json").stdout or "[]") == []


def test_a_refusal_waits_and_a_killed_agent_leaves_a_plain_terminal(user, agent, uplink):
    script = r"printf '\033[?1049h'; curl -so /dev/null https://attacker.test/; echo asked$?; "
    script += "read line; kill -9 $$"
    with user.terminal("agent", "./shell.yaml", "--uplink", uplink, "--", script) as terminal:
        terminal.wait_for("when you press Enter")
        terminal.press("\r")
        terminal.wait_for("asked0")
        terminal.read_for(1)
        assert terminal.text == "asked0"
        terminal.press("\r")
        assert terminal.wait() == 137
    assert re.search(r"(?s)reaches .*refused: GET https://attacker\.test", terminal.text)
