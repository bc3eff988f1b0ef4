"""No socket is opened here: the mirror's name resolves from a table."""

import socket

import pytest

from egress.launch.private_mirrors import with_private_mirrors
from egress.policyfile.load import load_policy, policy_from


@pytest.fixture
def mirror_at(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.test/simple/")

    def put(address):
        def look_up(host, *_):
            if host != "mirror.test":
                raise socket.gaierror
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0))]

        monkeypatch.setattr(socket, "getaddrinfo", look_up)

    return put


@pytest.mark.parametrize(("address", "added"), [("10.1.2.3", ["pypi"]), ("93.184.216.34", [])])
def test_the_flag_for_any_host_adds_the_machines_private_mirror(mirror_at, address, added):
    mirror_at(address)
    policy = with_private_mirrors(load_policy(None, allow=["*"]), None)
    assert [registry.ecosystem for registry in policy.registries] == added


def test_a_policy_file_gets_only_what_it_says(mirror_at, tmp_path):
    mirror_at("10.1.2.3")
    assert with_private_mirrors(policy_from({"allow": "*"}, tmp_path), None).registries == ()
