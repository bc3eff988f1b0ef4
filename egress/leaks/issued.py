"""The cookies and tokens that hosts issued in this run, and where each may go."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2s
from itertools import islice
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

from cachetools import LRUCache
from msgspec import Struct

from egress.compression import CompressionError
from egress.leaks.decoding.archives import content_encoding
from egress.leaks.hit import Hit, Uninspectable
from egress.leaks.logins import cookie_values, document_of, is_login_header, login_values
from egress.leaks.memo import Memo
from egress.leaks.tokens import standard_tokens
from egress.leaks.transcripts import MOST_READ_AT_ONCE, Transcript, Transcripts
from egress.leaks.verdict import Terms
from egress.policy.headers import Headers, header
from egress.policy.hosts import pattern_covers
from egress.policy.model import Host
from egress.policy.request import Request

MOST = 10_000
"""Those unused for longest are forgotten first."""
_MOST_IN_ONE = 500
_MOST_SOURCES = 128
_SHORTEST_IN_A_URL = 8
_LONGEST_REPEATED = 64 * 1024
_DEEPEST = 3
_DEEPEST_URL = 8
_FIELD = re.compile(r"(?i).{0,32}(?:token|jwt|session(?:_?id)?|api_?key|secret)")
_MAY_HAVE_FIELD = (b"oken", b"jwt", b"JWT", b"ession", b"ey", b"ecret")
_URL_FIELD = re.compile(
    r"(?i).{0,40}(?:ur[li]s?|href|location|links?|endpoint|next|(?:up|down)load|target|destination"
    r"|(?:tar|zip)ball)"
)
_URL_HEADER = re.compile(rb"(?:.*-)?(?:location|ur[li]|asyncoperation)")
_TEXT = re.compile(rb"(?i)text/|json|xml|urlencoded|jwt|yaml|pem")
_MAY_ISSUE = re.compile(rb"(?i)json|urlencoded")
_LINK = re.compile(rb"<([^<>]*)>")
# Of AWS's presigned URLs, and of its upload forms as JSON or HTML gives them.
_SIGNATURE = re.compile(
    rb"""(?i)signature[\\"' ]{0,4}(?:[=:]|value=)[\\"' ]{0,4}([\w%+/=]{20,200})"""
)
_DOMAIN = re.compile(rb"(?i);\s*domain=\.?([\w.-]+)")


class Source(Struct, frozen=True):
    """How a host gave a value."""

    host: str
    domain: str = ""
    """A cookie's, with a dot before it."""
    url: tuple[str, str] | None = None
    """The host and the path of the URL that held it, if it is good for that URL only."""
    as_login: bool = True
    """False for a string in its text, which anybody may have stored there."""

    def may_go_to(self, request: Request, terms: Terms) -> bool:
        in_domain = self.domain and f".{request.host}".endswith(self.domain)
        return bool(in_domain) or trusts(request, terms, self.host)

    def is_for(self, request: Request) -> bool:
        if self.url is None or self.url[0] != request.host:
            return False
        path, template, _ = self.url[1].partition("{")
        return request.path.startswith(path) if template else request.path == path


def trusts(request: Request, terms: Terms, issuer: str) -> bool:
    """Whether the request may carry what that host sent."""
    listed = (pattern_covers(pattern, Host(issuer)) for pattern in terms.tokens_from)
    return issuer == request.host or any(listed)


class IssuedTokens:
    """Tells a token that only goes back to the host that sent it from one that is leaving."""

    def __init__(self, scan: Callable[[bytes], list[Hit]]) -> None:
        self._scan = scan
        self._transcripts = Transcripts()
        self._reading = threading.Lock()
        self._lock = threading.Lock()
        self._sources: LRUCache[bytes, tuple[Source, ...]] = LRUCache(MOST)
        self._sent: Memo[bytes, None] = Memo()

    def listen(self, request: Request, headers: Headers, watched: bool) -> Transcript | None:
        """Notes a response's head, and gives what takes its body if that is text."""
        self._note(request, headers, b"")
        kind = header(headers, b"content-type") or b""
        if not (request.websocket or not kind or _TEXT.search(kind)):
            return None
        may_issue = watched and (not kind or _MAY_ISSUE.search(kind))
        read = partial(self._note, request, ()) if may_issue else None
        try:
            return Transcript(self._transcripts, request.host, content_encoding(headers), read)
        except CompressionError:
            return None

    def leaving(self, request: Request, terms: Terms, hits: list[Hit]) -> list[Hit]:
        """The hits that count. A token that another host sent gets that host as its `issuer`."""
        if not any(hit.kind == "pattern" for hit in hits):
            return hits
        hits = [hit for hit in hits if not self._returns(request, terms, hit)]
        if not any(hit.kind == "pattern" for hit in hits):
            return hits
        # Other hosts' short answers are read only to name the issuer in the refusal.
        self._read(lambda host, size: size <= MOST_READ_AT_ONCE or trusts(request, terms, host))
        hits = [hit for hit in hits if not self._returns(request, terms, hit)]
        for hit in hits:
            if hit.kind == "pattern" and (sources := self.sources(hit.text)):
                hit.issuer = sources[0].host
        return hits

    def signature_issuers(self, signature: bytes) -> set[str]:
        """The hosts that gave out a URL or a form with this signature."""
        if not self.sources(signature):
            self._read(lambda host, size: True)
        return {source.host for source in self.sources(signature)}

    def _returns(self, request: Request, terms: Terms, hit: Hit) -> bool:
        return hit.kind == "pattern" and any(
            source.may_go_to(request, terms) or source.is_for(request)
            for source in self.sources(hit.text)
        )

    def _read(self, wanted: Callable[[str, int], bool]) -> None:
        with self._reading:
            for host, text in self._transcripts.unread(wanted):
                for value in islice(_SIGNATURE.finditer(text), MOST):
                    self._add(unquote_to_bytes(value[1]), Source(host, as_login=False))
                with suppress(Uninspectable):
                    for hit in self._scan(text):
                        if hit.kind == "pattern":
                            self._add(hit.text, Source(host, as_login=False))

    def _note(self, request: Request, headers: Headers, body: bytes) -> None:
        found = [*_in_headers(request, headers), *islice(_in_body(request, body), _MOST_IN_ONE)]
        for source, value in found[:_MOST_IN_ONE]:
            # A host that repeats what it was sent has not issued it.
            if value and not self._was_sent(request, value):
                for each in (value, *(hit.text for hit in standard_tokens().search(value))):
                    self._add(each, source)

    def _add(self, value: bytes, source: Source) -> None:
        digest = _digest(value)
        with self._lock:
            known = self._sources.get(digest, ())
            self._sources[digest] = known if source in known else (*known, source)[-_MOST_SOURCES:]

    def note_sent(self, request: Request, body: bytes) -> None:
        """Tokens in a request's body, which an answer may repeat."""
        for _, value in _in_body(request, body) if len(body) <= _LONGEST_REPEATED else ():
            self._sent.keep(_digest(request.host.encode() + value), None, 0)

    def sources(self, value: bytes) -> tuple[Source, ...]:
        if not self._sources:
            return ()
        with self._lock:
            return self._sources.get(_digest(value), ())

    def _was_sent(self, request: Request, value: bytes) -> bool:
        target = request.target.encode("latin-1")
        once = unquote_to_bytes(target)
        in_head = target, once, unquote_to_bytes(once), *(text for _, text in request.headers)
        in_body = _digest(request.host.encode() + value) in self._sent
        return in_body or any(value in each for each in in_head)


def _digest(value: bytes) -> bytes:
    return blake2s(value, digest_size=16).digest()


def _in_headers(request: Request, headers: Headers) -> Iterator[tuple[Source, bytes]]:
    for name, value in headers:
        name = name.lower()
        if name == b"set-cookie":
            yield Source(request.host, _cookie_domain(request.host, value)), cookie_values(value)[0]
        elif _URL_HEADER.fullmatch(name):
            for source, each in _in_url(request, value.decode("latin-1")):
                is_own = source.url and source.url[0] == source.host
                # A redirect within the host may hand over a session, for any later request.
                yield Source(request.host) if is_own else source, each
        elif name == b"link":
            for url in _LINK.findall(value):
                yield from _in_url(request, url.decode("latin-1"))
        elif is_login_header(name) and name != b"cookie":
            yield from ((Source(request.host), each) for each in login_values(value, []))


def _cookie_domain(host: str, cookie: bytes) -> str:
    """RFC 6265 section 5.3: a host may set a cookie for a domain that it is in."""
    match = _DOMAIN.search(cookie)
    domain = "." + match[1].decode().lower() if match else ""
    return domain if domain.count(".") > 1 and f".{host}".endswith(domain) else ""


def _in_url(request: Request, text: str) -> Iterator[tuple[Source, bytes]]:
    """The parameters of a URL that the host gives, such as the one that takes an upload."""
    if "=" not in text:
        return
    try:
        url = urlsplit(urljoin(request.url, text))
        source = Source(request.host, url=(url.hostname or "", url.path or "/"))
    except ValueError:
        return
    for parameter in re.split("[&;]", f"{url.query.partition('{')[0]}&{url.fragment}"):
        value = unquote_to_bytes(parameter.partition("=")[2].encode(errors="replace"))
        if len(value) >= _SHORTEST_IN_A_URL:
            yield source, value


def _in_body(request: Request, body: bytes) -> Iterator[tuple[Source, bytes]]:
    has_fields, has_urls = any(word in body for word in _MAY_HAVE_FIELD), b"?" in body
    document = document_of(body) if has_fields or has_urls else None
    if has_fields:
        yield from ((Source(request.host), value) for value in _in_fields(document, _DEEPEST))
    if has_urls:
        for url in _urls(document, "", _DEEPEST_URL):
            yield from _in_url(request, url)


def _in_fields(document: object, depth: int) -> Iterator[bytes]:
    """Only fields named as tokens: anything else may be text that an attacker stored there."""
    if isinstance(document, dict) and depth:
        for name, value in document.items():
            if isinstance(value, str) and _FIELD.fullmatch(name):
                yield value.encode(errors="replace")
            else:
                yield from _in_fields(value, depth - 1)


def _urls(value: object, name: str, depth: int) -> Iterator[str]:
    """Only in fields named as URLs: any other text may be what a stranger stored there."""
    if isinstance(value, str):
        if "?" in value and value.startswith(("http", "ws", "/")) and _URL_FIELD.fullmatch(name):
            yield value
    elif isinstance(value, list) and depth:
        for each in value:
            yield from _urls(each, name, depth - 1)
    elif isinstance(value, dict) and depth:
        names_all = name.lower().endswith(("links", "urls"))
        for key, each in value.items():
            yield from _urls(each, name if names_all else key, depth - 1)
