"""The workspace's round trip, through a real sandbox."""

import pytest

from tests.support.cli import egress, execute
from tests.support.git_server import GIT_ENV

pytestmark = pytest.mark.docker


def shell(folder, script):
    done = execute(["sh", "-ec", script], cwd=folder, env=GIT_ENV)
    assert done.status == 0, done.stderr
    return done.stdout


def test_changes_and_commits_come_back_only_when_applied(run_sandboxed, tmp_path):
    shell(
        tmp_path,
        """git init -q; echo old | tee 'café au lait' gone; ln -s /etc etc; git add .
        git commit -qm first; git remote add origin https://ann:hunter2@git.test/a
        echo A=1 > .env""",
    )
    script = """test ! -e .env; cat .git/config; echo new > 'café au lait'; rm gone
        git switch -qc fix
        git commit -qam second
        mkdir shut; echo x > shut/tool; chmod 100 shut/tool; chmod 0 shut; mkfifo pipe
        echo x > .git/hooks/pre-commit"""
    run = run_sandboxed({}, "sh", "-ec", script, flags=["--workspace", tmp_path])
    assert run.status == 0, run.stderr
    assert "https://git.test/a" in run.stdout
    assert "Left '.env' out" in run.stderr
    assert "1 added, 1 modified, 1 deleted; 1 new commit" in run.stderr
    assert shell(tmp_path, "git status --porcelain") == "?? .env\n"
    assert not (run.folder / "workspace/copy").exists()

    diff = egress("diff", run.folder).stdout
    assert "-old\n+new\n" in diff
    assert ".git/hooks/pre-commit: a git hook" in diff
    assert egress("apply", run.folder, "--yes").status == 0
    assert shell(tmp_path, "cat caf* .env shut/tool; test ! -e gone") == "new\nA=1\nx\n"
    assert (
        shell(tmp_path, f"{diff.splitlines()[-1]}; git log -1 --format=%s egress/fix") == "second\n"
    )


def test_a_run_that_times_out_still_returns_its_changes(run_sandboxed, tmp_path):
    policy = {"sandbox": {"workspace": tmp_path, "limits": {"timeout": "10s"}}}
    run = run_sandboxed(policy, "sh", "-c", "echo half > done; sleep 200")
    assert run.status == 124, run.stderr
    assert egress("apply", run.folder, "--yes").status == 0
    assert (tmp_path / "done").read_text() == "half\n"
