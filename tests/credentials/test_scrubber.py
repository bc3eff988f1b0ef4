import base64
import html
import json
from random import Random
from urllib.parse import quote, quote_plus, unquote, unquote_to_bytes

import pytest

from egress.credentials import scrubber as module
from egress.credentials.dummies import make_dummy
from egress.credentials.secret import Secret
from egress.credentials.vault import Vault
from tests.credentials.samples import SAMPLES, VALUES, chars

TOKEN = VALUES["github"]


def scrubbing_of(value):
    dummy = make_dummy(Secret(value))
    vault = Vault((), {"KEY": Secret(value)}, {"KEY": dummy})
    return vault.scrubbing("api.test", added="KEY"), dummy.encode()


def streamed(scrubber, data, size=1):
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    return b"".join(map(scrubber.feed, chunks)) + scrubber.finish()


@pytest.mark.parametrize("name", VALUES)
def test_plain_hex_and_base64_come_back_as_exactly_the_dummy(name):
    scrubbing, dummy = scrubbing_of(VALUES[name])
    assert scrubbing.keeps_length
    for encode in (bytes, base64.b16encode, base64.b64encode, base64.urlsafe_b64encode):
        for before in (b"", b"u:", b"me:", b"user:"):
            for after in (b"", b"!", b"\n\xff"):
                sent, expected = (encode(before + v + after) for v in (VALUES[name], dummy))
                assert scrubbing.scrub(sent) == expected
                assert streamed(scrubbing.scrubber(), sent) == expected


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (lambda v: quote(v, safe=""), unquote_to_bytes),
        (quote, unquote_to_bytes),
        (quote_plus, lambda t: unquote_to_bytes(t.replace("+", " "))),
        (lambda v: "".join(f"%{byte:02x}" for byte in v), unquote_to_bytes),
        (lambda v: json.dumps(v.decode()), lambda t: json.loads(t).encode()),
        (lambda v: json.dumps(v.decode()).replace("/", "\\/"), lambda t: json.loads(t).encode()),
        (lambda v: html.escape(v.decode()), lambda t: html.unescape(t).encode()),
    ],
)
def test_an_escaped_secret_decodes_to_the_dummy_at_the_same_length(name, encode, decode):
    scrubbing, dummy = scrubbing_of(VALUES[name])
    sent = encode(VALUES[name]).encode()
    clean = streamed(scrubbing.scrubber(), sent)
    assert len(clean) == len(sent)
    assert decode(clean.decode()).rstrip(b"*") == dummy


@pytest.mark.parametrize("name", ["punctuated", "accented", "aws secret"])
@pytest.mark.parametrize(
    "sent", [lambda v: quote(v, safe=""), lambda v: json.dumps(v.decode(), ensure_ascii=False)]
)
def test_an_echo_of_a_swapped_parameter_or_field_is_escaped_twice_and_still_scrubbed(name, sent):
    scrubbing, dummy = scrubbing_of(VALUES[name])
    for encode, decode in (
        (json.dumps, json.loads),
        (quote, unquote),
        (
            lambda text: base64.b64encode(text.encode()).decode(),
            lambda text: base64.b64decode(text).decode(),
        ),
    ):
        clean = scrubbing.scrub(encode(sent(VALUES[name])).encode())
        assert sent(dummy).strip('"') in decode(clean.decode())


def test_an_escaped_echo_of_basic_is_scrubbed():
    scrubbing, _ = scrubbing_of(b"who??? me>>> never")
    login = base64.b64encode(b"me:who??? me>>> never").decode()
    for echoed in (quote(login, safe=""), login.replace("/", "\\/")):
        assert echoed != login
        assert echoed[-8:].encode() not in scrubbing.scrub(echoed.encode())


def test_a_token_without_its_prefix_and_a_logins_password_are_scrubbed_alone():
    scrubbing, dummy = scrubbing_of(TOKEN)
    assert scrubbing.scrub(TOKEN[4:]) == dummy[4:]
    scrubbing, dummy = scrubbing_of(VALUES["login"])
    assert scrubbing.scrub(b"deploy " + VALUES["login"][7:]) == b"deploy " + dummy[7:]


def test_where_the_chunks_are_cut_makes_no_difference():
    random = Random(5)
    secrets = {name: Secret(value) for name, value in VALUES.items()}
    scrubbing = Vault((), secrets, {}).scrubbing("api.test", added="eight")
    for _ in range(150):
        parts = [*random.sample(list(VALUES.values()), 3), b"a" * random.randrange(5000), b"\n\n"]
        random.shuffle(parts)
        data = random.choice([bytes, base64.b64encode])(b"".join(parts))
        clean = scrubbing.scrub(data)
        assert len(clean) == len(data)
        assert not any(part.encode() in clean for _, part in SAMPLES.values())
        assert streamed(scrubbing.scrubber(), data, random.randint(7, 900)) == clean


@pytest.mark.parametrize("name", VALUES)
def test_a_secret_is_found_at_any_offset_in_binary_data(name):
    scrubbing, dummy = scrubbing_of(VALUES[name])
    for offset in range(20):
        assert (
            scrubbing.scrub(bytes(offset) + VALUES[name] + b"\0") == bytes(offset) + dummy + b"\0"
        )


def test_secrets_in_a_row_in_base64_are_all_replaced():
    scrubbing, dummy = scrubbing_of(VALUES["hex"])
    sent = base64.b64encode(VALUES["hex"] * 4)
    assert (
        scrubbing.scrub(sent) == streamed(scrubbing.scrubber(), sent) == base64.b64encode(dummy * 4)
    )


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    scrubbing, _ = scrubbing_of(TOKEN)
    for known in range(1, len(TOKEN) - 1):
        right, wrong = TOKEN[: known + 1], TOKEN[:known] + b"-"
        assert scrubbing.scrubber().feed(b"said " + right) == b"said "
        assert scrubbing.scrubber().feed(b"said " + wrong) == b"said "


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
def test_a_server_sent_event_is_never_held_back(name, end):
    event = b"data: " + VALUES[name][:6] + end
    assert scrubbing_of(VALUES[name])[0].scrubber().feed(event) == event


def test_an_endless_word_is_held_in_bounded_memory():
    scrubber = scrubbing_of(TOKEN)[0].scrubber()
    assert sum(len(scrubber.feed(b"a" * 1000)) for _ in range(100)) > 99_000


def test_a_whole_grpc_message_is_released_though_it_ends_in_a_word():
    scrubbing, dummy = scrubbing_of(TOKEN)
    scrubber = scrubbing.scrubber(b"application/grpc+proto")

    def framed(message):
        return b"\0" + len(message).to_bytes(4) + message

    assert scrubber.feed(framed(b"") + framed(b"hello") + framed(TOKEN)[:15]).endswith(
        b"hello" + framed(TOKEN)[:5]
    )
    assert scrubber.feed(TOKEN[10:]) == dummy
    assert b"".join(scrubber.feed(bytes([byte])) for byte in framed(TOKEN)) == framed(dummy)


def test_superseded_secrets_and_ones_newer_than_the_stream_are_scrubbed():
    dummy = make_dummy(Secret(TOKEN)).encode()
    vault = Vault((), {"KEY": Secret(TOKEN)}, {"KEY": dummy.decode()})
    scrubbing = vault.scrubbing("api.test")
    open_stream = scrubbing.scrubber()
    newer = f"ghp_{chars(50)}".encode()
    vault.refresh("KEY", Secret(newer))
    assert scrubbing.scrub(TOKEN + b" " + newer) == dummy + b" " + dummy
    assert not scrubbing.keeps_length
    assert streamed(open_stream, newer) == dummy.ljust(len(newer), b"*")


def test_a_short_secret_is_scrubbed_in_basic_too():
    scrubbing, dummy = scrubbing_of(b"abc12")
    assert scrubbing.scrub(b"<abc12>") == b"<%s>" % dummy
    assert (
        base64.b64decode(scrubbing.scrub(base64.b64encode(b"me:abc12"))).strip() == b"me:" + dummy
    )


def test_with_no_secrets_there_is_nothing_to_do():
    scrubbing = Vault((), {}, {}).scrubbing("api.test")
    assert (bool(scrubbing), scrubbing.scrub(b"text"), scrubbing.keeps_length) == (
        False,
        b"text",
        True,
    )


@pytest.mark.parametrize("name", ["github", "anthropic", "jwt", "eight", "punctuated"])
@pytest.mark.parametrize(("width", "end"), [(60, b"\\n"), (64, b"\n"), (76, b"\r\n")])
def test_base64_that_is_wrapped_over_lines_is_scrubbed_wherever_they_break(name, width, end):
    scrubbing, dummy = scrubbing_of(VALUES[name])

    def wrapped(value, before):
        text = base64.b64encode(b"." * before + value + b"!")
        return end.join(text[at : at + width] for at in range(0, len(text), width))

    for before in [*range(0, 60, 5), *range(1000, 1060, 7)]:
        sent, expected = wrapped(VALUES[name], before), wrapped(dummy, before)
        assert scrubbing.scrub(sent) == expected
        for size in (1, width + len(end), 5000):
            assert streamed(scrubbing.scrubber(), sent, size) == expected


def test_an_event_of_base64_is_not_taken_for_a_wrapped_line():
    event = b"data: " + b"QUJD" * 19 + b"\n\n"
    assert scrubbing_of(TOKEN)[0].scrubber().feed(event) == event


def test_a_token_in_another_case_is_scrubbed():
    scrubbing, dummy = scrubbing_of(TOKEN)
    assert scrubbing.scrub(TOKEN.lower() + TOKEN.upper()) == dummy.lower() + dummy.upper()


def test_the_matcher_gets_too_many_patterns_to_skip_ahead_to_a_secrets_first_bytes(monkeypatch):
    """With 128 or fewer, or few first bytes, a right guess at those makes it five times slower."""
    given, build = [], module.BytesAhoCorasick

    def watched(patterns, *options):
        given.extend(patterns)
        return build(patterns, *options)

    monkeypatch.setattr(module, "BytesAhoCorasick", watched)
    assert scrubbing_of(b"abcd")[0].scrub(b"text") == b"text"
    assert len(set(given)) > 128
    assert len({pattern[0] for pattern in given}) > 3
