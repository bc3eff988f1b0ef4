"""Writes docs/performance.md, whose words are in performance.md.j2.

The template places a topic's rows by naming the topic in a table. A topic that it does not name
gets a section of its own, with the docstring of its module as the method.
"""

import os
import platform
import re
import subprocess
from collections.abc import Iterable
from datetime import date
from importlib import import_module
from importlib.metadata import version
from inspect import getdoc
from pathlib import Path

from jinja2 import StrictUndefined, Template

from bench.chart import chart
from bench.rows import Row
from bench.stage.servers import DIRECT, program

# They are for those who work on Egress, and not for those who choose it.
OUTPUT_ONLY = {"cpu_time", "endurance"}


def write(measured: dict[str, list[Row]], failed: list[str], folder: Path, quick: bool) -> Path:
    """`measured` has each topic's rows."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = _Parts(measured, folder)
    text = Template(
        Path(__file__).with_name("performance.md.j2").read_text(),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    ).render(page=parts, failed=failed, machine=_machine(), quick=quick, day=date.today())
    (folder / "performance.md").write_text(text)
    return folder / "performance.md"


class _Parts:
    """The tables and the chart that the template asks for. It notes which topics are placed."""

    def __init__(self, measured: dict[str, list[Row]], folder: Path) -> None:
        self._measured = measured
        self._folder = folder
        self._placed = set(OUTPUT_ONLY)

    def side_by_side(self, *topics: str) -> str:
        """A column for each who did the work, with no proxy last."""
        rows = self._rows(topics)
        names = [row.subject for row in rows] + [who for row in rows for who in row.samples]
        names = sorted(dict.fromkeys(names), key=lambda name: name == DIRECT)
        lines = (
            [
                f"{row.work} ({row.unit})",
                *(row.spread(n) if n in row.samples else "" for n in names),
            ]
            for row in rows
        )
        return _table(["work", *names], lines)

    def compared(self, *topics: str) -> str:
        """For rows that are each compared with something else."""
        lines = (
            [
                row.work,
                _amount(row, row.subject),
                "; ".join(f"{n}: {_amount(row, n)}" for n in row.samples if n != row.subject),
            ]
            for row in self._rows(topics)
        )
        return _table(["work", "Egress", "for comparison"], lines)

    def alone(self, *topics: str) -> str:
        lines = ([row.work, _amount(row, row.subject)] for row in self._rows(topics))
        return _table(["work", "Egress"], lines)

    def chart(self, *topics: str) -> str:
        if not (rows := self._rows(topics)):
            return ""
        (self._folder / "performance.svg").write_text(chart(rows))
        return "![The table below, as bars](performance.svg)"

    def other_topics(self) -> list[tuple[str, str | None]]:
        """Each topic that no table so far has named, and its method."""
        others = (topic for topic in self._measured if topic not in self._placed)
        return [(topic, getdoc(import_module(f"bench.{topic}"))) for topic in others]

    def _rows(self, topics: tuple[str, ...]) -> list[Row]:
        self._placed.update(topics)
        return [row for topic in topics for row in self._measured.get(topic, ()) if row.on_page]


def _amount(row: Row, who: str) -> str:
    return row.spread(who, f" {row.unit}")


def _table(head: list[str], lines: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(cells)} |" for cells in (head, *lines)]
    return (
        "\n".join([body[0], "|---" * len(head) + "|", *body[1:]]) if body[1:] else "Not measured."
    )


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    programs = [
        f"Python {platform.python_version()}",
        f"mitmproxy {version('mitmproxy')}",
        *(f"{name} {_version(name)}" for name in ("squid", "nginx", "curl")),
    ]
    hardware = f"{os.cpu_count()} cores ({model[1] if model else platform.machine()})"
    return f"{hardware} and {memory:.0f} GB of memory, with {', '.join(programs)}"


def _version(name: str) -> str:
    flag = "--version" if name == "curl" else "-v"
    said = subprocess.run([program(name), flag], capture_output=True, text=True)
    return str(re.findall(r"\d+(?:\.\d+)+", said.stdout + said.stderr)[0])
