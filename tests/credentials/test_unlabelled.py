from random import Random

import pytest

from egress.credentials.bodies import MOST_CHECKED, Unlabelled
from egress.credentials.secret import Secret
from egress.credentials.vault import Vault
from egress.policy.decision import Refused
from tests.credentials.samples import VALUES
from tests.support.routes import COMPRESSORS

TOKEN = VALUES["github"]
SCRUBBING = Vault((), {"KEY": Secret(TOKEN)}, {}).scrubbing("api.test")


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
def test_not_a_byte_of_a_compressed_echo_passes_and_other_data_is_unchanged(encoding):
    echo, other = (COMPRESSORS[encoding](b"you sent " + text) for text in (TOKEN, b"nothing"))
    check = Unlabelled(SCRUBBING)
    assert not any(check.feed(bytes([byte])) for byte in echo)
    with pytest.raises(Refused):
        check.finish()
    check = Unlabelled(SCRUBBING)
    assert check.feed(other) + check.finish() == other


@pytest.mark.parametrize("start", [b"d", b"data: 1\n\n", b"xy", b"\x1f\x8b and no gzip"])
def test_a_body_that_is_not_compressed_does_not_wait(start):
    assert Unlabelled(SCRUBBING).feed(start) == start


def test_a_long_download_is_not_held_whole():
    start = COMPRESSORS["gzip"](Random(1).randbytes(2 * MOST_CHECKED))[:MOST_CHECKED]
    assert Unlabelled(SCRUBBING).feed(start) == start
