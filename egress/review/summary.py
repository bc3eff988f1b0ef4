"""A run in Markdown, for the page of a CI job."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from egress.audit.folder import RunFolder
from egress.audit.keyring import usual_keys
from egress.audit.published import published_by
from egress.policy.units import format_size
from egress.records import uncut
from egress.review.answers import answers
from egress.review.describe import ending, granted, grantor, history, platform, port, workload
from egress.review.digest import LONGEST_DETAIL, Digest
from egress.review.output import output
from egress.review.text import cost, safe, shorten

MOST_ROWS = 20


def write_summary(folder: RunFolder, path: Path) -> None:
    """Adds to the file, as the steps of a CI job do with their shared page."""
    digest = Digest([folder], usual_keys())
    with output(path, [folder], "a") as file:
        file.write("".join(f"{line}\n" for line in _lines(digest)))


def _lines(digest: Digest) -> Iterator[str]:
    run, answered = digest.runs[0], answers(digest)
    facts = [_code(workload(run.start))]
    facts += map(_code, [*platform(run.start), *history(run.start)])
    facts += [f"task {_code(run.start.task)}"] if run.start.task else []
    facts.append(_code(ending(run.end)) if run.end else "no end recorded")
    yield from ("", f"## Egress run {_code(run.verdict.run)}", "", ", ".join(facts), "")
    yield from ("| Question | Answer |", "|---|---|")
    for answer in answered.values():
        yield f"| {answer.question} | **{answer.headline}**{answer.note and '. '}{answer.note} |"
    leaks = [(g.subject, g.detail, g.count) for g in digest.leak_groups()]
    yield from _table("Leak attempts", ("Attempt", "Finding", "Times"), leaks, LONGEST_DETAIL)
    refusals = [(g.subject, g.detail, g.count) for g in digest.refusal_groups()]
    yield from _table("Refused", ("Attempt", "Reason", "Times"), refusals)
    hosts = [
        (h.host, h.requests, format_size(h.bytes_up), format_size(h.bytes_down))
        for h in digest.hosts()
    ]
    yield from _table("Hosts", ("Host", "Requests", "Sent", "Received"), hosts)
    models = [
        (model, used.calls, used.input_tokens, used.output_tokens, cost(used))
        for model, used in digest.usage_by_model()
    ]
    yield from _table("Models", ("Model", "Calls", "Tokens in", "Tokens out", "Cost"), models)
    yield from _table("Credentials", ("Credential", "Host"), answered["credentials"].items)
    yield from _table("Installed and pushed", ("What", "Kind"), answered["supply"].items)
    commands = [(g.subject, g.detail) for g in digest.groups("exec", "file")]
    yield from _table("Commands and files", ("What", "Result"), commands)
    grants = [(f"publish {port(each)}", "at the start") for each in published_by(run.start)]
    grants += [(f"{each.action} {granted(each)}", grantor(each)) for each in digest.approvals]
    yield from _table("Granted", ("What", "How"), grants)
    addons = [(script.path, script.sha256) for script in uncut(run.start.addons)]
    yield from _table("Addons", ("Script", "SHA-256"), addons)
    ceilings = [(each.path, each.sha256) for each in uncut(run.start.ceilings)]
    yield from _table("Ceilings", ("File", "SHA-256"), ceilings)
    weaker = [(each,) for each in run.start.weaker]
    yield from _table("Weaker on this platform", ("What",), weaker, LONGEST_DETAIL)


def _table(
    title: str, heads: Sequence[str], rows: Sequence[Sequence[str | int]], width: int = 200
) -> Iterator[str]:
    if not rows:
        return
    yield from ("", f"### {title}", "", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|")
    for row in rows[:MOST_ROWS]:
        cells = (f"{cell:,}" if isinstance(cell, int) else _code(cell, width) for cell in row)
        yield f"| {' | '.join(cells)} |"
    if len(rows) > MOST_ROWS:
        yield from ("", f"And {len(rows) - MOST_ROWS:,} more: see `egress report`.")


def _code(words: str, width: int = 200) -> str:
    """In a code span no link, image, mention or emoji is made of the workload's text.

    What could end the span or the cell, or pass for a tag in a lax renderer, is spelled out.
    """
    words = re.sub(r"[`|<>]", lambda match: f"\\x{ord(match[0]):02x}", shorten(safe(words), width))
    return f"`{words.strip() or '-'}`"
