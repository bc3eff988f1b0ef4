"""A real Gateway on an engine made of lists, so that a test sees every dial without a socket."""

import asyncio
from dataclasses import dataclass, field

import pytest
from msgspec import structs

from egress.audit.log_file import LogFile, create_log
from egress.gateway import resolver
from egress.gateway.gateway import Gateway
from egress.gateway.messages import Network
from egress.gateway.wire import ClientGone, Response, UpstreamFailure
from egress.launch.prepare import prepare
from egress.policy.headers import header
from egress.policy.request import RawRequest
from egress.policyfile.load import policy_from
from tests.support.cli import read_records

PUBLIC = "93.184.216.34"


@dataclass
class Side:
    """`parts` are read in turn: an exception is raised, and an Event is waited for."""

    parts: list = field(default_factory=list)
    trailers: tuple = ()
    written: bytes = b""
    ended: bool = False
    ended_with: tuple = ()
    aborted: bool = False

    async def read(self):
        while self.parts and isinstance(self.parts[0], asyncio.Event):
            await self.parts[0].wait()
            self.parts.pop(0)
        part = self.parts.pop(0) if self.parts else b""
        if isinstance(part, BaseException):
            raise part
        return part

    async def write(self, data):
        self.written += data

    def end(self, trailers=()):
        self.ended, self.ended_with = True, trailers

    def abort(self):
        self.aborted = not self.ended


@dataclass
class FarSide(Side):
    target: object = None
    headers: tuple = ()
    log_when_dialled: list = field(default_factory=list)

    async def response(self):
        while not self.ended:
            await asyncio.sleep(0)
        return Response(200, b"OK", (), True)


@dataclass
class Client(Side):
    request: RawRequest = None
    rig: object = None
    response: Response = None
    malformed: bool = False

    @property
    def refusal(self):
        return (header(self.response.headers, b"egress-reason") or b"").decode() or None

    def respond(self, response):
        self.response = response

    async def dial(self, target, method, path, headers, has_body):
        far = FarSide([b"ok"], target=target, headers=headers, log_when_dialled=self.rig.records())
        self.rig.dials.append(far)
        if target.address in self.rig.dead:
            raise UpstreamFailure("connection refused")
        return far

    dial_beside = dial


class Rig:
    gone = ClientGone

    def __init__(self, policy, folder, monkeypatch, network=(), **launch):
        self.prepared = prepare(policy_from(policy, folder), run_dir=folder / "run")
        self.dials, self.notices, self.lookups, self.dead = [], [], [], set()
        self.addresses = {}
        monkeypatch.setattr(resolver, "look_up", self._look_up)
        monkeypatch.setattr(resolver, "REMEMBER_SECONDS", -1)
        self.gateway = Gateway(
            self.prepared.launch(
                listen_host="10.99.0.2",
                listen_port=3128,
                start=structs.replace(self.prepared.start, mode="proxy"),
                network=Network(
                    subnet="10.99.0.0/28",
                    spare_addresses=("10.99.0.5", "10.99.0.6"),
                    **dict(network),
                ),
                **launch,
            ),
            self.notices.append,
            LogFile(create_log(self.prepared.folder.log)),
        )
        self._runner = asyncio.Runner()
        self.run = self._runner.run

    async def _look_up(self, host):
        self.lookups.append(host)
        return self.addresses.get(host, [PUBLIC])

    def client(self, host, path="/", parts=(), headers=(), trailers=()):
        raw = RawRequest(
            method=b"POST" if parts else b"GET",
            target=path.encode(),
            headers=((b"Host", host.encode()), *headers),
            tls=True,
            has_body=bool(parts),
            tunnel=f"{host}:443".encode(),
            sni=host.encode(),
        )
        return Client(list(parts), trailers, request=raw, rig=self)

    def send(self, *arguments, **options):
        client = self.client(*arguments, **options)
        self.run(self.gateway.serve(client))
        return client

    def records(self, event=None, **fields):
        return read_records(self.prepared.folder.path, event, **fields)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    made = []

    def make(policy, **launch):
        made.append(Rig(policy, tmp_path, monkeypatch, **launch))
        return made[-1]

    yield make
    for each in made:
        each._runner.close()
