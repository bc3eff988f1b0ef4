from pathlib import Path

import pytest

from tests.support.selection import SLOW_HELPERS, SLOW_PLACES

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("place", SLOW_PLACES)
def test_a_slow_place_is_still_there(place):
    path, _, test = place.partition("::")
    assert (ROOT / path).exists()
    assert not test or f"def {test}" in (ROOT / path).read_text()


@pytest.mark.parametrize("helper", sorted(SLOW_HELPERS))
def test_a_slow_helper_is_still_there(helper):
    assert (ROOT / f"{helper.replace('.', '/')}.py").exists()
