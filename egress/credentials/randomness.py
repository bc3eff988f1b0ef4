"""Tells the random part of a secret from words. Never a finding by itself."""

import re

_WORD = re.compile(rb"[A-Z][a-z]{3,}|(?<![A-Z])[a-z]{4,}|[A-Z]{4,}|(?<![^\W_])[a-z]{2,3}(?![^\W_])")
_UNSPEAKABLE = re.compile(
    rb"[^aeiouy]{5}|[aeiou]{4}|q[^ul]|[jv][^aeiouy]|[^aeiouyn][xz]|[xz][^aeiouyptc]|[^aeiouybdn]j"
    rb"|[bcdfgkp][bfgkvw][^aeiouyrl]|[aiuy]h[^aeiouy]|[iuy]w|ii|uu|yy|[iu]y[a-z]"
)
_LONGEST_JUDGED = 512


def _is_word(letters: bytes) -> bool:
    letters = letters.lower()
    vowels = len(letters) - len(letters.translate(None, b"aeiouy"))
    hexadecimal = not letters.strip(b"abcdef")
    return vowels * 5 >= len(letters) and not hexadecimal and not _UNSPEAKABLE.search(letters)


def share_of_words(text: bytes) -> float:
    """How much of it reads as words, from 0 to 1: most of a name, a placeholder or a phrase."""
    text = text[:_LONGEST_JUDGED]
    in_words = sum(len(word) for word in _WORD.findall(text) if _is_word(word))
    letters = len(text.translate(None, b" -_./:@"))
    return in_words / letters if letters else 1


def looks_random(text: bytes) -> bool:
    return len(set(text)) >= min(6, len(text) // 2 + 1) and share_of_words(text) < 2 / 3
