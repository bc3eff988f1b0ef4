import hashlib
import os
import threading
import tracemalloc

import pytest

from egress.audit import repeats
from egress.audit.keyring import usual_keys
from egress.audit.log_file import LogUnwritable, create_log
from egress.audit.masking import LONGEST_TEXT
from egress.audit.verify import verify
from tests.audit.runs import HOSTILE, Recording, found


def verdict(run):
    return verify(run.folder, usual_keys())


def total(records):
    return sum(record.get("count", 1) for record in records)


def test_each_record_is_numbered_and_holds_the_hash_of_the_line_before():
    run = Recording(task="fix-login")
    run.allowed()
    lines = run.seal().log.read_bytes().splitlines()
    records = run.records()
    assert [r["seq"] for r in records] == [0, 1, 2, 3]
    assert [r["prev"] for r in records] == ["0" * 64] + [
        hashlib.sha256(line).hexdigest() for line in lines[:-1]
    ]
    assert {(r["v"], r["run"], r["task"]) for r in records} == {(1, run.run, "fix-login")}


def test_the_file_is_printable_ascii_and_private_whatever_is_recorded():
    run = Recording(start={"command": ["echo", "\udcff\x7f"]}).everything_in(HOSTILE)
    assert all(
        line.isascii() and line.isprintable() for line in run.seal().log.read_text().split("\n")
    )
    assert run.records("dns")[0]["host"] == HOSTILE
    assert run.folder.log.stat().st_mode & 0o077 == 0
    assert verdict(run).ok


def test_a_secret_is_masked_in_every_field_that_can_hold_one():
    run = Recording(
        start={"command": ["echo", "hunter2"]}, mask=lambda t: t.replace("hunter2", "*")
    )
    run.refused("hunter2", "/hunter2", method="hunter2", findings=[found(where="header:hunter2")])
    run.log.write_foreign(
        "connection", address="hunter2", a_field_added_later={"hunter2": ["hunter2"]}
    )
    run.downloaded("hunter2", "hunter2")
    run.log.write("push", repo="hunter2", ref="hunter2", old="hunter2", new="hunter2")
    run.closed(1, error="hunter2", notice="hunter2")
    run.seal(hosts={"hunter2": {}}, credentials={"KEY": ["hunter2"]})
    assert "hunter2" not in run.folder.log.read_text()
    assert run.records("start")[0]["command"] == ["echo", "*"]


def test_masking_leaves_hashes_keys_and_signatures_intact():
    run = Recording(mask=lambda text: "[masked]")
    run.downloaded("six", "1.0")
    run.seal()
    assert verdict(run).ok
    assert len(run.records("package")[0]["sha256"]) == 64


def test_a_long_field_is_cut_only_after_masking():
    run = Recording(mask=lambda text: text.replace("hunter2-secret", "*"))
    run.refused(path="/" * (LONGEST_TEXT - 7) + "hunter2-secret" + "x" * 100_000)
    path = run.records("request")[0]["path"]
    assert "hunter" not in path
    assert path.endswith("[...cut]")
    assert len(path) < LONGEST_TEXT + 20


def test_a_tick_signs_what_is_new_and_nothing_otherwise():
    run = Recording()
    run.allowed()
    for _ in range(3):
        run.log.tick()
    assert [r["event"] for r in run.records()] == ["start", "request", "response", "checkpoint"]
    assert (verdict(run).status, verdict(run).signed_up_to) == ("running", 4)


def test_closing_without_an_end_signs_everything_and_reads_as_cut_short():
    run = Recording()
    for _ in range(30):
        run.refused()
    run.log.checkpoint()
    assert run.log.sealed
    assert total(run.records("request")) == 30
    assert (verdict(run).status, verdict(run).signed_up_to) == ("cut-short", len(run.records()))


def test_distinct_refusals_are_each_in_the_file_at_once():
    run = Recording()
    for number in range(2000):
        run.refused(f"host-{number}.test")
    assert [r["host"] for r in run.records("request")] == [f"host-{n}.test" for n in range(2000)]


def test_repeats_are_counted_exactly():
    run = Recording()
    for number in range(3000):
        run.refused(count=2)
        if number == 1000:
            run.log.tick()
    run.seal()
    assert len(run.records("request")) == repeats.WRITTEN_SINGLY + 2
    assert total(run.records("request")) == 6000


def test_a_flood_of_different_names_is_bounded_on_disk_and_in_memory_and_hides_no_leak(monkeypatch):
    monkeypatch.setattr(repeats, "BURST_BYTES", 50_000)
    run = Recording()
    tracemalloc.start()
    for number in range(12_000):
        run.asked(f"{number}.{'x' * 200}.test")
        if number % 4000 == 3999:
            run.asked("leak.test", [found()])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    run.refused("after-the-flood.test")
    assert run.records("request")[0]["host"] == "after-the-flood.test"
    assert run.seal().log.stat().st_size < 70_000
    assert peak < 1_500_000
    assert total(run.records("dns")) == 12_003
    assert [r["host"] for r in run.records("dns") if r["findings"]] == ["leak.test"] * 3
    assert verdict(run).ok


def test_a_flood_on_one_host_leaves_other_hosts_named(monkeypatch):
    monkeypatch.setattr(repeats, "BURST_BYTES", 5000)
    run = Recording()
    for number in range(500):
        run.refused("noisy.test", f"/{number}")
    run.refused("quiet.test")
    run.seal()
    assert total(r for r in run.records("request") if r["host"] == "noisy.test") == 500
    assert total(r for r in run.records("request") if r["host"] == "quiet.test") == 1


def test_the_same_leak_is_recorded_every_time():
    run = Recording()
    for _ in range(50):
        run.refused(findings=[found()])
    assert len(run.records("request")) == 50


def test_at_the_size_limit_nothing_more_is_written_but_the_counts_and_the_end():
    run = Recording(limit=40_000)
    for _ in range(20):
        run.refused()
    with pytest.raises(LogUnwritable, match="size limit"):
        [run.allowed(path="/" + "x" * 2000) for _ in range(100)]
    with pytest.raises(LogUnwritable):
        run.log.write("dns")
    assert run.seal().log.stat().st_size <= 40_000
    assert total(r for r in run.records("request") if r["decision"] == "deny") == 20
    assert verdict(run).ok


def test_a_full_disk_leaves_no_half_line_and_a_log_cut_short_even_if_room_comes_back(
    monkeypatch,
):
    run = Recording()
    run.allowed()
    run.log.tick()
    write, calls = os.write, []

    def filling(fd, data):
        calls.append(data)
        if len(calls) > 1:
            raise OSError(28, "No space left on device")
        return write(fd, data[:50])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", filling)
        with pytest.raises(LogUnwritable, match="No space left"):
            run.allowed()
    for later in (run.allowed, run.log.tick, run.seal):
        with pytest.raises(LogUnwritable):
            later()
    assert run.folder.log.read_bytes().endswith(b"}\n")
    assert (verdict(run).status, verdict(run).signed_up_to) == ("cut-short", 4)


def test_a_deleted_log_stops_the_run():
    run = Recording()
    run.folder.log.unlink()
    for step in (run.log.tick, run.allowed):
        with pytest.raises(LogUnwritable, match="deleted"):
            step()


def test_another_runs_log_is_never_written_to():
    run = Recording()
    before = run.seal().log.read_bytes()
    with pytest.raises(LogUnwritable, match="another run"):
        create_log(run.folder.log)
    assert run.folder.log.read_bytes() == before


def test_writers_on_several_threads_keep_the_chain_whole():
    run = Recording()
    threads = [
        threading.Thread(target=lambda: [run.allowed() for _ in range(200)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    run.seal()
    assert len(run.records("response")) == 800
    assert verdict(run).ok
