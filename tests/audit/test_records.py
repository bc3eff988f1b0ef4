"""The records' structs: their schema, their lines, and what programs and later releases may do."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

import egress
from egress.audit import schema
from egress.audit.folder import RunFolder, find_own_run
from egress.audit.masking import LONGEST_LIST
from egress.audit.reader import DAMAGED, parse, read_records, start_record
from egress.records import (
    CUT_MARK,
    KINDS,
    MASK,
    AddonScript,
    DnsRecord,
    RequestRecord,
    ResponseRecord,
    Totals,
    Traffic,
    Usage,
    fields_of,
    optional_fields,
)
from egress.review.summary import write_summary
from egress.terminal.feed import Watch
from tests.audit import api_program, runs
from tests.audit.runs import Recording, found

TESTS = Path(__file__).parents[1]
RELEASED = TESTS / "released/version-1/audit.jsonl"
ADDON = AddonScript("/src/shop/strip_names.py", "c" * 64)
MOUNT = {"source": "/src/data", "target": "/data", "writable": True}
REGISTRY = {"ecosystem": "pypi", "url": "https://index.test/simple/"}


def errors(line):
    validator = jsonschema.Draft202012Validator(json.loads(schema.FILE.read_text()))
    return [error.message for error in validator.iter_errors(line)]


def test_the_schema_file_is_what_the_structs_give():
    written = json.loads(schema.FILE.read_text())
    assert written == schema.schema(), "run: python -m egress.audit.schema"
    jsonschema.Draft202012Validator.check_schema(written)


@pytest.mark.parametrize("log", [RELEASED, TESTS / "audit/version-1/run/audit.jsonl"])
def test_a_released_line_fits_the_schema_and_would_be_written_the_same(log):
    for line in log.read_bytes().splitlines():
        assert errors(fields := json.loads(line)) == []
        envelope = {"v", "seq", "time", "run", "task", "prev", "signature"}
        assert fields_of(parse(line)).keys() == fields.keys() - envelope


def test_a_new_line_of_each_event_fits_the_schema():
    run = Recording(start={"addons": (ADDON,)}).everything_in("text.test")
    run.log.write("connection", id=9, decision="allow", protocol="tls", unused=True)
    run.log.write("finding", id=9, findings=[found()])
    run.log.write("credential", name="SHOP_TOKEN", action="minted")
    run.log.write("call", id=9, call={"api": "openai", "model": "gpt-5"})
    run.log.write("usage", id=9, usage=Usage(10, 2, 0.5, model="gpt-5"))
    run.log.tick()
    run.seal()
    assert {line["event"] for line in run.records()} == KINDS.keys()
    assert [error for line in run.records() for error in errors(line)] == []


@pytest.mark.parametrize(
    ("number", "change"),
    [(0, {"key": None}), (0, {"signature": None}), (1, {"decision": "maybe"}), (1, {"count": 0})],
)
def test_the_schema_refuses_a_wrong_value_and_a_missing_field(number, change):
    line = json.loads(RELEASED.read_bytes().splitlines()[number])
    assert errors(line | change)
    assert errors({name: value for name, value in line.items() if name not in ("key", "host")})


def test_the_schema_takes_a_later_releases_events_and_fields():
    line = json.loads(RELEASED.read_bytes().splitlines()[1])
    assert errors(line | {"call": {"api": "openai"}}) == []
    assert errors(line | {"event": "weather", "host": 1}) == []


def test_the_page_shows_a_valid_record_and_lists_each_events_fields():
    page = (TESTS.parent / "docs/audit-log.md").read_text()
    assert errors(json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])) == []
    for event, kind in KINDS.items():
        row = re.search(rf"^\| `{event}` \|.*\| (.*) \|$", page, re.MULTILINE)[1]
        always, _, maybe = (set(re.findall(r"`(\w+)`", part)) for part in row.partition("["))
        assert always - {"signature"} == fields_of(kind()).keys() - {"event"}, event
        assert maybe == optional_fields(kind) - {"signature"}, event


def test_a_refusal_has_its_fix_even_if_that_is_null():
    assert fields_of(RequestRecord(message="no."))["fix"] is None
    assert fields_of(ResponseRecord()).keys().isdisjoint({"message", "fix", "notice", "document"})


def test_a_program_for_the_first_release_reads_every_record_alike():
    events = list(read_records(RELEASED))
    assert api_program.refusals(events) == [
        ("other.test", "host-not-allowed"),
        ("api.test", "leak"),
    ]
    assert api_program.summary(events) == {
        "all records": True,
        "workspace": "/tmp/shop",
        "cpus": 2,
        "algorithm": "ed25519",
        "attempts": 3,
        "received": 0,
        "found": ["SHOP_TOKEN"],
        "used": [],
        "commands": ["sh"],
        "errors": ["api.test:443: connection refused"],
        "leaks": 1,
    }


def test_a_name_that_no_event_has_is_an_error():
    assert isinstance(record := DnsRecord(), egress.Record)
    assert record.repo is None
    assert not hasattr(record, "reop")


def test_a_start_record_whose_lists_were_cut_keeps_its_types(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    many = LONGEST_LIST + 1
    lists = {"mounts": MOUNT, "host_ports": 5432, "env": "CI", "credentials": "API_TOKEN"}
    grants = {"workspace": str(tmp_path)} | {name: [item] * many for name, item in lists.items()}
    run = Recording(
        start={"grants": grants, "registries": [REGISTRY] * many, "addons": (ADDON,) * many}
    )
    run.downloaded("left-pad", "1.3.0")
    folder = run.seal()
    line, start = run.records()[0], start_record(folder.log)
    assert errors(line) == []
    assert start.grants == line["grants"]
    for name, item in lists.items():
        assert start.grants[name] == [item] * LONGEST_LIST + [CUT_MARK]
    assert start.registries == [REGISTRY] * LONGEST_LIST + [CUT_MARK]
    assert start.addons == (ADDON,) * LONGEST_LIST + (CUT_MARK,)
    assert find_own_run(None, with_workspace=True) == folder
    page = runs.egress("report", "-o", "-").stdout
    assert page.count("Perhaps more: see the mounts") == 3
    assert "More ports of the host" in page
    assert "pkg:pypi/left-pad@1.3.0" in runs.egress("export", "--format", "cyclonedx").stdout
    write_summary(folder, tmp_path / "summary.md")
    assert ADDON.path in (tmp_path / "summary.md").read_text()


def test_a_record_in_which_every_text_is_masked_keeps_its_types():
    grants = {"workspace": "/src/shop", "mounts": [MOUNT], "host_ports": [5432]}
    start = {"grants": grants, "registries": [REGISTRY], "addons": (ADDON,)}
    run = Recording(start=start, mask=lambda text: MASK).everything_in("text.test")
    folder = run.seal(requests=3, hosts={"text.test": Traffic(3, 2, 1)})
    assert [error for line in run.records() for error in errors(line)] == []
    first, *_, last = read_records(folder.log)
    assert first.grants["mounts"] == [{"source": MASK, "target": MASK, "writable": True}]
    assert (first.limits, first.addons) == ({"cpus": 2}, (AddonScript(MASK, ADDON.sha256),))
    assert last.totals == Totals(requests=3, hosts={MASK: Traffic(3, 2, 1)})


@pytest.mark.parametrize(
    ("part", "announced"),
    [
        ({"mounts": [MOUNT] * LONGEST_LIST + [CUT_MARK]}, "can write to /src/data"),
        ({"host_ports": [5432] * LONGEST_LIST + [CUT_MARK]}, "this machine's port 5432"),
        ({"mounts": [{MASK: "/data", "writable": True}]}, f"can write to {MASK}"),
    ],
)
def test_a_released_start_record_that_was_cut_or_masked_is_read(part, announced, tmp_path, capsys):
    line = json.loads(RELEASED.read_bytes().splitlines()[0])
    line["grants"] |= part
    assert errors(line) == []
    (folder := RunFolder(tmp_path)).log.write_text(json.dumps(line) + "\n")
    grants = start_record(folder.log).grants
    assert (grants["workspace"], grants["host_ports"]) == (
        "/tmp/shop",
        line["grants"]["host_ports"],
    )
    assert len(grants["mounts"]) == len(line["grants"]["mounts"])
    assert "A copy of /tmp/shop" in runs.egress("report", tmp_path, "-o", "-").stdout
    with Watch(folder):
        pass
    assert announced in capsys.readouterr().err


@pytest.mark.parametrize(
    "part", [{"grants": ["all"]}, {"limits": {"cpus": "many"}}, {"addons": 3}, {"registries": {}}]
)
def test_a_start_record_with_a_part_in_another_shape_still_verifies(part):
    run = Recording(start=part)
    folder = run.seal()
    assert start_record(folder.log).command == ("./agent",)
    assert runs.egress("verify").exit_code == 0
    assert runs.egress("report", "-o", "-").exit_code == 0


def test_a_later_releases_words_and_nulls_are_read():
    finding = {"kind": "picture", "outcome": "held", "score": 3}
    line = {"event": "request", "decision": "ask", "by": None, "findings": [finding]}
    record = parse(json.dumps(line).encode())
    assert (record.decision, [each.kind for each in record.leaks]) == ("ask", ["picture"])
    unknown = parse(b'{"event":"weather","seq":4,"task":[],"signature":{}}')
    assert (unknown.event, unknown.seq, unknown.host) == ("weather", 4, None)


@pytest.mark.parametrize("line", [b"{}", b'{"event":[]}', b'{"event":"x","seq":"1"}', b"[" * 10**5])
def test_a_line_that_is_no_record_is_damaged(line):
    assert parse(line) is DAMAGED
