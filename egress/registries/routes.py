"""How an allowed request to a registry is carried out: what goes up, and what comes back.

On the way back, files are hashed and indexes are filtered.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable
from email.utils import format_datetime, parsedate_to_datetime

from msgspec.structs import replace

from egress.policy.decision import Decision, Reason, Refused, refuse
from egress.policy.headers import Headers, header, replaced, without
from egress.policy.parts import Download, Reply
from egress.policy.request import Request
from egress.policy.route import Route
from egress.records import PackageRecord
from egress.registries.hashes import ALGORITHMS, algorithms_of
from egress.registries.links import resolve, target_of
from egress.registries.package_rules import File, Objection, PackageRules
from egress.version import __version__

_HELD_BYTES = 64 * 1024
_MAX_INDEX_BYTES = 64 * 1024 * 1024
_VERSIONS_SHOWN = 3
_CAUSES_SHOWN = 5
"""An old package has other advisories for nearly every version."""
_USER_AGENT = f"egress/{__version__}".encode()
_REDIRECTS = (301, 302, 303, 307, 308)
_RANGE = re.compile(rb"bytes=(\d{1,12}-\d{0,12}|-\d{1,12})")
_CACHING = (b"etag", b"last-modified", b"expires", b"age", b"cache-control")
_OF_THE_BYTES = re.compile(rb"(?i)accept-ranges|content-md5|(?:content-|repr-)?digest|.*checksum.*")


class HashedFile(Download):
    """Keeps the end of a file back until its hash is known to be one of those expected."""

    def __init__(self, filename: str, expected: tuple[str, ...], authority: str) -> None:
        self._filename = filename
        self._expected = expected
        self._authority = authority
        algorithms = algorithms_of(expected).intersection(ALGORITHMS) | {"sha256"}
        self._hashers = {name: hashlib.new(name) for name in algorithms}
        self._held = b""
        self.sha256: str | None = None
        """Set once the whole file has passed."""

    def feed(self, chunk: bytes) -> bytes:
        for hasher in self._hashers.values():
            hasher.update(chunk)
        if not self._expected:
            return chunk
        data = self._held + chunk
        self._held = data[-_HELD_BYTES:]
        return data[:-_HELD_BYTES]

    def finish(self) -> Iterable[bytes]:
        digests = {name: hasher.hexdigest() for name, hasher in self._hashers.items()}
        if self._expected and self.found(digests).isdisjoint(self._expected):
            raise refuse(
                Reason.HASH_MISMATCH,
                f"{self._filename} does not have the hash that {self._authority} gives: "
                f"its SHA-256 is {digests['sha256']}",
            )
        self.sha256 = digests["sha256"]
        return (self._held,) if self._held else ()

    def found(self, digests: dict[str, str]) -> set[str]:
        """Its hashes in the form of those expected, from the digests of its bytes."""
        return {f"{name}:{digest}" for name, digest in digests.items()}


class IndexFilter(Download):
    """Learns a package's files from its index, and leaves out those that would be refused."""

    rewrites = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.content_type: bytes | None = None
        """Set when the client gets another form than the registry sent."""
        self.complete = False
        """Whether all of the index has been read."""
        self._hidden: dict[str, dict[str, Objection]] = {}

    def hide(self, what: str, objection: Objection) -> None:
        under = f", under the ceiling {objection.ceiling}" if objection.ceiling else ""
        self._hidden.setdefault(objection.cause + under, {})[what] = objection

    def notice(self) -> str | None:
        parts = []
        causes = list(self._hidden.items())
        if earlier := sum(len(hidden) for _, hidden in causes[:-_CAUSES_SHOWN]):
            parts.append(f"{earlier} earlier")
        for cause, hidden in causes[-_CAUSES_SHOWN:]:
            shown = ", ".join(list(hidden)[-_VERSIONS_SHOWN:])
            if len(hidden) > _VERSIONS_SHOWN:
                shown += f" and {len(hidden) - _VERSIONS_SHOWN} more"
            if nearest := next(reversed(hidden.values())).nearest:
                cause += f"; {nearest()}"
            parts.append(f"{shown} ({'it' if len(hidden) == 1 else 'each'} {cause})")
        return f"hidden from the index of {self.name}: {'; '.join(parts)}" if parts else None

    def unreadable(self, why: object) -> Refused:
        return refuse(Reason.UNINSPECTABLE, f"the index of {self.name} cannot be read: {why}")


class WholeIndexFilter(IndexFilter):
    """For an index that is small enough to be read in one piece.

    `rewrite` gets the body and this filter, and raises ValueError if the body is not an index.
    """

    def __init__(self, name: str, rewrite: Callable[[bytes, IndexFilter], bytes]) -> None:
        super().__init__(name)
        self._rewrite = rewrite
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        if len(self._body) > _MAX_INDEX_BYTES:
            raise self.unreadable(f"it is larger than {_MAX_INDEX_BYTES >> 20} MiB")
        return b""

    def finish(self) -> Iterable[bytes]:
        body, self._body = bytes(self._body), bytearray()
        try:
            filtered = self._rewrite(body, self)
        except (ValueError, RecursionError) as error:
            raise self.unreadable(error) from None
        self.complete = True
        return (filtered,)


class Fetch(Route):
    """A download of one URL. Nothing that the client wrote goes upstream but the method."""

    accept = b"*/*"
    accept_encoding = b"identity"
    token_scheme = b"Bearer "
    on_redirect: Callable[[str], None] | None = None
    on_success: Callable[[], None] | None = None
    own_refusal: Callable[[Decision], Reply] | None = None
    own_headers: Headers = ()
    if_missing: str | None = None
    """What to tell the user after a 404."""

    def __init__(self, decision: Decision, url: str, request: Request) -> None:
        super().__init__(decision)
        self.url = url
        self.asked = request
        self._status: int | None = None

    def outgoing(self, request: Request) -> Request:
        names_host = header(request.headers, b"host") is not None
        headers = (
            *([(b"Host", request.authority.encode())] if names_host else []),
            (b"User-Agent", _USER_AGENT),
            (b"Accept", self.accept),
            (b"Accept-Encoding", self.accept_encoding),
            *self.own_headers,
            *self.conditions(),
        )
        path, query = target_of(self.url)
        return replace(request, path=path, query=query, headers=headers)

    def conditions(self) -> Headers:
        return ()

    def refusal(self, decision: Decision) -> Reply | None:
        return self.own_refusal(decision) if self.own_refusal else None

    def authorization(self, secret: bytes) -> bytes:
        if secret.startswith((b"Basic ", b"Bearer ")):
            return secret
        if b":" in secret:
            return b"Basic " + base64.b64encode(secret)
        return self.token_scheme + secret

    def incoming(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        self._status = status
        if status == 200 and self.on_success:
            self.on_success()
        headers = without(headers, (b"set-cookie",))
        if status not in _REDIRECTS:
            return self.received(status, headers)
        location = header(headers, b"location")
        if location and (url := resolve(self.url, location.decode("latin-1"))):
            headers = replaced(headers, b"Location", url.encode())
            if self.on_redirect:
                self.on_redirect(url)
        # From a client's cache, its target would be a URL that the gateway never saw given.
        return _uncached(headers), None

    def received(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        return headers, None

    def notice(self) -> str | None:
        if self._status != 401:
            return self.if_missing if self._status == 404 else None
        # A client would ask for a login, which it cannot pass on.
        if self.credential:
            return f"{self.asked.host} did not accept the credential {self.credential}"
        return (
            f"{self.asked.host} wants a login. Only the `credential` of {self.decision.rule} is "
            "sent, only to its own URL's host and port, and only over HTTPS"
        )


class UnchangedIndex(Fetch):
    """An index from which the gateway needs no facts, so the client's copy may be good enough."""

    def conditions(self) -> Headers:
        since = header(self.asked.headers, b"if-modified-since") or b""
        try:
            date = format_datetime(parsedate_to_datetime(since.decode()), usegmt=True)
        except (ValueError, OverflowError):
            return ()
        return ((b"If-Modified-Since", date.encode()),)


class Query(Fetch):
    """A POST that changes nothing. Its body is scanned and sent as any other."""

    def conditions(self) -> Headers:
        headers = self.asked.headers
        coding = (header(headers, b"content-encoding") or b"").lower()
        length = header(headers, b"content-length")
        if coding not in (b"", b"identity", b"gzip"):
            raise refuse(Reason.UNINSPECTABLE, "the registry is sent only plain or gzipped JSON")
        return (
            (b"Content-Type", b"application/json"),
            *([(b"Content-Encoding", b"gzip")] if coding == b"gzip" else []),
            *([(b"Content-Length", length)] if length else []),
        )


class FilteredIndex(Fetch):
    """Never conditional: a 304 would tell the gateway nothing of the files."""

    accept_encoding = b"gzip"
    on_end: Callable[[int | None], None] | None = None
    """Gets the status, or None if no whole response came."""

    def __init__(
        self,
        decision: Decision,
        url: str,
        request: Request,
        make_filter: Callable[[Headers], IndexFilter],
    ) -> None:
        super().__init__(decision, url, request)
        self._make_filter = make_filter
        self._filter: IndexFilter | None = None

    def received(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        if status >= 300:
            return headers, None
        self._filter = self._make_filter(headers)
        if self._filter.content_type:
            headers = replaced(headers, b"Content-Type", self._filter.content_type)
        headers = _uncached(tuple(each for each in headers if not _OF_THE_BYTES.fullmatch(each[0])))
        if self.asked.method == "HEAD":
            return without(headers, (b"content-length",)), None
        return headers, self._filter

    def events(self) -> Iterable[PackageRecord]:
        if self.on_end:
            self.on_end(None if self._filter and not self._filter.complete else self._status)
        return ()

    def notice(self) -> str | None:
        # The gateway's own lookups hide nothing from anyone.
        return self._filter.notice() if self._filter and not self.on_end else super().notice()


class PackageFile(Fetch):
    registry_url: str

    def __init__(
        self, decision: Decision, url: str, request: Request, file: File, rules: PackageRules
    ) -> None:
        super().__init__(decision, url, request)
        self._file = file
        self._rules = rules
        self._locked = rules.locked_hashes(file)
        self._download: HashedFile | None = None
        self._partial = False

    def conditions(self) -> Headers:
        """A part cannot be checked, so a locked file is sent whole, as RFC 9110 14.2 permits."""
        wanted = header(self.asked.headers, b"range")
        if self._locked or not wanted or not _RANGE.fullmatch(wanted):
            return ()
        return ((b"Range", wanted),)

    def received(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        if self._locked:
            headers = without(headers, (b"accept-ranges",))
        if status >= 300 or self.asked.method == "HEAD":
            return headers, None
        if status == 206:
            if not self.conditions():
                message = f"the registry sent a part of {self._file.filename} for the whole"
                raise refuse(Reason.HASH_MISMATCH, message)
            self._partial = True
            return headers, None
        authority = "the lock file" if self._locked else "the index"
        expected = self._locked or self._file.hashes
        self._download = self.hashed(expected, authority)
        return headers, self._download

    def hashed(self, expected: tuple[str, ...], authority: str) -> HashedFile:
        return HashedFile(self._file.filename, expected, authority)

    def events(self) -> Iterable[PackageRecord]:
        sha256 = self._download.sha256 if self._download else None
        if sha256 is None and not self._partial:
            return ()
        file, ecosystem, registry = self._file, self._rules.entry.ecosystem, self.registry_url
        return (PackageRecord(ecosystem, file.name, file.version, file.filename, sha256, registry),)

    def notice(self) -> str | None:
        if self._download and self._download.sha256:
            return self._rules.unhashed_notice(self._file)
        return super().notice()


class Description(PackageFile):
    """A file that only says what a version needs. Reading it installs nothing."""

    def events(self) -> Iterable[PackageRecord]:
        return ()

    def notice(self) -> str | None:
        return Fetch.notice(self)


def _uncached(headers: Headers) -> Headers:
    return (*without(headers, _CACHING), (b"Cache-Control", b"no-store"))
