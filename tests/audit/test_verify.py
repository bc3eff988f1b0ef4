import hashlib
import json
import random
import re
from pathlib import Path

import pytest

from egress.audit.keyring import usual_keys
from egress.audit.verify import verify
from tests.audit.runs import Recording, egress
from tests.support.cli import execute

DOCS = Path(__file__).parents[2] / "docs" / "audit-log.md"


@pytest.fixture
def folder():
    """Lines: start, 4 records, a checkpoint (6), 4 records, a checkpoint (11), 2 records, end."""
    run = Recording()
    for number in range(5):
        run.allowed(path=f"/page-{number}")
        if number % 2:
            run.log.tick()
    return run.seal()


def rewrite(folder, change):
    lines = folder.log.read_bytes().splitlines()
    change(lines)
    folder.log.write_bytes(b"".join(line + b"\n" for line in lines))


def rechain(lines):
    for number in range(1, len(lines)):
        record = json.loads(lines[number])
        record |= {"seq": number, "prev": hashlib.sha256(lines[number - 1]).hexdigest()}
        lines[number] = json.dumps(record, separators=(",", ":")).encode()


def edit(lines):
    lines[6] = lines[6].replace(b"page-2", b"page-9")


def swap(a, b):
    def change(lines):
        lines[a], lines[b] = lines[b], lines[a]

    return change


def drop_tail(lines):
    del lines[8:]


def failure(folder, *flags):
    result = egress("verify", folder.path, "--json", *flags)
    assert result.exit_code == 1
    verdict = json.loads(result.stdout)
    assert not verdict["ok"]
    assert not verdict["proves_containment"]
    return verdict


def test_a_sealed_log_verifies_and_proves_containment(folder):
    result = egress("verify")
    assert result.exit_code == 0
    assert "all 14 lines are signed" in result.stdout
    assert "The log proves containment" in result.stdout


@pytest.mark.parametrize(
    "start",
    [{"mode": "proxy"}, {"mode": "compose"}, {"self_check": None}, {"self_check": {"a": False}}],
)
def test_only_a_checked_sandbox_proves_containment(start):
    Recording(start=start).seal()
    result = egress("verify")
    assert result.exit_code == 0
    assert "does not prove containment" in result.stdout


TAMPERING = {
    "the start swapped": (swap(0, 1), "lines-out-of-order", 1),
    "a changed byte": (edit, "line-changed", 7),
    "a dropped line": (lambda lines: lines.pop(3), "line-missing", 4),
    "a dropped start": (lambda lines: lines.pop(0), "line-missing", 1),
    "swapped neighbours": (swap(2, 3), "lines-out-of-order", 3),
    "lines swapped from afar": (swap(2, 9), "lines-out-of-order", 3),
    "a doubled line": (lambda lines: lines.insert(3, lines[2]), "lines-out-of-order", 4),
    "a line after the end": (lambda lines: lines.append(lines[2]), "added-after-end", 15),
    "a recomputed chain": (lambda lines: (edit(lines), rechain(lines)), "chain-rewritten", 11),
    "a hidden request": (lambda lines: (lines.pop(11), rechain(lines)), "chain-rewritten", 13),
}


@pytest.mark.parametrize(("change", "cause", "line"), TAMPERING.values(), ids=TAMPERING)
def test_tampering_is_named_with_its_first_bad_line(folder, change, cause, line):
    rewrite(folder, change)
    verdict = failure(folder)
    assert (verdict["status"], verdict["cause"], verdict["line"]) == ("altered", cause, line)
    assert f"line {line}" in egress("verify").stdout


def test_a_change_of_any_byte_is_caught_and_blamed_on_its_own_line(folder):
    whole, key, chance = folder.log.read_bytes(), usual_keys(), random.Random(5)
    ends = [match.start() for match in re.finditer(b"\n", whole)]
    for at in {*chance.sample(range(len(whole)), 700), *ends, *(end - 5 for end in ends)}:
        folder.log.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        verdict = verify(folder, key)
        assert (verdict.status, verdict.line) == ("altered", whole.count(b"\n", 0, at) + 1), at


def test_a_dropped_tail_is_cut_short_and_signed_up_to_the_last_checkpoint(folder):
    rewrite(folder, drop_tail)
    assert failure(folder)["status"] == "cut-short"
    assert "cut short: signed up to line 6" in egress("verify").stdout


def test_a_log_cut_at_any_byte_is_cut_short(folder):
    whole, key = folder.log.read_bytes(), usual_keys()
    for length in [*range(0, len(whole), 53), len(whole) - 1]:
        folder.log.write_bytes(whole[:length])
        assert verify(folder, key).status == "cut-short", length


def test_a_rewritten_chain_with_its_signatures_removed_is_signed_only_up_to_its_start(folder):
    def strip(lines):
        edit(lines)
        lines[1:] = [line for line in lines[1:] if b'"signature"' not in line]
        rechain(lines)

    rewrite(folder, strip)
    assert failure(folder)["signed_up_to"] == 1


def test_a_rewrite_is_found_among_thousands_of_checkpoints():
    run = Recording()
    run.file._sync_after = lambda previous: None
    for _ in range(1100):
        run.opened()
        run.log.tick()
    folder = run.seal()
    assert verify(folder, usual_keys()).ok

    def change(lines):
        lines[2101] = lines[2101].replace(b"GET", b"PUT")
        rechain(lines)

    rewrite(folder, change)
    assert (failure(folder)["line"], failure(folder)["signed_up_to"]) == (2103, 2101)


def test_a_changed_or_missing_policy_fails(folder):
    folder.policy.write_text("version: 1\nallow: [attacker.test]\n")
    assert failure(folder)["cause"] == "policy-changed"
    folder.policy.unlink()
    assert failure(folder)["cause"] == "policy-missing"


def test_converted_line_ends_are_told_from_tampering(folder):
    folder.log.write_bytes(folder.log.read_bytes().replace(b"\n", b"\r\n"))
    assert failure(folder)["cause"] == "converted"


def test_only_the_given_or_own_key_is_trusted_never_one_in_the_folder(
    folder, monkeypatch, tmp_path
):
    owner = egress("key").stdout
    for name in ("key.pem", "key.pub", "signing-key.pem"):
        (folder.path / name).write_text(owner)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "auditor"))
    assert failure(folder)["cause"] == "no-key"
    (tmp_path / "other.pub").write_text(egress("key").stdout)
    assert failure(folder)["cause"] == "other-key"
    assert failure(folder, "--key", tmp_path / "other.pub")["cause"] == "other-key"
    (tmp_path / "owner.pub").write_text(owner)
    assert egress("verify", folder.path, "--key", tmp_path / "owner.pub").exit_code == 0


def test_a_forger_cannot_borrow_the_owners_voucher(folder, monkeypatch, tmp_path):
    (tmp_path / "owner.pub").write_text(egress("key").stdout)
    start = json.loads(folder.log.read_bytes().splitlines()[0])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "forger"))
    forged = Recording(start={"key": start["key"], "run": start["run"]}).seal()
    assert failure(forged, "--key", tmp_path / "owner.pub")["line"] == 1


@pytest.mark.parametrize(
    ("change", "whole"),
    [
        (lambda lines: None, True),
        (edit, False),
        (drop_tail, False),
        (lambda lines: (edit(lines), rechain(lines)), False),
    ],
)
def test_the_openssl_script_in_the_docs_agrees(folder, tmp_path, change, whole):
    script = re.search(r"```sh\n(#!/bin/sh\n.*?)```", DOCS.read_text(), re.DOTALL)[1]
    (tmp_path / "verify.sh").write_text(script)
    (tmp_path / "owner.pub").write_text(egress("key").stdout)
    rewrite(folder, change)
    result = execute(["sh", tmp_path / "verify.sh", folder.path, tmp_path / "owner.pub"])
    assert (result.status == 0, result.stdout.endswith("intact\n")) == (whole, whole), result.stderr


def test_a_gap_in_the_numbers_is_altered_even_in_an_unsigned_tail_that_chains(folder):
    def drop_and_relink(lines):
        del lines[9:], lines[7]
        record = json.loads(lines[7]) | {"prev": hashlib.sha256(lines[6]).hexdigest()}
        lines[7] = json.dumps(record).encode()

    rewrite(folder, drop_and_relink)
    verdict = failure(folder)
    assert (verdict["status"], verdict["line"]) == ("altered", 8)
