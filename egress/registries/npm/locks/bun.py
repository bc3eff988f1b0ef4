"""bun.lock. It is JSON with trailing commas, which YAML allows."""

from collections.abc import Iterator

from egress.registries.lockfiles import LockEntry, check_format
from egress.registries.npm.locks.entries import (
    VERSION,
    from_elsewhere,
    from_registry,
    hashes_in,
    name_and_source,
)
from egress.registries.yaml_data import yaml_documents


def read_bun(text: str) -> Iterator[LockEntry]:
    [lock] = yaml_documents(text)
    check_format("bun.lock", lock["lockfileVersion"], 2)
    for entry in lock["packages"].values():
        name, source = name_and_source(entry[0])
        if VERSION.fullmatch(source):
            if len(entry) != 4:
                raise TypeError
            _, url, about, integrity = entry
            # A bundled one comes inside another package's file.
            if about.get("bundled") != "true":
                yield from_registry(name, source, hashes_in(name, integrity), url)
        elif not source.startswith(("workspace:", "root:")):
            yield from_elsewhere(name, source)
