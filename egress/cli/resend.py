"""`egress export --resend`: what collectors have missed of runs that are over."""

from collections.abc import Callable

from egress.audit.reader import start_record
from egress.errors import EgressError
from egress.launch.kinds import provider_for
from egress.launch.kinds.tokens.client import HostClient
from egress.launch.otlp.collector import Collector, NotTaken
from egress.launch.otlp.cursor import Cursor
from egress.launch.prepare import trusted_by
from egress.review.run_policy import run_policy
from egress.review.text import plural, safe


def resend(tell: Callable[[str], None]) -> bool:
    """Whether nothing is left. Each run's own policy says how its collector is reached."""
    failed: set[str] = set()
    for cursor in Cursor.abandoned():
        done = False
        try:
            if not (log := cursor.folder.log).exists() or start_record(log).run != cursor.run:
                tell(
                    safe(f"run {cursor.run}: its log is gone, so {cursor.url} will lack some of it")
                )
                failed.add(cursor.run)
                done = True
            elif cursor.url not in failed:
                sent = sum(_collector(cursor, tell).send(cursor))
                tell(safe(f"run {cursor.run}: sent {plural(sent, 'record')} to {cursor.url}"))
                done = True
        except (NotTaken, EgressError) as error:
            tell(safe(f"run {cursor.run}: {cursor.url} still lacks some of the log: {error}"))
            failed.add(cursor.url if type(error) is NotTaken else cursor.run)
        finally:
            cursor.close(done=done)
    return not failed


def _collector(cursor: Cursor, tell: Callable[[str], None]) -> Collector:
    policy = run_policy(cursor.folder)
    login = policy.upstream.proxy and policy.upstream.proxy.credential
    needed = (provider_for(each, policy) for each in policy.credentials if each.name == login)
    secrets = {name: secret for each in needed for name, secret in each.read().items()}
    return Collector(cursor.url, HostClient(policy, trusted_by(policy), secrets), tell)
