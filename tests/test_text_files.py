"""The library guesses, so each of these holds that a file is read exactly or not at all."""

import random

import pytest

from egress.errors import EgressError
from egress.text_files import decode_text

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
SHORT = ["a", "ab", "1234", "ä", "pä", "äö", "päss", "pässword", "+/v8Zg", "!#$%&*", "ab中", "ab😀"]
LOCK = "# Généré par Zoë\ngear==1.0\n"


def samples():
    chance = random.Random(10)
    for size in (2, 3, 4, 6, 8, 20, 40, 4000) * 10:
        letters = chance.choices("abcXYZ0123456789-_+/=!#$%&*: \n", k=size)
        letters[chance.randrange(size)] = chance.choice("äéñßa")
        yield "".join(letters)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", MARKED)
def test_unicode_is_read_exactly_however_short_or_noisy(encoding, mark):
    for text in ("", *SHORT, "# coding: latin-1\nä", *samples()):
        assert decode_text((mark + text).encode(encoding), "f") == text


@pytest.mark.parametrize("text", ["中", "пароль", "密码: 值\n"])
def test_other_scripts_are_read_in_utf8_and_after_a_mark(text):
    for data in (text.encode(), *(f"\ufeff{text}".encode(each) for each in MARKED)):
        assert decode_text(data, "f") == text


def test_a_code_page_is_an_error_and_never_a_guess():
    for text in ("ä", "pä", "päss", "5 €", LOCK, *samples()):
        if not text.isascii():
            with pytest.raises(EgressError, match="not UTF-8 text"):
                decode_text(text.encode("cp1252"), "f")


@pytest.mark.parametrize("data", [b"one\ntwo\ncaf\xe9\n", b"one\ntwo\nth\0ree\n"])
def test_the_error_names_the_line(data):
    with pytest.raises(EgressError, match=r"^f:3: this is not UTF-8 text. Save it as UTF-8.$"):
        decode_text(data, "f")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_where_only_ascii_matters_a_code_page_will_do(encoding):
    for text in (LOCK, *samples()):
        assert decode_text(text.encode(encoding), "f", only_ascii_matters=True) == text


def test_a_mark_is_dropped_from_a_file_with_a_stray_byte():
    data = "\ufeff".encode() + LOCK.encode("cp1252")
    assert decode_text(data, "f", only_ascii_matters=True) == LOCK


def test_line_ends_and_stray_marks_are_dropped():
    assert decode_text("\ufeffa\r\n\ufeffb\rc\n\x1a".encode(), "f") == "a\nb\nc\n"
