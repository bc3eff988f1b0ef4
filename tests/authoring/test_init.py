import shutil
import subprocess
from pathlib import Path

import pytest

from egress.authoring.init import starter_policy
from egress.policyfile.load import load_policy
from tests.support.cli import egress

LOCKED = Path(__file__).parents[1] / "policyfile/fixtures/v1/requirements.txt"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my shop: 2").mkdir()
    return tmp_path / "my shop: 2"


def add_remote(project, url):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    subprocess.run(["git", "remote", "add", "origin", url], cwd=project, check=True)


def started(project):
    (project / "egress.yaml").write_text(starter_policy(project, beside=project, tell=print))
    return load_policy(project / "egress.yaml")


def test_an_empty_folder_gets_a_policy_that_allows_nothing(project):
    policy = started(project)
    assert (policy.allow, policy.registries, policy.git, policy.credentials) == ((), (), (), ())
    assert (policy.task, policy.sandbox.workspace) == ("my shop: 2", str(project))


def test_lock_files_pin_their_registries_and_a_dotenv_file_is_protected(project):
    shutil.copy(LOCKED, project)
    for name in ("package.json", "Cargo.lock", ".env"):
        (project / name).write_text("{")
    policy = started(project)
    pinned = {registry.ecosystem: bool(registry.pins) for registry in policy.registries}
    assert pinned == {"pypi": True, "npm": False, "cargo": False}
    assert policy.leaks.protect[0].value == str(project / ".env")


def test_requirements_without_hashes_are_not_taken_for_a_lock_file(project):
    (project / "requirements.txt").write_text("shop-client==1.2.0\n")
    assert started(project).registries[0].pins is None


@pytest.mark.parametrize(
    "remote",
    [
        "git@git.example.com:acme/shop.git",
        "ssh://git@git.example.com:2222/acme/shop.git",
        "https://me:hunter2@git.example.com/acme/shop.git/",
        "https://me:hun/ter2@git.example.com/acme/shop",
    ],
)
def test_the_remote_becomes_a_fetch_only_entry_without_its_password(project, remote):
    add_remote(project, remote)
    [repository] = started(project).git
    assert (repository.url, repository.push) == ("https://git.example.com/acme/shop", ())
    assert "ter2" not in (project / "egress.yaml").read_text()


def test_a_remote_that_is_a_folder_is_left_out(project):
    add_remote(project, "../other")
    assert started(project).git == ()


def test_init_never_overwrites_unasked_and_writes_paths_relative_to_the_policy(project, tmp_path):
    shutil.copy(LOCKED, project)
    output = tmp_path / "shop.yaml"
    output.write_text("task: mine")
    refused = egress("init", project, "-o", output)
    assert (refused.status, output.read_text()) == (2, "task: mine")
    assert "--force" in refused.stderr
    assert egress("init", project, "-o", output, "--force").status == 0
    assert load_policy(output).registries[0].lockfiles == (str(project / "requirements.txt"),)


def test_init_says_which_file_it_cannot_write(project):
    refused = egress("init", project, "-o", project / "absent/egress.yaml")
    assert (refused.status, refused.stderr[:20]) == (2, "egress: Cannot write")


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@ssh.dev.azure.com:v3/acme/web/shop", "https://dev.azure.com/acme/web/_git/shop"),
        (
            "acme@vs-ssh.visualstudio.com:v3/acme/web/shop",
            "https://acme.visualstudio.com/web/_git/shop",
        ),
        ("ssh://git@ssh.github.com:443/acme/shop.git", "https://github.com/acme/shop"),
        ("ssh://git@altssh.gitlab.com:443/a/b/shop.git", "https://gitlab.com/a/b/shop"),
        ("ssh://git@git.example.com:7999/web/shop.git", "https://git.example.com/scm/web/shop"),
        ("git@ssh.git.example.com:acme/shop", "https://git.example.com/acme/shop"),
        ("git@ssh.test:acme/shop", "https://ssh.test/acme/shop"),
        ("work:acme/shop.git", "https://git.example.com/acme/shop"),
        ("git@github.com-work:acme/shop.git", "https://github.com/acme/shop"),
        ("unknown:acme/shop.git", None),
        ("git@github.com-unknown:acme/shop.git", None),
    ],
)
def test_an_ssh_remote_becomes_its_real_https_url_or_is_left_out_with_a_note(
    project, tmp_path, monkeypatch, capsys, remote, url
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(
        "Host work\n  HostName git.example.com\nHost github.com-work\n  HostName ssh.github.com\n"
    )
    add_remote(project, remote)
    assert [repository.url for repository in started(project).git] == [url] * bool(url)
    said = capsys.readouterr().out
    assert ("the git remote is left out" in said) == (url is None)
    assert ("is a guess" in said) == (":7999" in remote or "ssh.git.example" in remote)


def test_what_git_ignores_stays_out_of_the_workspace(project):
    assert started(project).sandbox.ignored == "skip"
