import json
import random
import threading

from egress.audit import reader
from egress.audit.reader import follow, is_live, last_record, read_records
from tests.audit.runs import Recording, egress, found


def events(path):
    return [record.event for record in read_records(path)]


def test_unknown_events_and_fields_are_ignored():
    run = Recording()
    run.log.write_foreign("weather", host={"not": "text"}, status="fine")
    run.log.write_foreign("request", id=1, decision="allow", host="api.test", colour="blue")
    run.closed(1)
    assert events(run.seal().log) == ["start", "weather", "request", "response", "end"]
    assert egress("verify").exit_code == 0
    assert "weather" not in egress("log").stdout


def test_a_damaged_line_is_marked_and_half_a_line_is_left_out(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b'{"event":"dns"}\n\xff\n[]\n{"event":"dns","host":1}\n{"event":"end"}\n{"ev')
    assert events(path) == ["dns", "unreadable", "unreadable", "unreadable", "end"]
    assert last_record(path).event == "end"


def test_an_endless_line_is_damage_and_reading_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "LONGEST_LINE", 300_000)
    path = tmp_path / "log"
    path.write_bytes(b'{"event":"dns","host":"%s"}\n{"event":"end"}\n' % (b"x" * 2_000_000))
    assert events(path) == ["unreadable", "end"]


def test_following_waits_for_the_file_and_for_whole_lines(tmp_path):
    path, seen = tmp_path / "log", []
    thread = threading.Thread(
        target=lambda: seen.extend(follow(path, threading.Event())), daemon=True
    )
    thread.start()
    with path.open("wb", buffering=0) as file:
        for piece in (b'{"event":"d', b'ns"}\n{"event"', b':"end"}\n'):
            thread.join(0.1)
            file.write(piece)
    thread.join(30)
    assert [record.event for record in seen] == ["dns", "end"]


def test_a_stopped_follower_still_drains_the_file():
    run, stop = Recording(), threading.Event()
    run.allowed()
    stop.set()
    assert len(list(follow(run.folder.log, stop))) == 3


def test_a_log_is_live_only_while_its_writer_holds_it():
    run = Recording()
    assert is_live(run.folder.log)
    assert not is_live(run.seal().log)


def test_no_command_crashes_on_a_mangled_log(tmp_path):
    run = Recording("allow: [api.test]\n").everything_in("text.test")
    run.allowed(findings=[found("sent")])
    records = [json.loads(line) for line in run.seal().log.read_bytes().splitlines()]
    values = [
        None,
        "",
        "x",
        "é" * 300,
        -1,
        0,
        10**30,
        10**400,
        1.5,
        True,
        [],
        ["x"],
        [{}],
        {},
        {"a": 1},
    ]
    values += ["9999-12-31T23:59:59.99Z", "0001-01-01T00:00:00+23:00", "request", "end", "allow"]
    commands = [
        ["log"],
        ["log", "--leaks", "--json"],
        ["runs", "--host", "api.test"],
        ["verify"],
        ["report", "-o", "-"],
        ["learn"],
        ["replay", "--policy", run.folder.policy],
        *(["export", "--format", form] for form in ("csv", "ocsf", "cyclonedx")),
    ]
    chance = random.Random(7)
    for _ in range(25):
        mangled = [r | {chance.choice(list(r)): chance.choice(values)} for r in records * 8]
        run.folder.log.write_text("".join(json.dumps(r) + "\n" for r in mangled))
        for command in commands:
            assert egress(*command).exit_code in (0, 1, 2)
