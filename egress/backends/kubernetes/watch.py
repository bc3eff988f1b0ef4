"""The latest state of some objects, kept up to date without polling."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from egress.backends.kubernetes.cluster import Cluster
from egress.backends.kubernetes.manifests import Object
from egress.errors import EgressError
from egress.threads import in_background

if TYPE_CHECKING:
    from urllib3 import HTTPResponse

RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 10
BLIND_SECONDS = 120
"""How long a watch may fail: time for an API server to restart, or for a login to be renewed."""


class Watch:
    def __init__(
        self,
        cluster: Cluster,
        resource: str,
        selector: str,
        on_change: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._cluster, self._resource, self._selector = cluster, resource, selector
        self._on_change, self._on_failure = on_change, on_failure
        self._closed = threading.Event()
        self.objects: dict[str, Object] = {}
        """By name. It is replaced and never changed, so any thread may read it."""
        self.given_up: str | None = None
        """Why changes can no longer be seen."""
        self._response = self._begin()
        in_background(self._follow)

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError, ValueError, RuntimeError):
            self._response.shutdown()

    def _begin(self) -> "HTTPResponse":
        found = self._cluster.listing(self._resource, labelSelector=self._selector)
        self.objects = {each["metadata"]["name"]: each for each in found["items"] or ()}
        since = found["metadata"]["resourceVersion"]
        return self._cluster.open_watch(self._resource, since, labelSelector=self._selector)

    def _follow(self) -> None:
        while not (self._closed.is_set() or self.given_up):
            with suppress(Exception):
                for line in self._response:
                    self._take(json.loads(line))
            self._response.close()
            self._begin_again()
            self._on_change()
        self._response.close()

    def _begin_again(self) -> None:
        """The run's streams stay open when a login expires, so nothing else would notice that."""
        began, pause = time.monotonic(), RETRY_SECONDS
        while not self._closed.wait(pause):
            try:
                self._response = self._begin()
                return
            except Exception as error:
                why = str(error) if isinstance(error, EgressError) else type(error).__name__
            if time.monotonic() - began > BLIND_SECONDS:
                self.given_up = why
                return
            self._on_failure(why)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _take(self, event: Object) -> None:
        if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
            name = event["object"]["metadata"]["name"]
            objects = self.objects | {name: event["object"]}
            if event["type"] == "DELETED":
                del objects[name]
            self.objects = objects
            self._on_change()
