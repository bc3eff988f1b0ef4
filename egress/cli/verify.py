import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from egress.audit.ceilings import prove, unproven
from egress.audit.collections import find_runs
from egress.audit.folder import find_run
from egress.audit.keyring import trusted_keys
from egress.audit.links import Link, check_link
from egress.audit.reader import start_record
from egress.audit.verify import Verdict, verify
from egress.cli import flags
from egress.notices import say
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

    RUN is a run's id, a prefix of it, its folder, a folder of runs or a sandbox's name; the default
    is the latest. Exits 1 if a log was altered, was cut short or is signed with a key that you do
    not trust. So it does if a named sandbox's log before it is at hand, and has changed since, or
    if the run was not under each --ceiling.

    \b
    Examples:
      egress verify
      egress verify ./evidence/run --key alice.pub
      egress verify ./evidence
    """
    trusted = trusted_keys(keys)
    wanted = _read(ceilings) if ceilings else []
    lost: list[Path] = []
    folders = find_runs(runs, lost.append) or [find_run(None)]
    starts = {folder: start_record(folder.log) for folder in folders}
    given = {start.run: folder for folder, start in starts.items()}
    failed = len(lost)
    for folder, start in starts.items():
        verdict = verify(folder, trusted)
        # The start record of an altered log may name any run.
        link = None if verdict.status == "altered" else check_link(folder, start, trusted, given)
        ok = verdict.ok and not (link and link.status == "broken")
        # A start record that is not to be trusted proves nothing.
        proofs = [prove(start, each) if verdict.ok else unproven(each) for each in wanted]
        ok &= all(proof.ok for proof in proofs)
        failed += not ok
        if as_json:
            linked = {"previous": msgspec.to_builtins(link)} if link else {}
            linked |= {"ceilings": msgspec.to_builtins(proofs)} if proofs else {}
            click.echo(json.dumps(msgspec.to_builtins(verdict) | {"ok": ok} | linked))
        else:
            click.echo("\n".join(map(safe, (*_lines(verdict, link), *(p.message for p in proofs)))))
    for path in lost:
        say(safe(f"{path} looks like a run's folder, and has no log that can be read."))
    if (total := len(starts) + len(lost)) > 1 and not as_json:
        click.echo(
            f"{failed:,} of {total:,} runs do not verify."
            if failed
            else f"All {total:,} runs verify."
        )
    sys.exit(1 if failed else 0)


def _read(paths: tuple[Path, ...]) -> list[Ceiling]:
    from egress.policyfile.ceiling import load_ceiling  # Slow to import, and seldom needed.

    return list(map(load_ceiling, paths))


def _lines(verdict: Verdict, link: Link | None) -> Iterator[str]:
    yield f"run {verdict.run}: {verdict}."
    if verdict.ok:
        proves = "proves" if verdict.proves_containment else "does not prove"
        yield f"Trusted key: {verdict.key}" + (f" ({verdict.signer})" if verdict.signer else "")
        if verdict.absent:
            yield f"Not in the folder, so not checked: its {' and its '.join(verdict.absent)}."
        yield f"The log {proves} containment: {containment(verdict)}."
        yield from (f"Weaker here: {each}" for each in verdict.weaker)
    if link:
        yield f"{'BROKEN LINK: it' if link.status == 'broken' else 'It'} {link}."
