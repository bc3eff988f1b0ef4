"""The promises, on each platform. A test with `platform` or `user` runs on all, or `on` some."""

import pytest

from tests.platforms.support import user_of
from tests.rigs.platforms import PLATFORMS


@pytest.fixture(scope="module", params=PLATFORMS)
def platform(request, platform_named):
    return platform_named(request.param)


@pytest.fixture
def user(platform, ca, origin, tmp_path):
    platform.portal.serve(origin)
    with user_of(platform, ca, tmp_path) as user:
        yield user
