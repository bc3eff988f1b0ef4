"""The workspace's rows of docs/limits.md: what is past one is named, and the rest comes back."""

from egress.policy.model import Limits, Policy, SandboxSettings
from egress.workspace import collect, git
from egress.workspace.collect import MAX_DEPTH
from tests.workspace.test_commits import FIRST, WORK


def test_a_file_that_is_too_deep_is_named_and_kept_in_the_copy(space):
    deepest = "d/" * (MAX_DEPTH - 1)
    space.run(f"mkdir -p {deepest}d; echo a > {deepest}inside; echo b > {deepest}d/past")
    assert f"past: it is over {MAX_DEPTH} folders deep" in space.egress("diff").stdout
    assert space.egress("apply", "--yes").exit_code == 1
    assert space.workload(f"cat {deepest}d/past") == "b\n"
    assert [path.name for path in space.source.rglob("*") if path.is_file()] == ["inside"]


def test_repositories_past_the_limit_are_named_and_their_commits_kept(space, monkeypatch):
    monkeypatch.setattr(collect, "MAX_REPOSITORIES", 2)
    summary = space.run(f"for name in a bb ccc; do (git init -q $name; cd $name; {FIRST}); done")
    assert [bundle.commits for bundle in summary.changes.bundles] == [1, 1]
    assert summary.changes.skipped == (("ccc/.git", "over 2 repositories changed"),)
    assert "over 2 repositories changed" in space.egress("diff").stdout
    assert space.workload("ls; git -C ccc show HEAD:file") == "ccc\na\n"


def test_a_file_past_the_disk_limit_is_named_and_kept_in_the_copy(space):
    small = Policy(sandbox=SandboxSettings(limits=Limits(disk=1000)))
    space.run("mkdir out; seq 1000 > out/large; echo a > out/small", small)
    applied = space.egress("apply", "--yes")
    assert applied.exit_code == 1
    assert "out/large: the changes are larger than the disk limit" in applied.stderr
    assert f"kept in {space.copy}" in applied.stderr
    assert space.workload("ls out; wc -l < out/large") == "large\n1000\n"
    assert space.user("ls out") == "small\n"
    assert space.egress("apply", "--yes", "--exclude", "out/large").exit_code == 0


def test_a_file_too_large_to_compare_is_shown_by_its_sizes_and_applied(space):
    space.user(f"yes | head -c {collect.MAX_COMPARED_BYTES} > long")
    space.run("echo n >> long")
    assert "Binary or large file, 16,777,216 -> 16,777,218" in space.egress("diff").stdout
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.user("tail -1 long") == "n\n"


def test_commits_that_git_takes_too_long_over_are_named_and_kept(space, monkeypatch):
    space.user(f"git init -q; {FIRST}")
    space.start()
    space.workload(WORK)
    monkeypatch.setattr(git, "TIMEOUT", 0)
    changes = collect.collect(space.folder).changes
    [(_, why)] = changes.skipped
    assert (changes.bundles, "git took over 0 seconds" in why) == ((), True)
    assert list(space.folder.path.glob("workspace/rescued.git/objects/*/*"))
