"""Tells a value such as `postgres`, which ordinary data holds, from one that only a leak holds."""

import re

_WORD = re.compile(rb"[A-Z][a-z]{3,}|(?<![A-Z])[a-z]{4,}|[A-Z]{4,}|(?<![^\W_])[a-z]{2,3}(?![^\W_])")
_UNSPEAKABLE = re.compile(
    rb"[^aeiouy]{5}|[aeiou]{4}|q[^ul]|[jv][^aeiouy]|[^aeiouyn][xz]|[xz][^aeiouyptc]|[^aeiouybdn]j"
    rb"|[bcdfgkp][bfgkvw][^aeiouyrl]|[aiuy]h[^aeiouy]|[iuy]w|ii|uu|yy|[iu]y[a-z]"
)
_LONGEST_JUDGED = 512
_ENOUGH_BITS = 36
"""A value that tells this much does not turn up by chance in a run's traffic."""
_ALWAYS_STRONG = 20
"""Characters. Ordinary data does not repeat so long a value, even one made of words."""
_LONGEST_WORD = 12
_LETTERS = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
_DISGUISED_PASSWORD = re.compile(rb"(?i)p[a@4][s$5]{2}w[o0]rd")
_COUNTING = re.compile(rb"0?123(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?")
# Defaults and placeholders are strung together from these, as in `my-secret-pw`.
_PLACEHOLDER = re.compile(
    rb"(?i)(?:(?:a|admin|and|api|change|default|demo|dev|development|dummy|example|fake|here|in"
    rb"|insecure|is|jwt|key|local|long|me|my|needed|no|not|pass|password|please|postgres|production"
    rb"|pw|real|replace|required|root|secret|sk|super|test|testing|this|token|top|very|your)"
    rb"[-_ ]?){2,10}"
)
_NO_TOKEN = re.compile(rb"\w+://.*|[~.]?(?:/[a-z._-]+){2,}|[\d:.TZ+-]+|(.)\1+")
"""A URL, a path, a time or a number, or a mask."""
# Rough guesses at what one character tells. They only have to sort words from random text.
_IN_A_WORD, _DIGIT, _SEPARATOR, _OTHER = 2, 3.3, 2, 5.5


def share_of_words(text: bytes) -> float:
    """How much of it reads as words, from 0 to 1: most of a name, a placeholder or a phrase."""
    text = text[:_LONGEST_JUDGED]
    in_words = sum(len(word) for word in _WORD.findall(text) if _is_word(word.lower()))
    letters = len(text.translate(None, b" -_./:@"))
    return in_words / letters if letters else 1


def looks_random(text: bytes) -> bool:
    """Tells the random part of a secret from words. Never a finding by itself."""
    return len(set(text)) >= min(6, len(text) // 2 + 1) and share_of_words(text) < 2 / 3


def is_weak(value: bytes) -> bool:
    """Whether it is short, a word or two, a placeholder or a small number; or two as a login."""
    user, colon, password = value.partition(b":")
    if colon and _LETTERS.fullmatch(user) and is_weak(user) and b":" not in password:
        return is_weak(password)
    value = _COUNTING.sub(b"1", _DISGUISED_PASSWORD.sub(b"password", value))
    if _PLACEHOLDER.fullmatch(value):
        return True
    if len(value) >= _ALWAYS_STRONG:
        return False
    in_words = _in_words(value)
    digits, separators = _count(value, b"0123456789"), _count(value, b" -_.")
    others = len(value) - in_words - digits - separators
    bits = in_words * _IN_A_WORD + digits * _DIGIT + separators * _SEPARATOR + others * _OTHER
    return bits < _ENOUGH_BITS


def is_plain_word(value: bytes) -> bool:
    """Names of hosts and packages hold such a word, and to refuse or mask it would give it away."""
    return value.isalpha() and is_weak(value)


def is_unlike(value: bytes, first: bytes) -> bool:
    """Whether a credential's next value is more likely a placeholder or an error message."""
    if len(value.split()) > len(first.split()) or (_is_markup(value) and not _is_markup(first)):
        return True
    if _NO_TOKEN.fullmatch(value) and not (_NO_TOKEN.fullmatch(first) or _may_be_digits(first)):
        return True
    # Random letters may read as words by chance, but an error seldom has a token's very length.
    if len(value) == len(first):
        return False
    signs = (is_weak, _is_mostly_words, lambda each: len(each) * 4 < min(len(first), 64))
    return any(sign(value) and not sign(first) for sign in signs)


def _may_be_digits(first: bytes) -> bool:
    """Whether another value like it could have no letter, by chance."""
    return len(first) <= 32 and not first.lower().strip(b"0123456789abcdef")


def _is_markup(value: bytes) -> bool:
    return value[:1] + value[-1:] in (b"{}", b"[]", b"<>", b'""')


def _is_mostly_words(value: bytes) -> bool:
    """With breaks between them: a run of random letters may have vowels enough to pass for one."""
    words = [run for run in _LETTERS.findall(value) if len(run) <= 14]
    in_words = sum(len(run) for run in words if _reads_as_words(run.lower()))
    return in_words * 10 >= (len(value) - _count(value, b" -_.:")) * 9


def _in_words(value: bytes) -> int:
    return sum(len(run) for run in _LETTERS.findall(value) if _reads_as_words(run.lower()))


def _reads_as_words(letters: bytes) -> bool:
    return _has_vowels(letters) and (len(letters) <= _LONGEST_WORD or share_of_words(letters) >= 1)


def _is_word(letters: bytes) -> bool:
    return _has_vowels(letters) and not _UNSPEAKABLE.search(letters)


def _has_vowels(letters: bytes) -> bool:
    """As many as words have, and not just by being hexadecimal."""
    return bool(letters.strip(b"abcdef")) and _count(letters, b"aeiouy") * 5 >= len(letters)


def _count(text: bytes, characters: bytes) -> int:
    return len(text) - len(text.translate(None, characters))
