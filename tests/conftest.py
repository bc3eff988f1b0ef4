"""The shared fixtures. tests/support/__init__.py shows how to use them."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.rigs.rig import Rig
from tests.support import selection
from tests.support.advisories import AdvisoryFolder
from tests.support.certificates import Authority
from tests.support.docker import Portal, sandboxed, sealed_network
from tests.support.origin import Origin
from tests.support.proxy import RunningProxy

USERS_CONFIG = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def pytest_make_parametrize_id(val, argname):
    """Each process must name the tests alike, and packed data holds the time when it was made."""
    if isinstance(val, bytes | str) and len(val) > 60:
        return argname
    return argname if isinstance(val, bytes) and not val.isascii() else None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    selection.mark(items)
    yield  # Here `-m` and `-k` choose.
    if hasattr(config, "workerinput"):
        items[:] = selection.longest_first(items)


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        Rig.of_test_run(os.getpid()).end_test_run()


def _isolate(patch, folder):
    # Image builds and real installs must still find the machine's package mirror.
    for client in ("pip", "uv"):
        if (USERS_CONFIG / client).is_dir():
            shutil.copytree(USERS_CONFIG / client, folder / "config" / client)
    for kind in ("STATE", "CONFIG", "DATA"):
        patch.setenv(f"XDG_{kind}_HOME", str(folder / kind.lower()))


@pytest.fixture(scope="session", autouse=True)
def _session_folders(tmp_path_factory):
    """Keeps even the wider fixtures away from the user's own runs and key."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, folder := tmp_path_factory.mktemp("xdg"))
        patch.setenv("EGRESS_NO_PULL", "1")
        yield folder


@pytest.fixture(autouse=True)
def _own_folders(monkeypatch, _session_folders):
    # Not pytest's `mktemp`, which lists all the folders that it has made so far.
    _isolate(monkeypatch, Path(tempfile.mkdtemp(dir=_session_folders)))


@pytest.fixture
def osv(tmp_path, monkeypatch):
    """A folder of advisories, whose index stays out of the user's own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return AdvisoryFolder(tmp_path / "osv")


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def make_origin(ca):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Origin(ca, **options))


@pytest.fixture(scope="module")
def shared_origin(ca):
    with Origin(ca) as running:
        yield running


@pytest.fixture
def origin(request, make_origin):
    """A new one, unless another fixture of the test leads to the file's `shared_origin`."""
    if "shared_origin" not in request.fixturenames:
        return make_origin()
    shared = request.getfixturevalue("shared_origin")
    shared.forget()
    return shared


def _proxies(ca, tmp_path_factory):
    with ExitStack() as stack:
        yield lambda policy, **options: stack.enter_context(
            RunningProxy(tmp_path_factory.mktemp("proxy"), ca, policy, **options)
        )


proxy = pytest.fixture(_proxies, name="proxy")
shared_proxy = pytest.fixture(_proxies, name="shared_proxy", scope="module")


@pytest.fixture(scope="session")
def default_image():
    from egress.backends.docker.images import catalog

    return catalog.default_image()


@pytest.fixture(scope="session")
def uplink():
    with sealed_network() as name:
        yield name


@pytest.fixture(scope="session")
def portal(uplink, default_image):
    with Portal(uplink, default_image) as portal:
        yield portal


@pytest.fixture
def run_sandboxed(ca, portal, tmp_path_factory):
    return lambda policy, *command, **options: sandboxed(
        tmp_path_factory.mktemp("sandbox"), ca, portal, policy, *command, **options
    )


@pytest.fixture(scope="session")
def clients_image(default_image):
    from tests.support.clients_image import clients_image

    return clients_image(default_image)


@pytest.fixture(scope="session")
def rig_owner(request):
    """The test run's first process. All of its processes share one rig."""
    return os.getppid() if hasattr(request.config, "workerinput") else os.getpid()


@pytest.fixture(scope="session")
def rig(rig_owner):
    return Rig.of_test_run(rig_owner)


@pytest.fixture(scope="session")
def platform_named(rig):
    from tests.rigs.platforms import open_platform

    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(open_platform(rig, name)))


@pytest.fixture(scope="session")
def cluster(platform_named):
    return platform_named("kubernetes")
