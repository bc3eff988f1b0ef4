"""The search that mounts and the copy share."""

import base64
import gzip
import json
import secrets
from urllib.parse import quote

import pytest

from egress.credentials.secret import Secret
from egress.workspace.collect import collect
from egress.workspace.credential_search import MAX_UNPACKED_BYTES, find_credential
from tests.workspace.test_commits import ADD, FIRST, WORK

REAL = "k" + secrets.token_hex(12)
SHOP = {"SHOP": Secret(REAL.encode())}


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("mkdir -p a/b; echo K=$T > a/b/notes", "a/b/notes' holds"),
        ("(head -c 1048570 /dev/zero; echo $T) > large", "large' holds"),
        ("echo K=$T > .env; git stash -qu", "'.env' in commit"),
        ("echo $T > k; git add k; git commit -qm 2; git rm -q k; git commit -qm 3", "'k' in com"),
        ("echo $T > file; git stash -q; echo b > file; git stash -q; git gc -q", "'file' in com"),
        ("echo $T | git hash-object -w --stdin", "the object"),
    ],
)
def test_a_credential_is_found_and_its_place_named(space, script, named):
    space.user(f"git init -q; {FIRST}; git gc -q")
    assert find_credential(space.source, SHOP) is None
    space.user(script, T=REAL)
    for _ in range(2):
        found = find_credential(space.source, SHOP)
        assert named in found
        assert "the credential SHOP" in found
        assert REAL not in found


def test_a_pack_that_was_free_of_one_credential_is_searched_for_another(space):
    space.user(f"git init -q; echo $T > k; {FIRST}; git gc -q; rm k", T=REAL)
    assert find_credential(space.source, {"SHOP": Secret(b"another-value")}) is None
    assert "'k' in commit" in find_credential(space.source, SHOP)


def test_an_ordinary_word_counts_only_under_the_credentials_name(space):
    weak = {"DB": Secret(b"postgres")}
    space.user("echo 'image: postgres' > compose.yaml")
    assert find_credential(space.source, weak) is None
    space.user("echo DB=postgres > .env")
    assert ".env' holds" in find_credential(space.source / ".env", weak)


@pytest.mark.parametrize(
    "spell",
    [
        lambda value: quote(value, safe="").encode(),
        lambda value: json.dumps({"key": value}).encode(),
        lambda value: f"KEY={value}".encode("utf-16"),
        lambda value: value.partition(":")[2].encode(),
        *(lambda value, n=n: base64.b64encode(f"{'x' * n}{value}\n".encode()) for n in range(3)),
    ],
)
def test_a_credential_that_a_file_spells_another_way_is_left_out(space, spell):
    value = f'ann:{secrets.token_hex(6)}"/{secrets.token_hex(6)}'
    (space.source / "holds").write_bytes(spell(value))
    (space.source / "other").write_bytes(spell(f"ann:{secrets.token_hex(13)}"))
    space.start(SHOP=value)
    assert set(space.tree(space.copy)) == {"other"}


@pytest.mark.parametrize(
    "pack",
    [
        "gzip -c .env",
        "tar cz .env large",
        "tar c large .env | bzip2",
        "tar c large .env | xz",
        "python3 -m zipfile -c z large .env; cat z; rm z",
        "tar cz .env large | head -c -1000",
    ],
    ids=["gz", "tar.gz", "tar.bz2", "tar.xz", "zip", "cut"],
)
def test_a_backup_that_holds_a_credential_is_left_out_and_another_is_whole(space, pack):
    space.user(
        f"seq 300000 > large; pack() {{ echo K=$1 > .env; {pack}; }}\n"
        "pack $T > holds; pack nothing > other; rm .env large",
        T=REAL,
    )
    space.start(SHOP=REAL)
    assert space.tree(space.copy) == {"other": space.tree()["other"]}
    assert "a file in it holds the credential SHOP" in space.notices
    assert "holds' holds the credential SHOP" in find_credential(space.source, SHOP)
    assert find_credential(space.source / "other", SHOP) is None


@pytest.mark.parametrize("beyond", [0, 1])
def test_an_archive_is_unpacked_only_up_to_the_limit(tmp_path, beyond):
    content = REAL.encode().rjust(MAX_UNPACKED_BYTES + beyond)
    (tmp_path / "data.gz").write_bytes(gzip.compress(content, 1))
    assert bool(find_credential(tmp_path / "data.gz", SHOP)) != beyond


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"])
def test_a_file_that_only_begins_like_an_archive_is_copied(space, start):
    (space.source / "odd").write_bytes(start + b"no archive" * 9)
    space.start(SHOP=REAL)
    assert space.tree(space.copy) == space.tree()


def all_objects(space):
    return space.workload("git cat-file --batch --batch-all-objects | tr -cd '[:print:]'")


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo K=$T > k; git stash -qu; git stash apply -q", "'k' in commit"),
        ("echo $T > file; git stash -q; echo b > file; git stash -q; git gc -q", "'file' in com"),
        ("git switch -qc old; echo $T > k; git add k; git commit -qm 2; git switch -q -", "'k' in"),
        ("echo $T > k; git add k; git commit -qm 2; git reset -q --hard @~", "'k' in commit"),
        ("echo $T > k; git add k", "the object"),
        ("git tag -am $T v1", "the object"),
    ],
    ids=["stash", "older-stash", "branch", "reflog", "staged", "tag"],
)
def test_a_credential_beside_the_current_history_is_taken_out_and_git_works(space, script, named):
    space.user(f"git init -q; {FIRST}; git branch clean; {script}", T=REAL)
    before = space.tree()
    space.start(SHOP="not-in-there")
    assert REAL in all_objects(space)
    space.start(at=space.top / "second", SHOP=REAL)
    assert REAL not in all_objects(space)
    assert named in space.notices
    assert REAL not in space.notices
    assert space.workload("git fsck --full 2>&1; git status -s; git show clean:file") == "a\n"
    space.workload(WORK)
    assert "1 modified; 1 new commit." in str(collect(space.folder))
    assert space.tree() == before


@pytest.mark.parametrize(
    "script",
    [
        "echo $T > k; git add k; git commit -qm 2",
        "echo $T > k; git add k; git commit -qm 2; git rm -q k; git commit -qm 3; git gc -q",
        "git commit -q --allow-empty -m $T",
    ],
)
def test_a_history_that_holds_a_credential_is_left_out_and_the_commit_named(space, script):
    space.user(f"git init -q; {FIRST}; {script}", T=REAL)
    commit = space.user("git rev-list --reverse HEAD").split()[1]
    space.start(SHOP=REAL)
    assert set(space.tree(space.copy)) == {"file"}
    assert f"commit {commit[:12]} holds the credential SHOP" in space.notices
    assert str(collect(space.folder)) == "Workspace: no changes."


@pytest.mark.parametrize(("name", "stashes"), [("app/.env", 0), ("app/notes", 2)])
def test_stashes_are_left_out_if_one_holds_a_file_with_a_secrets_name(space, name, stashes):
    space.user(
        f"""git init -q; {FIRST}; mkdir app; echo $T > {name}; git stash -qu
        echo b > file; git stash -q; git gc -q""",
        T=REAL,
    )
    space.start()
    assert (
        len(space.workload("git fsck --full 2>&1 >/dev/null; git stash list").splitlines())
        == stashes
    )
    assert (REAL in all_objects(space)) == bool(stashes)
    assert (f"a stash holds {name!r}" in space.notices) == (not stashes)
    assert str(collect(space.folder)) == "Workspace: no changes."


def test_a_bare_repository_a_submodule_and_lfs_objects_are_searched_too(space):
    space.user(
        f"""(cd $OUTSIDE; git init -q; echo $T > k; {FIRST}); git init -q; {FIRST}; {ADD}
        git clone -q --bare $OUTSIDE bare.git; mkdir -p .git/lfs/objects/aa
        echo $T > .git/lfs/objects/aa/b""",
        T=REAL,
    )
    space.start(SHOP=REAL)
    assert find_credential(space.copy, SHOP) is None
    assert space.workload("git status --porcelain; git log --format=%s") == "lib\nfirst\n"
