import gzip
import hashlib
import json
import random
from pathlib import Path
from urllib.parse import quote, urlencode

import graphql
import httpx
import pytest
import yaml
from msgspec import structs
from websockets.exceptions import ConnectionClosed

from egress.calls.checks import decide_on_body
from egress.calls.graphql import operations, transport, uploads
from egress.judge import Judge
from egress.policy.body import MAX_NAME, Sent
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from
from tests.fuzz.targets.graphql import wipes
from tests.support.cli import egress
from tests.support.routes import json_reply

RULE = {"host": "a.test", "paths": ["/graphql"], "graphql": {"mutations": ["note", "add*"]}}
JSON, FORM, BARE = "application/json", "application/x-www-form-urlencoded", "application/graphql"
WIPE = "mutation { wipe }"
REFUSED, UNREAD = "operation-not-allowed", "uninspectable"


def verdict(body=b"", kind=JSON, target="/graphql", method=None, allow=(RULE,), **options):
    body = json.dumps(body) if isinstance(body, dict | list) else body
    body = body.encode() if isinstance(body, str) else body
    request = request_for(method or ("POST" if body else "GET"), f"https://a.test{target}")
    headers = ((b"content-type", kind.encode()),) if kind else ()
    request = structs.replace(request, headers=headers, has_body=bool(body))
    route = Judge(policy_from({"allow": list(allow)}, Path())).route(request)
    assert route.decision.allowed
    return decide_on_body(route.checks, Sent(request, body, **options))


def reason(*arguments, **options):
    refusal = verdict(*arguments, **options).refusal
    return refusal and refusal.reason


def upload(text, places='{"0": ["variables.file"]}', more=()):
    fields = [("operations", json.dumps({"query": text})), ("map", places), *more]
    files = [(name, (None, value)) for name, value in fields] + [("0", ("a.txt", b"a file"))]
    request = httpx.Request("POST", "https://a.test", files=files)
    return {"body": request.read(), "kind": request.headers["content-type"]}


TRANSPORTS = {
    "JSON": lambda text: {"body": {"query": text, "variables": None, "operationName": None}},
    "JSON that curl calls a form": lambda text: {"body": {"query": text}, "kind": FORM},
    "JSON with no type": lambda text: {"body": {"query": text}, "kind": None},
    "JSON called GraphQL": lambda text: {"body": {"query": text}, "kind": BARE},
    "a batch": lambda text: {"body": [{"query": "{ me }"}, {"query": text}]},
    "GET": lambda text: {"target": f"/graphql?key=1&query={quote(text)}&variables=%7B%7D"},
    "an escaped key": lambda text: {"target": f"/graphql?%71uery={quote(text)}"},
    "a POST's URL": lambda text: {"target": f"/graphql?query={quote(text)}", "method": "POST"},
    "a form": lambda text: {"body": urlencode({"query": text}), "kind": FORM},
    "the bare text": lambda text: {
        "body": text,
        "kind": BARE,
        "target": "/graphql?variables=%7B%7D",
    },
    "an upload": upload,
    "a message": lambda text: {
        "body": {"type": "subscribe", "id": "1", "payload": {"query": text}},
        "is_message": True,
    },
    "its hash beside it": lambda text: {
        "body": {"query": text, "extensions": {"persistedQuery": persisted(text)}},
        "target": "/graphql?operationName=M",
    },
}


def persisted(text):
    return {"version": 1, "sha256Hash": hashlib.sha256(text.encode()).hexdigest()}


@pytest.mark.parametrize("name", TRANSPORTS)
def test_every_transport_is_read(name):
    assert reason(**TRANSPORTS[name]('mutation { note(text: "a; b & c # d") }')) is None
    assert reason(**TRANSPORTS[name](WIPE)) == REFUSED


@pytest.mark.parametrize(
    "text",
    [
        "mutation { note: wipe }",
        "mutation { note wipe @skip(if: true) }",
        "mutation { ... on Mutation { ... { wipe } } }",
        "mutation { ...A } fragment A on Mutation { ...B ...A } fragment B on Mutation { wipe }",
        "query Harmless { me } mutation Other { wipe }",
        "# query\n,,mutation\r{wipe}",
        "subscription { note }",
    ],
)
def test_a_root_field_is_found_however_it_is_written(text):
    assert reason({"query": text, "operationName": "Harmless"}) == REFUSED


@pytest.mark.parametrize(
    "text",
    [
        "{ wipe }",
        "mutation { wipe: note { wipe } __typename }",
        'mutation { addComment(body: """ } mutation { wipe """) }\r\n# mutation { wipe }\r\n',
        "mutation { note { ...F } } fragment F on Note { wipe } fragment F on Note { wipe }",
        '\ufeffquery ($a: [In!] = [{b: "\u2028"}]) @cached { me(a: $a) }',
    ],
)
def test_what_only_looks_like_a_refused_field_passes(text):
    assert reason({"query": text}) is None


def test_the_verdict_agrees_with_what_an_executor_runs():
    chance = random.Random(13)

    def selections(depth):
        def one():
            kind = chance.randrange(4 if depth else 2)
            if kind == 2:
                return f"... {chance.choice(['', 'on Mutation'])} {selections(depth - 1)}"
            if kind == 3:
                return f"...F{chance.randrange(3)}"
            name = chance.choices(["note", "wipe"], [9, 1])[0]
            return f"{chance.choice(['wipe', 'note'])}{chance.randrange(10**6)}: {name}"

        return "{ " + " ".join(one() for _ in range(chance.randint(1, 3))) + " }"

    outcomes = []
    for _ in range(300):
        parts = [f"fragment F{n} on Mutation {selections(1)}" for n in range(3)]
        parts += [f"mutation M{n} {selections(2)}" for n in range(chance.randint(1, 2))]
        chance.shuffle(parts)
        text = "\n".join(parts)
        outcomes.append(wipes(text))
        assert reason({"query": text}) == (REFUSED if outcomes[-1] else None), text
    assert 50 < sum(outcomes) < 250


FINE = {"query": "{ me }"}


@pytest.mark.parametrize(
    "sent",
    [
        {"body": {"extensions": {"persistedQuery": persisted(WIPE)}}},
        {"body": {**FINE, "extensions": {"persistedQuery": persisted(WIPE)}}},
        {"body": {**FINE, "extensions": json.dumps({"persistedQuery": persisted(WIPE)})}},
        {"body": {**FINE, "doc_id": "7"}},
        {"body": {**FINE, "documentId": "sha256:00"}},
        {"body": {"operationName": "Wipe"}},
        {"target": "/graphql?id=7"},
        {"target": "/graphql?operationName=Wipe"},
        {"body": FINE, "target": "/graphql?documentId=7"},
        {"body": FINE, "target": f"/graphql?query={quote(WIPE)}"},
        {"body": "{ me }", "kind": BARE, "target": f"/graphql?query={quote(WIPE)}"},
        {"target": f"/graphql?query={quote(WIPE)}&query=%7Bme%7D"},
        {"target": f"/graphql?a=1;query={quote(WIPE)}"},
        {"target": f"/graphql?query[]={quote(WIPE)}"},
        {"target": f"/graphql?Query={quote(WIPE)}"},
        {"body": f'{{"query": "{WIPE}", "query": "{{ me }}"}}'},
        {"body": {**FINE, "Query": WIPE}},
        {"body": {**FINE, "_json": [{"query": WIPE}]}},
        {"body": {**FINE, "a": f"&query={WIPE}&"}, "kind": FORM},
        {"body": f'{{"query": "{WIPE}"}}&query=%7Bme%7D', "kind": FORM},
        {"body": json.dumps({"query": WIPE}).encode("utf-16")},
        {"body": FINE, "kind": f"{JSON}; charset=utf-7"},
        {"body": {"query": "{ me } #\u2028" + WIPE}},
        {"body": {"query": '{ me(a: #\r"""\n1) } ' + WIPE + ' #""") }'}},
        {"body": {"query": "mutation {...F} fragment F on M {note} fragment F on M {wipe}"}},
        {"body": {"query": "mutation { ...Elsewhere }"}},
        {"body": {"query": "type A { b: Int }"}},
        {"body": {"query": "mutation { note"}},
        {"body": {"query": [WIPE]}},
        {"body": {"query": "{ me } type A { b: Int }"}},
        {"body": {"query": "fragment F on M { wipe }"}},
        {"body": {**FINE, "variables": [1]}},
        {"body": "\0{&query=%7Bme%7D", "kind": FORM},
        {"body": b"--b--\r\n", "kind": "multipart/form-data; boundary=b"},
        upload("{ me }", "[]"),
        {"body": []},
        {"body": [[FINE]]},
        {"method": "DELETE"},
        {"target": "/graphql?_method=DELETE"},
        {"body": {"type": "next", "payload": {"query": WIPE}}, "is_message": True},
        upload("{ me }", '{"0": ["query"]}'),
        upload("{ me }", more=[("operations", json.dumps({"query": WIPE}))]),
        upload("{ me }", '{"0": [], "query": []}', more=[("query", WIPE)]),
    ],
    ids=lambda _: "",
)
def test_what_cannot_be_read_in_just_one_way_is_uninspectable(sent):
    assert reason(**sent) == UNREAD


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (lambda n: [FINE] * (transport.MAX_BATCH + n), "batch"),
        (lambda n: {"query": "{ me } " * (operations.MAX_OPERATIONS + n)}, "operations"),
        (
            lambda n: [{"query": "{" + "a " * (operations.MAX_TOKENS // 2 - 2 + n) + "}"}] * 2,
            "tokens",
        ),
        (lambda n: {"query": "{a}".ljust(operations.MAX_DOCUMENT_CHARACTERS + n)}, "longer"),
        (lambda n: {"query": "{a" * (50 + 5000 * n) + "}" * (50 + 5000 * n)}, "deeply"),
        (lambda n: {"query": "{" + "a" * (MAX_NAME + n) + "}"}, "name"),
        (
            lambda n: {"query": "{...F}" * 100 + "fragment F on Q {" + "a " * (500 + n) + "}"},
            "root",
        ),
        (
            lambda n: {"query": "{a}", "extensions": dict.fromkeys(range(transport.MAX_KEYS + n))},
            "keys",
        ),
    ],
    ids=["batch", "operations", "tokens", "length", "depth", "name", "fields", "keys"],
)
def test_a_request_at_a_limit_passes_and_one_past_it_says_which(sent, words):
    assert reason(sent(0)) is None
    assert words in verdict(sent(1)).refusal.message


@pytest.mark.parametrize("kind", [FORM, "text/plain", f"{BARE}, {FORM}", None])
def test_a_form_that_is_a_document_too_is_refused(kind):
    assert reason("key=1&query={me}", kind) is None
    assert reason(f"{WIPE} #&query={{me}}", kind) == UNREAD


@pytest.mark.parametrize("parameter", ["charset\t=utf-7", "charset*=utf-7''", "charset*0=utf-7"])
def test_another_charset_is_refused_however_it_is_named(parameter):
    assert reason({"query": "{ me }"}, f"{JSON};\tcharset=utf-8") is None
    assert reason({"query": "{ me }"}, f"{JSON}; {parameter}") == UNREAD


def test_explain_takes_a_websockets_data_for_a_message(tmp_path):
    (tmp_path / "egress.yaml").write_text(yaml.safe_dump({"allow": [RULE]}))
    message = json.dumps({"type": "subscribe", "id": "1", "payload": {"query": WIPE}})
    policy = ("--policy", tmp_path / "egress.yaml")
    done = egress("explain", *policy, "wss://a.test/graphql", "--data", message, "--json")
    assert (json.loads(done.stdout)["method"], json.loads(done.stdout)["reason"]) == (
        "GET",
        REFUSED,
    )


def test_a_form_has_a_limit_of_fields():
    form = "query=%7Bme%7D" + "&" * transport.MAX_FORM_FIELDS
    assert (reason(form, FORM), reason(form + "&", FORM)) == (None, UNREAD)


def test_an_operations_name_alone_is_a_persisted_query():
    assert "persisted" in verdict({"operationName": "Wipe"}).refusal.message


def test_an_upload_has_a_limit_of_files():
    def of(count):
        places = json.dumps({str(n): [f"variables.files.{n}"] for n in range(count)})
        return upload("{ me }", places, [(str(n), "x") for n in range(1, count)])

    assert reason(**of(uploads.MAX_FILES)) is None
    assert reason(**of(uploads.MAX_FILES + 1)) == UNREAD


def test_a_page_and_a_preflight_pass():
    assert verdict(target="/graphql?theme=dark") == verdict(method="OPTIONS") == verdict()
    assert (verdict().refusal, verdict().calls) == (None, ())


def test_listed_queries_are_the_only_ones_and_every_matching_rule_applies():
    allow = [RULE, {"host": "a.test", "graphql": {"queries": ["me"], "mutations": ["*"]}}]
    assert reason({"query": "{ me __typename } mutation { note }"}, allow=allow) is None
    assert reason({"query": "{ me: secrets }"}, allow=allow) == REFUSED
    assert reason({"query": WIPE}, allow=allow) == REFUSED


@pytest.mark.parametrize("path", ["/graphql", "/graphql/", "/GraphQL", "//graphql", "/%67raphql"])
def test_a_wider_rule_does_not_lift_them(path):
    allow = ["a.test", {**RULE, "methods": ["POST"]}]
    assert reason({"query": WIPE}, target=path, allow=allow) == REFUSED
    assert reason(target=f"{path}?query={quote(WIPE)}", allow=allow) == REFUSED
    assert reason({"query": WIPE}, target="/rest", allow=allow) is None


def test_the_fix_is_the_rule_with_that_field_and_no_other():
    refused = verdict({"query": "mutation { note wipe }"})
    assert [call.operation for call in refused.calls] == ["wipe", "note"]
    allow = yaml.safe_load(refused.refusal.fix)["allow"]
    assert reason({"query": "mutation { note wipe addComment }"}, allow=allow) is None
    assert reason({"query": "mutation { burn }"}, allow=allow) == REFUSED


@pytest.fixture(scope="module")
def gateway(shared_proxy, shared_origin):
    schema = graphql.build_schema("type Query {me: Int} type Mutation {note: Int, wipe: Int}")

    def serve(request):
        packed = request.header("content-encoding")
        asked = request.query or json.loads((gzip.decompress if packed else bytes)(request.body))
        result = graphql.graphql_sync(schema, asked["query"], {"me": 1, "note": 2, "wipe": 3})
        return json_reply(result.formatted)

    shared_origin.routes["/graphql"] = serve
    port = shared_origin.port
    return shared_proxy({"allow": [{**RULE, "port": port, "paths": "/**"}, f"open.test:{port}"]})


def test_a_refused_mutation_reaches_no_server_and_reads_as_graphql(gateway, origin):
    body, headers = json.dumps({"query": "mutation { note: wipe }"}), {"Content-Type": JSON}
    refused = gateway.request("POST", origin.url("a.test", "/graphql"), headers, body)
    assert (refused.status, refused.refusal) == (403, REFUSED)
    assert "the mutation wipe" in refused.json()["errors"][0]["message"]
    by_get = gateway.request("GET", origin.url("a.test", f"/graphql?query={quote(WIPE)}"))
    assert by_get.refusal == REFUSED
    assert origin.received_nothing()
    record = gateway.records("request", reason=REFUSED)[0]
    assert record["call"] == {"api": "graphql", "operation": "wipe", "kind": "mutation"}

    control = gateway.request("POST", origin.url("open.test", "/graphql"), headers, body)
    assert control.json() == {"data": {"note": 3}}
    assert "call" not in gateway.records("request", host="open.test")[-1]


def test_an_allowed_request_arrives_as_it_was_sent(gateway, origin):
    body = gzip.compress(b'{ "query" : "mutation { note }" }')
    headers = {"Content-Type": JSON, "Content-Encoding": "gzip"}
    answer = gateway.request("POST", origin.url("a.test", "/graphql"), headers, iter([body]))
    assert answer.json() == {"data": {"note": 2}}
    assert origin.requests[0].body == body
    assert gateway.records("request", decision="allow")[-1]["call"]["operation"] == "note"


def test_a_client_of_persisted_queries_is_told_to_send_the_text(gateway, origin):
    body = json.dumps({"extensions": {"persistedQuery": persisted("{ me }")}})
    refused = gateway.request(
        "POST", origin.url("a.test", "/graphql"), {"Content-Type": JSON}, body
    )
    assert refused.refusal == UNREAD
    assert refused.json()["errors"][1]["message"] == "PersistedQueryNotSupported"
    assert origin.received_nothing()


def test_each_message_of_a_websocket_is_decided(gateway, origin):
    def subscribe(text):
        return json.dumps({"type": "subscribe", "id": "7", "payload": {"query": text}})

    allowed = ['{"type": "connection_init"}', subscribe("mutation { note }")]
    with gateway.websocket(origin.url("a.test", "/ws", "wss")) as socket:
        for message in allowed:
            socket.send(message)
            assert socket.recv() == message
        socket.send([subscribe(WIPE)[:60], subscribe(WIPE)[60:]])
        error = json.loads(socket.recv())
        assert (error["type"], error["id"]) == ("error", "7")
        with pytest.raises(ConnectionClosed, match=REFUSED):
            socket.recv()
    ended = gateway.wait_for_record("response", reason=REFUSED)
    assert origin.requests[0].messages == allowed
    assert ended["call"]["operation"] == "wipe"
    assert [r["call"]["operation"] for r in gateway.records("call", id=ended["id"])] == ["note"]
