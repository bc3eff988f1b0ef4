import json
import shutil
import tomllib

import pytest

from egress.in_container.agent_settings import REPLACED, bring, dump
from tests.agents.stage import write


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def start(tmp_path, home):
    def start(files, programs=()):
        shutil.rmtree(given := tmp_path / "given", ignore_errors=True)
        write(given / "home", files)
        write(given, {"programs.json": json.dumps(programs)})
        return bring(given, home)

    return start


def test_each_sides_changes_last(start, home):
    start({"a.md": "1", "b.md": "1", "c.md": "1", "d.md": "1", "e.md": "1"})
    write(home, {"b.md": "agent's", "d.md": "agent's", "own.md": "agent's"})
    (home / "e.md").unlink()
    assert start({"a.md": "2", "b.md": "1", "e.md": "1", "run": "2"}, ["run"]) == []
    assert {path.name: path.read_text() for path in home.glob("[!.]*")} == {
        "a.md": "2",
        "b.md": "agent's",
        "d.md": "agent's",
        "own.md": "agent's",
        "run": "2",
    }
    assert (home / "run").stat().st_mode & 0o100


def test_where_both_changed_a_file_the_users_wins_and_the_agents_is_kept(start, home):
    start({"a.md": "1"})
    write(home, {"a.md": "agent's"})
    (notice,) = start({"a.md": "2"})
    assert f"~/{REPLACED}/a.md" in notice
    assert ((home / "a.md").read_text(), (home / REPLACED / "a.md").read_text()) == ("2", "agent's")


def test_json_and_toml_are_joined_key_by_key(start, home):
    start({"a.toml": "model = 'x'\ngone = 1\n[tui]\nbell = true", "a.json": '{"a": 1}'})
    write(home, {"a.toml": "model = 'x'\ngone = 1\ntui = {bell = true, seen = 1}"})
    write(home, {"a.json": '{"a": 2, "b": 2}'})
    (notice,) = start({"a.toml": "model = 'y'\n[tui]\nbell = false", "a.json": '{"a": 3}'})
    assert "a.json" in notice
    config = tomllib.loads((home / "a.toml").read_text())
    assert config == {"model": "y", "tui": {"bell": False, "seen": 1}}
    assert json.loads((home / "a.json").read_text()) == {"a": 3, "b": 2}


def test_a_file_that_cannot_be_written_does_not_hold_up_the_rest(start, home):
    write(home, {"skills": "a file"})
    (notice,) = start({"skills/a.md": "1", "z.md": "1"})
    assert notice.startswith("cannot bring ~/skills/a.md")
    assert (home / "z.md").read_text() == "1"


def test_toml_is_written_as_it_was_read():
    table = tomllib.loads(
        r"""
        text = "a \"b\" \\ \n \u007f \u0000 é 😀"
        numbers = [1, -2.5, 1e100, inf, true]
        times = [1979-05-27T07:32:00Z, 1979-05-27, 07:32:00]
        "" = 1
        "/a.b"."c d".empty = {}
        [[hooks.Stop]]
        inner = [{a = {b = 1}}]
        """
    )
    assert tomllib.loads(dump("a.toml", table).decode()) == table
