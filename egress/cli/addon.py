"""`egress addon`"""

from importlib.resources import files

import click


@click.command()
def command() -> None:
    """Print the path of the addon for mitmdump, mitmproxy and mitmweb.

    With it they enforce a policy as `egress proxy` does, and show each request as a flow, with
    dummies only and refusals marked. Use the mitmproxy that is installed with Egress. The file
    `env` appears in the run folder once it listens. Quitting seals the log.

    \b
    Examples:
      egress addon
      mitmweb -s "$(egress addon)" --set egress_policy=egress.yaml --set egress_run_dir=run &
      while [ ! -e run/env ]; do sleep 0.1; done
      (set -a; . run/env; curl https://example.com)
    """
    click.echo(files("egress.addons") / "addon.py")
