import random

import pytest
import yaml

from egress.policy import units
from egress.policy.inline_yaml import flow
from egress.policy.model import Rate


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "10 MB", 10**7),
        (units.parse_size, "10mb", 10**7),
        (units.parse_size, "1.5GiB", 3 * 2**29),
        (units.parse_size, "0.29kB", 290),
        (units.parse_size, "512", 512),
        (units.parse_duration, "1h30m", 5400),
        (units.parse_duration, "7 days", 604800),
        (units.parse_duration, "1.5H", 5400),
        (units.parse_duration, "90", 90),
        (units.parse_rate, "60/min", Rate(60, 60)),
        (units.parse_rate, "5 per second", Rate(5, 1)),
        (units.parse_rate, "100 / 10m", Rate(100, 600)),
    ],
)
def test_amounts_are_read_as_meant(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [units.parse_size, units.parse_duration, units.parse_rate])
@pytest.mark.parametrize("text", ["", "-1", "1,5MB", "1e9", "nan", "12:30", "1h30", "0/s", "5/"])
def test_an_unclear_amount_is_an_error(parse, text):
    with pytest.raises(ValueError, match=r"^a (size|duration|rate)"):
        parse(text)


def test_what_is_written_reads_back_the_same():
    chance = random.Random(7)
    for _ in range(500):
        number = chance.randint(1, 999) * chance.choice([1, 60, 1000, 1024, 86400, 2**30])
        assert units.parse_size(units.exact_size(number)) == number
        assert units.parse_duration(units.format_duration(number / 4)) == number / 4
        assert units.parse_rate(units.format_rate(Rate(3, number))) == Rate(3, number)


def test_sizes_for_people_are_rounded():
    sizes = map(units.format_size, (999, 1234, 999_999, 4 * 10**9))
    assert list(sizes) == ["999 B", "1.2 KB", "1 MB", "4 GB"]


def test_any_text_on_one_line_reads_back_the_same_in_any_yaml_reader():
    chance = random.Random(8)
    pieces = [*"a1.:-*#,[]{}\"'\\ \n\0é\x85\u2028\U0001f600~=_/@%", "no", "0x", "2024-01-02"]
    for _ in range(2000):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 4)))
        assert yaml.safe_load(flow({"key": [text]})) == {"key": [text]}
