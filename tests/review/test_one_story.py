"""For generated runs with mixed outcomes, every view agrees with the records."""

import base64
import hashlib
import json
import random

import pytest

from egress.audit.folder import RunFolder
from egress.records import Finding, Usage
from egress.terminal.feed import Watch, print_summary
from tests.audit.runs import Recording
from tests.review.story import NAMES, check_every_view, recorded
from tests.support.model_answers import INPUT, OUTPUT, OWN_PRICES, serve_models
from tests.support.routes import Reply, json_reply

KINDS = dict(zip(NAMES, ("dummy", "protected", "pattern"), strict=True))


def findings(chance, outcomes):
    return [
        Finding(KINDS[name], name, "body", "plain", chance.choice([*outcomes, *waived]))
        for name in chance.sample(NAMES, chance.choice([1, 1, 2, 3]))
        for waived in [["ignored"] * (name == "jwt")]
    ]


def add_something(run, chance):
    host, path = chance.choice(["api.test", "notes.test"]), f"/{chance.randrange(3)}"
    post = {"method": "POST", "has_body": True}
    match chance.randrange(12):
        case 0:
            run.allowed(host, path, response={"bytes_up": chance.randrange(10**6)})
        case 1:
            for _ in range(chance.choice([1, 15])):
                run.refused("attacker.test", path)
        case 2:
            run.refused(host, path, **post, reason="leak", findings=findings(chance, ["blocked"]))
        case 3:
            resent = findings(chance, ["sent", "redacted"])
            for _ in range(chance.choice([1, 6])):
                run.allowed(host, path, **post, findings=resent)
        case 4:
            stream = run.opened(host, path, **post, findings=findings(chance, ["sent"]))
            run.allowed(host, path, **post)
            run.log.write("finding", id=stream, findings=findings(chance, ["blocked"]))
            run.closed(stream, status=None, reason="leak")
        case 5:
            run.downloaded(f"gear-{chance.randrange(3)}", f"1.{chance.randrange(2)}")
        case 6:
            id = next(run.ids)
            run.log.write("exec", id=id, command=["make", f"step-{id}"], user="1000")
            run.allowed(host, path, **post, response={"reason": "budget-exceeded"})
            run.log.write("exit", id=id, status=chance.randrange(3))
        case 7:
            direction = chance.choice(["read", "write"])
            run.log.write("file", path=f"/out{path}", direction=direction, sha256="1" * 64)
        case 8:
            run.asked("attacker.test", findings(chance, ["blocked"]))
        case 9:
            ports = chance.choice(["5173", "8080:80"])
            run.log.write("grant", id=next(run.ids), action="publish", rule=ports, user="ada")
        case 10:
            run.allowed(host, path, **post, response={"usage": some_usage(chance)})
        case 11:
            socket = run.opened(host, path, protocol="wss")
            calls = [some_usage(chance) for _ in range(chance.randint(1, 3))]
            for usage in calls:
                run.log.write("usage", id=socket, usage=usage)
            run.closed(socket, status=101, usage=sum(calls, Usage(calls=0)))


def some_usage(chance):
    tokens, model = chance.sample(range(10**6), 2), chance.choice(["gpt-5", "corp-large"])
    cost = chance.randrange(1, 900) / 100 if model == "gpt-5" else None
    return Usage(
        *tokens, cost, model=model, estimated=chance.random() < 0.2, unpriced=int(not cost)
    )


def some_start(chance):
    start = {}
    if chance.randrange(2):
        start["name"] = "shop-box"
        if chance.randrange(2):
            start |= {"previous": chance.randbytes(6).hex(), "previous_sha256": "2" * 64}
    if chance.randrange(2):
        start["setup_runs"] = [chance.randbytes(6).hex() for _ in range(chance.randint(1, 2))]
    if chance.randrange(2):
        start["grants"] = {"publish": [{"host_port": 3001, "port": 3000}]}
    return start


@pytest.mark.parametrize("seed", range(30))
def test_of_records_of_every_kind(seed, capsys, tmp_path):
    chance = random.Random(seed)
    run = Recording(start=some_start(chance))
    for _ in range(chance.randrange(12)):
        add_something(run, chance)
    run.log.tick()
    story = recorded(run.folder)
    into, out, cents, calls = story.used
    usage = Usage(int(into), int(out), cents / 100, calls=calls) if calls else None
    run.seal(usage, requests=story.requests, refusals=story.refused, leaks=story.leaks_seen)
    with Watch(run.folder):
        pass
    print_summary(run.folder)
    check_every_view(run.folder, capsys.readouterr().err, tmp_path)


def json_web_token(chance):
    parts = [
        b'{"alg":"HS256","typ":"JWT"}',
        b'{"sub":"ada","exp":4102444800}',
        chance.randbytes(32),
    ]
    return b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()


def serve_index(origin, names):
    for name in names:
        wheel, digest = f"{name}-1.0-py3-none-any.whl", hashlib.sha256(b"wheel").hexdigest()
        page = f'<a href="/packages/{wheel}#sha256={digest}">{wheel}</a>'
        reply = Reply(page, headers={"content-type": "text/html"})
        origin.routes[f"/simple/{name}/"] = lambda _, reply=reply: reply
    origin.routes["/packages/*"] = lambda _: Reply(b"wheel")


@pytest.mark.parametrize("seed", range(3))
def test_of_a_real_gateway_whose_records_agree_with_the_origin(seed, proxy, origin, tmp_path):
    chance = random.Random(seed)
    handling = {
        "strict.test": {"action": "block"},
        "notes.test": {"action": "redact"},
        "open.test": {"action": "record"},
        "waived.test": {"ignore": ["jwt"]},
    }
    policy = {
        "allow": [{"host": h, "port": origin.port, "leaks": how} for h, how in handling.items()],
        "models": {"prices": OWN_PRICES},
        "credentials": {"API_TOKEN": {"hosts": ["api.test"]}},
        "leaks": {"protect": ["env:DB_PASSWORD"]},
        "registries": {"pypi": {"url": origin.url("index.test", "/simple/")}},
    }
    policy["allow"].append({"host": "llm.test", "port": origin.port, "api": "openai"})
    env = {name: chance.randbytes(16).hex() for name in ("API_TOKEN", "DB_PASSWORD")}
    gateway = proxy(policy, env=env)
    values = env | {"API_TOKEN": gateway.dummy("API_TOKEN"), "jwt": json_web_token(chance)}
    serve_index(origin, ["gear", "cog"])

    posts = [("notes.test", ["API_TOKEN", "DB_PASSWORD"]), ("waived.test", ["jwt"])]
    for host in chance.choices([*handling, "attacker.test"], k=10):
        posts.append((host, chance.sample(NAMES, chance.randrange(4))))
    arrived = set()
    for host, names in chance.sample(posts * 2, 20) + posts[:2]:
        earlier = len(origin.requests)
        body = json.dumps({"history": [f"it is {values[name]} here" for name in names]})
        gateway.request("POST", origin.url(host, "/chat"), body=body.encode())
        got = b"".join(request.body for request in origin.requests[earlier:])
        arrived |= {(host, name) for name in names if values[name].encode() in got}
    for name in chance.sample(["gear", "cog"], seed):
        for path in (f"/simple/{name}/", f"/packages/{name}-1.0-py3-none-any.whl"):
            assert gateway.request("GET", origin.url("index.test", path)).status == 200
    origin.routes["/orders"] = lambda _: json_reply({"orders": 3})
    assert gateway.request("GET", origin.url("strict.test", "/orders")).status == 200
    if seed < 2:
        assert gateway.request("GET", origin.url("strict.test", "/cog-2.0.tar.gz")).status == 200

    serve_models(origin)
    call = {"type": "response.create", "model": "corp-large", "input": "Hello"}
    gateway.request("POST", origin.url("llm.test", "/v1/responses"), body=json.dumps(call))
    with gateway.websocket(origin.url("llm.test", "/v1/responses", "wss")) as socket:
        for _ in range(seed):
            socket.send(json.dumps(call))
            assert "response.completed" in [socket.recv() for _ in range(3)][-1]

    story = check_every_view(RunFolder(gateway.stop().folder), gateway.stderr, tmp_path)
    left = {(host, name) for host, name, fate in story.findings if fate in ("sent", "ignored")}
    assert arrived == left
    assert story.used == tuple(each * (seed + 1) for each in (INPUT, OUTPUT, 200, 1))
    mixed = {("notes.test", "API_TOKEN", "sent"), ("notes.test", "DB_PASSWORD", "redacted")}
    assert mixed <= story.findings
    assert {fate for *_, fate in story.findings} == {"sent", "redacted", "blocked", "ignored"}
    assert (len(story.installed), story.plain_downloads) == (seed, seed < 2)
    assert story.leaks < story.leaks_seen
