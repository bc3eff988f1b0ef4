import json
import random

import pytest

from egress.policy.body import read_json
from egress.policy.decision import Refused


@pytest.mark.parametrize(
    "text",
    [
        r'{"a": 1, "a": 2}',
        r'[{"b": {"a": 1, "\u0061": 2}}]',
        r'{"😀": 1, "\ud83d\ude00": 2}',
        r'{"cut": "\ud83d", "a": 1, "a": 2}',
    ],
)
def test_a_repeated_key_is_refused_however_it_is_spelled(text):
    with pytest.raises(Refused, match="repeats a key"):
        read_json(text.encode())


def test_what_is_read_is_what_the_standard_parser_reads():
    chance = random.Random(5)
    leaves = [None, True, -0.0, 1e300, 0.1, 10**30, "", "\ud83d", "😀\0", 'a"\\/']

    def value(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice(leaves)
        items = [value(depth - 1) for _ in range(chance.randrange(4))]
        return items if chance.random() < 0.5 else {f"{v!a}": v for v in items}

    for text in (json.dumps(value(4)) for _ in range(500)):
        assert repr(read_json(text.encode())) == repr(json.loads(text))
    deep = b"[" * 300 + b"]" * 300
    assert read_json(b"\xef\xbb\xbf" + deep) == json.loads(deep)
