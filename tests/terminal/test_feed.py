import sys

from egress.audit.folder import RunFolder
from egress.records import Finding
from egress.review.text import safe
from egress.terminal.feed import BURST, Watch, print_summary
from tests.audit.runs import CONTROLS, HOSTILE, Recording, found


def watched(run, capsys):
    with Watch(run.seal()):
        pass
    out, err = capsys.readouterr()
    assert out == ""
    return err


def test_safe_keeps_letters_and_spells_out_whatever_acts_or_hides():
    assert safe("bücher 日本 a\\b") == "bücher 日本 a\\b"
    assert safe("\x1b[2J\n\u202e\u200b\u0301\u3164") == r"\x1b[2J\n\u202e\u200b\u0301\u3164"


def test_vowel_signs_and_joined_emoji_are_shown_only_where_they_belong():
    for text in ("हिंदी में", "ที่นี่", "\U0001f469\U0001f3fd\u200d\U0001f4bb", "❤\ufe0f\u200d🔥"):
        assert safe(text) == text
    assert safe("a\u0e48 a\u200db a\ufe0f") == r"a\u0e48 a\u200db a\ufe0f"
    assert safe("ท" + "\u0e48" * 5) == "ท" + "\u0e48" * 3 + r"\u0e48" * 2
    assert safe("".join(map(chr, range(sys.maxunicode + 1)))).isprintable()


def test_a_refusal_is_shown_once_with_its_reason_and_its_fix(capsys, monkeypatch):
    run = Recording()
    run.allowed()
    for number in range(30):
        run.refused("docs.test", f"/{number % 2}")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("NO_COLOR", "1")
    assert watched(run, capsys).split("\r\n") == [
        "egress: refused: GET https://docs.test/0 (host-not-allowed)",
        "        docs.test is not allowed.",
        "        To allow it: allow: [docs.test]",
        "egress: not shown: 29 more refusals (repeats, or too many)",
        "",
    ]


def test_a_flood_neither_drowns_the_terminal_nor_hides_a_leak(capsys):
    run = Recording()
    for number in range(3000):
        run.refused(f"{number}.test")
    run.refused("attacker.test", findings=[found()])
    shown = watched(run, capsys)
    assert len(shown.splitlines()) < 4 * BURST
    assert "LEAK blocked: GET https://attacker.test/" in shown
    assert "allow: [attacker.test]" not in shown
    assert f"{3000 - shown.count('egress: refused:'):,} more refusals" in shown


def test_late_findings_cuts_notices_and_what_the_run_was_given_are_shown(capsys):
    registries = [{"ecosystem": "pypi", "url": "https://index.test/"}]
    mounts = [{"source": "/out", "target": "/o", "writable": True}]
    run = Recording(start={"registries": registries, "grants": {"mounts": mounts}})
    stream = run.opened(path="/chat")
    run.log.write("finding", id=stream, findings=[found("sent")])
    run.allowed(path="/big", response={"reason": "budget-exceeded", "notice": "2 were hidden"})
    shown = watched(run, capsys)
    for words in (
        "pypi registry: https://index.test/",
        "can write to /out",
        "LEAK sent: GET https://api.test/chat",
        "cut off: GET https://api.test/big (budget-exceeded)",
        "note: 2 were hidden",
    ):
        assert words in shown


def test_the_workloads_text_stays_text(capsys):
    shown = watched(Recording().everything_in(HOSTILE), capsys)
    assert "script" in shown
    assert not set(shown) & set(CONTROLS)


def test_the_summary_gives_the_totals_and_where_to_look(capsys):
    run = Recording()
    hosts = {"api.test": {}}
    print_summary(
        run.seal(requests=3, refusals=2, leaks=1, bytes_up=1500, bytes_down=20, hosts=hosts)
    )
    assert capsys.readouterr().err.splitlines() == [
        f"egress: run {run.run}: 3 requests, 1.5 KB sent to 1 host, 20 B received, "
        "2 refused, 1 leak attempt",
        f"egress: details: egress log {run.run} --leaks",
    ]


def test_a_log_that_is_cut_short_or_never_began_is_no_error(capsys, tmp_path):
    with Watch(RunFolder(tmp_path)):
        print_summary(RunFolder(tmp_path))
    assert capsys.readouterr().err == ""
    print_summary(Recording().folder)
    assert "cut short" in capsys.readouterr().err


def test_blocked_leaks_in_a_flood_hide_none_that_got_out(capsys):
    run = Recording()
    for number in range(3 * BURST):
        run.refused(f"{number}.test", findings=[found()])
    run.allowed("api.test", findings=[found("sent")])
    assert "LEAK sent: GET https://api.test/" in watched(run, capsys)


def test_a_resent_finding_is_one_leak_and_says_where_it_is_and_how_to_waive_it(capsys):
    run, fingerprint = Recording(), "sha256:" + "1f" * 8
    token = Finding("pattern", "jwt", "body", "plain", "blocked", fingerprint, "c" * 40, "t/a.py")
    fix = f'leaks: {{ignore: ["{fingerprint}"]}}'
    for number in range(6):
        run.refused(
            "git.test", f"/{number}", reason="leak", has_body=True, findings=[token], fix=fix
        )
    with Watch(run.seal(requests=6, refusals=6, leaks=6)):
        pass
    print_summary(run.folder)
    _, what, how, totals, _ = capsys.readouterr().err.splitlines()
    assert what.endswith(f"the pattern jwt in t/a.py of commit cccccccccccc ({fingerprint}).")
    assert how.endswith(fix)
    assert totals.endswith("6 refused, 1 leak attempt, seen 6 times")
