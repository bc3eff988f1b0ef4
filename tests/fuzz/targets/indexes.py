"""Whatever a registry answers is filtered or refused, and a denied version is never fetched."""

import functools
import json
from typing import NamedTuple

from egress.judge import Judge
from tests.fuzz.inputs import JSON_WORDS, choose
from tests.registries.driver import Driver
from tests.registries.servers import JSON_PAGE, CargoRegistry, NpmRegistry, PythonIndex
from tests.support.routes import Received, Reply

WORDS = [*JSON_WORDS, b"<base href=", b"<![", b"&#x", b"//[", b":99999", b"../", b"{crate}", b"%"]


class Page(NamedTuple):
    driver: Driver
    url: str
    content_type: str
    good: str
    denied: str


def pages_of(server, ecosystem, denied, *places):
    files = server.add("tiny", "1.0.0"), server.add("tiny", "2.0.0")
    entry = {"url": server.url, "deny": [denied], "min_age": "1d"}
    driver = Driver(server, {"registries": {ecosystem: entry}})
    return [Page(driver, server.url + path, kind, *files) for path, kind in places]


@functools.cache
def pages():
    python = [("tiny/", JSON_PAGE), ("tiny/", "text/html")]
    cargo = [("ti/ny/tiny", "text/plain"), ("config.json", "application/json")]
    return [
        *pages_of(PythonIndex(), "pypi", "tiny>=2", *python),
        *pages_of(NpmRegistry(), "npm", "tiny@>=2", ("tiny", "application/json")),
        *pages_of(CargoRegistry(), "cargo", "tiny@>=2", *cargo),
    ]


def seeds():
    found = []
    for number, page in enumerate(pages()):
        headers = [("accept", page.content_type)]
        path = "/" + page.url.split("/", 3)[3]
        body = page.driver.server(Received(None, "1.1", "GET", path, headers)).body
        found.append(bytes([number]) + (body.encode() if isinstance(body, str) else body))
    return found


def check(data):
    page, body = choose(pages(), data)
    driver, server = page.driver, page.driver.server
    paths, driver.judge, driver.sent = dict(server.paths), Judge(driver.policy), []
    server.put(page.url, Reply(body, 200, {"content-type": page.content_type}))
    try:
        index = driver.get(page.url, {"Accept": page.content_type})
        driver.get(page.good)
        denied = driver.get(page.denied)
    finally:
        server.paths = paths
    if not index.refusal and "json" in page.content_type:
        json.loads(index.body, parse_int=str)
    # An index may call any file by another version, but not have it recorded as the denied one.
    assert "2.0.0" not in [package.version for package in denied.packages]
