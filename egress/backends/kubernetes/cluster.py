"""Talking to a cluster. Objects are plain JSON values."""

import json
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from urllib.parse import quote, urlencode, urlsplit

from egress.backends.kubernetes.manifests import GRACE_SECONDS, RBAC_FILE, Object
from egress.backends.kubernetes.streams import PROTOCOL, Streams
from egress.errors import EgressError
from egress.threads import in_background

try:
    import urllib3
    import websocket
    from kubernetes import client
    from kubernetes.stream.ws_client import create_websocket, get_websocket_url

    from egress.backends.kubernetes import kubeconfig
except ImportError as error:
    raise EgressError(
        f"the Kubernetes back end needs the `kubernetes` package ({error}). Install Egress with "
        "its extra: `pip install '.[kubernetes]'` in its folder."
    ) from None

CONNECT_SECONDS = 10
ANSWER_SECONDS = 30
WATCH_SECONDS = 300
"""The server ends a watch after this long, so one that lasts longer has lost its connection."""
OLDEST = (1, 30)
"""The first that has both sidecars and the streams' protocol."""
QUOTA_CONFLICT = "Operation cannot be fulfilled on resourcequotas"
CONFLICT_SECONDS = (0.1, 0.3, 1, 2, 4)
"""Pauses before asking again. Pods that are made at once collide as their quota is updated."""
_FIXES = {
    "exceeded quota": "Run fewer sandboxes at once, lower --memory and --cpus, or raise the quota.",
    "RuntimeClass": "--runtime takes a name from `kubectl get runtimeclass`.",
    "usage per": "Bring --memory and --cpus within the namespace's LimitRange, or widen that.",
}
"""By words of the cluster's."""
GROUPS = {
    "pods": "api/v1",
    "events": "api/v1",
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}


class ApiError(EgressError):
    """The API server answered, and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(EgressError):
    """The API server did not answer."""


def fix_for(said: str) -> str:
    """For an object that was not admitted: a space and a sentence, or nothing."""
    return next((f" {fix}" for words, fix in _FIXES.items() if words in said), "")


def refusal(status: int, body: bytes, verb: str, resource: str, namespace: str) -> ApiError:
    try:
        said = str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        said = body.decode(errors="replace").strip()[:300] or f"status {status}"
    said = said.rstrip(".")
    if status == 401:
        message = "the cluster does not accept your login. Renew it, and try `kubectl auth whoami`."
    elif status == 403 and " cannot " in said and " resource " in said:
        message = (
            f"your account lacks the verb `{verb}` on `{resource}` in the namespace {namespace} "
            f"({said}). Check the namespace's name. The role that Egress needs is in {RBAC_FILE}."
        )
    elif status == 404 and said.startswith("namespaces "):
        message = f"the cluster has no namespace {namespace}. Create it, or see --namespace."
    else:
        message = f"the cluster refused to {verb} {resource} in the namespace {namespace}: {said}."
        message += fix_for(said)
    return ApiError(message, status)


class Cluster:
    """One namespace of one cluster. Safe across threads."""

    def __init__(self, namespace: str | None = None, context: str | None = None) -> None:
        settings, self.context, usual = kubeconfig.load(context)
        self.namespace = namespace or usual
        self.server = str(settings.host)
        self._use(settings)

    def close(self) -> None:
        self._api.rest_client.close()

    @property
    def is_private(self) -> bool:
        """Whether what is sent to it can be read by nobody on the way."""
        server = urlsplit(self.server)
        with suppress(ValueError):
            if server.hostname == "localhost" or ip_address(server.hostname or "").is_loopback:
                return True
        return server.scheme == "https" and bool(self._settings.verify_ssl)

    def describe(self) -> str:
        """Raises if it is too old."""
        version = str(self.request("get", "its version", "GET", "/version").get("gitVersion"))
        if (numbers := re.match(r"v(\d+)\.(\d+)", version)) and (
            tuple(map(int, numbers.groups())) < OLDEST
        ):
            raise EgressError(
                f"the cluster at {self.server} runs Kubernetes {version}, and Egress needs "
                f"{OLDEST[0]}.{OLDEST[1]} or newer. Upgrade it, or use --backend docker."
            )
        return f"Kubernetes {version}, namespace {self.namespace}"

    def may(self, verb: str, group: str, resource: str) -> bool:
        """Whether this account has that right in the namespace. Any account may ask."""
        kind, _, part = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": kind, "subresource": part}
        review = {"spec": {"resourceAttributes": asked | {"namespace": self.namespace}}}
        reviews = "selfsubjectaccessreviews"
        path = f"/apis/authorization.k8s.io/v1/{reviews}"
        return bool(self.request("create", reviews, "POST", path, review)["status"]["allowed"])

    def create(self, resource: str, manifest: Object) -> Object:
        """Gives the object as it was stored, after any admission webhook."""
        pauses = iter(CONFLICT_SECONDS)
        while True:
            try:
                return self.request("create", resource, "POST", self._path(resource), manifest)
            except ApiError as error:
                if QUOTA_CONFLICT not in str(error) or (pause := next(pauses, None)) is None:
                    raise
            time.sleep(pause)

    def find(self, resource: str, **selectors: str) -> list[Object]:
        """`selectors` are the API's `labelSelector` and `fieldSelector`."""
        return list(self.listing(resource, **selectors)["items"] or ())

    def listing(self, resource: str, **selectors: str) -> Object:
        return self.request("list", resource, "GET", self._path(resource, **selectors))

    def delete(self, resource: str, name: str) -> None:
        """Does not wait. What the object owns is deleted after it."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": GRACE_SECONDS}
        with _unless_missing():
            self.request("delete", resource, "DELETE", self._path(resource, name), options)

    def open_watch(self, resource: str, since: str, **selectors: str) -> urllib3.HTTPResponse:
        """Its body has a line for each change after that resource version."""
        query = {"watch": "1", "resourceVersion": since, "timeoutSeconds": str(WATCH_SECONDS)}
        path = self._path(resource, **query, **selectors)
        seconds = WATCH_SECONDS + ANSWER_SECONDS
        return self._logged_in(lambda: self._open("watch", resource, "GET", path, None, seconds))

    def attach(self, pod: str, container: str) -> Streams:
        """To a container's main process. What that writes is also kept in the pod's log."""
        return self._logged_in(lambda: self._connect("attach", pod, container, ()))

    def exec(self, pod: str, container: str, words: Sequence[str]) -> Streams:
        """`words` are in the URL, and so in the cluster's audit log. The streams are in no log.

        A slow reader can lose the end of the output of a process that exits. Have the process
        wait for its input to close.
        """
        return self._logged_in(lambda: self._connect("exec", pod, container, words))

    def request(
        self, verb: str, resource: str, method: str, path: str, body: Object | None = None
    ) -> Object:
        """`verb` and `resource` are RBAC's names, for the error."""
        response = self._logged_in(
            lambda: self._open(verb, resource, method, path, body, ANSWER_SECONDS)
        )
        with self._explained(f"{verb} {resource}"):
            return dict(json.loads(response.data))

    def _open(
        self, verb: str, resource: str, method: str, path: str, body: Object | None, seconds: int
    ) -> urllib3.HTTPResponse:
        with self._explained(f"{verb} {resource}"):
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            response: urllib3.HTTPResponse = self._api.rest_client.request(
                method,
                self.server + path,
                headers=headers | self._login(),
                body=body,
                _request_timeout=(CONNECT_SECONDS, seconds),
            ).response
            if response.status >= 300:
                raise refusal(response.status, response.data, verb, resource, self.namespace)
        return response

    def _connect(self, how: str, pod: str, container: str, words: Sequence[str]) -> Streams:
        query = [("container", container), ("stdin", "true"), ("stdout", "true")]
        query += [("stderr", "true"), *(("command", w) for w in words)]
        url = get_websocket_url(f"{self.server}{self._path('pods', pod)}/{how}?{urlencode(query)}")
        made: Future[socket.socket] = Future()

        def connect() -> None:
            try:
                headers = self._login() | {"sec-websocket-protocol": PROTOCOL}
                made.set_result(create_websocket(self._settings, url, headers).sock)
            except Exception as error:
                made.set_exception(error)

        in_background(connect)  # The client's own call has no time limit.
        with self._explained(f"reach the container {container} of {pod}"):
            try:
                return Streams(made.result(CONNECT_SECONDS + ANSWER_SECONDS))
            except websocket.WebSocketBadStatusException as error:
                body = error.resp_body or b""
                verb = "create" if b"cannot create" in body else "get"
                status = error.status_code
                raise refusal(status, body, verb, f"pods/{how}", self.namespace) from None
            except TimeoutError:
                made.add_done_callback(_close_unwanted)
                raise

    def _use(self, settings: client.Configuration) -> None:
        # A busy server answers 429 before it does anything, so any request may be sent again.
        settings.retries = urllib3.Retry(
            total=8, connect=1, read=0, other=0, redirect=0, allowed_methods=None,
            status_forcelist=[429], backoff_factor=0.2, raise_on_status=False,
        )  # fmt: skip
        settings.connection_pool_maxsize = 16
        settings.keep_alive = True  # Or a load balancer drops a quiet watch without a word.
        with self._explained("read its certificates"):
            self._api, self._settings = client.ApiClient(settings), settings

    def _logged_in[Answer](self, ask: Callable[[], Answer]) -> Answer:
        """A login that has expired may have been renewed in its file since that was read."""
        try:
            return ask()
        except ApiError as error:
            if error.status != 401:
                raise
            settings = kubeconfig.load(self.context).settings
            if (settings.host, settings.verify_ssl) != (self.server, self._settings.verify_ssl):
                raise
        self._use(settings)
        return ask()

    def _login(self) -> dict[str, str]:
        return kubeconfig.login_headers(self._settings)

    def _path(self, resource: str, name: str = "", /, **query: str) -> str:
        path = f"/{GROUPS[resource]}/namespaces/{quote(self.namespace, safe='')}/{resource}"
        return path + (f"/{name}" if name else "") + (f"?{urlencode(query)}" if query else "")

    @contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (
            urllib3.exceptions.HTTPError,
            websocket.WebSocketException,
            client.ApiException,
            OSError,
            ValueError,
        ) as error:
            why = str(getattr(error, "reason", None) or error).rpartition(">: ")[2].strip()
            raise Unreachable(
                f"no answer from the cluster at {self.server} while trying to {doing} "
                f"({why or 'timed out'}). Check the connection with `kubectl version`."
            ) from error


def _close_unwanted(late: Future[socket.socket]) -> None:
    if not late.exception():
        late.result().close()


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise
