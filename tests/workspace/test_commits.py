"""The workload's commits come back as a bundle, and nothing of its repository runs."""

import json
from pathlib import Path

import pytest

from egress.workspace.collect import collect
from egress.workspace.work_tree import system_git_config

FIRST = "echo a > file; git add .; git commit -qm first"
WORK = "git switch -qc agent/fix; echo b > file; git commit -qam second"


def fetch(space):
    for bundle in json.loads(space.egress("diff", "--json").stdout)["bundles"]:
        space.user(bundle["fetch"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"git init -q; {FIRST}", "true"),
        (f"git init -q; {FIRST}; git gc -q", "git gc -q"),
        (f"git init -q --object-format=sha256; {FIRST}", "git repack -qad"),
        (
            f"(cd $OUTSIDE; git init -q; git commit -qm 0 --allow-empty; {FIRST})\n"
            "git clone -q --depth 1 file://$OUTSIDE .",
            "true",
        ),
    ],
    ids=["loose", "packed", "sha256", "shallow"],
)
def test_commits_can_be_fetched_with_the_command_that_is_printed(space, before, after):
    space.user(before)
    refs = space.user("git for-each-ref")
    assert "1 new commit" in str(space.run(f"{WORK}; {after}"))
    applied = space.egress("apply", "--yes")
    assert space.user("git for-each-ref") == refs
    space.user(next(line for line in applied.stderr.splitlines() if " fetch --no-tags" in line))
    assert space.user("git log --format=%s egress/agent/fix") == "second\nfirst\n"


def test_work_on_no_branch_comes_back_too(space):
    space.user(f"git init -q; {FIRST}")
    space.run("echo s > file; git stash -q; git switch -q --detach; git commit -qm x --allow-empty")
    fetch(space)
    assert space.user("git show egress/egress-stash:file") == "s\n"
    assert space.user("git log -1 --format=%s egress/egress-detached") == "x\n"


def test_every_new_stash_comes_back_and_none_of_the_users(space):
    space.user(f"git init -q; {FIRST}; for n in mine also; do echo $n > file; git stash -q; done")
    space.run("for n in 1 2 3; do echo $n > file; git stash -q; done")
    fetch(space)
    script = "for b in $(git branch -r); do echo $b $(git show $b:file); done"
    assert space.user(script).splitlines() == [
        "egress/egress-stash 3",
        "egress/egress-stash-1 2",
        "egress/egress-stash-2 1",
    ]


@pytest.mark.parametrize(
    ("work", "ref"),
    [
        ("git worktree add -q --detach $OUTSIDE/w; cd $OUTSIDE/w; {}", "egress/egress-worktree"),
        ("{}; git tag v1; git reset -q --hard @~", "egress/egress-tagged"),
        ("{}; git tag -am release v1; git reset -q --hard @~", "egress/egress-tagged"),
        ("git switch -q --detach; {}; git tag v1", "egress/egress-detached"),
        ("{}; git tag v1; git branch -m work; git commit -qm 3 --allow-empty", "egress/work"),
    ],
)
def test_a_commit_comes_back_on_one_branch_whatever_holds_it(space, work, ref):
    space.user(f"git init -q; {FIRST}; git worktree add -q --detach $OUTSIDE/users")
    space.run(work.format("echo b > file; git commit -qam second"))
    fetch(space)
    assert space.user("git branch -r").split() == [ref]
    assert space.user(f"git show {ref}:file; git tag") == "b\n"


def test_an_annotated_tag_on_an_old_commit_comes_back(space):
    space.user(f"git init -q; {FIRST}; git tag -am old v0")
    assert "1 new tag" in str(space.run("git tag -am 'the release' v1"))
    fetch(space)
    assert space.user("git tag -l --format='%(subject)'") == "old\nthe release\n"


def test_notes_come_back_beside_the_users(space):
    space.user(f"git init -q; {FIRST}; git notes add -m mine")
    space.run("git notes add -fm reviewed")
    fetch(space)
    assert space.user("git notes show; git notes --ref egress/commits show") == "mine\nreviewed\n"


def test_commits_with_large_files_can_be_checked_out(space):
    space.user(f"git init -q; git lfs install --local; git lfs track '*.bin'; {FIRST}")
    forged = f".git/lfs/objects/00/00/{'0' * 64}"
    space.run(
        "git switch -qc work; echo weights > a.bin; git add .; git commit -qm 2; git switch -q -\n"
        f"mkdir -p $(dirname {forged}); echo other > {forged}"
    )
    fetch(space)
    assert space.user("git merge -q egress/work; cat a.bin") == "weights\n"
    assert not (space.source / forged).exists()


LIBRARY = f"(cd $OUTSIDE; git init -q; {FIRST})"
ADD = "git -c protocol.file.allow=always submodule -q add $OUTSIDE vendor/lib; git commit -qm lib"


@pytest.mark.parametrize(("user", "workload"), [(ADD, "true"), ("true", ADD)], ids=["old", "new"])
def test_commits_in_a_submodule_can_be_fetched_with_the_printed_commands(space, user, workload):
    space.user(f"{LIBRARY}; git init -q; {FIRST}; {user}")
    space.run(f"{workload}; (cd vendor/lib; {WORK}); git switch -qc bump; git commit -qam bump")
    for line in space.egress("diff").stdout.splitlines():
        if " fetch --no-tags" in line:
            space.user(line)
    assert space.user("git rev-parse egress/bump:vendor/lib") == space.user(
        "git -C vendor/lib rev-parse egress/agent/fix"
    )


@pytest.mark.parametrize(
    "make",
    [
        "git -C $OUTSIDE worktree add -q $PWD -b side",
        "git clone -q --bare $OUTSIDE ../bare; git -C ../bare worktree add -q $PWD -b side",
        "git clone -q --reference $OUTSIDE file://$OUTSIDE .",
        "git clone -q --shared $OUTSIDE ../half; git clone -q --shared ../half .",
        "git clone -q --shared $OUTSIDE ../half; git -C ../half worktree add -q $PWD -b side",
        "cd ..; rmdir project; git init -q; git -c protocol.file.allow=always submodule -q add "
        "$OUTSIDE project",
        "git clone -q --separate-git-dir ../apart $OUTSIDE .",
    ],
    ids=["worktree", "of-bare", "reference", "shared-twice", "of-shared", "submodule", "apart"],
)
def test_git_works_in_the_copy_of_a_repository_that_lies_elsewhere(space, make):
    space.user(f"{LIBRARY}; ({make})")
    space.user("echo staged > new; git add new")
    space.start()
    # As in the sandbox, nothing but the copy is there.
    others = [path for path in space.top.iterdir() if path != space.folder.path]
    for path in others:
        path.rename(f"{path}.away")
    assert space.workload("git status --porcelain; git fsck --full 2>&1") == "A  new\n"
    space.workload(WORK)
    for path in others:
        Path(f"{path}.away").rename(path)
    assert "1 modified; 1 new commit." in str(collect(space.folder))
    fetch(space)
    assert space.user("git log --format=%s egress/agent/fix") == "second\nfirst\n"


def test_a_pointer_to_a_repository_that_does_not_know_the_folder_is_left_out(space):
    space.user(f"{LIBRARY}; git -C $OUTSIDE worktree add -q ../other; mkdir a b")
    space.user("echo gitdir: $OUTSIDE/.git > a/.git; cp ../other/.git b/")
    space.user("cp -a $OUTSIDE/file a/")
    space.start()
    assert set(space.tree(space.copy)) == {"a", "a/file", "b"}
    assert "no git history" in space.notices


@pytest.mark.parametrize(
    ("name", "expected"), [(None, "Egress sandbox"), ('Ann "A\\" #1', 'Ann "A\\" #1')]
)
def test_the_workload_commits_as_the_user_unless_it_says_otherwise(space, name, expected):
    if name:
        space.user('git config -f ../gitconfig user.name "$NAME"', NAME=name)
    (space.top / "system").write_bytes(system_git_config(str(space.source)))
    script = """git init -q; git commit -qm 1 --allow-empty; git config --global user.name Own
        git commit -qm 2 --allow-empty; git log --format=%an"""
    clean = 'env -i PATH=$PATH HOME=$OUTSIDE GIT_CONFIG_SYSTEM=$PWD/../system sh -ec "$SCRIPT"'
    assert space.user(clean, SCRIPT=script).splitlines() == ["Own", expected]


def test_a_repository_that_the_workload_made_comes_back(space):
    space.user(f"git init -q; {FIRST}")
    space.run(f"git init -q lib; cd lib; {FIRST}; {WORK}")
    space.egress("apply", "--yes")
    fetch(space)
    assert space.user("git -C lib show egress/agent/fix:file; git branch -r") == "b\n"


def test_using_git_without_committing_is_no_change(space):
    space.user(f"git init -q; {FIRST}")
    assert str(space.run("git status; git branch other; git gc -q")) == "Workspace: no changes."


def test_nothing_in_the_copys_repository_is_run(space):
    space.user(f"git init -q; {FIRST}")
    space.run(
        f"""{WORK}; git switch -q --detach; git commit -qm x --allow-empty
        printf '#!/bin/sh\ntouch %s/ran\n' $OUTSIDE > $OUTSIDE/mark; chmod +x $OUTSIDE/mark
        for hook in reference-transaction post-index-change; do
          cp $OUTSIDE/mark .git/hooks/$hook; done
        for key in core.fsmonitor core.pager core.alternateRefsCommand diff.external; do
          git config $key $OUTSIDE/mark; done
        git branch control; rm $OUTSIDE/ran"""
    )
    assert "2 new commits" in space.egress("diff").stdout
    assert space.egress("apply", "--yes").exit_code == 0
    fetch(space)
    assert not (space.outside / "ran").exists()


@pytest.mark.parametrize(
    "pointer",
    [
        "echo $OUTSIDE/.git/objects > .git/objects/info/alternates",
        "rm -r .git/objects; ln -s $OUTSIDE/.git/objects .git/objects",
        "echo $OUTSIDE/.git > .git/commondir",
    ],
)
def test_another_repository_on_the_host_cannot_be_drawn_into_the_bundle(space, pointer):
    space.user(f"git init -q; {FIRST}; cd $OUTSIDE; git init -q; git commit -qm no --allow-empty")
    script = f"git -C $OUTSIDE rev-parse HEAD > .git/refs/heads/theirs; {pointer}"
    summary = space.run(f"{script}; git cat-file -e $(cat .git/refs/heads/theirs)")
    assert summary.changes.bundles == ()
    assert "could not be bundled" in space.egress("diff").stdout


def test_a_list_of_ref_tables_that_points_elsewhere_is_not_given_to_git(space):
    space.user(f"git init -q; {FIRST}")
    space.run(f"{WORK}; mkdir .git/reftable; echo ../../table.ref > .git/reftable/tables.list")
    assert "ref tables points elsewhere" in space.egress("diff").stdout
