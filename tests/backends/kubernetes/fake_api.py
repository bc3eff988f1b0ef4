"""An API server in memory, on loopback. It stores and watches objects, and runs no controller."""

import copy
import json
import queue
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml

NAMESPACE = "sandboxes"


def write_kubeconfig(folder, server, **cluster):
    config = {
        "current-context": "test",
        "contexts": [
            {"name": "test", "context": {"cluster": "c", "user": "u", "namespace": NAMESPACE}}
        ],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": {"token": "a-login"}}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return str(folder / "kubeconfig")


def _matches(thing, query):
    labels, wanted = thing["metadata"].get("labels", {}), query.get("labelSelector", "")
    if field := query.get("fieldSelector"):
        return thing["involvedObject"]["name"] == field.partition("=")[2]
    if wanted.startswith("!"):
        return wanted[1:] not in labels
    key, _, value = wanted.partition("=")
    return not wanted or labels.get(key) == value


class FakeApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.version = "v1.34.3"
        self.token = "a-login"
        self.objects = defaultdict(dict)
        """By resource, then by name."""
        self.calls = []
        """Each request's verb, resource and name."""
        self.refusals = {}
        """By verb and resource, the statuses and messages with which the next requests fail."""
        self.admit = lambda resource, thing: None
        """An admission webhook, which may change a new object."""
        self.lacking = set()
        """The verbs and resources that a review of the account's rights denies."""
        self.lock, self.watches = threading.RLock(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, resource, thing):
        self._change(resource, thing["metadata"]["name"], copy.deepcopy(thing))

    def edit(self, resource, name, change):
        change(thing := copy.deepcopy(self.objects[resource][name]))
        self.put(resource, thing)

    def remove(self, resource, name):
        self._change(resource, name, None)

    def end_watches(self):
        with self.lock:
            while self.watches:
                self.watches.pop()[2].put(None)

    def __exit__(self, *_):
        self.shutdown()
        self.end_watches()
        self.server_close()

    def _change(self, resource, name, new):
        with self.lock:
            old = self.objects[resource].pop(name, None)
            self.objects[resource] |= {name: new} if new else {}
            for watched, query, events in self.watches:
                if watched == resource and new and _matches(new, query):
                    events.put({"type": "MODIFIED", "object": new})
                elif watched == resource and old and _matches(old, query):
                    events.put({"type": "DELETED", "object": old})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        if self.headers["authorization"] != f"Bearer {api.token}":
            return self._answer(401, {"message": "Unauthorized"})
        if url.path == "/version":
            return self._answer(200, {"gitVersion": api.version})
        if url.path.endswith("selfsubjectaccessreviews"):
            asked = body["spec"]["resourceAttributes"]
            resource = f"{asked['resource']}/{asked['subresource']}".rstrip("/")
            is_allowed = (asked["verb"], resource) not in api.lacking
            return self._answer(201, {"status": {"allowed": is_allowed}})
        resource, name, part, *_ = [*url.path.split("/namespaces/")[1].split("/")[1:], "", ""]
        resource, query = f"{resource}/{part}".rstrip("/"), dict(parse_qsl(url.query))
        reading = "get" if name else "watch" if "watch" in query else "list"
        verb = {"POST": "create", "DELETE": "delete"}.get(self.command, reading)
        api.calls.append((verb, resource, body["metadata"]["name"] if verb == "create" else name))
        if waiting := api.refusals.get((verb, resource)):
            status, message = waiting.pop(0)
            return self._answer(status, {"message": message})
        return getattr(self, f"_{verb}")(resource, name, query, body)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass

    def _create(self, resource, name, query, body):
        body["metadata"]["uid"] = str(uuid.uuid4())
        self.server.admit(resource, body)
        self.server.put(resource, body)
        self._answer(201, body)

    def _delete(self, resource, name, query, body):
        is_there = name in self.server.objects[resource]
        self.server.remove(resource, name)
        self._answer(200 if is_there else 404, {"message": f"{name} not found"})

    def _list(self, resource, name, query, body):
        items = self._found(resource, query)
        self._answer(200, {"metadata": {"resourceVersion": "1"}, "items": items})

    def _watch(self, resource, name, query, body):
        """It begins with all that there is, so that no change since the list is missed."""
        events = queue.SimpleQueue()
        with self.server.lock:
            self.server.watches.append((resource, query, events))
            for each in self._found(resource, query):
                events.put({"type": "MODIFIED", "object": each})
        self.send_response(200)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(OSError):
            while event := events.get():
                line = json.dumps(event).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            self.wfile.write(b"0\r\n\r\n")

    def _found(self, resource, query):
        with self.server.lock:
            return [e for e in self.server.objects[resource].values() if _matches(e, query)]

    def _answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
