"""The latest state of some objects, kept up to date without polling."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from egress.backends.kubernetes.cluster import Cluster
from egress.backends.kubernetes.manifests import Object
from egress.threads import in_background

if TYPE_CHECKING:
    from urllib3 import HTTPResponse

RETRY_SECONDS = 1


class Watch:
    def __init__(
        self, cluster: Cluster, resource: str, selector: str, on_change: Callable[[], None]
    ) -> None:
        self._cluster, self._resource, self._selector = cluster, resource, selector
        self._on_change = on_change
        self._closed = threading.Event()
        self.objects: dict[str, Object] = {}
        """By name. It is replaced and never changed, so any thread may read it."""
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
        """A connection that stays lost ends the run by the gateway's heartbeat."""
        while not self._closed.is_set():
            with suppress(Exception):
                for line in self._response:
                    self._take(json.loads(line))
            self._response.close()
            if not self._closed.wait(RETRY_SECONDS):
                with suppress(Exception):
                    self._response = self._begin()
                    self._on_change()
        self._response.close()

    def _take(self, event: Object) -> None:
        if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
            name = event["object"]["metadata"]["name"]
            objects = self.objects | {name: event["object"]}
            if event["type"] == "DELETED":
                del objects[name]
            self.objects = objects
            self._on_change()
