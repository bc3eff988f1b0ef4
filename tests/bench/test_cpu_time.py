import pytest

from bench.cpu_time import PARTS, place_of, shares


def test_every_part_is_where_the_table_says_and_one_that_moved_is_an_error():
    assert all(place_of(module).exists() for module in PARTS)
    with pytest.raises(LookupError, match="correct PARTS"):
        place_of("egress.moved")


def test_a_library_counts_as_its_caller_and_our_unlisted_code_under_its_own_name():
    caller = f"{place_of('egress.leaks')}/any.py:scan"
    stacks = {f"/lib/re.py:search\n{caller}": 3, f"{place_of('egress')}/new.py:f\n{caller}": 1}
    assert shares(stacks) == {"scanning": 75, "egress/new.py": 25}
