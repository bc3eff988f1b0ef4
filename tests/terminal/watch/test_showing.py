"""What the view says of a log, and which log it takes."""

import tracemalloc

import pytest

from egress.audit.reader import read_records
from egress.errors import EgressError
from egress.gateway.secret_hosts import SecretHosts
from egress.policy.decision import Reason
from egress.review import runs
from egress.terminal.watch import offers
from egress.terminal.watch.activity import MAX_ROWS, Activity
from egress.terminal.watch.watched import choose
from tests.audit.runs import CONTROLS, HOSTILE, Recording, egress, found
from tests.support import cli

MARKUP = "[@click=app.quit]x[/] [bold red]y[/bold red] [/nothing] $error \\["


def read(folder):
    seen = Activity(SecretHosts())
    for record in read_records(folder.log):
        seen.add(record)
    return seen


def test_its_rows_and_counts_are_those_of_the_other_commands(view):
    run = Recording()
    stream = run.opened("stream.test")
    run.allowed(credentials=["API_TOKEN"])
    run.refused()
    for _ in range(2):
        run.refused("leak.test", findings=[found()])
    run.asked("api.test")
    run.downloaded("gear", "1.0")
    shown = view(run.folder.path, size=(200, 30))
    shown.shows("stream.test/ no end recorded", "1 leak attempt, seen 2 times")
    for name in ("ONE", "TWO"):
        run.log.write("finding", id=stream, findings=[found("sent", name=name)])
    shown.shows("2 leak attempts", "sent: the dummy of TWO")
    run.closed(stream, reason="budget-exceeded", message="It is spent.")
    shown.shows("4 refused")
    row = runs.row(run.folder)
    shown.shows(f"{row.requests} requests {row.refusals} refused {row.leaks} leak attempts")
    run.seal()
    shown.shows("ended: exited 0")
    printed = [line[11:] for line in egress("log", run.run).stdout.splitlines()]
    assert [line.strip() for line in shown.lines[3:-1] if line.strip()] == printed
    shown.press("3")
    assert [line.split()[3] for line in shown.lines if " LEAK " in line] == [
        "https://leak.test/",
        "https://stream.test/",
    ]


@pytest.mark.parametrize(
    ("text", "spelled", "size"),
    [
        (MARKUP, MARKUP, (200, 30)),
        (HOSTILE, "\\x1b]0;title", (200, 30)),
        ("界" * 900, "界", (30, 9)),
    ],
    ids=["markup", "controls", "wide"],
)
def test_a_workloads_text_stays_text(view, text, spelled, size):
    run = Recording(start={"command": [text], "name": text}).everything_in(text)
    shown, seen = view(run.folder.path, size=size), []
    shown.until(lambda: shown.app.watched.caught_up)
    shown.press("right", "left", "up", "enter")
    for key in ["up"] * 12 + ["2", "up", "up", "3", "up"]:
        seen += shown.lines
        shown.press(key)
    assert any(spelled in line for line in seen)
    assert not set(CONTROLS).intersection("".join(seen))


def test_an_altered_log_is_called_so(view):
    run = Recording()
    run.refused("attacker.test")
    log = run.seal().log
    log.write_bytes(log.read_bytes().replace(b"attacker", b"innocent") + b"{damaged\n")
    view(run.folder.path).shows("the log was altered", "Do not rely on what it shows", "DAMAGED")


def test_a_long_log_takes_no_more_memory_and_pushes_out_no_refusal():
    run = Recording()
    run.refused("early.test")
    run.refused("leak.test", findings=[found()])
    for number in range(6 * MAX_ROWS):
        run.allowed(path=f"/{number}")
    seen, taken = Activity(SecretHosts()), []
    tracemalloc.start()
    try:
        for number, record in enumerate(read_records(run.seal().log), 1):
            seen.add(record)
            if number % (4 * MAX_ROWS) == 0:
                taken.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert taken[-1] < 1.3 * taken[0]
    assert [row.item.host for row in seen.refusals.all()] == ["early.test", "leak.test"]
    assert (len(seen.everything.all()), len(seen.leaks.all())) == (MAX_ROWS, 1)


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({}, "docs.test"),
        ({"fix": "allow: [tcp://docs.test:5432]"}, "tcp://docs.test:5432"),
        ({"fix": None}, None),
        ({"fix": "allow: [other.test]"}, None),
        ({"fix": 'allow: ["*"]'}, None),
        ({"fix": "allow: [docs.test, other.test]"}, None),
        ({"fix": "allow: [docs.test"}, None),
        ({"fix": 'allow: [{host: docs.test, paths: ["/[masked]"]}]'}, None),
        ({"fix": "git: [{repo: https://docs.test/shop}]"}, None),
        ({"fix": "sandbox: {host_ports: [80]}"}, None),
        *(({"reason": each.value}, None) for each in Reason if not 3 <= each.rank <= 7),
        ({"reason": "protocol-not-allowed"}, None),
        ({"reason": "from-a-later-release"}, None),
    ],
    ids=str,
)
def test_only_a_missing_allow_rule_for_that_host_is_offered(fields, offered):
    run = Recording()
    run.refused("docs.test", **fields)
    (row,) = read(run.seal()).refusals.all()
    rule = offers.rule_for(row.item, SecretHosts())
    assert (None if isinstance(rule, str) else rule.text) == offered


def test_past_too_many_hosts_with_leaks_no_host_is_offered(monkeypatch):
    monkeypatch.setattr("egress.gateway.secret_hosts.MAX_SECRET_HOSTS", 2)
    hosts = SecretHosts()
    hosts.add("a.test")
    assert ("a.test" in hosts, "c.test" in hosts) == (True, False)
    hosts.add("b.test")
    hosts.add("c.test")
    assert "c.test" in hosts


def test_the_line_belongs_in_the_users_file_and_never_in_a_preset():
    preset = str(offers.preset_path("openai"))
    before, after = offers.where_to_keep([preset, "/src/hosts.txt", "/src/egress.yaml"], "shop")
    assert ("/src/egress.yaml" in before, "--policy again" in after) == (True, True)
    before, after = offers.where_to_keep([preset], None)
    assert ("a policy file" in before, "--policy" in after) == (True, True)


def test_with_no_run_named_it_takes_this_folders_then_the_only_one_then_lists(
    tmp_path, monkeypatch
):
    def go(name):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)

    with pytest.raises(EgressError, match="no run is live"):
        choose(None)
    go("a")
    ended = Recording()
    ended.seal()
    with pytest.raises(EgressError, match=f"egress watch {ended.run}"):
        choose(None)
    assert choose(ended.run[:6]) == choose(str(ended.folder.path)) == (ended.folder, None)
    first = Recording()
    go("b")
    assert choose(None)[0] == first.folder
    second = Recording(start={"grants": {"workspace": str(tmp_path / "shop")}})
    for place, run in (("a", first), ("b", second), ("shop/src", second)):
        go(place)
        assert choose(None)[0] == run.folder
    go("c")
    with pytest.raises(EgressError, match=f"(?s)2 runs are live.*{first.run}.*{second.run}"):
        choose(None)


def test_with_no_terminal_it_names_egress_log():
    done = cli.egress("watch")
    assert (done.status, "`egress log --follow`" in done.stderr) == (2, True)


@pytest.mark.parametrize("words", [["--help"], ["watch", "--help"], ["watch"], ["runs"]])
def test_only_a_view_that_opens_loads_textual(words):
    imported = cli.egress(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert ("egress.cli" in imported, "textual" in imported) == (True, False)


def test_a_long_url_leaves_room_for_all_of_no_end_recorded(view):
    run = Recording()
    run.opened("long." * 15 + "test")
    view(run.folder.path).shows("… no end recorded")
