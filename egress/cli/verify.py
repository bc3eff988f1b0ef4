import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from egress.audit.ceilings import prove, unproven
from egress.audit.folder import find_run
from egress.audit.keys import trusted_keys
from egress.audit.links import Link, check_link
from egress.audit.reader import start_record
from egress.audit.verify import Verdict, verify
from egress.cli import flags
from egress.policy.model import Ceiling
from egress.review.describe import containment
from egress.review.text import safe


@click.command()
@flags.runs
@flags.key
@click.option(
    "--ceiling",
    "ceilings",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Also check that the run was under a ceiling with this content.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each verdict as a line of JSON.")
def command(
    runs: tuple[str, ...], keys: tuple[Path, ...], ceilings: tuple[Path, ...], as_json: bool
) -> None:
    """Check that a run's log and policy are whole and signed.

    RUN is a run's id, a prefix of it, its folder or a sandbox's name; the default is the latest.
    Exits 1 if the log was altered, was cut short or is signed with another key. So it does if a
    named sandbox's log before this one is at hand, and has changed since, or if the run was not
    under each --ceiling.

    \b
    Examples:
      egress verify
      egress verify ./evidence/run --key alice.pub
      egress verify ./monday ./tuesday --key alice.pub
    """
    trusted = trusted_keys(keys)
    wanted = _read(ceilings) if ceilings else []
    starts = {folder: start_record(folder.log) for folder in map(find_run, runs or [None])}
    given = {start.run: folder for folder, start in starts.items()}
    all_ok = True
    for folder, start in starts.items():
        verdict = verify(folder, trusted)
        # The start record of an altered log may name any run.
        link = None if verdict.status == "altered" else check_link(folder, start, trusted, given)
        ok = verdict.ok and not (link and link.status == "broken")
        # A start record that is not to be trusted proves nothing.
        proofs = [prove(start, each) if verdict.ok else unproven(each) for each in wanted]
        ok &= all(proof.ok for proof in proofs)
        all_ok &= ok
        if as_json:
            linked = {"previous": msgspec.to_builtins(link)} if link else {}
            linked |= {"ceilings": msgspec.to_builtins(proofs)} if proofs else {}
            click.echo(json.dumps(msgspec.to_builtins(verdict) | {"ok": ok} | linked))
        else:
            click.echo("\n".join(map(safe, (*_lines(verdict, link), *(p.message for p in proofs)))))
    sys.exit(0 if all_ok else 1)


def _read(paths: tuple[Path, ...]) -> list[Ceiling]:
    from egress.policyfile.ceiling import load_ceiling  # Slow to import, and seldom needed.

    return list(map(load_ceiling, paths))


def _lines(verdict: Verdict, link: Link | None) -> Iterator[str]:
    yield f"run {verdict.run}: {verdict}."
    if verdict.ok:
        proves = "proves" if verdict.proves_containment else "does not prove"
        yield f"Trusted key: {verdict.key}"
        yield f"The log {proves} containment: {containment(verdict)}."
        yield from (f"Weaker here: {each}" for each in verdict.weaker)
    if link:
        yield f"{'BROKEN LINK: it' if link.status == 'broken' else 'It'} {link}."
