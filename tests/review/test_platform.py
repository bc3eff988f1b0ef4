"""Every view of a run says where it ran, and what was weaker there."""

import json

import pytest

from egress.review.summary import write_summary
from tests.audit.runs import CONTROLS, HOSTILE, Recording, egress

VIEWS = ["log", "report -o -", *(f"export --format {f}" for f in ("csv", "ocsf", "cyclonedx"))]
WEAKER = "Direct attempts are stopped and not recorded."


def shown(view, tmp_path, **start):
    folder = Recording(start=start).seal()
    if view != "summary":
        return egress(*view.split(), folder.path).stdout
    write_summary(folder, page := tmp_path / folder.path.name)
    return page.read_text()


@pytest.mark.parametrize("view", [*VIEWS, "summary"])
def test_the_back_end_and_the_runtime_are_named(view, tmp_path):
    assert "kubernetes" in shown(view, tmp_path, backend="kubernetes")
    assert "runsc" in shown(view, tmp_path, backend="docker", runtime="runsc")


@pytest.mark.parametrize("view", [*VIEWS, "summary", "verify"])
def test_what_was_weaker_is_said_in_its_own_words(view, tmp_path):
    assert WEAKER in shown(view, tmp_path, weaker=(WEAKER,))
    assert "weaker" not in shown(view, tmp_path).lower()


def test_a_program_reads_what_was_weaker_from_verify(tmp_path):
    assert json.loads(shown("verify --json", tmp_path, weaker=(WEAKER,)))["weaker"] == [WEAKER]


@pytest.mark.parametrize("view", [*VIEWS, "summary", "verify"])
def test_an_engines_words_reach_no_view_as_control_characters(view, tmp_path):
    words = dict.fromkeys(("engine", "runtime", "image_name"), HOSTILE) | {"weaker": (HOSTILE,)}
    assert set(CONTROLS).isdisjoint(shown(view, tmp_path, **words))
