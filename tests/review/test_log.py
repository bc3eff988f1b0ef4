import json
import threading

import pytest

from egress.review import entries
from egress.review.filters import LogFilter
from egress.review.listing import LogLines
from tests.audit.runs import CONTROLS, HOSTILE, Recording, egress, found
from tests.support.waiting import wait_for


@pytest.fixture
def runs():
    build = Recording(task="build")
    build.downloaded("Left_Pad", "1.3.0")
    build.downloaded("@acme/ui", "2.0.0", "npm")
    build.refused("api.test", "/from-build")
    build.seal(requests=3, refusals=1)
    agent = Recording(task="agent")
    stream = agent.opened("api.test", "/stream")
    agent.allowed("www.api.test", "/page", address="192.0.2.7")
    agent.refused("attacker.test", "/plain")
    agent.log.write("finding", id=stream, findings=[found("sent")])
    agent.closed(stream)
    agent.allowed("xn--bcher-kva.test", "/big", response={"reason": "budget-exceeded"})
    agent.asked("[masked].attacker.test", [found(where="dns")])
    agent.log.checkpoint()
    return build, agent


def listed(*flags):
    result = egress("log", "--json", *flags)
    assert result.exit_code == 0, result.stderr
    records = map(json.loads, result.stdout.splitlines())
    return [r.get("path") or r.get("name") or r["event"] for r in records]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--denied", ["/plain", "/big"]),
        ("--leaks", ["/stream", "dns"]),
        ("--leaks --denied", ["/stream", "/plain", "/big", "dns"]),
        ("--host API.test.", ["/stream"]),
        ("--host https://api.test/any", ["/stream"]),
        ("--host api.test:8443", []),
        ("--host *.api.test", ["/page"]),
        ("--host .api.test", ["/stream", "/page"]),
        ("--host api.test --host *.api.test", ["/stream", "/page"]),
        ("--host a*i.test", ["/stream"]),
        ("--host bücher.test", ["/big"]),
        ("--host 192.0.2.7", ["/page"]),
        ("--host api.test --all", ["/from-build", "/stream"]),
        ("--denied --task build", ["/from-build"]),
        ("--package left-pad --all", ["Left_Pad"]),
        ("--package left-pad==9 --all", []),
        ("--package @acme/ui@2.0.0 --all", ["@acme/ui"]),
        ("--denied --since 1h", ["/plain", "/big"]),
        ("--denied --since 2001-01-01T10:00+02:00", ["/plain", "/big"]),
        ("--since 2999-01-01", []),
    ],
)
def test_filters_choose_whole_attempts(runs, flags, expected):
    assert listed(*flags.split()) == expected


def test_json_without_a_filter_is_the_log_itself(runs):
    assert egress("log", "--json").stdout == runs[1].folder.log.read_text()


def test_a_late_finding_is_shown_on_its_request_in_the_order_of_beginning(runs):
    line = egress("log").stdout.splitlines()[1]
    assert (
        "LEAK     GET https://api.test/stream  sent: the dummy of API_TOKEN in body as base64"
        in line
    )


@pytest.mark.parametrize(
    "flags", ["--since soon", "--since 2026-13-01", "--host a/b", "x --all", "--all -f"]
)
def test_a_bad_filter_is_bad_input(runs, flags):
    result = egress("log", *flags.split())
    assert (result.exit_code, result.stdout) == (2, "")


def test_runs_answers_who_sent_to_a_host_and_who_installed_a_package(runs):
    def tasks(*flags):
        return [row["task"] for row in json.loads(egress("runs", "--json", *flags).stdout)]

    assert tasks() == ["build", "agent"]
    assert tasks("--host", "api.test") == tasks("--leaks") == ["agent"]
    assert tasks("--host", "api.test", "--denied") == tasks("--package", "left.pad") == ["build"]
    assert tasks("--since", "2999-01-01") == []


def test_a_run_that_was_cut_short_is_counted_and_said_to_be_so(runs):
    assert "cut short" in egress("log").stderr
    assert egress("log", runs[0].run).stderr == ""
    assert egress("runs").stdout.splitlines()[2].split()[3:] == [
        "agent",
        "cut-short",
        "4",
        "2",
        "2",
        "./agent",
    ]


def test_a_history_that_grows_and_is_trimmed_leaks_anew_only_with_a_new_finding():
    run = Recording()
    for names in ("A", "A", "AB", "AB", "B", "BC", "AC"):
        run.allowed(has_body=True, findings=[found("redacted", name=name) for name in names])
    run.seal(leaks=7)
    again = ["leak again" in line for line in egress("log", "--leaks").stdout.splitlines()]
    assert again == [False, True, False, True, True, False, True]
    assert "3 attempts, 3 redacted, seen 7 times" in egress("report", "--json").stdout


def test_a_long_command_is_shortened_before_its_status_and_is_whole_as_json():
    run = Recording()
    run.log.write("exec", id=1, command=["x" * 100] * 900 + ["last"], user="1000")
    run.log.write("exit", id=1, status=3)
    _, line = egress("log").stdout.splitlines()
    assert (len(line) < 2100, line.endswith("exited 3, as 1000")) == (True, True)
    assert '"last"' in egress("log", "--json").stdout


def test_the_workloads_text_stays_text():
    run = Recording(task=HOSTILE, start={"command": [HOSTILE]}).everything_in(HOSTILE)
    run.seal()
    logs = (["log"], ["log", "--json"], ["log", "--denied", "--json"])
    for command in (*logs, ["runs"], ["learn", run.run]):
        output = egress(*command).stdout
        assert "script" in output
        assert not set(output) & set(CONTROLS)
    assert len(egress("log").stdout.splitlines()) == 12


def test_requests_that_never_end_are_all_listed_though_few_are_remembered(monkeypatch):
    monkeypatch.setattr(entries, "_MOST_OPEN", 10)
    run = Recording()
    for number in range(50):
        run.opened(path=f"/{number}")
    assert listed("--host", "api.test") == [f"/{number}" for number in range(50)]


def test_following_shows_a_stream_while_it_lasts_and_its_leak_when_it_comes():
    run, shown = Recording(), []
    batches = LogLines(LogFilter(), json=False, with_run=False, colour=False).following(run.folder)
    thread = threading.Thread(target=lambda: [shown.extend(b) for b in batches], daemon=True)
    thread.start()
    stream = run.opened(path="/chat")
    wait_for(lambda: any("/chat" in line for line in shown))
    run.log.write("finding", id=stream, findings=[found()])
    wait_for(lambda: any("LEAK" in line for line in shown))
    run.closed(stream)
    run.seal()
    thread.join(30)
    assert not thread.is_alive()
    assert [line.split()[1] for line in shown] == ["start", "allowed", "LEAK", "LEAK", "end"]


def test_an_approval_says_how_long_it_holds():
    run = Recording()
    for until in (None, "2000-01-01T00:00:00.000Z", "2999-01-01T00:00:00.000Z"):
        run.log.write("grant", action="approve", rule="a.test", user="ann", until=until)
    run.seal()
    spans = [line.partition("by ann, ")[2] for line in egress("log").stdout.splitlines()[1:-1]]
    assert spans == ["for the rest of the run", "for one request", "until 2999-01-01T00:00:00Z"]


def test_a_run_with_no_command_says_what_it_ran():
    starts = {
        "the steps of a setup": {"command": None, "is_setup": True},
        "the image's own command": {"command": []},
        "commands from exec or the Python API": {"command": None, "name": "shop"},
        "commands from the Python API": {"command": None},
    }
    for words, start in starts.items():
        assert f"start    {words}  " in egress("log", Recording(start=start).seal().path).stdout
    assert "(setup)" in egress("runs").stdout
