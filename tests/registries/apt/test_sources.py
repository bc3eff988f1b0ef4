from pathlib import Path

import pytest

from egress.policyfile.load import policy_from
from egress.registries.sections import rewritten_files
from tests.registries.test_discovery import Image

LIST, STANZAS = "/etc/apt/sources.list", "/etc/apt/sources.list.d/system.sources"
MIRROR = "https://mirror.test/repo/"
DEB822 = (
    "Types: deb\r\n# a note\r\nURIs: http://main.test/debian\r\nSuites: a a-updates\r\n"
    "Signed-By: /k.gpg\r\n\r\n"
    "Types: deb\r\nURIs:\r\n http://main.test/debian-security\r\nSuites: a-security\r\n"
)


def repoint(files, *entries):
    policy = policy_from({"registries": {"apt": list(entries)}}, Path())
    lists, notices = rewritten_files(policy, Image(files))
    return {path: text.decode() for path, text in lists.items()}, notices


def test_a_mirror_replaces_the_first_source_and_the_unapproved_ones_go():
    text = (
        "# deb http://old.test/ a b\ndeb [arch=amd64] http://main.test/debian a main\n"
        "deb-src http://main.test/debian a main\ndeb http://me:pw@extra.test/ ./\ndeb file:/x ./"
    )
    lists, notices = repoint({LIST: text}, {"url": MIRROR})
    assert lists[LIST].splitlines() == [
        f"deb [arch=amd64] {MIRROR} a main",
        f"deb-src {MIRROR} a main",
        "deb file:/x ./",
    ]
    assert notices == [
        f"apt uses {MIRROR} in place of the image's 'http://main.test/debian'.",
        "apt does not use the image's 'http://extra.test/': registries.apt lacks it.",
    ]


def test_a_mirror_replaces_the_source_that_ends_like_it():
    security = "https://mirror.test/debian-security/"
    lists, _ = repoint({STANZAS: DEB822}, {"url": security}, {"url": MIRROR})
    assert lists[STANZAS] == (
        f"Types: deb\nURIs: {MIRROR}\nSuites: a a-updates\nSigned-By: /k.gpg\n\n"
        f"Types: deb\nURIs: {security}\nSuites: a-security\n"
    )


def test_an_approved_source_stays_and_is_not_replaced_by_another_entry():
    lists, _ = repoint({STANZAS: DEB822}, {"url": "http://main.test/debian/"}, {"url": MIRROR})
    assert "URIs: http://main.test/debian\n" in lists[STANZAS]
    assert "security" not in lists[STANZAS]


@pytest.mark.parametrize(
    "entry", [{}, {"url": MIRROR, "suites": "a"}, {"url": "http://main.test/debian/"}]
)
def test_sources_that_need_no_change_are_left_alone(entry):
    assert repoint({LIST: "deb http://main.test/debian a main"}, entry) == ({}, [])


@pytest.mark.parametrize(
    ("target", "is_rewritten"),
    [("/etc", False), ("/etc/apt", False), ("/etc/apt/sources.list", False), ("/etc/ssl", True)],
)
def test_sources_that_the_user_mounts_are_left_alone(target, is_rewritten):
    keys = {"registries": {"apt": {"url": MIRROR}}, "sandbox": {"mounts": f"mine:{target}"}}
    lists, _ = rewritten_files(policy_from(keys, Path()), Image({STANZAS: DEB822}))
    assert bool(lists) == is_rewritten
