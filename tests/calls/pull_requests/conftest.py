import pytest

from tests.calls.pull_requests.asking import Forges


@pytest.fixture
def forges():
    return Forges()
