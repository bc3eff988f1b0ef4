import base64
import random

import pytest

from egress.gateway.encryption import Altered, LineCipher, new_output_key

LINES = [b"the same words\n", b"the same words\n", b"\n"]


def encrypted(key):
    return list(map(LineCipher(key).encrypt, LINES))


def test_lines_come_back_in_order_and_show_nothing_on_the_way():
    lines = encrypted(key := new_output_key())
    assert list(map(LineCipher(key).decrypt, lines)) == LINES
    assert len(set(lines)) == len(lines)
    assert all(line.count(b"\n") == 1 and b"words" not in base64.b64decode(line) for line in lines)


@pytest.mark.parametrize("order", [(1,), (0, 0), (0, 2), (1, 0)])
def test_a_line_out_of_turn_is_refused(order):
    lines = encrypted(key := new_output_key())
    with pytest.raises(Altered):
        list(map(LineCipher(key).decrypt, (lines[number] for number in order)))


def test_a_changed_line_a_clear_one_and_another_runs_are_refused():
    chance, key = random.Random(0), new_output_key()
    bad = [b"\n", b'{"type":"Beat"}\n', encrypted(new_output_key())[0]]
    for at in range(len(first := base64.b64decode(encrypted(key)[0]))):
        flipped = bytes([first[at] ^ chance.randrange(1, 256)])
        bad += [
            base64.b64encode(each) for each in (first[:at], first[:at] + flipped + first[at + 1 :])
        ]
    for line in bad:
        with pytest.raises(Altered):
            LineCipher(key).decrypt(line)
