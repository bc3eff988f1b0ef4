import base64
import json
import sys
from collections.abc import Iterator

import click

from egress.audit.collections import find_one_run
from egress.audit.keyring import usual_keys
from egress.cli import flags
from egress.cli.integrity import ALTERED, unaltered, warn
from egress.errors import EgressError
from egress.notices import say
from egress.policy.units import format_size
from egress.review import listing
from egress.review.captured import SIDES, Part, Side, capture_of, read_capture
from egress.review.entries import Decided, entries
from egress.review.text import safe


@click.command()
@click.argument("run", shell_complete=flags.complete_run)
@click.argument("id", type=int)
@click.option("--body", "side", type=click.Choice(SIDES), help="Write only that body, as bytes.")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def command(run: str, id: int, side: Side | None, as_json: bool) -> None:
    """Print one exchange that audit.capture kept.

    RUN is a run's id, a prefix of it or its folder. ID is the attempt's, which `egress log` gives
    for each that was captured. Secrets and dummies are masked in it.

    \b
    Examples:
      egress show 3f9a 12
      egress show 3f9a 12 --body response > answer.json
    """
    folder = find_one_run(run)
    if not (verdicts := unaltered([folder], usual_keys())):
        sys.exit(ALTERED)
    attempts = (each for each in entries(folder) if isinstance(each, Decided))
    if not (entry := next((each for each in attempts if each.record.id == id), None)):
        raise EgressError(f"The run has no request with the id {id}. `egress log` lists them.")
    line = listing.as_text(entry, with_run=False, colour=False)
    if not (capture := capture_of(entry)):
        why = "its host is not under audit.capture" if entry.response else "it never got an answer"
        raise EgressError(f"Nothing was captured of this request, as {why}:\n{line}")
    parts = read_capture(folder, capture)
    if side:
        _write_body(parts[side])
    elif as_json:
        shown = {name: _as_data(part) for name, part in parts.items()}
        click.echo(json.dumps({"record": json.loads(listing.as_json(entry)), **shown}))
    else:
        click.echo("\n".join([line, *(e for name in SIDES for e in _lines(name, parts[name]))]))
    warn(verdicts[folder])


def _write_body(part: Part) -> None:
    if sys.stdout.isatty():
        click.echo("\n".join(_body_lines(part)))
    else:
        click.echo(part.body, nl=False)
        if part.is_cut:
            say("this body was not kept whole")


def _lines(side: Side, part: Part) -> Iterator[str]:
    mark = ">" if side == "request" else "<"
    yield ""
    yield from (f"{mark} {safe(name)}: {safe(value)}" for name, value in part.headers)
    if part.body or part.is_cut:
        yield from (f"{mark} {line}".rstrip() for line in ("", *_body_lines(part)))


def _body_lines(part: Part) -> Iterator[str]:
    if (text := part.text) is None:
        yield f"({format_size(len(part.body))} that is not text; redirect --body to a file)"
    else:
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        yield from (safe(line.expandtabs(4)) for line in lines)
    if part.is_cut:
        yield "(the rest was not kept)"


def _as_data(part: Part) -> dict[str, object]:
    text = part.text
    body = {"base64": base64.b64encode(part.body).decode()} if text is None else {"body": text}
    return {"headers": part.headers, **body, "cut": part.is_cut}
