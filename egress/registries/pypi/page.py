"""A project's page in the Simple Repository API, as HTML (PEP 503) and as JSON (PEP 691)."""

from collections.abc import Iterator
from html import escape
from html.parser import HTMLParser
from typing import Any
from urllib.parse import urljoin

import msgspec
from msgspec import Struct, field

from egress.registries.links import filename_of, resolve

JSON_TYPE = b"application/vnd.pypi.simple.v1+json"
HTML_TYPE = b"text/html; charset=utf-8"

_STATUS = {"status": "project-status", "reason": "project-status-reason"}

Metadata = bool | dict[str, str] | None


class Link(Struct, rename="kebab", omit_defaults=True, gc=False):
    filename: str
    url: str
    hashes: dict[str, str]
    requires_python: str | None = None
    core_metadata: Metadata = None
    dist_info_metadata: Metadata = None
    yanked: bool | str | None = False
    size: int | None = None
    upload_time: str | None = None
    provenance: str | None = None


class Page(Struct, rename="kebab", omit_defaults=True):
    files: list[Link]
    name: str = ""
    meta: dict[str, Any] = field(default_factory=dict)
    versions: list[str] | None = None
    project_status: dict[str, Any] | None = None
    alternate_locations: list[str] | None = None


def read_json(body: bytes, url: str) -> Page:
    return _resolved(msgspec.json.decode(body, type=Page), url)


def read_html(body: bytes, url: str) -> Page:
    anchors = _Anchors(url)
    try:
        anchors.feed(body.decode(errors="replace"))
        anchors.close()
    except AssertionError as error:  # How some releases of Python reject a broken `<![`.
        raise ValueError(str(error)) from None
    meta = anchors.meta
    page = Page(anchors.links, alternate_locations=meta.get("alternate-locations"))
    if "repository-version" in meta:
        page.meta["api-version"] = meta["repository-version"][0]
    if "tracks" in meta:
        page.meta["tracks"] = meta["tracks"]
    page.project_status = {key: meta[name][0] for key, name in _STATUS.items() if name in meta}
    return _resolved(page, anchors.base)


def write_html(page: Page) -> bytes:
    anchors = "".join(map(_anchor, page.files))
    head = "".join(
        f'<meta name="pypi:{name}" content="{escape(str(value))}">' for name, value in _meta(page)
    )
    head += f"<title>{escape(page.name)}</title>"
    return f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{anchors}</body></html>\n".encode()


def _meta(page: Page) -> Iterator[tuple[str, object]]:
    """The page's own facts, by their names in HTML (PEP 629, 708 and 792)."""
    yield "repository-version", page.meta.get("api-version", "1.0")
    status = page.project_status or {}
    status = {"status": status.get("state")} | status  # Some indexes call it `state`.
    yield from ((name, status[key]) for key, name in _STATUS.items() if status.get(key))
    tracks = page.meta.get("tracks")
    yield from (("tracks", url) for url in (tracks if isinstance(tracks, list) else ()))
    yield from (("alternate-locations", url) for url in page.alternate_locations or ())


def _resolved(page: Page, base: str) -> Page:
    """Absolute links mean the same however the client spelled the page's URL."""
    for link in page.files:
        link.url = resolve(base, link.url) or ""
        link.filename = link.filename or filename_of(link.url)
        link.provenance = link.provenance and resolve(base, link.provenance)
    page.files = [link for link in page.files if link.url]
    return page


class _Anchors(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.links: list[Link] = []
        self.meta: dict[str, list[str]] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = dict(attrs)
        href = values.get("href")
        name = values.get("name") or ""
        if tag == "meta" and name.startswith("pypi:"):
            self.meta.setdefault(name.removeprefix("pypi:"), []).append(values.get("content") or "")
        elif href and tag == "base":
            self.base = urljoin(self.base, href)
        elif href and tag == "a":
            link = Link(
                filename="",
                url=href,
                hashes=_hashes(href.partition("#")[2]),
                requires_python=values.get("data-requires-python"),
                core_metadata=_metadata(values.get("data-core-metadata")),
                dist_info_metadata=_metadata(values.get("data-dist-info-metadata")),
                yanked="data-yanked" in values and (values["data-yanked"] or True),
                upload_time=values.get("data-upload-time"),
                provenance=values.get("data-provenance"),
            )
            self.links.append(link)


def _hashes(text: str) -> dict[str, str]:
    algorithm, _, digest = text.partition("=")
    return {algorithm: digest} if digest else {}


def _metadata(text: str | None) -> Metadata:
    return None if text in (None, "false") else _hashes(text or "") or True


def _one_hash(hashes: dict[str, str]) -> str:
    algorithm = "sha256" if "sha256" in hashes else next(iter(hashes))
    return f"{algorithm}={hashes[algorithm]}"


def _anchor(link: Link) -> str:
    values = {"href": f"{link.url}#{_one_hash(link.hashes)}" if link.hashes else link.url}
    if link.requires_python:
        values["data-requires-python"] = link.requires_python
    if metadata := link.core_metadata or link.dist_info_metadata:
        text = _one_hash(metadata) if isinstance(metadata, dict) else "true"
        values["data-core-metadata"] = values["data-dist-info-metadata"] = text
    if link.yanked:
        values["data-yanked"] = link.yanked if isinstance(link.yanked, str) else ""
    if link.upload_time:
        values["data-upload-time"] = link.upload_time
    if link.provenance:
        values["data-provenance"] = link.provenance
    attributes = " ".join(f'{name}="{escape(value)}"' for name, value in values.items())
    return f"<a {attributes}>{escape(link.filename)}</a><br>\n"
