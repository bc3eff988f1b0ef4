"""The rows of docs/limits.md on what is shown of a log: past each, the rest is still counted."""

import pytest

from egress.authoring import replay
from egress.policy.model import Policy
from egress.terminal import feed
from tests.audit.runs import Recording
from tests.terminal.test_feed import watched


@pytest.mark.parametrize("more", [0, 1])
def test_the_terminal_shows_a_burst_of_refusals_and_counts_the_rest(capsys, monkeypatch, more):
    monkeypatch.setattr(feed, "SECONDS_A_MESSAGE", 10**6)
    run = Recording()
    for number in range(feed.BURST + more):
        run.refused(f"{number}.test")
    shown = watched(run, capsys)
    assert (shown.count("egress: refused:"), "1 more refusal" in shown) == (feed.BURST, more)


@pytest.mark.parametrize("requests", [3, 4])
def test_replay_lists_so_many_changes_and_counts_them_all(monkeypatch, requests):
    monkeypatch.setattr(replay, "MOST_CHANGES", 3)
    run = Recording("allow: [api.test]\n")
    for number in range(requests):
        run.allowed("api.test", f"/{number}")
    result = replay.replay(run.seal(), Policy())
    assert (len(result.changes), result.now_refused) == (3, requests)
