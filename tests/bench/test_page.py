from dataclasses import replace
from xml.etree import ElementTree

import pytest

from bench import page, rows
from bench.rows import Row

SAMPLES = {"Squid": [90.0, 100.0, 130.0], "Egress": [20.0, 30.0]}
ROW = Row(work="fast <one>", unit="MB/s", samples=SAMPLES, subject="Egress", baseline="Squid")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_machine", lambda: "a machine")
    return lambda failed=(), **measured: page.write(measured, failed, tmp_path, False).read_text()


def test_the_page_has_each_figure_once_and_no_target(write, tmp_path):
    hidden = replace(ROW, work="a guard", on_page=False)
    text = write(["broken"], transfers=[replace(ROW, at_least=0.375), hidden], cpu_time=[ROW])
    text = text.replace("\N{EN DASH}", "-")
    assert "| fast <one> (MB/s) | 25.0 (20.0-30.0) | 100 (90.0-130) |" in text
    assert text.count("25.0") == 1
    assert "0.375" not in text
    assert "a guard" not in text
    assert "missing below: broken" in text
    assert "fast <one>" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


def test_a_topic_that_the_template_does_not_name_gets_a_section_with_its_method(write):
    assert f"## Rows\n\n{rows.__doc__}\n\n| work | Egress | Squid |" in write(rows=[ROW])


@pytest.mark.parametrize(
    ("target", "verdict", "goal"),
    [({"at_least": 0.3}, "MISSED", "at least 0.3"), ({"at_most": 2}, "met", "at most 2")],
)
def test_the_output_says_whether_a_target_is_met(target, verdict, goal):
    line = replace(ROW, **target).summary().splitlines()[0]
    assert line.split()[0] == verdict
    assert line.endswith(f"0.25 \N{MULTIPLICATION SIGN} Squid, target {goal}")
