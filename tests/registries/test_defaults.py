import pytest

from egress.registries import ecosystem_of
from egress.registries.machines import HostMachine


def test_only_the_clients_default_registry_is_public():
    pypi = ecosystem_of("pypi")
    assert pypi.is_public(pypi.finder().default(HostMachine()).rstrip("/"))
    assert not pypi.is_public("https://index.test/simple/")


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
    assert ecosystem_of("apt").is_public(url) == is_public


def test_no_registry_of_an_ecosystem_from_a_later_release_is_public():
    assert not ecosystem_of("later").is_public("https://index.test/")
