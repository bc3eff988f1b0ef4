import pytest

from egress.registries.defaults import is_default, pip_default
from egress.registries.machines import HostMachine


def test_only_the_clients_default_registry_is_public():
    assert is_default("pypi", pip_default(HostMachine()).rstrip("/"))
    assert not is_default("pypi", "https://index.test/simple/")


@pytest.mark.parametrize(
    ("url", "is_public"),
    [
        ("http://files.debian.test/debian/", True),
        ("http://files.debian.test/debian-security/", True),
        ("http://ports.ubuntu.test/ubuntu-ports/", True),
        ("https://vendor.test/linux/debian/", False),
        ("https://corp.test/debian/", False),
    ],
)
def test_only_a_distributions_own_archive_is_public(url, is_public):
    assert is_default("apt", url) == is_public
