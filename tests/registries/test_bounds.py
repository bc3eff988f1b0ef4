"""The registries' and git's rows of docs/limits.md, from both sides. Large ones are lowered."""

import gzip
import json
import random

import pytest

from egress.git import pack as git_pack
from egress.git import push, upload
from egress.git.wire import FLUSH, MAX_REF, packet
from egress.policy.decision import Reason
from egress.registries import routes
from egress.registries.links import _MAX_LENGTH
from egress.registries.lookups import _MAX_HOPS
from egress.registries.npm import document, json_members
from tests.git.test_bodies import GZIP, carry, commands, entry, pack, reason_for, route
from tests.registries.driver import Driver
from tests.registries.servers import JSON_PAGE, NpmRegistry, PythonIndex
from tests.support.routes import Reply

FILE = "foo-1.0-py3-none-any.whl"


def page(url, size=0):
    files = [{"filename": FILE, "url": url, "hashes": {}}]
    text = json.dumps({"meta": {"api-version": "1.0"}, "name": "foo", "files": files})
    return Reply(text.ljust(size), headers={"content-type": JSON_PAGE})


def driver_for(server, ecosystem):
    return Driver(server, {"registries": {ecosystem: {"url": server.url}}})


@pytest.mark.parametrize(("more", "reason"), [(0, None), (1, "uninspectable")])
def test_an_index_page_may_be_as_large_as_the_limit(monkeypatch, more, reason):
    monkeypatch.setattr(routes, "_MAX_INDEX_BYTES", 10_000)
    index = PythonIndex()
    url = index.put(index.url + "foo/", page(f"https://files.test/{FILE}", 10_000 + more))
    got = driver_for(index, "pypi").get(url, {"Accept": JSON_PAGE})
    assert (got.refusal, bool(got.body)) == (reason, reason is None)


@pytest.mark.parametrize("more", [0, 1])
def test_a_file_with_too_long_a_url_is_not_allowed(more):
    index = PythonIndex()
    url = index.put(f"https://files.test/{FILE}?".ljust(_MAX_LENGTH + more, "a"), b"a wheel")
    driver = driver_for(index, "pypi")
    driver.get(index.put(index.url + "foo/", page(url)), {"Accept": JSON_PAGE})
    assert (bool(driver.get(url).refusal), f"/{FILE}" in driver.paths()) == (more, not more)


@pytest.mark.parametrize("more", [0, 1])
def test_a_lookup_follows_so_many_redirects(more):
    index = PythonIndex()
    url = index.put(f"https://files.test/{FILE}", b"a wheel")
    place = index.url + "foo/"
    for hop in range(_MAX_HOPS + more):
        moved = f"https://index.test/moved-{hop}/foo/"
        index.put(place, Reply(status=301, headers={"location": moved}))
        place = moved
    index.put(place, page(url))
    driver = driver_for(index, "pypi")
    assert (bool(driver.get(url).refusal), f"/{FILE}" in driver.paths()) == (more, not more)


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


@pytest.mark.parametrize(
    ("module", "name", "limit", "inside", "past"),
    [
        (document, "_MAX_VERSIONS", 50, (50, 0), (51, 0)),
        (document, "_MAX_HELD_BYTES", 2**20, (9, 100_000), (30, 100_000)),
        (json_members, "MAX_MEMBER", 100_000, (1, 99_000), (1, 105_000)),
    ],
    ids=["versions", "kept", "one entry"],
)
def test_an_npm_document_past_a_limit_is_uninspectable(
    monkeypatch, module, name, limit, inside, past
):
    def get(versions, size):
        entries = {f"1.0.{n}": {"readme": noise(size + 2 * n)} for n in range(versions)}
        registry = NpmRegistry()
        url = registry.put(registry.url + "pad", json.dumps({"versions": entries}).encode())
        return driver_for(registry, "npm").get(url)

    monkeypatch.setattr(module, name, limit)
    assert len(json.loads(get(*inside).body)["versions"]) == inside[0]
    refused = get(*past)
    assert (refused.refusal, refused.body) == ("uninspectable", b"")


def test_a_refs_name_may_be_as_long_as_the_limit():
    at, past = ("refs/heads/agent/".ljust(MAX_REF + more, "a") for more in (0, 1))
    assert at.encode() in carry(route(), commands(at) + pack())[1]
    assert reason_for(route(), commands(past) + pack()) == Reason.MALFORMED_REQUEST


def test_a_list_of_refs_may_be_as_long_as_the_limit(monkeypatch):
    refs = commands(*(f"refs/heads/agent/{n}" for n in range(100)))
    monkeypatch.setattr(push, "MAX_COMMAND_BYTES", len(refs) - len(FLUSH))
    assert b"agent/99" in carry(route(), refs + pack())[1]
    monkeypatch.setattr(push, "MAX_COMMAND_BYTES", len(refs) - len(FLUSH) - 1)
    assert reason_for(route(), refs + pack()) == Reason.UNINSPECTABLE


def test_a_gzipped_request_may_unpack_to_the_limit(monkeypatch):
    wants = packet(b"want " + b"1" * 40 + b"\n") * 100 + FLUSH
    monkeypatch.setattr(upload, "MAX_GUNZIPPED", len(wants))
    assert carry(route("git-upload-pack", GZIP), gzip.compress(wants))[1]
    monkeypatch.setattr(upload, "MAX_GUNZIPPED", len(wants) - 1)
    assert reason_for(route("git-upload-pack", GZIP), gzip.compress(wants)) == Reason.UNINSPECTABLE


def test_a_pack_may_unpack_to_its_free_share_and_a_hundred_times_its_size(monkeypatch):
    monkeypatch.setattr(git_pack, "FREE_BYTES", 2**20)
    inside, past = (commands() + pack(entry(3, bytes(size))) for size in (1_100_000, 1_300_000))
    assert carry(route(), inside)[1]
    assert reason_for(route(), past) == Reason.UNINSPECTABLE
