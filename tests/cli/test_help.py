"""The examples in `--help`. All are parsed, and those that need no outside server are run."""

import re
import shlex
import shutil
import sys

import click
import pytest
from click.testing import CliRunner

from egress.audit.folder import find_run
from egress.cli import main
from tests.support.cli import egress, execute


def _paths(command, path=()):
    yield path
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from _paths(command.get_command(None, name), (*path, name))


def examples(*path):
    shown = CliRunner().invoke(main, [*path, "--help"], terminal_width=200).output
    block = re.search(r"Examples?:\n(.*?)\n\n", shown, re.DOTALL)
    return [line.strip() for line in block[1].splitlines()] if block else []


def parse(words):
    command = main
    while isinstance(command, click.Group):
        command, words = command.get_command(None, words[0]), words[1:]
    command.make_context("egress", words)


@pytest.mark.parametrize("path", list(_paths(main)), ids=" ".join)
def test_every_command_has_an_example_of_itself_that_parses(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path.parent / "shop").mkdir(exist_ok=True)
    (tmp_path / "alice.pub").touch()
    commands = [part.strip() for line in examples(*path) for part in re.split("[&>]+", line)]
    calls = [shlex.split(each)[1:] for each in commands if each.startswith("egress ")]
    assert any(tuple(words[: len(path)]) == path for words in calls)
    for words in calls:
        parse(words)


def test_no_commands_summary_is_cut_short():
    shown = CliRunner().invoke(main, ["--help"]).output
    assert not [line for line in shown.splitlines()[1:] if line.endswith("...")]


def run_examples(names, folder, run):
    for name in names:
        for line in examples(name):
            if not line.startswith("egress run "):
                script = f'egress() {{ "{sys.executable}" -m egress "$@"; }}\n'
                done = execute(
                    ["sh", "-c", script + re.sub(r"3f9a|RUN|\bdev\b", run, line)], cwd=folder
                )
                yield line, done


@pytest.mark.docker
def test_the_examples_work_on_a_real_run(tmp_path):
    folder = tmp_path / "project"
    for each in (folder / "policies", tmp_path / "shop"):
        each.mkdir(parents=True)
    policy = tmp_path / "policy.yaml"
    database = "{host: db.example.com, port: 5432, protocol: tcp, addresses: [10.20.0.0/16]}"
    policy.write_text(f"task: nightly\nallow: [docs.example.com, {database}]\n")
    work = "echo new > file; mkdir dist src; touch dist/a src/a; curl -s https://attacker.test/"
    assert egress("run", "--policy", policy, "--workspace", folder, "sh", "-c", work).status == 0
    run = find_run(None).path
    for name in ("evidence/run", "monday", "tuesday"):
        shutil.copytree(run, folder / name)
    results = dict(run_examples(["init"], folder, run.name))
    for name in ("egress.yaml", "tighter.yaml"):
        shutil.copy(policy, folder / name)
    names = "key check explain presets replay runs log verify report export diff apply doctor"
    results |= run_examples(names.split(), folder, run.name)
    (folder / "egress.yaml").unlink()
    results |= run_examples(["learn"], folder, run.name)
    # 1 is an answer, such as that a request would be refused.
    assert {line: done.stderr for line, done in results.items() if done.status not in (0, 1)} == {}
    assert not [line for line, done in results.items() if "Traceback" in done.stderr]
    assert (folder / "file").read_text() == "new\n"


def test_the_examples_work_on_a_live_run(proxy, tmp_path):
    gateway = proxy({})
    run = find_run(None).path
    results = dict(run_examples(["approve", "revoke"], tmp_path, str(run)))
    assert {done.status for done in results.values()} == {0}
    assert [each["action"] for each in gateway.stop().records("grant")] == ["approve", "revoke"]
