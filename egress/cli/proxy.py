"""`egress proxy`"""

import signal
from pathlib import Path

import click

from egress.cli import flags
from egress.errors import STATUS
from egress.launch.ceilings import under_ceilings
from egress.launch.proxy import Proxy
from egress.notices import say
from egress.policyfile.load import load_policy
from egress.terminal.feed import Watch, print_summary


@click.command()
@flags.policy
@flags.ceilings
@flags.allow
@flags.credentials
@click.option(
    "--listen",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT",
    help="Port 0 picks a free one.",
)
@click.option("--run-dir", type=click.Path(path_type=Path), help="Where the log and `env` go.")
@click.option(
    "--private-network",
    is_flag=True,
    help="Only the workload can reach --listen, so no password is needed.",
)
@flags.ask_timeout
def command(
    policy: tuple[Path, ...],
    ceilings: tuple[str, ...],
    allow: tuple[str, ...],
    credentials: tuple[str, ...],
    listen: str,
    run_dir: Path | None,
    private_network: bool,
    ask_timeout: str,
) -> None:
    """Run the gateway alone, without Docker.

    It enforces the policy on whatever is sent through it, but nothing forces a client to use it,
    so its log does not prove containment. The file `env` appears in the run folder once it
    listens. Ctrl-C or SIGTERM seals the log.

    On an address other than loopback it demands a password, from EGRESS_PROXY_PASSWORD. Clients
    put it in the proxy's URL, with any user name.

    \b
    Example:
      egress proxy --policy egress.yaml --listen 127.0.0.1:0 --run-dir run &
      while [ ! -e run/env ]; do sleep 0.1; done
      (set -a; . run/env; curl https://example.com)
    """
    loaded = under_ceilings(load_policy(policy, allow=allow, credentials=credentials), ceilings)
    seconds = flags.seconds("--ask-timeout", ask_timeout)
    proxy = Proxy(loaded, listen, run_dir, private_network, answer_seconds=seconds)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: proxy.ended.set())
    with Watch(proxy.folder), proxy:
        say(f"listening on {proxy.url}; settings in {proxy.folder.env}")
        proxy.ended.wait()
    print_summary(proxy.folder)
    if proxy.halted:
        say(proxy.halted.message)
        raise SystemExit(STATUS[proxy.halted.outcome])
