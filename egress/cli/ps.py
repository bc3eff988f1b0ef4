"""`egress ps`"""

import json
import shlex

import click


@click.command()
@click.option("-a", "--all", "every", is_flag=True, help="Stopped sandboxes too.")
@click.option("-q", "--quiet", is_flag=True, help="Print only each one's name or id.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(every: bool, quiet: bool, as_json: bool) -> None:
    """List the sandboxes that are running.

    \b
    Example:
      egress ps --all
    """
    import msgspec

    from egress.review.text import safe, shorten
    from egress.sandbox.listing import sandboxes

    found = [each for each in sandboxes() if every or each.state != "stopped"]
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(found)))
    elif quiet:
        for each in found:
            click.echo(each.name or each.run)
    else:
        rows = [
            (
                each.name or "-",
                safe(each.run or "-"),
                safe(each.status),
                ", ".join(f"localhost:{ours}->{theirs}" for ours, theirs in each.ports) or "-",
                shorten(safe(shlex.join(each.command or ())), 24) or "-",
                safe(each.workspace or "-"),
            )
            for each in found
        ]
        rows.insert(0, ("NAME", "RUN", "STATUS", "PORTS", "COMMAND", "WORKSPACE"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
