"""A named sandbox's copy lasts, and is reviewed and applied again and again."""

import os
import sys

import pytest
from click.testing import CliRunner

from egress.audit.folder import RunFolder, runs_directory, sandboxes_directory
from egress.backends.docker.workspace_access import apply_changes, current_changes, unapplied_work
from egress.cli import main
from egress.errors import EgressError
from egress.policy.model import Policy, SandboxSettings
from egress.workspace import look
from egress.workspace.changes import STAGE, Store

REPOSITORY = "git init -qb main; echo one > a; echo two > b; git add .; git commit -qm first"
SECRET = os.urandom(16).hex()


def files(**settings):
    return Policy(sandbox=SandboxSettings(**settings))


def fetch(box):
    box.user(box.egress("diff").stdout.splitlines()[-1])


def test_a_resume_keeps_the_files_and_reads_none_of_them(box):
    box.user(REPOSITORY)
    box.start(TOKEN=SECRET)
    box.workload("echo work > new")
    box.user("echo later > b")
    touched = []
    sys.addaudithook(lambda _, arguments: touched is None or touched.append(str(arguments[:1])))
    box.start(TOKEN=SECRET)
    during, touched = "".join(touched), None
    assert "settings.json" in during
    assert "workspace/copy" not in during
    assert "baseline" not in during
    assert box.workload("cat new b") == "work\ntwo\n"


def test_sandboxes_inside_the_workspace_are_not_copied(box, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(box.source / "state"))
    box.start()
    assert (box.copy / "state/egress").is_dir()
    assert not (box.copy / sandboxes_directory().relative_to(box.source)).exists()


def test_a_new_credential_is_taken_out_at_a_resume_and_no_work_is_lost(box):
    box.user("echo $S > copied; echo $S > edited; echo plain > other", S=SECRET)
    box.start()
    box.workload("echo work >> edited")
    box.start(TOKEN=SECRET)
    assert sorted(box.tree(box.copy)) == ["other"]
    assert "Took 'copied' out of the workspace: it holds the credential TOKEN." in box.notices
    assert (Store(box.named).set_aside / "1/edited").read_text() == f"{SECRET}\nwork\n"
    assert box.changed() == []
    assert unapplied_work(box.named) == "1 set-aside file"
    assert SECRET not in Store(box.named).settings.read_text()


@pytest.mark.parametrize("packing", ["", "git gc -q"])
def test_a_new_credential_in_the_copys_history_refuses_every_resume(box, packing):
    box.user(REPOSITORY)
    box.start()
    box.workload(f"echo $S > a; git commit -qam oops; echo no > a; {packing}", S=SECRET)
    for _ in range(2):
        with pytest.raises(EgressError, match=r"'a' in commit .* holds the credential TOKEN"):
            box.start(TOKEN=SECRET)
    box.start(TOKEN=SECRET[::-1])


def test_a_stricter_filter_holds_at_a_resume(box):
    box.user("mkdir notes; echo private > notes/a; echo A=1 > .env; echo plain > other")
    box.start(files(keep=(".env",)))
    assert (box.copy / ".env").exists()
    box.start(files(hide=("notes",)))
    assert sorted(box.tree(box.copy)) == ["other"]
    assert unapplied_work(box.named) == ""


def test_each_diff_shows_only_what_has_not_been_applied(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 >> a; rm b; mkdir d; echo new > d/c")
    assert unapplied_work(box.named) == "1 added, 1 modified, 1 deleted"
    assert box.egress("apply", "--yes", "--only", "a").exit_code == 0
    assert box.changed() == ["deleted", "b", "added", "d/", "added", "d/c"]
    assert box.egress("apply", "--yes").exit_code == 0
    assert "No changes" in box.egress("diff").stderr
    assert unapplied_work(box.named) == ""
    box.workload("echo 2 >> a; rm -r d; echo two > b")
    assert "@@ -1,2 +1,3 @@\n one\n 1\n+2\n" in box.egress("diff").stdout
    assert box.egress("apply", "--yes").exit_code == 0
    assert box.user("cat a b; ls") == "one\n1\n2\ntwo\na\nb\n"


def test_looking_and_applying_leave_no_trace_in_the_copy(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 > a; git commit -qam second; git gc -q; echo 2 > c; git add c; chmod 0 c")

    def stats():
        return box.workload("find . -printf '%p %i %n %m %C@\\n'")

    before = stats()
    box.egress("diff")
    box.egress("apply", "--yes")
    assert (box.source / "a").read_text() == "1\n"
    assert stats() == before


def test_apply_takes_the_contents_that_were_looked_at(box):
    box.start()
    box.workload("echo shown > a")
    changes = current_changes(box.named)
    box.workload("echo swapped > a; touch b")
    assert box.changed() == ["added", "a", "added", "b"]
    apply_changes(box.named, changes)
    assert box.user("cat *") == "shown\n"
    assert box.changed() == ["modified", "a", "added", "b"]


def test_apply_says_what_changed_after_the_last_diff_before_it_asks(box):
    box.start()
    box.workload("echo 1 > read; echo 1 > swapped")
    box.egress("diff")
    assert "your last" not in box.egress("apply", input="n\n").stderr
    box.workload("echo 2 > swapped; touch unseen")
    told = box.egress("apply", input="n\n").stderr.partition("after your last `egress diff`")[2]
    assert told.partition("Apply these")[0].split()[-4:] == ["added", "swapped", "added", "unseen"]
    assert "read" not in told
    assert box.tree() == {}


def test_a_remembered_hash_does_not_hide_an_edit(box, monkeypatch):
    monkeypatch.setattr(look, "SETTLED_SECONDS", 0)
    box.start()
    box.workload("echo 1 > a; touch -r a ../time; sleep 0.05")
    assert "+1" in box.egress("diff").stdout
    box.workload("echo 2 > a; touch -r ../time a")
    assert "+2" in box.egress("diff").stdout


def test_commits_come_back_again_and_again_by_the_same_line(box):
    box.user(f"{REPOSITORY}; git config fetch.prune true")
    box.start()
    box.workload("git switch -qc other; git commit -q --allow-empty -m other; git switch -q main")
    box.workload("git commit -q --allow-empty -m second")
    assert unapplied_work(box.named) == "2 commits"
    line = box.egress("diff").stdout.splitlines()[-1]
    box.user(line)
    assert unapplied_work(box.named) == ""
    box.workload("git commit -q --allow-empty --amend -m amended; git gc -q")
    assert box.egress("diff").stdout.splitlines() == ["1 new commit on main. To fetch:", line]
    box.user(line)
    assert box.user("git log --format=%s egress/main") == "amended\nfirst\n"
    assert box.user("git log -1 --format=%s egress/other") == "other\n"
    assert unapplied_work(box.named) == ""


def test_a_bundle_needs_no_commit_that_the_user_has_since_pruned(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("git commit -q --allow-empty -m second")
    box.user("git commit -q --amend -m new; git reflog expire --expire=all --all")
    box.user("git gc -q --prune=now")
    fetch(box)
    assert box.user("git log --format=%s egress/main") == "second\nfirst\n"


def test_merging_the_commits_serves_in_place_of_apply(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 > a; echo 1 > c; git add c; git commit -qam second")
    fetch(box)
    box.user("umask 002; git merge -q egress/main")
    assert unapplied_work(box.named) == ""
    box.workload("echo 2 > a")
    assert box.changed() == ["modified", "a"]
    assert box.egress("apply", "--yes").exit_code == 0
    assert (box.source / "a").read_text() == "2\n"


def test_the_user_goes_on_editing_what_they_merged(box):
    box.user(f"{REPOSITORY}; seq 9 > a; git commit -qam nine")
    box.start()
    box.workload("sed -i s/9/work/ a; git rm -q b; git commit -qam second")
    box.user("sed -i s/1/mine/ a; git commit -qam mine")
    fetch(box)
    box.user("git merge -q --no-edit egress/main; sed -i s/work/better/ a; echo again > b")
    assert (unapplied_work(box.named), box.egress("apply", "--yes").exit_code) == ("", 0)
    assert box.egress("sync").exit_code == 0
    assert box.workload("cat a b") == box.user("cat a b")
    assert "better" in box.user("cat a")


@pytest.mark.parametrize("first", ["diff", "sync"])
def test_the_workload_was_further_on_than_the_commit_that_the_user_merged(box, first):
    box.user(REPOSITORY)
    box.start()
    box.workload("mkdir d; echo 1 | tee a d/c; git add .; git commit -qm 2; echo 2 | tee a d/c")
    fetch(box)
    box.user("umask 002; git merge -q egress/main")
    assert box.egress(first).exit_code == 0
    assert "-1\n+2\n" in box.egress("diff").stdout
    assert box.egress("apply", "--yes").exit_code == 0
    assert box.user("cat a d/c") == "2\n2\n"


def test_a_merged_branch_that_the_copy_was_never_seen_on_is_not_taken_back(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("git switch -qc fix; echo 1 > a; git commit -qam fix; git switch -q main")
    fetch(box)
    box.user("git merge -q egress/fix")
    assert box.changed() == []


@pytest.mark.parametrize("first", ["diff", "sync"])
def test_the_workload_takes_back_what_the_user_merged(box, first):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 | tee a c; git add .; git commit -qm second")
    fetch(box)
    box.user("git merge -q egress/main")
    box.workload("echo one > a; rm c")
    assert box.egress(first).exit_code == 0
    assert box.changed() == ["modified", "a", "deleted", "c"]
    assert box.egress("apply", "--yes").exit_code == 0
    assert box.user("cat a; ls") == "one\na\nb\n"


def test_a_branch_that_the_user_only_looked_at_settles_nothing(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 > a; git commit -qam second")
    fetch(box)
    box.user("git switch -qd egress/main")
    assert box.changed()[:1] != ["modified"]
    box.user("git switch -q main")
    assert box.changed() == ["modified", "a"]


def test_going_back_to_an_applied_commit_still_conflicts_with_the_users_edit(box):
    box.user(REPOSITORY)
    box.start()
    for version, then in (("1", "git commit -qam applied"), ("2", "echo mine > a")):
        box.workload(f"echo {version} > a")
        box.egress("apply", "--yes")
        box.user(then)
    box.workload("echo 1 > a")
    assert (box.changed(), box.egress("sync").exit_code) == (["modified", "a"], 1)


def test_a_merged_file_that_is_hidden_later_is_not_the_workloads_deletion(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("echo 1 > a; git commit -qam second")
    fetch(box)
    box.user("git merge -q egress/main")
    box.start(files(hide=("a",)))
    assert box.changed() == []


def test_a_copy_whose_folder_is_gone_is_work(box):
    box.user("touch a")
    box.start()
    box.source.rename(box.top / "elsewhere")
    assert "the folder that they came from is gone" in unapplied_work(box.named)


def test_the_copys_git_config_is_shown_until_an_apply_and_never_obeyed(box):
    box.user(REPOSITORY)
    box.start()
    box.workload("""git commit -q --allow-empty -m second
        git config core.fsmonitor "touch $OUTSIDE/ran"; git config pack.useBitmaps nonsense""")
    box.user("git commit -q --allow-empty -m mine")
    assert ".git/config" in box.changed()
    assert "Brought into dev: 1 commit" in box.egress("sync").stdout
    box.egress("apply", "--yes")
    assert ".git/config" not in box.changed()
    assert box.tree(box.outside) == {}
    assert "fsmonitor" not in (box.source / ".git/config").read_text()


def test_caches_and_environments_are_not_work_but_other_ignored_files_are(box):
    box.user(f"echo out > .gitignore; {REPOSITORY}")
    box.start()
    box.workload("mkdir __pycache__ .venv; touch __pycache__/a.pyc .venv/pyvenv.cfg")
    assert unapplied_work(box.named) == ""
    box.workload("mkdir out; touch out/a out/b")
    assert unapplied_work(box.named) == "1 git-ignored path"


def test_what_an_interrupted_apply_wrote_still_counts_as_work(box):
    box.start()
    box.workload("touch a")
    box.user(f"touch a; mkdir {STAGE}")
    assert unapplied_work(box.named) == "1 added"


def test_work_that_cannot_be_counted_is_not_taken_for_none(box):
    box.start()
    Store(box.named).baseline.write_text("{")
    assert "could not be counted" in unapplied_work(box.named)


def test_the_folder_finds_its_sandbox_after_the_runs_are_deleted(box, monkeypatch):
    box.start()
    box.workload("touch new")
    box.named.note_run("deleted", RunFolder(runs_directory() / "deleted"))
    (box.source / "below").mkdir()
    for folder, status in ((box.source, 0), (box.source / "below", 0), (box.outside, 2)):
        monkeypatch.chdir(folder)
        done = CliRunner().invoke(main, ["diff", "--stat"])
        assert (done.exit_code, done.stdout) == (status, "" if status else "added    new\n")
