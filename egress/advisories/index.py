"""The index of one source of OSV records. It is kept, and made again when any file changes."""

import hashlib
import os
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from egress.advisories.files import documents_in, stamp_of, unusable
from egress.advisories.osv import advisories_in, read_record
from egress.audit.folder import user_directory
from egress.notices import say
from egress.policy.model import AdvisoryIndex, Policy, Registry
from egress.registries import all_ecosystems, ecosystem_of
from egress.registries.advisories import BUCKETS, Advisory, bucket_of, worst
from egress.version import __version__

_FORMAT = 1
_TOLD_AFTER = 20_000
"""Records. Reading so many takes about a second."""

_Listed = list[tuple[str, str, Advisory]]


class Source(Struct, frozen=True):
    stamp: str
    indexes: dict[str, AdvisoryIndex]
    """By ecosystem, for each that takes advisories."""
    others: dict[str, int]
    """How many records it has for each of OSV's other ecosystems."""


def with_indexes(policy: Policy, tell: Callable[[str], None]) -> Policy:
    sources: dict[str, Source] = {}

    def index_of(path: str, ecosystem: str) -> AdvisoryIndex:
        if path not in sources:
            sources[path] = read_source(Path(path), tell)
        index = sources[path].indexes[ecosystem]
        if not index.records:
            tell(f"{path} has no advisory for {ecosystem}, so it refuses nothing there")
        return index

    def indexed(entry: Registry) -> Registry:
        indexes = tuple(index_of(path, entry.ecosystem) for path in entry.advisories)
        return replace(entry, advisory_indexes=indexes)

    def of(each: Policy) -> Policy:
        return replace(each, registries=tuple(map(indexed, each.registries)))

    ceilings = tuple(replace(each, policy=of(each.policy)) for each in policy.ceilings)
    return replace(of(policy), ceilings=ceilings)


def read_source(path: Path, tell: Callable[[str], None] = say) -> Source:
    path = path.absolute()
    stamp = f"{_FORMAT} {__version__} {stamp_of(path)}"
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    kept = user_directory("XDG_CACHE_HOME", ".cache") / "advisories" / name
    with suppress(OSError, msgspec.DecodeError):
        data = kept.read_bytes()
        if data[:32] == hashlib.sha256(data[32:]).digest():
            source = msgspec.msgpack.decode(data[32:], type=Source)
            if source.stamp == stamp:
                return source
    known = {each.osv_name.lower(): each.name for each in all_ecosystems() if each.osv_name}
    source = _indexed(path, stamp, known, _latest_records(path, known, tell))
    # Without a cache it is only slower.
    with suppress(OSError):
        _keep(kept, msgspec.msgpack.encode(source))
    return source


def _keep(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(hashlib.sha256(data).digest() + data)
        draft.replace(path)


def _latest_records(
    path: Path, known: Container[str], tell: Callable[[str], None]
) -> Iterable[_Listed]:
    """Of two records with one id, the later counts, since it may withdraw the other."""
    latest: dict[str, tuple[str, _Listed]] = {}
    for number, (place, document) in enumerate(documents_in(path)):
        if number == _TOLD_AFTER:
            tell(f"indexing the advisories in {path} (only when they change)")
        try:
            record = read_record(document)
            listed = list(advisories_in(record, known))
            msgspec.json.encode(listed)  # It fails on half a surrogate pair.
        except ValueError as error:
            raise unusable(place, error) from None
        modified, earlier = latest.get(record.id, ("", []))
        if record.modified >= modified:
            latest[record.id] = record.modified, listed + earlier * (record.modified == modified)
    return (listed for _, listed in latest.values())


def _indexed(path: Path, stamp: str, known: dict[str, str], records: Iterable[_Listed]) -> Source:
    by_name: dict[str, dict[str, list[Advisory]]] = {name: {} for name in known.values()}
    counts: Counter[str] = Counter()
    for listed in records:
        counts.update({known.get(osv_name.lower(), osv_name) for osv_name, _, _ in listed})
        for osv_name, package, advisory in listed:
            if ecosystem := known.get(osv_name.lower()):
                name = ecosystem_of(ecosystem).naming.blocked_as(package.strip())
                by_name[ecosystem].setdefault(name, []).append(advisory)
    indexes = {name: _index(path, counts.pop(name, 0), found) for name, found in by_name.items()}
    return Source(stamp, indexes, dict(counts))


def _index(path: Path, records: int, by_name: dict[str, list[Advisory]]) -> AdvisoryIndex:
    parts: defaultdict[int, dict[str, list[Advisory]]] = defaultdict(dict)
    for name in sorted(by_name):
        if name.isprintable():
            parts[bucket_of(name)][name] = _rated_alike(by_name[name])
    digest, buckets = hashlib.sha256(), []
    for number in range(BUCKETS if records else 0):
        text = msgspec.json.encode(parts[number]) if number in parts else b""
        digest.update(text)
        buckets.append(text and zlib.compress(text))
    return AdvisoryIndex(str(path), digest.hexdigest(), records, tuple(buckets))


def _rated_alike(advisories: list[Advisory]) -> list[Advisory]:
    """Databases repeat each other, and some rate nothing: those take their alias's rating."""
    ratings: dict[str, str | None] = {}
    for each in advisories:
        for id in (each.id, *each.aliases):
            ratings[id] = worst((ratings.get(id), each.rating))
    return [
        each
        if each.rating
        else replace(each, rating=worst(map(ratings.get, (each.id, *each.aliases))))
        for each in sorted(dict.fromkeys(advisories), key=lambda each: each.id)
    ]
