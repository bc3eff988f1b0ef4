"""What a run's records say, worked out with no code of Egress's, and what each view says."""

import csv
import html
import io
import json
import re
from collections import Counter
from dataclasses import dataclass, field

from egress.review.summary import write_summary
from tests.audit.runs import egress
from tests.support.cli import read_records

NAMES = ("API_TOKEN", "DB_PASSWORD", "jwt")
_NAME = "|".join(NAMES)
_HOST = r"(?:://|DNS \w+ )([a-z]+\.test)"
_USAGE = ("input_tokens", "output_tokens", "cost")
_COST = r"(?:(?:about )?\$([\d.]+)|no price)"
_USED = rf"(\d+) tokens in (\d+) out {_COST}"
_LABELLED = re.compile(rf"\b(sent|redacted|blocked|ignored)(?: \([a-z-]+\))?: [^;]*?({_NAME})")


@dataclass
class Story:
    findings: set = field(default_factory=set)
    """Each as (host, name, outcome)."""
    refused: int = 0
    leaks: int = 0
    leaks_seen: int = 0
    requests: int = 0
    installed: set = field(default_factory=set)
    sent: Counter = field(default_factory=Counter)
    """Bytes by host."""
    commands: list = field(default_factory=list)
    files: list = field(default_factory=list)
    plain_downloads: bool = False
    name: str | None = None
    earlier: set = field(default_factory=set)
    """The ids of the run before, and of those that set the image up."""
    published: set = field(default_factory=set)
    """Each as (the workload's port, the host's)."""
    calls: list = field(default_factory=list)
    """The `usage` of each request to a model. A WebSocket's is its sum."""

    @property
    def used(self):
        """Tokens in, tokens out, cents and calls."""
        return (*_summed(self.calls), sum(each["calls"] for each in self.calls))

    @property
    def leaked(self):
        return {each for each in self.findings if each[2] != "ignored"}


def recorded(folder):
    story, distinct, attempts = Story(), set(), {}
    for record in read_records(folder.path):
        if record["event"] == "package":
            story.installed.add((record["name"], record["version"]))
        elif record["event"] == "start":
            story.name = record.get("name")
            story.earlier = {record.get("previous"), *record.get("setup_runs", ())} - {None}
            given = (record["grants"] or {}).get("publish", ())
            story.published |= {(each["port"], each["host_port"]) for each in given}
        elif record["event"] == "grant" and record["action"] == "publish":
            ports = record["rule"].split(":")
            story.published.add((int(ports[-1]), int(ports[0])))
        elif record["event"] == "file":
            story.files.append(record["path"])
        else:
            attempts.setdefault(record.get("id") or -record["seq"], []).append(record)
    for first, *rest in attempts.values():
        last, count, host = (rest or [first])[-1], first.get("count", 1), first.get("host")
        if first["event"] == "exec":
            story.commands.append((" ".join(first["command"]), last["status"]))
        findings = [f for record in (first, *rest) for f in record.get("findings", ())]
        story.findings |= {_told(host, finding) for finding in findings}
        if leaks := {json.dumps(f) for f in findings if f["outcome"] != "ignored"}:
            story.leaks_seen += 1
            placed = {(host, first.get("has_body") or first.get("path"), leak) for leak in leaks}
            story.leaks += not placed <= distinct
            distinct |= placed
        story.requests += count * (first["event"] == "request")
        story.refused += count * bool(first.get("reason") or last.get("reason"))
        if last["event"] == "response":
            story.sent[host] += last["bytes_up"]
            story.calls += filter(None, [last.get("usage")])
            download = (first["method"], last["status"], first["by"]) == ("GET", 200, "workload")
            page = last.get("document") and not first["path"].endswith(".tar.gz")
            plain = download and not first["rule"].startswith("registries.")
            story.plain_downloads |= plain and not page
    return story


def check_every_view(folder, terminal, scratch):
    story = recorded(folder)
    _check_terminal(story, terminal)
    for check in (_check_log, _check_runs, _check_report, _check_csv, _check_ocsf, _check_sbom):
        check(story, folder)
    write_summary(folder, scratch / "summary.md")
    _check_summary(story, (scratch / "summary.md").read_text())
    return story


def _told(host, finding):
    return host, finding["name"].removeprefix("env:"), finding["outcome"]


def _shown(*arguments):
    result = egress(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def _findings_in(lines):
    return {
        (re.search(_HOST, line)[1], name, outcome)
        for line in lines
        for outcome, name in _LABELLED.findall(line)
    }


def _number(pattern, text):
    match = re.search(pattern, text)
    return int(match[1].replace(",", "")) if match else 0


def _summed(calls):
    sums = [sum(float(each.get(name) or 0) for each in calls) for name in _USAGE]
    return sums[0], sums[1], round(100 * sums[2])


def _check_usage(story, pattern, texts):
    """`pattern` finds tokens in, tokens out and the cost, which add up to the run's."""
    found = filter(None, (re.search(pattern, text.replace(",", "")) for text in texts))
    assert (
        _summed([dict(zip(_USAGE, each.groups(), strict=True)) for each in found]) == story.used[:3]
    )


def _check_leak_count(story, words):
    assert _number(r"(\d+) (?:leak )?attempt", words) == story.leaks
    assert (_number(r"seen (\d+) times", words) or story.leaks) == story.leaks_seen


def _check_sandbox(story, text):
    """Its name, the runs that made its files, and its published ports."""
    assert set(re.findall(r"in the sandbox ([\w-]+-box)", text)) == {story.name} - {None}
    assert set(re.findall(r"(?:after|set up by) run (\w+)", text)) == story.earlier
    ports = re.findall(r"port (\d+) (?:at |is at http://)localhost:(\d+)", text)
    assert {(int(port), int(host_port)) for port, host_port in ports} == story.published


def _check_terminal(story, text):
    _check_sandbox(story, text)
    assert re.findall(r"egress: exec: (.*)", text) == [command for command, _ in story.commands]
    told = re.findall(rf"LEAK (\w+): .*?{_HOST}.*\n +It carried (.*)", text)
    said = {(host, name, fate) for fate, host, what in told for name in re.findall(_NAME, what)}
    assert said == story.leaked, text
    (totals,) = re.findall(r"egress: run \w+: (.*)", text)
    assert _number(r"(\d+) request", totals) == story.requests
    assert _number(r"(\d+) refused", totals) == story.refused
    _check_leak_count(story, totals)
    _check_usage(story, _USED, text.splitlines())


def _check_log(story, folder):
    lines = _shown("log", folder.path).splitlines()
    assert _findings_in(lines) == story.findings
    leaks = [line for line in lines if line.split()[1] == "LEAK"]
    assert leaks == _shown("log", folder.path, "--leaks").splitlines()
    assert len(leaks) == story.leaks_seen
    assert sum("the same leak again" not in line for line in leaks) == story.leaks
    denied = _shown("log", folder.path, "--denied").splitlines()
    assert sum(_number(r"\((\d+) times\)", line) or 1 for line in denied) == story.refused
    _check_usage(story, _USED, [line for line in lines if "in all, " not in line])
    _check_usage(story, _USED, [line for line in lines if line.split()[1] == "end"])
    text = "\n".join(lines)
    _check_sandbox(story, text)
    assert set(re.findall(r"package +pypi (\S+) (\S+)", text)) == story.installed
    commands = re.findall(r"exec +(.*)  exited (\d+)", text)
    assert [(command, int(status)) for command, status in commands] == story.commands
    assert re.findall(r"Z file +\w+ (\S+)", text) == story.files
    listed = map(json.loads, _shown("log", folder.path, "--json", "--host", "*").splitlines())
    said = {_told(r["host"], f) for r in listed for f in r.get("findings", ())}
    assert said == story.findings


def _check_runs(story, folder):
    def rows(*flags):
        listed = json.loads(_shown("runs", "--json", *flags))
        return [row for row in listed if row["folder"] == str(folder.path)]

    (row,) = rows()
    assert row["name"] == story.name
    assert {row["previous"], *row["setup_runs"]} - {None} == story.earlier
    (listed,) = (line for line in _shown("runs").splitlines() if line.startswith(row["run"]))
    assert (listed.split()[1] == story.name) == bool(story.name)
    counts = [row[name] for name in ("requests", "refusals", "leaks", "leaks_seen")]
    assert counts == [story.requests, story.refused, story.leaks, story.leaks_seen]
    assert bool(rows("--leaks")) == bool(story.leaks)
    for name, version in story.installed:
        assert rows("--package", f"{name}=={version}")


def _check_answers(story, leaks, refusals, supply):
    _check_leak_count(story, leaks)
    assert ("got out" in leaks) == any(outcome == "sent" for *_, outcome in story.findings)
    assert _number(r"(\d+) attempt", refusals) == story.refused
    assert _number(r"(\d+) package", supply) == len(story.installed)
    assert bool(re.match("At least|Packages not known", supply)) == story.plain_downloads


def _check_report(story, folder):
    page = _shown("report", folder.path, "-o", "-")

    def rows(section):
        found = re.search(rf'(?s)<section id="{section}".*?</section>', page)
        cells = re.findall(r"(?s)<tr.*?</tr>", found[0]) if found else []
        return [html.unescape(" ".join(re.sub(r"<.*?>", " ", row).split())) for row in cells]

    def headline(name):
        return re.search(rf'(?s)id="answer-{name}".*?"headline">(.*?)<', page)[1]

    def lane(name):
        chart = re.search(rf'(?s)<svg class="{name}".*?</svg>', page)
        return sum(map(int, re.findall(r": (\d+)</title>", chart[0] if chart else "")))

    _check_sandbox(story, "\n".join(rows("events")))
    _check_sandbox(story, re.search(r'(?s)id="access".*?</section>', page)[0] + rows("runs")[1])
    assert ("published ports" in headline("access")) == bool(story.published)
    _check_answers(story, *map(headline, ("leaks", "refusals", "supply")))
    assert _findings_in(rows("events")) == story.findings
    assert story.leaked <= _findings_in(rows("leaks")) <= story.findings
    assert (lane("refused"), lane("leak")) == (story.refused, story.leaks_seen)
    assert {tuple(row.split()[1:3]) for row in rows("supply")[1:]} == story.installed
    hosts = re.findall(r'<code>([a-z.]+)</code></td>\s*<td.*\s*<td.*?"([\d,]+) bytes"', page)
    assert {host: int(size.replace(",", "")) for host, size in hosts} == story.sent
    for part in (rows("usage")[1:-1], rows("usage")[-1:]):
        _check_usage(story, rf" \d+ (\d+) \d+ (\d+) {_COST}", part)
    listed = "\n".join(rows("commands"))
    assert all(f"{command} exited {status}" in listed for command, status in story.commands)
    assert all(path in listed for path in story.files)


def _check_summary(story, text):
    _check_sandbox(story, text)
    _check_usage(story, rf"\| (\d+) \| (\d+) \| `{_COST}", text.splitlines())
    questions = ("try to leak", "was refused", "installed and pushed")
    _check_answers(story, *(re.search(rf"{q}\? \| \*\*(.*?)\*\*", text)[1] for q in questions))
    assert story.leaked <= _findings_in(text.splitlines()) <= story.findings
    assert set(re.findall(r"\| `(\S+) (\S+)` \| `pypi`", text)) == story.installed
    assert all(f"`{command}` | `exited {status}" in text for command, status in story.commands)


def _check_csv(story, folder):
    rows = list(csv.DictReader(io.StringIO(_shown("export", folder.path, "--format", "csv"))))
    assert _findings_in(f"{row['subject']} {row['detail']}" for row in rows) == story.findings
    _check_sandbox(story, "\n".join(f"{row['subject']} {row['detail']}" for row in rows))
    assert {row["sandbox"] for row in rows} - {""} == {story.name} - {None}
    assert _summed(rows) == story.used[:3]
    said, sent = set(), Counter()
    for row in rows:
        labelled = {(name, outcome) for outcome, name in _LABELLED.findall(row["findings"])}
        alike = {(name, row["leak"] or "ignored") for name in re.findall(_NAME, row["findings"])}
        said |= {(row["host"], *each) for each in labelled or alike}
        assert set(row["leak"].split()) == {fate for _, fate in labelled or alike} - {"ignored"}
        if row["bytes_up"]:
            sent[row["host"]] += int(row["bytes_up"])
    assert (said, sent) == (story.findings, story.sent)
    assert sum(int(row["count"]) for row in rows if row["reason"]) == story.refused
    packages = {tuple(row["subject"].split()[1:]) for row in rows if row["event"] == "package"}
    commands = [(row["subject"], int(row["status"])) for row in rows if row["event"] == "exec"]
    assert (packages, commands) == (story.installed, story.commands)
    assert [row["path"] for row in rows if row["event"] == "file"] == story.files


def _check_ocsf(story, folder):
    events = list(map(json.loads, _shown("export", folder.path, "--format", "ocsf").splitlines()))

    def of(*classes):
        return [event for event in events if event["class_uid"] in classes]

    outcomes = {2: "blocked", 11: "redacted", 15: "sent"}
    said = {
        (event["evidences"][0]["dst_endpoint"]["hostname"], name, outcomes[event["disposition_id"]])
        for event in of(2004)
        for name in re.findall(_NAME, event["finding_info"]["desc"])
    }
    assert said == story.leaked
    _check_sandbox(story, "\n".join(event["message"] for event in events))
    assert events[0]["unmapped"].get("name") == story.name
    assert _findings_in(event["message"] for event in events) == story.findings
    assert sum(e["count"] for e in of(4001, 4002) if e["action_id"] == 2) == story.refused
    assert sum(e["traffic"]["bytes_out"] for e in events if "traffic" in e) == story.sent.total()
    used = [e["unmapped"].get("usage", {}) for e in of(0, 4002)]
    assert _summed(used) == story.used[:3]
    installed = {(e["app"]["name"], e["app"]["version"]) for e in of(6002) if e["activity_id"] == 1}
    assert installed == story.installed
    assert [(e["process"]["cmd_line"], e["exit_code"]) for e in of(1007)] == story.commands
    assert [event["file"]["path"] for event in of(1001)] == story.files
    assert len({event["metadata"]["uid"] for event in events}) == len(events)


def _check_sbom(story, folder):
    sbom = json.loads(_shown("export", folder.path, "--format", "cyclonedx"))
    assert {(each["name"], each["version"]) for each in sbom["components"]} == story.installed
    assert (sbom.get("compositions") == [{"aggregate": "incomplete"}]) == story.plain_downloads
    facts = [(each["name"], each["value"]) for each in sbom["metadata"]["properties"]]
    assert {value for name, value in facts if name.endswith("-run")} == story.earlier
    assert dict(facts).get("egress:sandbox") == story.name
