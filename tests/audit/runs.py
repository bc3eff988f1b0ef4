"""Run folders made by the real writer, with no gateway."""

import hashlib
import itertools
import json

from click.testing import CliRunner

from egress.audit.folder import create_run_folder, new_run_id
from egress.audit.keys import run_key
from egress.audit.log_file import LogFile, create_log
from egress.audit.writer import AuditLog
from egress.cli import main
from egress.records import KINDS, EndRecord, Finding, Totals

HOSTILE = (
    "<script>document.title='run'</script>\"'><img src=x>|`*[a](//b.test)"
    "\x1b]0;title\x07\x9b2J\r\n\u202e\u2028\x00"
)
CONTROLS = "\x1b\x07\x9b\r\u202e\u2028\x00"


def found(outcome="blocked", kind="dummy", name="API_TOKEN", where="body"):
    return Finding(kind, name, where, "base64", outcome)


def egress(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)


class Log(AuditLog):
    """Takes a record as the event and the fields that its line has."""

    def write(self, event, **fields):
        super().write(KINDS[event](**fields))

    def write_repeatable(self, event, **fields):
        super().write_repeatable(KINDS[event](**fields))

    def write_foreign(self, event, **fields):
        """As another release might, with an event or fields that this one does not have."""
        self._append(event, **fields)


class Recording:
    def __init__(self, policy="version: 1\n", *, task=None, at=None, start=(), **options):
        self.run = new_run_id()
        self.folder = create_run_folder(self.run, at)
        self.folder.policy.write_text(policy)
        secret, key = run_key(self.run)
        options.setdefault("mask", lambda text: text)
        self.file = LogFile(create_log(self.folder.log))
        self.log = Log(self.file, run=self.run, task=task, key=secret, **options)
        self.ids = itertools.count(1)
        fields = {
            "mode": "sandbox",
            "command": ["./agent"],
            "image": "sha256:" + "1" * 64,
            "grants": {"workspace": "/src/shop"},
            "limits": {"cpus": 2},
            "self_check": {"no_route_out": True},
            "registries": [],
            "policy_sha256": hashlib.sha256(policy.encode()).hexdigest(),
            "version": "0.1.0",
            "key": key,
        }
        self.log.write("start", **fields | dict(start))

    def opened(self, host="api.test", path="/", **fields):
        request = self._request(host, path) | {"decision": "allow", "rule": host} | fields
        self.log.write("request", **request)
        return request["id"]

    def closed(self, id, **fields):
        response = {"status": 200, "error": None, "reason": None, "ms": 3}
        self.log.write(
            "response", id=id, **response | {"bytes_up": 100, "bytes_down": 900} | fields
        )

    def allowed(self, host="api.test", path="/", response=(), **fields):
        self.closed(self.opened(host, path, **fields), **dict(response))

    def refused(self, host="attacker.test", path="/", **fields):
        refusal = {
            "decision": "deny",
            "reason": "host-not-allowed",
            "message": f"{host} is not allowed.",
            "fix": f"allow: [{host}]",
        }
        self.log.write_repeatable("request", **self._request(host, path) | refusal | fields)

    def asked(self, host, findings=()):
        self.log.write_repeatable("dns", host=host, type="A", listed=False, findings=findings)

    def downloaded(self, name, version, ecosystem="pypi", file=None):
        file = file or f"{name}-{version}.tar.gz"
        id = self.opened("files.test", f"/files/{file}", rule=f"registries.{ecosystem}")
        package = {"ecosystem": ecosystem, "name": name, "version": version, "file": file}
        self.log.write(
            "package", id=id, **package, sha256=hashlib.sha256(file.encode()).hexdigest()
        )
        self.closed(id)

    def everything_in(self, text):
        """Puts the text wherever a workload, or a server, can put its own."""
        self.refused(text, f"/{text}", method=text, query=text, message=text, fix=text)
        self.refused("leak.test", f"/{text}", findings=[found(where=f"header:{text}")])
        self.allowed(text, text, credentials=[text], response={"error": text, "notice": text})
        self.asked(text)
        self.downloaded(text, text)
        self.log.write("push", id=1, repo=text, ref=text, old=text, new=text, accepted=False)
        self.log.write("grant", action="approve", rule=text, user=text, until=None)
        id = next(self.ids)
        self.log.write("exec", id=id, command=["echo", text], user=text, path=text)
        self.log.write("exit", id=id, status=None, error=text, ms=1)
        self.log.write("file", path=text, direction="write", sha256="1" * 64, size=1, user=text)
        return self

    def seal(self, usage=None, **totals):
        self.log.seal(EndRecord(outcome="exited", status=0, totals=Totals(**totals), usage=usage))
        return self.folder

    def records(self, event=None):
        records = map(json.loads, self.folder.log.read_bytes().splitlines())
        return [record for record in records if event in (None, record["event"])]

    def _request(self, host, path):
        return {
            "id": next(self.ids),
            "by": "workload",
            **dict.fromkeys(("decision", "reason", "rule", "source")),
            "protocol": "https",
            "host": host,
            "port": 443,
            "method": "GET",
            "path": path,
            "query": "",
            "address": None,
            "credentials": (),
            "findings": (),
            "has_body": False,
        }
