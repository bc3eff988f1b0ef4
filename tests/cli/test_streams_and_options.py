"""What holds for every command: a closed pipe, a full disk, and an option given twice."""

import os
import subprocess

import click
import pytest

from egress.cli import main
from tests.audit.runs import Recording, egress
from tests.support.cli import EGRESS, execute


def altered_run():
    run = Recording()
    run.allowed("api.test")
    folder = run.seal()
    folder.log.write_text(folder.log.read_text().replace("api.test", "forged.test"))
    return folder


def status_with_no_reader(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        return subprocess.run([*EGRESS, *arguments], stdout=pipe, stderr=pipe).returncode


def test_a_closed_pipe_changes_no_status():
    whole, altered = Recording().seal().path, altered_run().path
    assert status_with_no_reader("verify", altered) == 1
    assert status_with_no_reader("export", "--all", "--format", "csv") == 1
    assert status_with_no_reader("verify", "no-such-run") == 2
    assert status_with_no_reader("verify", whole) == 0
    assert status_with_no_reader("--help") == 0


def test_following_a_live_run_ends_when_the_reader_has_left():
    assert status_with_no_reader("log", "--follow", Recording().folder.path) == 0


def test_output_that_cannot_be_written_is_a_failure():
    Recording().seal()
    run = execute(["sh", "-c", '"$@" >/dev/full', "sh", *EGRESS, "export", "--format", "csv"])
    assert (run.status, run.stderr) == (2, "egress: No space left on device.\n")


def single_options(group=main, words=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from single_options(command, (*words, name))
        for option in command.params:
            if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
                yield (*words, name), option.opts


def test_every_option_that_takes_one_value_is_an_error_when_given_twice():
    options = list(single_options())
    assert (("compose", "up"), ["--timeout"]) in options
    for words, spellings in options:
        result = egress(*words, spellings[0], "1", spellings[-1], "2")
        assert "is given 2 times" in result.stderr, (words, spellings)
        assert result.exit_code == (
            125 if words[0] in ("agent", "run", "compose", "exec", "attach") else 2
        )


def test_opposite_flags_are_an_error_and_the_workloads_own_options_are_not_ours():
    assert "--tty/--no-tty is given 2 times" in egress("run", "-t", "-T", "true").stderr
    result = egress("run", "--policy", "missing.yaml", "--user", "1", "id", "--user", "--user")
    assert "missing.yaml" in result.stderr


ON_A_SMALL_DISK = """
    mount -t tmpfs -o size=16k small disk || exit 99
    echo old > disk/own; echo old > disk/shared; ln disk/shared disk/link
    for name in own shared new; do "$@" -o disk/$name; echo $?; done
    ls -A disk; cat disk/own disk/shared
"""


@pytest.mark.parametrize("command", ["report", "export --format ocsf"])
def test_on_a_full_disk_an_output_file_stays_as_it_was(tmp_path, command):
    run = Recording()
    for number in range(50):
        run.allowed(f"{number}.test")
    run.seal()
    (tmp_path / "disk").mkdir()
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"]
    done = execute([*shell, *EGRESS, *command.split()], cwd=tmp_path)
    assert done.stdout.split() == ["2", "2", "2", "link", "own", "shared", "old", "old"]
    assert "Cannot write disk/own: No space left on device" in done.stderr


def test_an_output_file_keeps_its_mode_and_its_links(tmp_path):
    Recording().seal()
    own, shared = tmp_path / "own", tmp_path / "shared"
    own.touch(0o600)
    shared.write_text("old\n" * 10_000)
    (tmp_path / "link").symlink_to(own)
    (tmp_path / "other-name").hardlink_to(shared)
    for name in ("link", "other-name"):
        assert egress("export", "--format", "csv", "-o", tmp_path / name).exit_code == 0
    expected = egress("export", "--format", "csv").stdout
    assert own.read_text() == shared.read_text() == expected
    assert own.stat().st_mode & 0o777 == 0o600


def test_a_search_names_the_altered_log_that_may_have_matched():
    folder = altered_run()
    for command in (["runs"], ["log", "--all"], ["log", "--follow"]):
        result = egress(*command, "--host", "api.test")
        assert (result.stdout, f"run {folder.path.name}: altered" in result.stderr) == ("", True)


@pytest.mark.parametrize("form", ["csv", "ocsf", "cyclonedx"])
def test_an_altered_log_is_not_exported_whoever_signed_it(form, monkeypatch, tmp_path):
    whole, altered = Recording(), altered_run()
    whole.seal()
    for _ in ("with the signer's key", "with none"):
        result = egress("export", altered.path, "--format", form, "-o", tmp_path / "out")
        assert (result.exit_code, (tmp_path / "out").exists()) == (1, False)
        assert "altered: line 2 was changed" in result.stderr
        both = egress("export", "--all", "--format", form)
        assert (both.exit_code, whole.run in both.stdout, "forged" in both.stdout) == (
            1,
            True,
            False,
        )
        assert egress("export", whole.run, "--format", form).exit_code == 0
        assert "altered" in egress("log", altered.path).stderr
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
