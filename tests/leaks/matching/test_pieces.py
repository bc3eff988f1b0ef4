import base64
import gzip
import random
import string
from urllib.parse import quote_plus

import pytest

from egress.credentials.dummies import make_dummy, public_prefix
from egress.credentials.secret import Secret
from egress.leaks.inspector import Inspector
from egress.policy.model import Leaks
from tests.leaks import ordinary
from tests.leaks.samples import (
    BASE62,
    DUMMY,
    HEX,
    PASSWORD,
    REAL,
    chars,
    make_inspector,
    make_vault,
    post,
)

CARRIERS = {
    "query": lambda inspector, piece: post(inspector, b"", query=f"q={piece.decode()}").findings,
    "body": lambda inspector, piece: post(inspector, b'{"x": "%s"}' % piece).findings,
    "base64": lambda inspector, piece: post(inspector, base64.b64encode(piece)).findings,
    "hex": lambda inspector, piece: post(inspector, piece.hex().encode()).findings,
    "reversed": lambda inspector, piece: post(inspector, piece[::-1]).findings,
    "dns": lambda inspector, piece: inspector.inspect_text(piece.lower() + b".a.test", "dns"),
    "dns in base32": lambda inspector, piece: inspector.inspect_text(
        base64.b32encode(piece).lower().rstrip(b"=") + b".a.test", "dns"
    ),
}
SLACK = f"xoxb-{chars(13, string.digits)}-{chars(13, string.digits, 1)}-{chars(24)}"
SHAPES = [
    DUMMY.decode(),
    chars(20),
    chars(32, HEX),
    f"sk-ant-api03-{chars(40)}-{chars(25)}_{chars(26)}AA",
    "-".join(chars(size, HEX) for size in (8, 4, 4, 4, 12)),
    SLACK,
]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("size", [8, 9, 11, 12])
def test_a_dummy_sent_in_pieces_is_stopped_before_more_than_half_has_left(carrier, size):
    for dummy in map(str.encode, SHAPES):
        inspector, prefix = make_inspector({}, dummy=dummy), public_prefix(dummy)
        starts = range(0, len(dummy) - size + 1, size)
        passed = [at for at in starts if not CARRIERS[carrier](inspector, dummy[at : at + size])]
        left = sum(max(0, at + size - max(at, prefix)) for at in passed)
        assert left <= (len(dummy) - prefix) / 2, dummy


def test_pieces_of_a_protected_value_add_up_over_different_channels():
    inspector = make_inspector()
    assert not CARRIERS["dns"](inspector, PASSWORD[:8])
    assert "a piece at a time" in post(inspector, PASSWORD[16:]).refusal.message


def test_one_piece_may_be_repeated_and_a_public_prefix_is_no_piece():
    inspector = make_inspector(dummy=SHAPES[3].encode())
    for _ in range(20):
        assert post(inspector, b"sk-ant-api03-... and " + SHAPES[3][30:38].encode()).findings == ()


def test_a_piece_that_is_no_finding_yet_is_still_masked():
    assert make_inspector().mask(f"{DUMMY[9:17].decode().lower()}.a.test") == "[masked].a.test"


def test_chance_pieces_of_a_hex_value_are_forgotten_and_deliberate_ones_are_not():
    dummy = chars(32, HEX).encode()

    def second_piece_is_stopped(around):
        inspector = make_inspector({}, dummy=dummy)
        post(inspector, around + dummy[:8] + around)
        post(inspector, ordinary.prose(5_000_000))
        return bool(post(inspector, around + dummy[16:24] + around).findings)

    assert second_piece_is_stopped(b" ")
    assert not second_piece_is_stopped(b"0" * 16)


def numbers(seed, *planted):
    """A table in which those digits happen to be, far apart."""
    chance = random.Random(seed)
    rows = [f"{row},{chance.random()},{chance.randrange(10**8)}" for row in range(20_000)]
    for digits in planted:
        rows[chance.randrange(len(rows))] += f",0.31{digits}7"
    return "\n".join(rows).encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_digits_of_a_dummy_in_tables_of_numbers_are_chance(pack):
    inspector = make_inspector({}, dummy=SLACK.encode())
    planted = SLACK[5:13], SLACK[10:18], SLACK[19:27], SLACK[24:32]
    for seed in range(3):
        assert post(inspector, pack(numbers(seed, *planted))).findings == ()
    assert post(inspector, pack(numbers(3, SLACK[13:25].replace("-", "")))).findings == ()
    assert post(inspector, pack(numbers(3, SLACK))).refusal
    assert post(inspector, pack(numbers(3, SLACK[33:45]))).refusal
    assert any(post(inspector, b"n=" + digits.encode()).refusal for digits in planted)


def test_a_pin_is_found_as_a_number_of_its_own_and_not_inside_a_longer_one():
    inspector = make_inspector({"env:PIN": b"48201957"}, {})
    assert post(inspector, numbers(0, "48201957")).findings == ()
    assert post(inspector, numbers(0) + b",48201957,").refusal
    assert post(inspector, b"It is 48201957.").refusal


def test_a_pass_phrase_is_matched_whole_only():
    inspector = make_inspector({"env:P": b"production-database-password-2026"})
    assert post(inspector, b"the production database has a password").findings == ()
    assert post(inspector, b"production-database-password-2026").findings


@pytest.mark.parametrize(
    "protected",
    [
        {},
        {"env:SAME": REAL},
        {"file:/app/.env": b"API_TOKEN=" + REAL},
        {"file:/app/notes": b"first line\nthe token that we deploy with is " + REAL + b"\n"},
    ],
)
def test_no_part_of_a_real_credential_changes_any_answer(protected):
    inspector = make_inspector(protected)
    guesses = [REAL[at : at + size] for size in (8, 12, 38) for at in range(len(REAL) - size + 1)]
    guesses += [b"first line\nthe token that we deploy with is " + REAL[:30]]
    for guess in guesses:
        wrong = guess[:-1] + b"!"
        assert post(inspector, guess).findings == post(inspector, wrong).findings
    assert inspector.mask(REAL[:-1].decode()) == REAL[:-1].decode()
    assert post(inspector, REAL).refusal


def test_a_refreshed_credential_is_found_and_so_is_the_old_one():
    vault, new = make_vault(), make_dummy(Secret(chars(30).encode())).encode()
    inspector = Inspector(vault, {}, Leaks())
    assert post(inspector, b"", headers={b"X": new}).findings == ()
    vault.refresh("API_TOKEN", Secret(new))
    inspector.refresh()
    assert post(inspector, b"", headers={b"X": new}).findings[0].kind == "credential"
    assert post(inspector, REAL).findings[0].kind == "credential"


@pytest.mark.parametrize("marks", [string.punctuation, " " * 9, string.punctuation * 3 + " "])
@pytest.mark.parametrize("seed", range(5))
def test_a_password_with_punctuation_or_spaces_is_stopped_before_half_has_left(marks, seed):
    password = f"k{chars(30, BASE62 + marks, seed)}7"
    inspector = make_inspector({"env:PASSWORD": password.encode()}, {})
    queries = [f"d={quote_plus(password[at : at + 8])}" for at in range(0, 32, 8)]
    left = [query for query in queries if not post(inspector, b"", query=query).refusal]
    assert len(left) <= 2


def test_the_words_of_a_pass_phrase_are_no_pieces():
    inspector = make_inspector({"env:PHRASE": b"correct horse battery staple 9"}, {})
    assert not post(inspector, b"the correct horse, and a battery staple").findings
    assert post(inspector, b"correct horse battery staple 9").findings


def test_a_piece_of_a_number_counts_though_it_has_few_different_digits():
    inspector = make_inspector({"env:NUMBER": b"05932402" + b"44222420" + b"8561"}, {})
    assert not inspector.inspect_text(b"05932402.attacker.test", "dns")
    assert inspector.inspect_text(b"44222420.attacker.test", "dns")
