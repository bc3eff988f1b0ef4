"""Ignored files, virtual environments, `--only` and `--exclude`."""

import fnmatch
import random

import pytest

from egress.policy.model import Policy, SandboxSettings
from egress.workspace.patterns import Patterns

PROJECT = """git init -q; printf 'dist/\n*.log\nbuild/*\n!build/keep\n' > .gitignore
    echo old | tee code kept.log; git add -f .; git commit -qm first
    mkdir -p .venv/bin dist; echo host | tee .venv/{pyvenv.cfg,bin/python} dist/old"""
BUILD = """rm -rf .venv; mkdir -p .venv/{bin,lib} dist/deep .pytest_cache src/__pycache__ build
    echo box | tee .venv/{pyvenv.cfg,bin/python,lib/a.pth} dist/{a,deep/b} run.log build/{x,keep}
    printf '# pytest\n*\n' > .pytest_cache/.gitignore; touch src/__pycache__/{a,b}.pyc
    echo new | tee code kept.log src/a.py"""
EDITS = {"code", "kept.log", "src/a.py", "build/keep"}
OUTPUT = {"dist/a", "dist/deep/b", "run.log", "build/x", ".pytest_cache/.gitignore"}
OUTPUT |= {"src/__pycache__/a.pyc", "src/__pycache__/b.pyc"}


def applied(space, *arguments, status=0, **options):
    before = space.tree()
    done = space.egress("apply", *arguments, **options)
    assert done.exit_code == status, done.output
    after = space.tree()
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    return {path for path in changed if not (space.source / path).is_dir()}


@pytest.fixture
def built(space):
    space.user(PROJECT)
    space.run(BUILD)
    return space


def test_an_ignored_folder_is_one_line_until_it_is_named(built):
    lines = built.egress("diff").stdout.splitlines()
    assert [line for line in lines if "dist" in line] == ["ignored  dist/ (2 added)"]
    assert "ignored  .venv/ (1 added, 2 modified; not applied)" in lines
    assert not [line for line in lines if "a.pth" in line or "bin/python" in line]
    assert {f"diff a/{name} b/{name}" for name in EDITS} <= set(lines)
    assert "+++ b/dist/deep/b" in built.egress("diff", "--only", "dist").stdout
    assert "-host\n+box" in built.egress("diff", "--only", ".venv/bin").stdout
    assert "dist" not in built.egress("diff", "--no-ignored").stdout


@pytest.mark.parametrize(
    ("arguments", "answers", "expected"),
    [
        (["--yes"], None, EDITS | OUTPUT),
        ([], "y\ny\n", EDITS | OUTPUT),
        ([], "y\nn\n", EDITS),
        (["--yes", "--no-ignored"], None, EDITS),
        (["--yes", "--only", "**"], None, EDITS | OUTPUT),
        (["--yes", "--only", "*.py", "--only", "./code"], None, {"src/a.py", "code"}),
        (["--yes", "--only", "dist/**", "--exclude", "deep"], None, {"dist/a"}),
        (["--yes", "--no-ignored", "--exclude", "*.log"], None, EDITS - {"kept.log"}),
        (["--yes", "--only", ".venv/bin/*"], None, {".venv/bin/python"}),
    ],
)
def test_apply_takes_what_was_chosen(built, arguments, answers, expected):
    assert applied(built, *arguments, input=answers) == expected


def test_a_pattern_that_matches_nothing_is_an_error(built):
    assert applied(built, "--yes", "--only", "code", "--only", "coed", status=2) == set()


@pytest.mark.parametrize("glob", ["", "../code"])
def test_a_pattern_that_is_no_path_in_the_workspace_is_an_error(built, glob):
    assert applied(built, "--yes", "--exclude", glob, status=2) == set()


def test_a_conflict_in_ignored_files_names_the_way_round_it(built):
    built.user("echo mine > dist/a")
    assert "--no-ignored" in built.egress("apply", "--yes").stderr
    assert applied(built, "--yes", "--no-ignored") == EDITS


@pytest.mark.parametrize("user", ["true", "mkdir env; echo host > env/pyvenv.cfg"])
def test_an_environment_that_git_does_not_ignore_is_not_applied_either(space, user):
    space.user(user)
    space.run("mkdir -p env; echo box | tee env/pyvenv.cfg env/x code")
    assert applied(space, "--yes") == {"code"}


def test_an_environments_python_in_roots_home_is_absent_in_the_copy_and_no_change(space):
    space.user("mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /root/py .venv/bin/python")
    summary = space.run("readlink .venv/bin/python | grep -v ^/root")
    assert str(summary) == "Workspace: no changes."


def test_with_skip_ignored_files_go_neither_way(space):
    space.user(f"{PROJECT}; echo '*' > .venv/.gitignore; echo mine > ../ignore; touch mine")
    space.user("git config -f ../gitconfig core.excludesFile $PWD/../ignore")
    script = f"test ! -e dist -a ! -e .venv -a ! -e mine -a -e kept.log; touch mine; {BUILD}"
    summary = space.run(script, Policy(sandbox=SandboxSettings(ignored="skip")))
    assert "2 added, 2 modified. What git ignores was discarded" in str(summary)
    assert applied(space, "--yes") == EDITS


def test_the_workload_cannot_hide_a_file_by_having_git_ignore_it(space):
    space.user("git init -q; mkdir src; touch src/a")
    space.run(
        """echo x.py | tee .gitignore .git/info/exclude; echo '*' > src/.gitignore
        echo hidden | tee x.py src/y.py src/pyvenv.cfg ':(top)z'"""
    )
    assert space.egress("diff").stdout.count("+hidden") == 4


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sed -i /dist/d .gitignore", {".gitignore", "dist/a", "dist/b"}),
        ("echo '!run.log' >> .gitignore", {".gitignore", "run.log"}),
        ("git add --force dist/a", {"dist/a"}),
        ("git add --force run.log; git commit -qm log", {"run.log"}),
        ("echo other >> .gitignore", {".gitignore"}),
    ],
)
def test_what_the_workload_has_git_track_is_not_discarded(space, script, expected):
    space.user(PROJECT)
    script = f"mkdir dist; touch dist/a dist/b run.log; {script}"
    space.run(script, Policy(sandbox=SandboxSettings(ignored="skip")))
    assert applied(space, "--yes") == expected


def test_a_cache_that_the_user_has_written_in_since_is_no_conflict(built):
    built.user("mkdir -p src/__pycache__; echo mine > src/__pycache__/a.pyc")
    assert applied(built, "--yes") == {p for p in EDITS | OUTPUT if "__pycache__" not in p}


def test_each_repository_in_the_workspace_has_its_own_rules(space):
    space.user("echo '*.a' > .gitignore; git init -q lib; echo '*.b' > lib/.git/info/exclude")
    summary = space.run("touch x.a x.b lib/x.a lib/x.b")
    assert {c.path for c in summary.changes.changes if c.ignored} == {"x.a", "lib/x.b"}


def test_patterns_agree_with_a_search_of_every_way_to_match():
    def matches(pattern, names):
        if not pattern:
            return True
        if pattern[0] == "**":
            return any(matches(pattern[1:], names[at:]) for at in range(len(names) + 1))
        fits = bool(names) and fnmatch.fnmatchcase(names[0], pattern[0])
        return fits and matches(pattern[1:], names[1:])

    rng = random.Random(1)
    for _ in range(3000):
        pattern = rng.choices(["a", "b", "*", "**", "a*", "?", "[ab]"], k=rng.randint(1, 4))
        names = rng.choices(["a", "b", "ab", ".c"], k=rng.randint(1, 5))
        covers = Patterns(["./" + "/".join(pattern)]).covers("/".join(names))
        assert covers == matches(pattern, names), (pattern, names)
