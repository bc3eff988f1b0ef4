"""One self-contained HTML page on one run or many."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files
from typing import TextIO

import jinja2
from markupsafe import Markup

from egress.policy.units import format_size
from egress.review import describe, text, timeline
from egress.review.answers import answers
from egress.review.digest import Digest, DigestedRun
from egress.review.report.access import Access, access
from egress.version import __version__

CHARTED_HOSTS = 25
ROWS_LISTED = 100


def write_report(digest: Digest, file: TextIO) -> None:
    style, script = _asset("page.css"), _asset("page.js")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("egress.review.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": format_size,
        "plural": text.plural,
        "shorten": text.shorten,
        "number": "{:,}".format,
        "workload": describe.workload,
        "span": describe.span,
        "ending": describe.ending,
        "moment": lambda time: time[:19].replace("T", " "),
    }
    page = environment.get_template("page.html").generate(
        digest=digest,
        answers=answers(digest),
        duration=_duration(digest.runs[0]),
        chart=digest.timeline.chart(),
        lanes=timeline.LANES,
        bars=timeline.BARS,
        charted_hosts=CHARTED_HOSTS,
        rows_listed=ROWS_LISTED,
        accesses=_accesses(digest),
        style=Markup(style),
        script=Markup(script),
        # Should a log's text ever escape as markup, it can neither run nor fetch anything.
        content_policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
        version=__version__,
        now=datetime.now(UTC).isoformat(),
    )
    file.writelines(page)


def _as_text(value: object) -> object:
    """Every value on the page passes here, and then through Jinja's escaping."""
    if value is None:
        return ""
    return text.safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _accesses(digest: Digest) -> dict[Access, list[str]]:
    runs: dict[Access, list[str]] = {}
    for run in digest.runs:
        runs.setdefault(access(run.folder, run.start), []).append(run.verdict.run)
    return runs


def _duration(run: DigestedRun) -> str:
    try:
        ended = datetime.fromisoformat(run.end.time if run.end else "")
        seconds = (ended - datetime.fromisoformat(run.start.time)).total_seconds()
    except (ValueError, TypeError):
        return ""
    if seconds < 120:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _asset(name: str) -> str:
    return files("egress.review.report").joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
