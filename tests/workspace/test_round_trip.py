"""From the workload's edits, through `egress diff`, to `egress apply`."""

import errno
import itertools
import json
import os
import random
import re

import pytest

from egress.audit.keys import user_key
from egress.policy.model import Policy
from egress.terminal.hunks import hunks
from egress.workspace import apply
from egress.workspace.collect import collect
from egress.workspace.tree import remove, state_at

KINDS = {
    "nothing": "true",
    "file": "echo {who} > {name}",
    "folder": "mkdir -p {name}/{who}; echo {who} > {name}/{who}/file",
    "link": "ln -s $OUTSIDE/../outside/{who}/.. {name}",
}
PAIRS = list(itertools.product(KINDS, KINDS))
BEFORE = "\n".join(KINDS[a].format(who="old", name=f"{a}-{b}") for a, b in PAIRS)
AFTER = "rm -r *\n" + "\n".join(KINDS[b].format(who="new", name=f"{a}-{b}") for a, b in PAIRS)


def test_edits_modes_binaries_and_odd_names_make_the_round_trip(space):
    space.user(
        r"""mkdir 'a b' dir; echo one > 'a b/café'; echo x | tee run.sh gone $'caf\xe9' ./-rf
        printf '\0\1\377' > image; ln -s /etc etc"""
    )
    summary = space.run(
        r"""echo two >> 'a b/café'; chmod +x run.sh; chmod 700 dir; rm gone; printf '\0\376' > image
        echo y | tee $'caf\xe9' $'new\nline' ./-rf; mkdir empty; ln run.sh hard"""
    )
    assert "2 added, 5 modified, 1 deleted" in str(summary)
    diff = space.egress("diff").stdout
    for text in (" one\n+two\n", "new mode 100755", "Binary or large file, 3 -> 2", "-x\n"):
        assert text in diff
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.tree() == space.left
    assert "Nothing to apply" in space.egress("apply", "--yes").stdout


def test_every_kind_can_become_every_other(space):
    space.user("mkdir $OUTSIDE/{old,new}\n" + BEFORE)
    space.run(AFTER)
    assert space.egress("diff").exit_code == 0
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.tree() == space.left
    assert set(space.tree(space.outside)) == {"old", "new"}


def test_fifty_thousand_files_make_the_round_trip(space):
    for folder in range(50):
        (space.source / f"é {folder}").mkdir()
        for file in range(1000):
            (space.source / f"é {folder}/{file}").write_bytes(b"%d" % file)
    space.user("ln -s /etc etc")
    space.start()
    assert space.workload("find . -type f | wc -l").strip() == "50000"
    space.workload("rm -r 'é 7'; echo -n 6 > 'é 8/5'")
    assert "1 modified, 1,000 deleted" in str(collect(space.folder))
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.user("find . -type f | wc -l; cat 'é 8/5'").split() == ["49000", "6"]


def test_an_edit_that_keeps_size_and_time_is_seen(space):
    space.user("echo a > file; touch -d 2020-01-01 file")
    assert "1 modified" in str(space.run("echo b > file; touch -d 2020-01-01 file"))


@pytest.mark.parametrize(
    ("workload", "user"),
    [
        ("echo theirs > dir/file", "echo mine > dir/file"),
        ("echo theirs > dir/file", "rm dir/file"),
        ("rm -r dir", "echo mine > dir/file"),
        ("echo theirs > new", "echo mine > new"),
        ("echo theirs > dir/new", "rm -r dir"),
        ("rm -r dir; touch dir", "touch dir/mine"),
        ("echo theirs > dir/new", "rm -r dir; ln -s $OUTSIDE dir"),
        ("echo theirs > dir/file", "mv dir/file $OUTSIDE; rmdir dir; ln -s $OUTSIDE dir"),
        ("echo theirs > dir/file", "mv dir/file $OUTSIDE; ln -s $OUTSIDE/file dir/file"),
        ("echo theirs > new", "ln -s $OUTSIDE/file new"),
        ("mkdir new; touch new/file", "ln -s $OUTSIDE new"),
        ("echo theirs > dir/file", "rm dir/file; mkfifo dir/file"),
    ],
)
def test_a_conflict_changes_nothing_inside_or_outside(space, workload, user):
    space.user("mkdir dir; echo old > dir/file")
    space.run(f"touch a-clean-change; {workload}")
    space.user(user)
    before = space.tree(), space.tree(space.outside)
    applied = space.egress("apply", "--yes")
    assert applied.exit_code == 1
    assert "conflicts" in applied.stderr
    assert (space.tree(), space.tree(space.outside)) == before


def test_a_committed_file_that_the_user_edits_during_the_run_still_has_a_short_diff(space):
    space.user("git init -q; seq 1000 > file; git add .; git commit -qm first")
    space.start()
    space.workload("echo theirs >> file")
    space.user("echo mine >> file")
    collect(space.folder)
    assert space.egress("diff").stdout.endswith("@@\n 998\n 999\n 1000\n+theirs\n")


def test_the_users_other_edits_are_kept(space):
    space.user("echo old | tee a b")
    space.run("echo theirs > a")
    space.user("echo mine > b")
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.user("cat a b") == "theirs\nmine\n"


def test_a_failure_at_any_step_leaves_the_tree_as_it_was(space, monkeypatch):
    space.user(BEFORE)
    space.run(AFTER)
    before, rename = space.tree(), os.rename
    for failing in itertools.count():
        calls = itertools.count()

        def flaky(*names, calls=calls, failing=failing, **folders):
            if folders and next(calls) == failing:
                raise OSError(errno.EIO, "Input/output error")
            rename(*names, **folders)

        monkeypatch.setattr(os, "rename", flaky)
        applied = space.egress("apply", "--yes")
        if applied.exit_code == 0:
            break
        assert "Nothing was changed" in applied.stderr
        assert space.tree() == before
    assert failing > 15
    assert space.tree() == space.left


def test_changes_are_applied_on_a_file_system_without_hard_links(space, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    space.user(BEFORE)
    user_key()  # It is kept on another disk.
    monkeypatch.setattr(os, "link", refuse)
    space.run(AFTER)
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.tree() == space.left


def test_a_workload_cannot_leave_a_journal_for_the_next_apply(space):
    space.run("mkdir .egress-applying; touch .egress-applying/journal.json new")
    assert space.egress("apply", "--yes").exit_code == 1
    assert set(space.tree()) == {"new"}


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("\n", 1), ("", 1)])
def test_apply_asks_first(space, answer, status):
    space.run("touch new")
    assert space.egress("apply", input=answer).exit_code == status
    assert (space.source / "new").exists() == (status == 0)


def test_what_cannot_come_back_is_named_and_the_rest_does(space):
    space.user("touch was-a-file")
    space.start()
    space.workload(
        """rm was-a-file; mkfifo was-a-file; truncate -s 1T sparse; touch suid; chmod 6755 suid
        mkdir shut; echo text > shut/file; chmod 000 shut/file shut
        for i in 1 2 3; do p=$(printf 'd/%.0s' {1..1000}); mkdir -p $p; cd $p; done"""
    )
    summary = collect(space.folder)
    assert [path[:10] for path, _ in summary.changes.skipped] == ["d/" * 5, "sparse", "was-a-file"]
    assert space.workload("ls").split() == ["d", "sparse"]
    assert space.egress("apply", "--yes").exit_code == 1
    remove(space.copy)  # It is too deep for pytest's own cleaning.
    assert space.user("cat shut/file was-a-file; stat -c %a suid") == "text\n755\n"


def test_the_workloads_text_cannot_drive_the_terminal(space):
    space.run(
        r"""printf 'a\033]0;title\a\r\302\233\342\200\256\n' > $'\e[2J\nforged'
        ln -s $'/\e[2J' link; mkfifo $'\e[1m'; printf '#!/bin/sh\n#\0\nhidden\n' > script"""
    )
    for command in (["diff"], ["diff", "--stat"], ["diff", "--json"], ["apply", "--yes"]):
        output = space.egress(*command).output
        assert output.replace("\n", "").isprintable()
        assert "[2J" in output
        assert "\nforged" not in output
    assert "+hidden" in space.egress("diff").stdout


@pytest.mark.parametrize("lines", [6000, 300_000])
def test_two_edits_far_apart_in_a_long_file_are_two_short_hunks(space, lines):
    space.user(f"seq {lines} > long")
    space.run(f"sed -i -e 10s/.*/first/ -e {lines - 10}s/.*/last/ long")
    diff = space.egress("diff").stdout
    assert "@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+first\n" in diff
    assert f"-{lines - 10}\n+last\n" in diff
    assert len(diff.splitlines()) == 3 + 2 * 9


@pytest.mark.parametrize("with_git", [True, False])
def test_the_hunks_turn_each_old_text_into_the_new(monkeypatch, with_git):
    if not with_git:
        monkeypatch.setenv("PATH", os.devnull)
    rng = random.Random(1)
    words = ["a\n", "\n", "b\r\n", "@@ -1 +1 @@\n", "diff --git a/old/0 b/new/0\n", "-- x\n", "end"]
    texts = ["".join(rng.choices(words, k=rng.randrange(12))) for _ in range(300)]
    pairs = list(itertools.pairwise(texts))
    found = hunks([(old.encode(), new.encode()) for old, new in pairs])
    for (old, new), lines in zip(pairs, found, strict=True):
        rest, made, at = re.findall(r"[^\n]*\n|[^\n]+", old), [], 0
        for line, following in itertools.pairwise([*lines, ""]):
            if start := re.match(r"@@ -(\d+)", line):
                made, at = made + rest[at : (end := max(int(start[1]) - 1, 0))], end
            elif line[0] in " +":
                made.append(line[1:] + "\n" * (not following.startswith("\\")))
            at += line[0] in " -"
        assert "".join(made + rest[at:]) == new


def test_changes_that_would_run_later_are_called_out(space):
    space.user("git init -q; git config core.hooksPath tools/h; mkdir cfg; touch cfg/team.yaml")
    policy = Policy(files=(str(space.source / "cfg/team.yaml"),))
    space.run(
        """mkdir -p .github/workflows tools/h .vscode .GIT/hooks; echo x | tee cfg/team.yaml code \
        .git/hooks/pre-commit .GIT/hooks/x .github/workflows/ci.yml tools/h/pre-push .envrc \
        .vscode/tasks.json; git config core.pager x; ln -s ../up out; ln -s code in""",
        policy,
    )
    changes = json.loads(space.egress("diff", "--json").stdout)["changes"]
    quiet = {c["path"] for c in changes if not c["warning"] and c["after"]["kind"] != "folder"}
    assert quiet == {"code", "in"}
    config = (space.source / ".git/config").read_text()
    for command in (["diff"], ["apply", "--yes"]):
        output = space.egress(*command).output
        assert "cfg/team.yaml: part of this run's policy" in output
        assert ".git/hooks/pre-commit: a git hook" in output
        assert ".git/config: git config" in output
    assert (space.source / ".git/config").read_text() == config
    assert not {".git/hooks/pre-commit", ".GIT"} & set(space.tree())


def test_a_script_that_a_hook_links_to_is_called_out(space):
    space.user("git init -q; touch lint; ln -s ../../lint .git/hooks/pre-commit")
    space.run("echo x > lint")
    assert "lint: a git hook" in space.egress("diff").stdout


@pytest.mark.parametrize("path", ["../outside/file", "/file", "a//b"])
def test_a_damaged_list_of_changes_is_an_error(space, path):
    space.run("touch new")
    stored = space.folder.path / "workspace/changes.json"
    stored.write_text(stored.read_text().replace('"new"', json.dumps(path)))
    applied = space.egress("apply", "--yes")
    assert (applied.exit_code, "is damaged" in applied.stderr) == (2, True)


def test_damaged_content_is_not_applied(space):
    space.run("echo text > new")
    next((space.folder.path / "workspace/contents").iterdir()).write_text("else")
    assert "damaged" in space.egress("apply", "--yes").stderr
    assert space.tree() == {}


def test_a_run_that_has_not_ended_has_no_diff_yet(space):
    space.start(is_live=True)
    assert "have not been collected" in space.egress("diff").stderr


def test_a_change_of_case_is_a_rename_where_case_does_not_matter(space, monkeypatch):
    def ignoring_case(root, path):
        names = {str(p.relative_to(root)).lower(): p.relative_to(root) for p in root.rglob("*")}
        return state_at(root, str(names.get(path.lower(), path)))

    space.user("mkdir Docs; echo a > Docs/a; echo b > readme")
    space.run("mv Docs docs; mv readme README")
    monkeypatch.setattr(apply, "state_at", ignoring_case)
    for _ in range(2):
        assert space.egress("apply", "--yes").exit_code == 0
        assert space.user("grep -r . * | sort -f") == "docs/a:a\nREADME:b\n"
