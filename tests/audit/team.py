"""Runs of several people, each signed with that person's own key."""

import os
from unittest import mock

from tests.audit.runs import Recording, egress


class Team:
    def __init__(self, scratch):
        self._scratch = scratch
        self.evidence = scratch / "evidence"
        self._count = 0

    def _as(self, person):
        home = self._scratch / person
        return mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(home), XDG_STATE_HOME=str(home))

    def key_of(self, person):
        path = self._scratch / f"{person}.pub"
        with self._as(person):
            path.write_text(egress("key").stdout)
        return path

    def trust(self, *people):
        for person in people:
            assert egress("key", "--trust", person, self.key_of(person)).exit_code == 0

    def run(self, person, task=None, **start):
        self._count += 1
        at, start = self.evidence / person / str(self._count), {"user": person} | start
        with self._as(person):
            return Recording(task=task, at=at, start=start)
