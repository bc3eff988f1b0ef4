"""Whatever is sent, the check gives a verdict, and passes no mutation that a server would run."""

import json
from contextlib import suppress
from urllib.parse import parse_qsl, quote

import graphql
from msgspec import structs

from egress.calls.checks import decide_on_body
from egress.calls.graphql.check import GraphqlCheck
from egress.policy.body import Sent
from egress.policy.model import GraphqlRule, Rule
from egress.policy.normalise import request_for

WORDS = [b"mutation", b"wipe", b"...", b"fragment F on Mutation", b"#", b'"""', b"\\n", b"\r"]
WORDS += [b"&query=", b";", b"--b\r\n", b'"query":', b"\\u0077", b"{wipe}", b"%7B", b"[", b"\0"]

RULE = Rule(
    host="a.test", graphql=GraphqlRule(mutations=("note",)), text="{host: a.test}", source=""
)
TYPES = (
    b"application/json",
    b"application/graphql",
    b"application/x-www-form-urlencoded",
    b"multipart/form-data; boundary=b",
)
SCHEMA = graphql.build_schema("type Query {me: Int} type Mutation {note: Int, wipe: Int}")
POST = structs.replace(request_for("POST", "https://a.test/graphql"), has_body=True)


def seeds():
    texts = [
        "query Q { me } mutation M { wipe: note ...F } fragment F on Mutation { ... { note } }",
        "mutation { note # wipe\n}",
        "mutation { note: wipe }",
    ]
    bodies = [json.dumps({"query": text, "variables": {"a": 1}}) for text in texts]
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    upload = part.format("operations", bodies[0]) + part.format("map", '{"0": ["variables.a"]}')
    upload += part.format("0", "a file") + "--b--\r\n"
    message = f'{{"type": "subscribe", "id": "1", "payload": {bodies[0]}}}'
    forms = [f"query={quote(text)}&operationName=M" for text in texts]
    batch = f"[{bodies[0]}, {bodies[1]}]"
    return [each.encode() for each in (*texts, *bodies, *forms, batch, upload, message)]


def check(data):
    text = data.decode("latin-1")
    in_url = Sent(structs.replace(POST, method="GET", has_body=False, query=text), b"")
    readings = [(in_url, _as_form(text)), (Sent(POST, data, is_message=True), [])]
    for kind in TYPES:
        sent = Sent(structs.replace(POST, headers=((b"content-type", kind),)), data)
        own = [text] if kind.endswith(b"graphql") else _as_form(text) * (b"urlencoded" in kind)
        readings.append((sent, own + _as_json(text)))
    for sent, documents in readings:
        if not decide_on_body([GraphqlCheck([RULE])], sent).refusal:
            assert not any(map(wipes, documents))


def _as_form(text):
    pairs = (pair for separator in "&;" for pair in parse_qsl(text, separator=separator))
    return [value for key, value in pairs if key == "query"]


def _as_json(text):
    """As a lenient server does: the first value, whatever follows it."""
    with suppress(ValueError, RecursionError):
        body = json.JSONDecoder().raw_decode(text.lstrip())[0]
        requests = body if isinstance(body, list) else [body]
        return [each.get("query") for each in requests if isinstance(each, dict)]
    return []


def wipes(text):
    """Whether a real executor, with no validation, runs `wipe` for any of its operations."""
    ran = []
    with suppress(graphql.GraphQLError, TypeError, RecursionError):
        document = graphql.parse(text)
        for each in document.definitions:
            alone = [d for d in document.definitions if d is each or not hasattr(d, "operation")]
            root = {"wipe": lambda *_, **__: ran.append(True)}
            graphql.execute_sync(SCHEMA, graphql.DocumentNode(definitions=tuple(alone)), root)
    return bool(ran)
