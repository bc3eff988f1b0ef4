"""The search that mounts and the copy share."""

import secrets

import pytest

from egress.credentials.secret import Secret
from egress.sandbox.workspace.credential_search import find_credential
from tests.sandbox.workspace.test_commits import FIRST

REAL = "k" + secrets.token_hex(12)
SHOP = {"SHOP": Secret(REAL.encode())}


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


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
