"""A run folder as a release wrote it. Its files are signed, so they are never edited.

Its policy binds a credential to "*.herokuapp.com", with which no run starts any more.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import egress

HERE = Path(__file__).parent
KEY = ("--key", HERE / "signer.pub")


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(HERE / "version-1", tmp_path / "run")


def test_it_verifies_until_it_is_altered(run):
    assert egress("verify", run, *KEY).status == 0
    log = run / "audit.jsonl"
    log.write_text(log.read_text().replace("other.test", "forge.test"))
    assert egress("verify", run, *KEY).status == 1


@pytest.mark.parametrize(
    "view",
    [("log",), ("report", *KEY), ("export", "--format=csv"), ("export", "--format=ocsf")],
    ids=["log", "report", "csv", "ocsf"],
)
def test_each_view_shows_its_refusal_and_its_leak(run, view):
    done = egress(*view, run, *(["-o", "-"] if "report" in view else []))
    assert done.status == 0, done.stderr
    assert "other.test" in done.stdout
    assert "the dummy of SHOP_TOKEN in body" in done.stdout


def test_its_policy_gives_the_same_decisions(run):
    done = egress("replay", run, "--policy", run / "policy.yaml")
    assert (done.status, done.stdout) == (0, "3 attempts: no decision would change.\n")


def test_its_changes_are_applied(run, tmp_path):
    project, changes = tmp_path / "shop", run / "workspace/changes.json"
    project.mkdir()
    for name, text in {"kept.txt": "one\ntwo\n", "gone.txt": "old\n"}.items():
        (project / name).write_text(text)
        (project / name).chmod(0o644)
    changes.write_text(json.dumps(json.loads(changes.read_text()) | {"source": str(project)}))
    done = egress("apply", run, "--yes")
    assert done.status == 0, done.stderr
    assert {file.name: file.read_text() for file in project.iterdir()} == {
        "kept.txt": "one\ntwo\nthree\n",
        "new.txt": "new\n",
    }
