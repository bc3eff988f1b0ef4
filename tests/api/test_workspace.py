"""`diff`, `apply` and `sync` in the API. tests/workspace has the rules that they share."""

import dataclasses
import os

import pytest

from egress import AsyncSandbox, Conflict, EgressError, Sandbox
from tests.support.cli import execute
from tests.support.named import removing_sandboxes

LINES = "one\ntwo\nthree\nfour\nfive\n"


@pytest.fixture
def project(tmp_path):
    (project := tmp_path / "project").mkdir()
    for name, text in {"text": LINES, "old": "", ".gitignore": "*.log\n"}.items():
        (project / name).write_text(text)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        assert execute([*git, *words], cwd=project).status == 0
    with removing_sandboxes():
        yield project


def actions(result):
    return {change.path: change.action for change in result.changes}


@pytest.mark.parametrize("name", [None, "x"])
def test_changes_are_reviewed_and_taken_while_it_runs_and_afterwards(name, project, uplink):
    with Sandbox(name=name, workspace=project, uplink=uplink) as box:
        assert (box.diff().changes, box.diff().text) == ((), "")
        box.exec(r"printf 'read\033[2J\n' > new; rm old; echo all: > Makefile; echo > a.log")
        diff = box.diff(ignored=False)
        assert actions(diff) == {"Makefile": "added", "new": "added", "old": "deleted"}
        assert [change.path for change in diff.changes if change.warning] == ["Makefile"]
        assert "+read" in diff.text
        assert "\033" not in diff.text
        with pytest.raises(dataclasses.FrozenInstanceError):
            diff.changes[0].path = "other"

        box.write_file("new", "not read")
        assert actions(box.apply(diff, exclude="Makefile")) == {"new": "added", "old": "deleted"}
        assert (project / "new").read_text() == "read\033[2J\n"
        assert actions(box.apply(only=["new"])) == {"new": "modified"}
        assert actions(box.diff()) == {"Makefile": "added", "a.log": "added"}

        (project / "mine").write_text("the user's")
        assert actions(box.sync()) == {"mine": "added"}
        assert box.read_file("mine") == b"the user's"
        box.exec("sed -i s/one/ONE/ text; git checkout -b fix; git commit -m Fix text")

    (project / "text").write_text(LINES.replace("five", "FIVE"))
    with pytest.raises(Conflict, match="nothing was applied") as conflict:
        box.apply()
    assert list(conflict.value.paths) == ["text"]
    assert not (project / "Makefile").exists()
    assert actions(box.apply(exclude=["text"])) == {"Makefile": "added", "a.log": "added"}
    (fetch,) = box.diff().fetch_commands
    assert execute(["sh", "-c", fetch]).status == 0
    assert execute(["git", "log", "-1", "--format=%s", "egress/fix"], cwd=project).stdout == "Fix\n"


@pytest.mark.asyncio
async def test_a_conflict_loses_neither_side_and_remove_loses_no_work(project, uplink):
    async with AsyncSandbox(name="x", workspace=project, uplink=uplink) as box:
        await box.exec("sed -i s/one/ONE/ text; echo theirs > both")
    for name, text in {"text": LINES.replace("five", "FIVE"), "both": "mine", "more": ""}.items():
        (project / name).write_text(text)

    stopped = AsyncSandbox(name="x")
    with pytest.raises(EgressError, match="work that was not applied"):
        await stopped.remove()
    with pytest.raises(Conflict, match=r"sync\(merge=True\)") as conflict:
        await stopped.sync()
    assert sorted(conflict.value.paths) == ["both", "text"]
    synced = await stopped.sync(merge=True)
    assert (synced.merged, synced.beside) == (("text",), {"both": "both.host"})
    await stopped.apply(await stopped.diff())
    assert [(project / name).read_text() for name in ("text", "both", "both.host")] == [
        LINES.replace("one", "ONE").replace("five", "FIVE"),
        "theirs\n",
        "mine",
    ]
    await stopped.remove()


def test_a_diff_can_be_applied_after_the_end_and_keeps_its_choice(project, uplink):
    with Sandbox(workspace=project, uplink=uplink) as box:
        box.exec("python3 -m venv --without-pip .venv; echo read > new")
        diff = box.diff(only=[".venv", "new"])
        box.write_file("new", "not read")
    box.apply(diff)
    assert (project / "new").read_text() == "read\n"
    assert (project / ".venv/pyvenv.cfg").exists()


def test_sync_keeps_a_credential_out_of_an_unnamed_sandbox(project, uplink, monkeypatch):
    monkeypatch.setenv("API_TOKEN", secret := os.urandom(20).hex())
    policy, notices = (
        {"allow": ["api.test"], "credentials": {"API_TOKEN": {"hosts": ["api.test"]}}},
        [],
    )
    with Sandbox(policy, workspace=project, uplink=uplink, notify=notices.append) as box:
        (project / "settings").write_text(f"token = {secret}")
        (project / "plain").write_text("token = none")
        assert actions(box.sync()) == {"plain": "added"}
        assert box.exec("ls settings plain").text == "plain\n"
        assert "settings" in notices[-1]
    assert not (box.run_dir / "workspace/settings.json").exists()


def test_a_diff_needs_a_workspace_and_belongs_to_its_sandbox(project, uplink):
    with Sandbox(workspace=project, uplink=uplink) as box, Sandbox(uplink=uplink) as bare:
        for method in (bare.diff, bare.apply, bare.sync):
            with pytest.raises(EgressError, match="no workspace"):
                method()
        with pytest.raises(EgressError, match="another sandbox's"):
            bare.apply(box.diff())
    with pytest.raises(EgressError, match="has ended"):
        box.sync()
