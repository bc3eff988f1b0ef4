import pytest

from tests.backends.docker.support import remains
from tests.support.compose import Project, current_compose, installed_compose
from tests.support.waiting import wait_for


def _project(program, tmp_path, ca, portal):
    project = Project(tmp_path, program, ca, portal)
    yield project
    project.remove()
    wait_for(lambda: not remains(), "the run to be cleaned up")


@pytest.fixture
def project(tmp_path, ca, portal):
    yield from _project(current_compose(), tmp_path, ca, portal)


@pytest.fixture(params=[installed_compose, current_compose])
def any_project(request, tmp_path, ca, portal):
    yield from _project(request.param(), tmp_path, ca, portal)
