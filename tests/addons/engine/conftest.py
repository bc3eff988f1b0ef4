import pytest

from tests.addons.engine.peers import Origin
from tests.addons.engine.rig import PassingGateway, Rig


@pytest.fixture
def make_rig():
    rigs = []

    def make(**launch):
        rigs.append(Rig(PassingGateway(**launch)))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.stop()


@pytest.fixture
def rig(make_rig):
    return make_rig().start()


@pytest.fixture
def make_far():
    origins = []

    def make(**options):
        origins.append(Origin(**options))
        return origins[-1]

    yield make
    for origin in origins:
        origin.close()


@pytest.fixture
def far(rig, make_far):
    """An HTTP/1.1 origin over TLS, to which the rig sends everything."""
    return rig.route_to(make_far())


@pytest.fixture
def far2(rig, make_far):
    return rig.route_to(make_far(alpn=("h2", "http/1.1")))
