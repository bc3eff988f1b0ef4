"""A note about hidden versions is shown only where it may explain a failure."""

import pytest

from egress.records import EndRecord, Totals
from egress.terminal import hidden_versions
from egress.terminal.feed import Watch
from tests.audit.runs import Recording
from tests.support.waiting import wait_for


def read_index(run, ecosystem, name):
    notice = f"hidden from the index of {name}: 2.0 (it is not in the lock file)"
    run.allowed("index.test", rule=f"registries.{ecosystem}", response={"notice": notice})


def notes(run, status, capsys):
    run.log.seal(EndRecord(outcome="exited", status=status, totals=Totals()))
    with Watch(run.folder):
        pass
    return capsys.readouterr().err.splitlines()


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize(("ecosystem", "needed"), [("cargo", 40), ("pypi", 66), ("npm", 66)])
def test_an_install_that_got_its_packages_has_no_notes(ecosystem, needed, status, capsys):
    run = Recording()
    for number in range(66):
        read_index(run, ecosystem, f"p{number}")
    for number in range(needed):
        run.downloaded(f"p{number}", "1.0", ecosystem)
    assert notes(run, status, capsys) == []


@pytest.mark.parametrize("status", [0, 1])
def test_the_package_that_was_never_downloaded_is_explained(status, capsys):
    run = Recording()
    read_index(run, "pypi", "found")
    run.downloaded("found", "1.0")
    read_index(run, "pypi", "missed")
    [note] = notes(run, status, capsys)
    assert note.startswith("egress: note: hidden from the index of missed: 2.0")


def test_a_failed_resolution_names_every_package_in_few_lines(capsys):
    run = Recording()
    for number in range(66):
        read_index(run, "cargo", f"p{number}x")
    shown = notes(run, 101, capsys)
    assert len(shown) < 15
    assert all(f"p{number}x" in "".join(shown) for number in range(66))


def test_a_workload_that_goes_on_is_explained_before_it_ends(monkeypatch, capsys):
    monkeypatch.setattr(hidden_versions, "QUIET_SECONDS", 0)
    run = Recording()
    read_index(run, "pypi", "missed")
    with Watch(run.folder):
        assert "missed: 2.0" in wait_for(lambda: capsys.readouterr().err)
