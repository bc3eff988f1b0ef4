import json
import re

import pytest
from markdown_it import MarkdownIt

from egress.review import digest, timeline
from egress.review.summary import write_summary
from tests.audit.runs import CONTROLS, HOSTILE, Recording, egress, found
from tests.audit.team import Team
from tests.review.browser import Browser

SHOWN_ROWS = ".events tbody tr:not([hidden]) code"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(*arguments):
        assert egress("report", *arguments, "-o", tmp_path / "report.html").exit_code == 0
        browser.open(tmp_path / "report.html")
        return browser

    return show


def busy_run():
    mounts = [{"source": "/srv/out", "target": "/out", "writable": True}]
    run = Recording("allow: [api.test]\n", task="fix-login", start={"grants": {"mounts": mounts}})
    for number in range(8):
        run.downloaded(f"package-{number}", "1.0")
        run.allowed(f"host-{number}.test", credentials=["API_TOKEN"])
        run.refused(f"other-{number}.test")
        run.refused("attacker.test", f"/{number}", findings=[found()])
    for _ in range(40):
        run.allowed("api.test", "/poll")
    run.allowed("api.test", "/gist", findings=[found("sent", "protected", "customers.csv")])
    run.log.write(
        "push", id=1, repo="https://git.test/a", ref="refs/heads/x", old="0", new="1", accepted=True
    )
    return run.seal()


def test_the_first_screen_answers_all_seven_questions(show):
    busy_run()
    page = show()
    assert page.each(".card .headline") == [
        "Yes",
        "Yes",
        "Yes: 9 attempts, 1 got out, 8 blocked",
        "16 attempts",
        "5.7 KB to 10 hosts",
        "1 credential",
        "At least 8 packages, 1 ref pushed",
    ]
    assert max(page.each(".card", "e.getBoundingClientRect().bottom")) <= 768
    assert page.each("#answer-leaks li code")[0] == "GET https://api.test/gist"
    assert "What it wrote to /srv/out" in page.each("#access li")
    assert page.each("#timeline svg.leak rect", "1")
    assert page.each("#hosts svg.up rect", "e.getAttribute('width')")[0] == "100.0%"


def test_the_page_fetches_nothing_and_logs_no_error(show):
    busy_run()
    page = show()
    assert len(page.seen("Network.requestWillBeSent")) == 1
    assert page.seen("Log.entryAdded") == page.seen("Runtime.exceptionThrown") == []


def test_the_filter_narrows_the_events_and_repeats_share_a_row(show):
    busy_run()
    page = show()
    everything = page.each(SHOWN_ROWS)
    page.type("#filter-text", "API.test poll")
    assert page.each(SHOWN_ROWS) == ["GET https://api.test/poll"]
    assert page.each(".events tbody tr:not([hidden]) .n")[0] == "40"
    assert page.each("#filter-count")[0].startswith(f"Showing 1 of {len(everything)} rows")
    page.type("#filter-text", " ")
    assert page.each(SHOWN_ROWS) == everything
    page.each("#filter-kind", "(e.value = 'refused', e.dispatchEvent(new Event('change')))")
    assert page.each(SHOWN_ROWS) == [f"GET https://other-{n}.test/" for n in range(8)]


def test_it_prints_on_a_few_pages_with_nothing_cut_off(show):
    busy_run()
    page = show()
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf())) <= 5
    page.call(
        "Emulation.setDeviceMetricsOverride",
        width=700,
        height=990,
        deviceScaleFactor=1,
        mobile=False,
    )
    page.call("Emulation.setEmulatedMedia", media="print")
    try:
        assert page.value("document.documentElement.scrollWidth") <= 700
        assert set(page.each(".filter", "e.offsetHeight")) == {0}
    finally:
        page.call("Emulation.setEmulatedMedia", media="")


def test_the_workloads_text_stays_text_on_the_page(show):
    start = {"command": [HOSTILE], "image": HOSTILE, "grants": {"workspace": HOSTILE}}
    run = Recording(task=HOSTILE, start=start).everything_in(HOSTILE)
    run.refused(path="/" + "w" * 3000)
    run.seal()
    page = show()
    assert page.each("script, img, a:not([href^='#'])", "e.tagName") == ["SCRIPT"]
    text = page.value("document.body.textContent")
    assert "<script>document.title='run'</script>" in text
    assert not set(text) & set(CONTROLS)
    assert page.value("document.documentElement.scrollWidth") <= 1366


def test_many_runs_share_a_page_and_one_that_was_altered_is_not_hidden(show):
    folders = [busy_run() for _ in range(3)]
    folders[1].log.write_bytes(folders[1].log.read_bytes().replace(b"/gist", b"/list"))
    page = show("--all")
    assert page.each(".card .headline")[:3] == [
        "No: 1 of 3 fail",
        "Not for 1 of 3 runs",
        "Yes: 27 attempts, 3 got out, 24 blocked",
    ]
    assert page.each("#runs .badge") == ["intact", "altered", "intact"]


def test_a_large_run_is_grouped_says_so_and_keeps_its_counts_and_its_worst_leak(show, monkeypatch):
    monkeypatch.setattr(digest, "MOST_HOSTS", 100)
    monkeypatch.setattr(timeline, "_MOST_MOMENTS", 10)
    run = Recording()
    for number in range(3000):
        run.allowed(f"{number}.test")
        run.refused("attacker.test", f"/{number}", findings=[found()])
    run.allowed("api.test", "/gist", findings=[found("sent")])
    run.seal()
    page = show()
    assert len(page.each(SHOWN_ROWS, "1")) < 2000
    grouping = page.each("#grouping")[0]
    assert grouping.startswith("6,003 events in")
    assert "500 are grouped by host and 1,500 are only counted" in grouping
    assert page.each("#answer-hosts .headline") == ["300.1 KB to 100 hosts or more"]
    assert page.each("#answer-leaks li code")[0] == "GET https://api.test/gist"
    bars = page.each("#timeline svg.allowed title", "e.textContent.split(' ')[1]")
    assert sum(int(bar.replace(",", "")) for bar in bars) == 3001


def test_a_log_that_is_not_whole_is_never_called_clean():
    Recording().log.checkpoint()
    result = egress("report", "--json")
    answers = json.loads(result.stdout)
    assert (answers["leaks"]["tone"], answers["runs"]["headline"]) == ("plain", "No: cut short")
    assert "cut short" in result.stderr


def test_no_output_overwrites_the_evidence():
    folder = busy_run()
    before = folder.log.read_bytes()
    assert egress("report", "-o", folder.log).exit_code == 2
    assert egress("report", Recording().seal().path, "-o", folder.log).exit_code == 2
    assert egress("export", "--format", "csv", "-o", folder.log).exit_code == 2
    assert folder.log.read_bytes() == before


def test_the_summary_adds_the_answers_to_a_jobs_page(tmp_path):
    page = tmp_path / "job.md"
    page.write_text("An earlier step\n")
    write_summary(busy_run(), page)
    assert page.read_text().startswith("An earlier step\n")
    assert (
        "| Did anything try to leak? | **Yes: 9 attempts, 1 got out, 8 blocked** |"
        in page.read_text()
    )
    assert "| `API_TOKEN` | `host-0.test` |" in page.read_text()


def test_the_workloads_text_stays_text_in_markdown(tmp_path):
    run = Recording(task=HOSTILE, start={"command": [HOSTILE]}).everything_in(HOSTILE)
    write_summary(run.seal(), tmp_path / "job.md")
    markdown = (tmp_path / "job.md").read_bytes().decode()
    html = MarkdownIt().enable("table").render(markdown)
    assert "document.title" in html
    assert "document.title" not in re.sub(r"<code>.*?</code>", "", html)
    assert not re.search("<(script|img|a)", html + markdown)
    assert not set(markdown) & set(CONTROLS)


def test_a_clean_answer_says_what_was_relayed_unread_and_leaves_out_what_was_unused():
    run = Recording()
    for id, unused in enumerate((False, True)):
        fields = {"protocol": "tls", "host": f"{id}.test", "port": 443, "unused": unused}
        run.log.write("connection", id=id, decision="allow", **fields)
        run.closed(id, status=None)
    run.seal()
    answers = json.loads(egress("report", "--json").stdout)
    assert "not scanned: 1 connection." in answers["leaks"]["note"]
    assert [host for host, _ in answers["hosts"]["items"]] == ["0.test"]


def test_the_page_names_the_two_files_that_an_auditor_needs():
    Recording().seal()
    page = egress("report", "-o", "-").stdout
    assert "<code>audit.jsonl</code> and <code>policy.yaml</code>" in page


@pytest.fixture
def team_page(show, tmp_path):
    team = Team(tmp_path)
    team.trust("alice", "bob")
    runs = []
    for number in range(12):
        runs.append(
            run := team.run(["alice", "bob", "bob"][number % 3], ["lint", "build"][number % 2])
        )
        run.downloaded("common", "1.0")
        if number in (3, 10):
            run.downloaded("rare", "2.0")
        for _ in range(number):
            run.refused()
        run.seal()
    team.run("mallory", HOSTILE, user="alice").seal()
    return show(team.evidence), [run.run for run in runs]


def cells(page, table, column):
    return page.each(f"{table} tbody tr:not([hidden]) td:nth-child({column})", "e.innerText.trim()")


def click(page, selector):
    page.value(f"document.querySelector({selector!r}).click()")


def test_a_teams_runs_are_grouped_by_person_task_and_day(team_page):
    page, ids = team_page
    assert [cells(page, "#by-person", column) for column in (1, 2, 3, 4)] == [
        ["alice", "alice (unverified)", "bob"],
        ["4", "1", "8"],
        ["0", "1", "0"],
        ["18", "0", "48"],
    ]
    assert cells(page, "#by-task", 2) == ["1", "6", "6"]
    assert sum(map(int, cells(page, "#by-day", 2))) == 13
    click(page, "#by-person a")
    assert cells(page, "#runs", 1) == ids[::3]
    assert page.title().startswith("Egress report")
    assert not page.seen("Runtime.exceptionThrown")


def test_each_package_names_its_runs(team_page):
    page, ids = team_page
    assert cells(page, "#supply", 5) == ["12", "2"]
    assert cells(page, "#supply", 6) == [f"{ids[0]} {ids[1]} and 10 more", f"{ids[3]} {ids[10]}"]
    click(page, "#supply a[data-of]")
    assert cells(page, "#runs", 1) == ids
    assert "Showing 12 of 13 rows, filtered by: common 1.0" in page.each("#runs .note")


def test_a_table_sorts_by_value_and_filters(team_page):
    page, _ = team_page
    refused = ["0", *map(str, range(12))]
    for order in (refused[::-1], refused):
        click(page, "#runs th:nth-child(5) button")
        assert cells(page, "#runs", 5) == order
    page.type("#runs input", "bob lint")
    assert cells(page, "#runs", 5) == ["2", "4", "8", "10"]
