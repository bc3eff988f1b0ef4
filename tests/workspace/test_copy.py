"""What the workload gets, and what it does not."""

import secrets

import pytest

from egress.audit.folder import RunFolder
from egress.errors import EgressError
from egress.policy.model import Binding, Limits, Origin, Policy, SandboxSettings
from egress.workspace.collect import collect


def token():
    return "glpat-" + secrets.token_urlsafe(18)


def everything(space):
    return b"".join(c for _, c in space.tree(space.copy).values() if isinstance(c, bytes))


def test_secret_looking_files_are_left_out_with_a_notice_and_are_no_deletions(space):
    space.user(
        """mkdir -p app/.ssh .env.d; echo A=1 > .env; echo A=1 > app/.env.local; touch app/.ssh/k
        echo "key = $T" > settings.py; echo //h/:_authToken=abc > .npmrc
        echo A= > .env.example; echo '//h/:_authToken=${NPM}' > app/.npmrc; touch .env.d/python""",
        T=token(),
    )
    before = space.tree()
    summary = space.run("true")
    assert set(space.left) == {"app", "app/.npmrc", ".env.example", ".env.d", ".env.d/python"}
    for name in (".env", "app/.env.local", "app/.ssh", "settings.py", ".npmrc"):
        assert f"Left {name!r} out" in space.notices
    assert str(summary) == "Workspace: no changes."
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.tree() == before


def test_settings_that_usually_hold_passwords_are_left_out_and_their_examples_stay(space):
    space.user(
        """mkdir a b py.env; touch prod.env credentials.json a/secrets.yaml .htpasswd py.env/python
        touch example.env secrets.py; echo 'export SHOP_TOKEN=abc' > a/.envrc
        echo 'export SHOP_TOKEN="$(pass shop)"' > b/.envrc"""
    )
    space.start()
    files = {path for path, (_, content) in space.tree(space.copy).items() if content is not None}
    assert files == {"py.env/python", "example.env", "secrets.py", "b/.envrc"}


def test_a_left_out_file_is_neither_replaced_nor_deleted_with_its_folder(space):
    space.user("mkdir -p a/b; echo mine | tee .env a/b/.env a/b/code")
    space.run("rm -r a; echo theirs | tee .env new")
    applied = space.egress("apply", "--yes")
    assert applied.exit_code == 1
    assert ".env: it would replace something that was left out" in applied.stderr
    assert set(space.tree()) == {".env", "a", "a/b", "a/b/.env", "new"}
    assert (space.source / ".env").read_text() == "mine\n"


def test_the_policys_own_credentials_stay_out_whatever_they_look_like(space):
    space.user(
        """echo short > pw; ln -s pw link; echo fine > other
        (head -c 1048570 /dev/zero; echo plain words only) > large"""
    )
    bindings = (
        Binding(name="SHOP", origin=Origin("command", "pass shop")),
        Binding(name="PW", origin=Origin("file", str(space.source / "link"))),
    )
    space.start(Policy(credentials=bindings), SHOP="plain words only", PW="short")
    assert set(space.tree(space.copy)) == {"link", "other"}
    assert "'large' out of the workspace: it holds the credential SHOP" in space.notices


def test_tokens_in_gits_own_files_are_not_in_the_copy(space):
    word = secrets.token_hex(5)
    space.user(
        """git init -q; git commit -q --allow-empty -m "first"
        git remote add origin https://ann:$T@git.example.com/acme/shop.git
        git remote add bare https://$T@git.example.com/acme/shop.git
        git remote add ssh ssh://git@git.example.com/acme/shop.git
        git config http.https://git.example.com/.extraheader "AUTHORIZATION: basic $T"
        git config url.https://$T@git.example.com/.insteadOf shop:
        git config credential.helper "!echo password=$T"; git config http.proxy ann:$T@proxy.test
        git config remote.bare.pushurl "https://git.example.com/shop?private_token=$T"
        git config alias.ci "!curl -H 'Authorization: Bearer $T' https://ci.example.com"
        git config odd.name $G; printf '[github] token = a\\\\\n%s\n' $T >> .git/config
        git update-ref -m "pull https://ann:$T@git.example.com/x" refs/heads/other HEAD
        mkdir -p .git/modules/lib; cp .git/config .git/modules/lib/""",
        T=word,
        G=token(),
    )
    before = space.tree()
    space.start()
    assert word.encode() not in everything(space)
    assert b"glpat-" not in everything(space)
    assert space.workload("git remote get-url origin; git remote get-url ssh").split() == [
        "https://git.example.com/acme/shop.git",
        "ssh://git@git.example.com/acme/shop.git",
    ]
    assert "logins" in space.notices
    space.workload("git config user.name Agent")
    collect(space.folder)
    assert word not in space.egress("diff").output + repr(space.tree(space.folder.path))
    assert space.tree() == before


def test_git_in_the_copy_does_not_see_a_left_out_file_as_deleted(space):
    space.user("git init -q; echo A=1 > .env; echo a > code; git add .; git commit -qm first")
    space.user("echo B=2 >> .env")
    space.start()
    assert space.workload("git status --porcelain") == ""
    assert "can still read '.env' as committed" in space.notices


def files_in(space):
    return set(space.workload("find . -name .git -prune -o -type f -printf '%P\\n'").split())


def settings(**values):
    return Policy(sandbox=SandboxSettings(**values))


SAMPLES = """git init -q; mkdir -p tests/.ssh; echo "e.g. $T" > README
    echo A=1 | tee tests/ci.env tests/.ssh/id_rsa; git add .; git commit -qm first"""


@pytest.mark.parametrize(
    ("then", "missing"),
    [
        ("true", set()),
        ("git gc -q; touch README; git update-index --split-index", set()),
        ("git config core.autocrlf true; rm -r README tests; git checkout -q .", set()),
        ("echo more words >> README", set()),
        ("echo $OTHER >> README", {"README"}),
        ("echo B=2 >> tests/ci.env", {"tests/ci.env"}),
        ("cp README new; git add new; touch tests/.ssh/mine", set()),
    ],
)
def test_a_tracked_file_is_copied_unless_it_holds_a_secret_that_is_new(space, then, missing):
    space.user(f"{SAMPLES}; {then}", T=token(), OTHER=token())
    space.start()
    assert files_in(space) == {"README", "tests/ci.env", "tests/.ssh/id_rsa"} - missing
    assert " D " not in space.workload("git status --porcelain")


def test_what_a_build_made_of_a_committed_sample_is_copied_and_can_be_made_again(space):
    build = """mkdir -p a.egg-info __pycache__; (cat README; echo $RANDOM) > a.egg-info/PKG-INFO
        (head -c -1 README; echo z$RANDOM) > __pycache__/a.pyc"""
    space.user(f"{SAMPLES}; {build}; echo $OTHER > a.egg-info/mine", T=token(), OTHER=token())
    space.run(build.replace("$RANDOM", "box"))
    assert space.notices.count("Left ") == 1
    assert "'a.egg-info/mine'" in space.notices
    assert space.egress("apply", "--yes").exit_code == 0
    assert space.user("tail -1 a.egg-info/PKG-INFO") == "box\n"


@pytest.mark.parametrize(
    "packed",
    [
        "touch -d 2024-05-01 README tests/key edited PKG-INFO",
        "touch -d 2024-05-01 README tests/key edited pyproject.toml; touch -d @0 PKG-INFO",
        "touch -d 2024-05-01 README tests/key edited Cargo.toml.orig",
        "touch -d '1985-10-26 08:15 UTC' README tests/key edited",
        "mkdir a.egg-info; printf 'README\\ntests/key\\nedited\\n' > a.egg-info/SOURCES.txt; "
        "touch -d 2024-04-01 README tests/key; touch -d 2024-05-01 PKG-INFO",
    ],
    ids=["hatch", "flit", "cargo", "npm", "setuptools"],
)
def test_a_source_archive_keeps_its_samples_and_not_what_the_user_added(space, packed):
    values = {name: token() for name in "ABCDE"}
    space.user(
        f"""mkdir tests; echo $A > README; echo $B > tests/key; {packed}
        echo $C > edited; echo $D > tests/new; echo $E > tests/old
        touch -d 2020-01-01 tests/old""",
        **values,
    )
    space.start()
    assert {name for name, value in values.items() if value.encode() in everything(space)} == {
        *"AB"
    }


def test_an_archives_edited_file_is_copied_again_unless_the_edit_adds_a_token(space):
    sample, mine = token(), token()
    space.user("echo $T | tee a_test.py > b_test.py; touch -d 2024-05-01 * PKG-INFO", T=sample)
    space.run("echo pass >> a_test.py")
    assert space.egress("apply", "--yes").exit_code == 0
    space.user("echo $T >> b_test.py", T=mine)
    space.start(at=space.top / "second")
    assert (space.notices.count("Left "), "b_test.py" in space.notices) == (1, True)
    assert sample.encode() in everything(space)
    assert mine.encode() not in everything(space)


def test_an_archives_metadata_is_copied_with_the_sample_that_it_quotes(space):
    space.user(
        "mkdir a.egg-info; echo README > a.egg-info/SOURCES.txt; echo $T | tee README > PKG-INFO",
        T=token(),
    )
    space.start()
    assert "Left " not in space.notices


LISTING = "mkdir -p a.egg-info; printf '.env\\nsettings\\n' > a.egg-info/SOURCES.txt"


@pytest.mark.parametrize(
    ("user", "workload", "then"),
    [
        ("", f"{LISTING}; echo 1 > PKG-INFO", ""),
        ("", f"{LISTING}; echo 1 > Cargo.toml.orig", ""),
        ("", f"{LISTING}; echo 1 > PKG-INFO", "touch PKG-INFO a.egg-info/*"),
        ("touch -d @0 PKG-INFO", f"{LISTING}; touch pyproject.toml", ""),
        ("touch -d 2024-05-01 PKG-INFO", LISTING, ""),
        ("touch -d 2024-05-01 PKG-INFO", f"{LISTING}; mv a.egg-info x; ln -s x a.egg-info", ""),
        (LISTING, "ln -s nothing PKG-INFO", ""),
        (LISTING, "echo 1 > PKG-INFO", ""),
    ],
)
def test_nothing_that_was_applied_passes_a_secret_off_as_published(space, user, workload, then):
    secret = token()
    space.user(f"echo $T | tee .env > settings; touch -d 2020-01-01 .env *; {user}", T=secret)
    space.run(workload)
    assert space.egress("apply", "--yes").exit_code == 0
    space.user(then)
    space.source = space.source.rename(space.top / "moved")
    space.start(at=space.top / "second")
    assert space.notices.count("Left ") == 2
    assert secret.encode() not in everything(space)


def test_nor_does_a_listing_that_came_by_a_commit(space):
    space.user(f"git init -q; touch .env; {LISTING}; touch PKG-INFO; git add PKG-INFO a.egg-info")
    space.start()
    assert "Left '.env'" in space.notices


def test_an_archives_sample_outlasts_a_listing_that_was_built_anew(space):
    space.user(f"touch -d 2024-04-01 .env; {LISTING}; touch -d 2024-05-01 PKG-INFO")
    space.run("echo more >> a.egg-info/SOURCES.txt")
    assert space.egress("apply", "--yes").exit_code == 0
    space.start(at=space.top / "second")
    assert (space.notices, (space.copy / ".env").exists()) == ("", True)


@pytest.mark.parametrize("target", ["notes", "node_modules/a"])
def test_what_is_written_through_a_link_with_a_secrets_name_stays_out(box, target):
    box.user("git init -q; echo A= > sample; ln -s sample ci.env; git add .; git commit -qm 1")
    box.start()
    box.workload(f"mkdir node_modules; touch {target}; ln -s {target} .env")
    assert box.egress("apply", "--yes").exit_code == 0
    box.user("echo A=mine > .env")
    for flags in (["--only", target], []):
        box.egress("sync", *flags)
        assert (box.copy / target).read_text() == ""
    box.copy_in(RunFolder(box.outside))
    assert "'.env', which has a secret's name, leads to it" in box.notices
    assert ((box.copy / target).exists(), (box.copy / "sample").exists()) == (False, True)


def test_in_a_part_of_a_repository_tracked_samples_and_ignore_rules_count(space):
    space.user("git init -q; mkdir app; echo /app/out > .gitignore")
    space.user('echo "e.g. $T" > app/README; git add .; git commit -qm 1; touch app/out', T=token())
    space.source /= "app"
    summary = space.run("touch out new", settings(ignored="skip"))
    assert (set(space.left), summary.changes.discarded) == ({"README", "out", "new"}, 1)
    assert [change.path for change in summary.changes.changes] == ["new"]


def test_an_installed_package_keeps_its_sample_keys_but_no_credential(space):
    packages = "venv/site-packages/a"
    space.user(f"mkdir -p {packages}; cd {packages}; echo $T > doc; echo ab12cd34 > b", T=token())
    space.start(SHOP="ab12cd34")
    assert files_in(space) == {f"{packages}/doc"}


def test_keep_overrules_a_guess_but_not_a_credential_and_hide_overrules_all(space):
    space.user(
        """git init -q; mkdir -p .ssh certs notes a/logs; echo certs > .gitignore
        touch .ssh/{known_hosts,key} .env a/.env notes/n a/x.pem a/logs/l certs/other code
        echo $T > certs/dev.key; echo ab12cd34 > b.env; git add notes; git commit -qm first""",
        T=token(),
    )
    keep = (".ssh/known_hosts", ".env", "certs/dev.key", "b.env", "notes/n")
    policy = settings(keep=keep, hide=("notes/**", "*.pem", "logs"), ignored="skip")
    space.start(policy, SHOP="ab12cd34")
    assert files_in(space) == {".gitignore", ".ssh/known_hosts", ".env", "certs/dev.key", "code"}
    assert "can still read 'notes/n'" in space.notices
    space.workload("test -d .git/logs; echo new > certs/dev.key")
    assert [change.path for change in collect(space.folder).changes.changes] == ["certs/dev.key"]


@pytest.mark.parametrize("glob", ["notes", "notes/", "/notes", "notes/**", "{top}/notes/**"])
def test_a_folder_can_be_hidden_by_any_spelling_of_its_path(space, glob):
    space.user("mkdir notes; touch notes/a code")
    space.start(settings(hide=(glob.format(top=space.source),)))
    assert files_in(space) == {"code"}


def test_history_can_be_hidden(space):
    space.user("git init -q; touch code; git add .; git commit -qm first")
    summary = space.run("touch new", settings(hide=(".git",)))
    assert set(space.left) == {"code", "new"}
    assert [change.path for change in summary.changes.changes] == ["new"]


def test_links_are_copied_as_links_and_special_files_not_at_all(space):
    space.user("echo private > $OUTSIDE/file; ln -s $OUTSIDE out; ln -s $OUTSIDE/file f; mkfifo p")
    space.start()
    assert set(space.tree(space.copy)) == {"out", "f"}
    assert everything(space) == b""
    assert "'p' out" in space.notices


def test_run_folders_and_keys_inside_the_workspace_are_not_copied(space, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(space.source / "config"))
    space.user("mkdir -p old config/egress; touch old/{audit.jsonl,policy.yaml} config/egress/k")
    space.start(at=space.source / "runs/new")
    assert set(space.tree(space.copy)) == {"config", "runs"}
    assert str(collect(space.folder)) == "Workspace: no changes."


def test_a_workspace_beyond_the_disk_limit_is_an_error_that_leaves_no_copy(space):
    space.user("head -c 2000 /dev/zero > data")
    with pytest.raises(EgressError, match=r"sandbox\.limits\.disk"):
        space.start(Policy(sandbox=SandboxSettings(limits=Limits(disk=1000))))
    assert not (space.folder.path / "workspace").exists()


def test_a_missing_workspace_is_an_error(space):
    space.source.rmdir()
    with pytest.raises(EgressError, match="is not a folder"):
        space.start()


def test_the_run_folder_keeps_only_the_changes(space):
    space.user("echo unrelated > untouched; echo old > edited")
    summary = space.run("echo new > edited; touch untouched")
    kept = repr(space.tree(space.folder.path))
    assert "unrelated" not in kept
    assert "untouched" not in kept
    assert collect(space.folder) == summary
