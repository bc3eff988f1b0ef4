"""A Maven repository, for Maven and Gradle.

A POM holds no code, and clients read many whose files they never download: those of parents, of
bills of materials, and of versions that lose. So the rules on versions apply to the other files.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from xml.etree import ElementTree

from cachetools import FIFOCache

from egress.policy.headers import Headers, header
from egress.policy.model import Registry
from egress.policy.normalise import request_for
from egress.policy.parts import Download
from egress.policy.request import Request
from egress.policy.route import ClientSettings, Route
from egress.registries.dated import DatedRegistry
from egress.registries.maven import Maven
from egress.registries.maven.paths import (
    CHECKSUMS,
    METADATA,
    VERSION,
    Artifact,
    Metadata,
    folder_of,
    read_path,
)
from egress.registries.maven.versions import NAMING
from egress.registries.maven.xml_files import parse_xml, text_in
from egress.registries.package_rules import File
from egress.registries.registry import PackageRegistry, uphold
from egress.registries.routes import (
    Description,
    Fetch,
    HashedFile,
    IndexFilter,
    PackageFile,
    WholeIndexFilter,
)

_CENTRAL = (Maven.public_url, "https://repo1.maven.org/maven2/")
_ABOUT_THE_REPOSITORY = re.compile(
    r"(?:\.meta/prefixes\.txt|archetype-catalog\.xml)(?:\.sha1|\.md5)?"
)
_PLUGIN_GROUPS = ("org/apache/maven/plugins", "org/codehaus/mojo")
"""Maven looks in both for any plugin that is called by its prefix."""
_WORD = re.compile(rb'[>"]\s*([\w.+-]{1,200})\s*[<"]')
_MAX_WORDS = 200_000
_MAX_DESCRIPTION_BYTES = 4 * 2**20


class _ReadDescription(Description):
    """Tells of the words in it, among which are the names of the POMs that it leads to."""

    tell: Callable[[list[bytes]], None]

    def hashed(self, expected: tuple[str, ...], authority: str) -> HashedFile:
        return _Words(self._file.filename, expected, authority, self.tell)


class _Words(HashedFile):
    def __init__(
        self, name: str, expected: tuple[str, ...], by: str, tell: Callable[[list[bytes]], None]
    ) -> None:
        super().__init__(name, expected, by)
        self._tell = tell
        self._last, self._left = b"", _MAX_DESCRIPTION_BYTES

    def feed(self, chunk: bytes) -> bytes:
        """Before it is passed on, so that the client cannot be first to ask."""
        if self._left > 0:
            text, self._left = self._last + chunk, self._left - len(chunk)
            self._tell(_WORD.findall(text))
            self._last = text[-512:]
        return super().feed(chunk)


class _Code(PackageFile):
    def received(self, status: int, headers: Headers) -> tuple[Headers, Download | None]:
        """Not before it is asked for: Gradle tries the jar of any POM, and goes on after a 404."""
        if status < 300:
            uphold(self._rules.against_code(self._file, "POM", ".pom", ".module"))
        return super().received(status, headers)


class MavenRepository(DatedRegistry):
    naming = NAMING
    file_route = _Code

    def __init__(self, registry: Registry, url: str) -> None:
        super().__init__(registry, url)
        # Builds name Central themselves, and neither client can be pointed away by a variable.
        self.aliases = [request_for("GET", each) for each in _CENTRAL if each and each != self.url]
        self._words: FIFOCache[str, bool] = FIFOCache(_MAX_WORDS)

    def meet(self, entries: Sequence[PackageRegistry]) -> None:
        """The first entry stands for Central, unless Central has its own."""
        super().meet(entries)
        first = entries[0]
        assert isinstance(first, MavenRepository)
        self._words = first._words
        if self is not next((each for each in entries if each.url in _CENTRAL), first):
            self.aliases = []

    @cached_property
    def _groups(self) -> set[str]:
        return {name.partition(":")[0] for name in self.rules.patterns()}

    def route_below(self, request: Request, rest: str) -> Route | None:
        found = read_path(rest)
        if isinstance(found, Metadata):
            return self._route_metadata(request, rest, found)
        if isinstance(found, Artifact):
            return self._route_artifact(request, rest, found)
        is_about_it = _ABOUT_THE_REPOSITORY.fullmatch(rest)
        return self._unchanged(request, self.url + rest) if is_about_it else None

    def _route_artifact(self, request: Request, path: str, artifact: Artifact) -> Route:
        name, version, url = artifact.name, artifact.version, self.url + path
        file = File(name, version, path.rpartition("/")[2], url)
        if artifact.is_description:
            self._check_described(name)
        elif artifact.suffix:
            uphold(self.rules.against_version(name, version))
        else:
            return self.route_release(request, file, f"{artifact.stem}.pom")
        if artifact.suffix:
            return self._unchanged(request, url)
        return self._route_description(request, url, file)

    def _check_described(self, name: str) -> None:
        """No lock file or list need name a parent: it passes once a POM that passed names it."""
        is_named = all(part in self._words for part in name.split(":"))
        uphold(self.rules.against_denied(name) if is_named else self.rules.against_name(name))

    def _route_description(self, request: Request, url: str, file: File) -> Route:
        route = _ReadDescription(self.allowed, url, request, file, self.rules)
        route.tell = self._note_words
        return self.prepared(route, partial(self._route_description, file=file))

    def _note_words(self, words: list[bytes]) -> None:
        if self.rules.closed:
            self._words.update(dict.fromkeys(map(bytes.decode, words), True))

    def _route_metadata(self, request: Request, path: str, metadata: Metadata) -> Route:
        name, group = metadata.name, metadata.folder.replace("/", ".").lower()
        is_group = metadata.folder in _PLUGIN_GROUPS or group in self._groups
        if metadata.is_of_builds:
            self._check_described(name)
        elif not is_group:
            uphold(self.rules.against_name(name))
        if metadata.is_of_builds or ":" not in name or not self.rules.restricts(name):
            return self._unchanged(request, self.url + path)
        if metadata.suffix.removeprefix(".") not in ("", *CHECKSUMS):
            raise self.read_only(request)
        # A checksum has to be that of the list as the client gets it.
        listed = f"{self.url}{metadata.folder}/{METADATA}"
        lookup = None if metadata.folder in _PLUGIN_GROUPS else self.before_list(name)
        return lookup or self.any_index(request, listed, path)

    def _unchanged(self, request: Request, url: str) -> Route:
        return self.prepared(Fetch(self.allowed, url, request), self._unchanged)

    def list_path(self, name: str) -> str:
        return f"{folder_of(name)}/{METADATA}"

    def time_path(self, name: str, version: str) -> str:
        return f"{folder_of(name)}/{version}/{name.partition(':')[2]}-{version}.pom"

    def index_filter(self, name: str, url: str, asked: Request, headers: Headers) -> IndexFilter:
        found = read_path(name)
        assert found
        if isinstance(found, Metadata):
            return WholeIndexFilter(found.name, partial(self._filter_metadata, found.suffix))
        self.note_time(name, _modified(headers))
        return WholeIndexFilter(found.name, lambda body, _: body)

    def _filter_metadata(self, suffix: str, body: bytes, index: IndexFilter) -> bytes:
        body = self._without_refused(body, index)
        return hashlib.new(suffix[1:], body).hexdigest().encode() if suffix else body

    def _without_refused(self, body: bytes, index: IndexFilter) -> bytes:
        root = parse_xml(body)
        listed = list(map(text_in, root.findall("versioning/versions/version")))
        readable = (version for version in listed if VERSION.fullmatch(version))
        left = self.versions_left(index.name, readable, index)
        if left.issuperset(listed):
            return body
        for versions in root.findall("versioning/versions"):
            versions[:] = [each for each in versions if text_in(each) in left]
        ordered = self.rules.in_order(left)
        releases = [version for version in ordered if not version.endswith("SNAPSHOT")]
        for parent in (root, *root.findall("versioning")):
            for tag, choice in (("version", ordered), ("latest", ordered), ("release", releases)):
                for element in parent.findall(tag):
                    if text_in(element) not in left and choice:
                        element.text = choice[-1]
                    elif text_in(element) not in left:
                        parent.remove(element)
        filtered: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
        return filtered

    def client_settings(self, folder: str) -> ClientSettings:
        return ClientSettings()


def _modified(headers: Headers) -> str | None:
    try:
        return parsedate_to_datetime(
            (header(headers, b"last-modified") or b"").decode()
        ).isoformat()
    except (ValueError, OverflowError):
        return None
