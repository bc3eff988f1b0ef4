"""OSV records for the tests."""

import json


def record(id, ecosystem, name, versions=(), events=(), **more):
    """`events` are those of one range, each as a kind and a version."""
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "versions": list(versions)}
    if events:
        affected["ranges"] = [{"type": "ECOSYSTEM", "events": [dict([e]) for e in events]}]
    return {"id": id, "modified": "2026-01-01T00:00:00Z", "affected": [affected]} | more


class AdvisoryFolder:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def add(self, id, *arguments, **more):
        file = self.path / f"{id}.json"
        file.write_text(json.dumps(record(id, *arguments, **more)))
        return file

    def __str__(self):
        return str(self.path)

    __fspath__ = __str__
