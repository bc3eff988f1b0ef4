import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from egress import EgressError
from egress.audit.folder import all_runs, create_run_folder, find_own_run, find_run, runs_directory
from egress.audit.keys import PRIVATE_KEY_NAME, key_directory, run_key
from tests.audit.runs import Recording, egress


def test_a_run_folder_is_private_even_if_it_was_there_and_empty(tmp_path):
    tmp_path.chmod(0o755)
    for at in (None, tmp_path):
        assert create_run_folder(f"run-{bool(at)}", at).path.stat().st_mode & 0o777 == 0o700


def test_a_folder_with_anything_in_it_is_left_alone(tmp_path):
    Recording(at=tmp_path / "run").seal()
    with pytest.raises(EgressError, match="already holds a run"):
        create_run_folder("again", tmp_path / "run")
    tmp_path.chmod(0o755)
    with pytest.raises(EgressError, match="not empty"):
        create_run_folder("again", tmp_path)
    assert tmp_path.stat().st_mode & 0o777 == 0o755
    with pytest.raises(EgressError, match="Cannot make"):
        create_run_folder("again", tmp_path / "run" / "audit.jsonl")


def test_a_run_is_found_by_id_prefix_or_folder_and_the_default_is_the_latest(tmp_path):
    first, latest = Recording(), Recording(at=tmp_path / "elsewhere")
    for ref in (first.run, first.run[:8], str(first.folder.path), str(first.folder.log)):
        assert find_run(ref) == first.folder
    assert find_run(None) == find_run(latest.run) == latest.folder
    assert all_runs() == [first.folder, latest.folder]


def test_a_deleted_or_reused_folder_is_not_listed_as_the_old_run(tmp_path):
    old = Recording(at=tmp_path / "run")
    shutil.rmtree(old.seal().path)
    assert all_runs() == []
    assert all_runs() != [Recording(at=tmp_path / "run").folder] * 2
    with pytest.raises(EgressError, match="No run has"):
        find_run(old.run)


def test_an_unknown_or_ambiguous_run_is_an_error_that_says_what_to_do(tmp_path):
    assert "no runs" in egress("log").stderr
    for name in ("abc1", "abc2"):
        create_run_folder(name, None).log.touch()
    for ref, words in (("abc", "more of the id"), ("x", "egress runs"), (tmp_path, "not a run")):
        result = egress("verify", ref)
        assert (result.exit_code, words in result.stderr) == (2, True)


def test_a_relative_xdg_folder_is_ignored(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "state")
    assert runs_directory().is_absolute()


def test_first_runs_that_race_share_one_private_key_and_each_has_its_own():
    with ThreadPoolExecutor(8) as pool:
        keys = [key for _, key in pool.map(run_key, "abcdefgh")]
    assert {key["signer"] for key in keys} == {
        json.loads(egress("key", "--json").stdout)["fingerprint"]
    }
    assert len({key["public"] for key in keys}) == 8
    assert [path.stat().st_mode & 0o777 for path in key_directory().iterdir()] == [0o600]


def test_a_damaged_signing_key_is_reported_and_not_replaced():
    run_key("a")
    path = key_directory() / PRIVATE_KEY_NAME
    path.write_text("damaged")
    with pytest.raises(EgressError, match="Restore it"):
        run_key("b")
    assert path.read_text() == "damaged"


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace("\n", "\r\n").encode("utf-16"),
        lambda pem: pem.encode("utf-8-sig"),
        lambda pem: ("Here is my key:\n\n" + pem.replace("\n", " \n  ")).encode(),
        lambda pem: pem.replace("\n", " ").encode(),
    ],
)
def test_a_public_key_is_read_however_it_was_saved(tmp_path, saved):
    Recording().seal()
    (tmp_path / "key").write_bytes(saved(egress("key").stdout))
    assert egress("verify", "--key", tmp_path / "key").exit_code == 0


def test_a_file_that_is_no_public_key_is_bad_input():
    result = egress("verify", "--key", Recording().seal().policy)
    assert (result.exit_code, "egress key" in result.stderr) == (2, True)


def test_every_key_that_is_given_is_trusted(monkeypatch, tmp_path):
    runs, files = [], [tmp_path / f"{name}.pub" for name in ("ada", "bob", "eve")]
    for file in files:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(file.with_suffix("")))
        runs.append(Recording().seal().path)
        file.write_text(egress("key").stdout)
    (tmp_path / "team.pub").write_text("".join(f"# {f.stem}\n{f.read_text()}" for f in files[:2]))
    for flags in (["--key", files[0], "--key", files[1]], ["--key", tmp_path / "team.pub"]):
        assert [egress("verify", run, *flags).exit_code for run in runs] == [0, 0, 1]
        assert "Yes, all do" in egress("report", *runs[:2], *flags, "--json").stdout
    (tmp_path / "team.pub").write_text(files[0].read_text() + files[1].read_text()[:40])
    assert "Key 2 in" in egress("verify", runs[0], "--key", tmp_path / "team.pub").stderr


def test_the_latest_run_of_a_folder_is_never_another_folders(monkeypatch, tmp_path):
    def run_in(folder, workspace=None):
        monkeypatch.chdir(folder)
        return Recording(start={"grants": {"workspace": workspace and str(workspace)}}).seal()

    def latest(folder, **options):
        monkeypatch.chdir(folder)
        return find_own_run(None, **options)

    shop, blog, inner = tmp_path / "shop", tmp_path / "blog", tmp_path / "shop/src/lib"
    for folder in (blog, inner / ".git"):
        folder.mkdir(parents=True)
    worked, looked, elsewhere = run_in(shop, shop), run_in(shop), run_in(shop, blog)
    assert (latest(shop), latest(shop, with_workspace=True)) == (looked, worked)
    assert (latest(blog), latest(shop / "src")) == (elsewhere, worked)
    for folder in (inner, tmp_path):
        with pytest.raises(EgressError, match="no runs of"):
            latest(folder)


def test_a_state_folder_that_cannot_be_made_is_named_with_its_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.raises(EgressError, match=r"file/egress: .* Set XDG_STATE_HOME"):
        create_run_folder("abc", None)
