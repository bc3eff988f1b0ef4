from contextlib import closing

import pytest

from tests.backends.kubernetes.fake_api import FakeApi, write_kubeconfig


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A FakeApi, which our variables lead to."""
    with FakeApi() as api:
        monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path, api.url))
        monkeypatch.setenv("EGRESS_BACKEND", "kubernetes")
        yield api


@pytest.fixture
def client(api):
    from egress.backends.kubernetes.cluster import Cluster

    with closing(Cluster()) as cluster:
        yield cluster
