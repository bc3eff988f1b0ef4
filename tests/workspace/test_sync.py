"""`egress sync`: later edits go in, secrets do not, and a conflict loses neither side."""

import os

import pytest

from egress.backends.docker.workspace_access import unapplied_work
from egress.policy.model import Policy, SandboxSettings

REPOSITORY = "git init -qb main; seq 9 > a; mkdir d; echo b > d/b; git add .; git commit -qm first"
SECRET = os.urandom(16).hex()


@pytest.fixture
def started(box):
    box.user(REPOSITORY)
    box.start(TOKEN=SECRET)
    return box


def work_tree(box, root):
    return {path: found for path, found in box.tree(root).items() if not path.startswith(".git/")}


def contents(box, root):
    return {content for _, content in work_tree(box, root).values() if isinstance(content, bytes)}


def test_every_kind_of_edit_goes_in_and_is_not_the_workloads_change(started):
    started.workload("echo work > own")
    started.user("rm -r a d; mkdir -p a/e; echo 1 > a/e/f; echo 2 > d; chmod +x d; ln -s d link")
    users = started.tree()
    assert started.egress("sync").exit_code == 0
    assert started.tree() == users
    assert started.changed() == ["added", "own"]
    started.workload("rm own")
    assert work_tree(started, started.copy) == work_tree(started, started.source)
    assert started.egress("sync").stdout == "No files were brought into dev.\n"


def test_an_edit_is_newer_than_what_was_built_before_it_came_in(started):
    started.user("echo 1 > a; touch -d 2001-01-01 a")
    started.workload("touch built; sleep 0.05")
    started.egress("sync")
    started.workload("test a -nt built")


def test_only_and_exclude_leave_the_rest_for_later(started):
    started.user("mkdir -p x/y; echo 1 | tee a d/b x/y/z x/other")
    assert "2 added" not in started.egress("sync", "--only", "x/y/z").stdout
    assert started.workload("find x -type f; cat d/b") == "x/y/z\nb\n"
    started.egress("sync", "--exclude", "d")
    assert started.workload("cat a x/other d/b") == "1\n1\nb\n"
    assert started.changed() == []
    assert "1 modified" in started.egress("sync").stdout
    assert "matches nothing" in started.egress("sync", "--only", "typo").stderr


def test_secrets_stay_out_and_apply_never_replaces_them(box):
    box.user(REPOSITORY)
    box.start(Policy(sandbox=SandboxSettings(hide=("notes",))), TOKEN=SECRET)
    box.user(
        """echo A=1 > .env; echo $S >> a; echo $S | gzip > z.gz; touch notes plain
        git init -q $OUTSIDE; cd $OUTSIDE; echo $S > s; git add s; git commit -qm s
        git clone -q --bare . $OLDPWD/bare; git clone -q . $OLDPWD/nested""",
        S=SECRET,
    )
    told = box.egress("sync").stderr
    assert "Left 'a' out of the workspace: it holds the credential TOKEN." in told
    assert sorted(work_tree(box, box.copy)) == [".git", "a", "d", "d/b", "nested", "plain"]
    assert SECRET not in (box.copy / "a").read_text()
    assert "Left" not in box.egress("sync").stderr
    box.workload("echo work | tee .env a")
    users = box.tree()
    assert box.egress("apply", "--yes").exit_code == 1
    assert box.tree() == users


def test_the_workload_cannot_pass_a_secret_off_as_part_of_a_source_archive(box):
    box.user("echo A=1 > .env")
    box.start()
    box.workload("mkdir a.egg-info; echo .env > a.egg-info/SOURCES.txt; touch PKG-INFO")
    box.egress("apply", "--yes")
    assert (box.source / "PKG-INFO").exists()
    box.egress("sync")
    assert not (box.copy / ".env").exists()


def test_an_emptied_folder_does_not_empty_the_copy_unless_asked(box):
    box.user("touch {1..20}")
    box.start()
    box.user("rm *")
    assert "--only '**'" in box.egress("sync").stderr
    assert len(box.tree(box.copy)) == 20
    assert "20 deleted" in box.egress("sync", "--only", "**").stdout


def test_without_the_credential_nothing_goes_in(started):
    started.user("echo $S > new", S=SECRET)
    started.env = {}
    done = started.egress("sync")
    assert done.exit_code == 2
    assert "TOKEN" in done.stderr
    assert not (started.copy / "new").exists()


def test_what_was_synced_under_another_value_is_searched_at_the_next_start(started):
    started.user("echo $S > new", S=SECRET)
    started.env = {"TOKEN": SECRET[::-1]}
    started.egress("sync")
    assert (started.copy / "new").exists()
    started.start(TOKEN=SECRET)
    assert not (started.copy / "new").exists()


def test_the_users_caches_and_environment_stay_out_unless_named(started):
    started.user("mkdir __pycache__ .venv; touch __pycache__/a.pyc .venv/pyvenv.cfg")
    assert "No files" in started.egress("sync").stdout
    started.egress("sync", "--only", ".venv")
    assert (started.copy / ".venv/pyvenv.cfg").exists()


@pytest.mark.parametrize("first", ["sync", "apply"])
def test_the_same_edit_on_both_sides_is_no_conflict(started, first):
    for side in (started.user, started.workload):
        side("echo same | tee a new; rm -r d")
    assert started.egress(first, *["--yes"] * (first == "apply")).exit_code == 0
    started.user("echo later > a")
    assert started.egress("sync").exit_code == 0
    assert started.workload("cat a") == "later\n"
    assert unapplied_work(started.named) == ""


@pytest.mark.parametrize("base", ["committed", "synced", "applied"])
def test_edits_to_different_lines_are_merged_when_asked(started, base):
    if base == "synced":
        started.user("sed -i s/5/five/ a")
        started.egress("sync")
    elif base == "applied":
        started.workload("sed -i s/5/five/ a")
        started.egress("apply", "--yes")
    started.user("sed -i s/1/user/ a; git commit -qam mine; touch other")
    started.workload("sed -i s/9/workload/ a")
    users, workloads = (started.source / "a").read_text(), (started.copy / "a").read_text()
    for done in (started.egress("apply", "--yes"), started.egress("sync")):
        assert done.exit_code == 1
        assert "  a: it was changed" in done.stderr
        assert "egress sync dev --merge" in done.stderr
    assert (started.user("cat a"), started.workload("cat a other")) == (users, workloads)
    assert "1 merged" in started.egress("sync", "--merge").stdout
    assert started.egress("apply", "--yes").exit_code == 0
    assert started.user("cat a") == users.replace("9", "workload")


@pytest.mark.parametrize(
    ("user", "workload"),
    [
        ("echo user > a", "echo workload > a"),
        ("echo user > a", "echo workload > a; echo workload too > a.host"),
        ("printf 'user\\0' > a", "printf 'workload\\0' >> a"),
        ("echo user > new", "echo workload > new"),
        ("echo user > a", "rm a"),
        ("rm a", "echo workload > a"),
        ("echo user > d/new", "rm -r d"),
        ("rm -r d", "echo workload > d/b"),
        ("echo user > a", "rm a; mkdir a; echo workload > a/x"),
        ("rm -r d; echo user > d", "echo workload > d/new"),
        ("mkdir -p x/y; echo user > x/y/z", "echo workload > x"),
        ("echo user > d/b; echo user too > d/new", "rm -r d; ln -s $OUTSIDE d"),
        ("echo user > a", "rm a; ln -s $OUTSIDE/file a"),
    ],
)
def test_a_conflict_changes_nothing_and_its_way_out_keeps_both_sides(started, user, workload):
    first = contents(started, started.source)
    started.user(user)
    started.workload(workload)
    users, workloads = (contents(started, at) - first for at in (started.source, started.copy))
    assert started.egress("sync").exit_code == 1
    assert contents(started, started.copy) - first == workloads
    assert started.egress("sync", "--merge").exit_code == 0
    assert started.egress("apply", "--yes").exit_code == 0
    assert contents(started, started.source) >= users | workloads
    assert work_tree(started, started.source) == work_tree(started, started.copy)
    assert started.egress("sync").exit_code == 0
    assert started.tree(started.outside) == {}


def test_apply_warns_if_the_workload_dropped_the_users_version(started):
    started.user("echo user > a")
    started.workload("echo workload > a")
    started.egress("sync", "--merge")
    assert "replace your own edits" not in started.egress("apply", input="n\n").stderr
    started.workload("rm a.host")
    assert "Check that they have them:\n  modified a" in started.egress("apply", input="n\n").stderr


def test_a_folder_that_the_user_deleted_stays_for_the_workloads_new_file(started):
    started.user("rm -r d")
    started.workload("echo work > d/new")
    assert started.egress("sync").exit_code == 0
    assert started.egress("apply", "--yes").exit_code == 0
    assert started.user("ls d") == "new\n"


def test_commits_arrive_under_host_and_move_no_branch_of_the_workloads(started):
    started.workload("git commit -q --allow-empty -m work")
    started.user("git commit -q --allow-empty -m mine; git branch fix")
    assert "1 new commit, on host/fix, host/main." in started.egress("sync").stderr
    assert started.workload("git log --format=%s main") == "work\nfirst\n"
    assert started.workload("git log --format=%s host/main") == "mine\nfirst\n"
    started.workload("git merge -q --no-edit host/main")
    assert unapplied_work(started.named) == "2 commits"
    started.user("git branch -D fix; git switch -qc fix/again; git commit -q --allow-empty -m more")
    started.egress("sync")
    listed = started.workload(
        "git fsck; git for-each-ref --format='%(refname:lstrip=3)' refs/remotes"
    )
    assert listed.split() == ["HEAD", "fix/again", "main"]


def test_a_branch_with_no_new_commit_is_named_without_a_count(started):
    started.egress("sync")
    started.user("git branch topic")
    assert started.egress("sync").stderr == "Updated host/topic.\n"


def test_commits_arrive_whole_after_the_workload_pruned_their_parents(started):
    started.workload("""git switch -q --orphan new; git commit -q --allow-empty -m new
        git branch -D main; git reflog expire --expire=all --all; git gc -q --prune=now""")
    started.user("git commit -q --allow-empty -m mine")
    started.egress("sync")
    assert started.workload("git fsck; git log --format=%s host/main") == "mine\nfirst\n"


def test_a_branch_that_holds_a_credential_stays_out(started):
    started.user(
        """git commit -q --allow-empty -m clean; git switch -qc leaky
        echo $S > s; git add s; git commit -qm add; git rm -q s; git commit -qm remove""",
        S=SECRET,
    )
    for _ in range(2):
        told = started.egress("sync").stderr
        assert "Left 'leaky' out: its commits hold the credential TOKEN." in told
    assert started.workload("git log -1 --format=%s host/main") == "clean\n"
    search = "git cat-file --batch --batch-all-objects | grep -ac $S || true"
    assert (started.user(search, S=SECRET), started.workload(search, S=SECRET)) == ("1\n", "0\n")


@pytest.mark.parametrize(
    "place", [".git", ".git/objects", ".git/objects/pack", ".git/refs", ".git/refs/remotes/host"]
)
def test_no_link_in_the_copys_repository_is_written_through(started, place):
    started.workload(f"mkdir -p {place}; mv {place} $OUTSIDE/moved; ln -s $OUTSIDE/moved {place}")
    started.user("echo 1 > a; git commit -qam mine")
    outside = started.tree(started.outside)
    assert started.egress("sync").exit_code == 0
    assert started.workload("cat a") == "1\n"
    assert started.tree(started.outside) == outside


def test_history_that_the_first_copy_left_out_stays_out(box):
    box.user(REPOSITORY)
    box.start(Policy(sandbox=SandboxSettings(hide=(".git",))))
    box.workload("git init -q")
    box.user("git commit -q --allow-empty -m mine")
    assert box.egress("sync").exit_code == 0
    assert box.workload("git cat-file --batch-check --batch-all-objects") == ""


def test_a_run_with_no_name_cannot_be_synced(space):
    space.run("touch a")
    done = space.egress("sync")
    assert done.exit_code == 2
    assert "not a named sandbox's" in done.stderr


ORIGIN = """git init -qb main $OUTSIDE/origin; cd $OUTSIDE/origin
    for n in 1 2; do echo $n > f; git add f; git commit -qm $n; done; cd $OLDPWD"""
KINDS = {
    "empty": ("git init -qb main", "."),
    "sha256": ("git init -qb main --object-format=sha256; git commit -q --allow-empty -m 1", "."),
    "shallow": ("git clone -q --depth 1 file://$OUTSIDE/origin .", "."),
    "borrowing": ("git clone -q --shared $OUTSIDE/origin .", "."),
    "worktree": ("git -C $OUTSIDE/origin worktree add -qb linked $PWD", "."),
    "nested": ("git clone -q $OUTSIDE/origin sub", "sub"),
    "submodule": (
        "git init -q; git -c protocol.file.allow=always submodule -q add $OUTSIDE/origin sub",
        "sub",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_commits_go_both_ways_in_each_kind_of_repository(box, kind):
    setup, place = KINDS[kind]
    box.user(f"{ORIGIN}; {setup}")
    box.start(TOKEN=SECRET)
    assert box.egress("sync").stderr == ""
    for turn in "12":
        box.user(f"cd {place}; echo {turn} > mine; git add mine; git commit -qm mine{turn}")
        assert "1 commit" in box.egress("sync").stdout
        box.workload(f"cd {place}; git reset -q host; git commit -q --allow-empty -m work{turn}")
        box.workload(f"cd {place}; git fsck")
        assert unapplied_work(box.named) == "1 commit"
        box.user(box.egress("diff").stdout.splitlines()[-1])
        merge = 'git merge -q "egress/$(git branch --show-current)"; git log -2 --format=%s'
        assert box.user(f"cd {place}; {merge}") == f"work{turn}\nmine{turn}\n"
        assert unapplied_work(box.named) == ""
