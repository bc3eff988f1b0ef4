from contextlib import ExitStack

import pytest

from tests.addons.stock import Stock


@pytest.fixture(scope="session")
def confdir(tmp_path_factory):
    return tmp_path_factory.mktemp("mitmproxy")


@pytest.fixture
def stock(ca, confdir, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda policy, **options: stack.enter_context(
            Stock(tmp_path_factory.mktemp("stock"), ca, confdir, policy, **options)
        )
