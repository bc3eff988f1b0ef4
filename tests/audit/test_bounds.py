"""The log's rows of docs/limits.md, each from both sides."""

import pytest

from egress.audit.masking import LONGEST_LIST, LONGEST_TEXT, MOST_FINDINGS
from egress.audit.repeats import BURST_BYTES, BYTES_A_SECOND, Repeats
from egress.records import CUT_MARK, MAX_HOSTS, OTHER_HOSTS, Totals
from tests.audit.runs import Recording, found


@pytest.mark.parametrize("more", [0, 1])
def test_a_text_a_list_and_findings_are_cut_only_past_their_limits(more):
    run = Recording(start={"command": ["a"] * (LONGEST_LIST + more)})
    path, findings = "/" * (LONGEST_TEXT + more), [found()] * (MOST_FINDINGS + more)
    run.refused("a.test", path, findings=findings)
    start, record = run.records()
    assert start["command"] == ["a"] * LONGEST_LIST + [CUT_MARK] * more
    assert record["path"] == "/" * LONGEST_TEXT + CUT_MARK * more
    assert len(record["findings"]) == MOST_FINDINGS


@pytest.mark.parametrize("more", [0, 1])
def test_hosts_past_the_limit_are_summed_together(more):
    totals = Totals()
    for number in range(MAX_HOSTS + more):
        totals.add_traffic(f"{number}.test", 1, 0)
    assert (OTHER_HOSTS in totals.hosts, len(totals.hosts)) == (more, MAX_HOSTS + more)
    assert sum(host.bytes_up for host in totals.hosts.values()) == MAX_HOSTS + more


def test_after_a_flood_each_second_has_room_for_so_much_detail():
    written = []
    repeats = Repeats(written.append)

    def detailed(paths):
        """How many of these, at a little under a kilobyte each, get a record of their own."""
        written.clear()
        for path in paths:
            repeats.add({"event": "request", "path": f"/{path:0750}"})
        return len(written)

    assert BURST_BYTES // 1000 <= detailed(range(3000)) < BURST_BYTES // 950
    repeats.flush(1)
    assert BYTES_A_SECOND // 1000 <= detailed(range(3000, 3100)) <= BYTES_A_SECOND // 1000 + 1
