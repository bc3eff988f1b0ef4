"""Tells a value such as `postgres`, which ordinary data holds, from one that only a leak holds."""

import re

_ENOUGH_BITS = 36
_ALWAYS_STRONG = 20
_LETTERS = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
# Rough guesses at what one character tells. They only have to sort words from random text.
_IN_A_WORD, _DIGIT, _SEPARATOR, _OTHER = 2, 3.3, 2, 5.5


def is_weak(value: bytes) -> bool:
    """Whether it is short, a word or two, or a small number."""
    if len(value) >= _ALWAYS_STRONG:
        return False
    in_words = sum(len(run) for run in _LETTERS.findall(value) if _reads_as_words(run.lower()))
    digits, separators = _count(value, b"0123456789"), _count(value, b" -_.")
    others = len(value) - in_words - digits - separators
    bits = in_words * _IN_A_WORD + digits * _DIGIT + separators * _SEPARATOR + others * _OTHER
    return bits < _ENOUGH_BITS


def _reads_as_words(letters: bytes) -> bool:
    hexadecimal = not letters.strip(b"abcdef")
    return not hexadecimal and _count(letters, b"aeiouy") * 5 >= len(letters)


def _count(text: bytes, characters: bytes) -> int:
    return len(text) - len(text.translate(None, characters))
