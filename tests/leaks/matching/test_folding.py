"""Long data is searched in slices, and nothing hides at their edges."""

from egress.leaks.matching import folding
from egress.leaks.matching.folding import Needles

NEEDLE = b"k3jw9qp7xv2m"


def test_a_needle_is_found_wherever_a_slice_ends_in_it():
    needles, edge = Needles([NEEDLE, b"short"]), folding._AT_ONCE
    for start in range(edge - len(NEEDLE), edge + 2):
        data = (b"a" * start + NEEDLE).ljust(2 * edge + 100, b"a")
        assert needles.occur_in(data)
        assert list(needles.find(data)) == [(0, start, start + len(NEEDLE))]
        assert not needles.occur_in(data.replace(NEEDLE, NEEDLE[:-1]))
