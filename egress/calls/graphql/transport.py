"""Finds the GraphQL documents in a URL, a body or a WebSocket's message.

Servers differ in where they look first, and many ignore Content-Type. So a request that has a
document in two places, or a name for a stored one beside it, is refused.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from egress.calls.graphql.uploads import operations_part
from egress.policy.body import Sent, member, read_json, unreadable
from egress.policy.decision import Refused
from egress.policy.headers import header
from egress.policy.overrides import methods_and_paths
from egress.policy.rules import READ_METHODS

MAX_BATCH = 100
MAX_FORM_FIELDS = 10_000
MAX_KEYS = 100
"""Of a request's JSON object, and of its `extensions`. Variables are not counted."""

_PARAMETERS = ("query", "variables", "extensions", "operationName")
# What Apollo, Relay, Hot Chocolate, graphql-ruby and others call a document that the server keeps.
_STORED = re.compile(
    r"(?:doc|document|query|operation|persistedquery|sha256|sha1|md5)?(?:id|hash)"
    r"|persistedquery|namedquery"
)
# Where a server of uploads or of batches looks for further requests.
_NESTED = ("operations", "json")
_STARTS = ("subscribe", "start")
_NO_DOCUMENT = ("connection_init", "connection_terminate", "ping", "pong", "complete", "stop")
_LIKE_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_LIKE_AN_OBJECT = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[|\{\s*")')
# No document begins so. Otherwise the form could be in the comment of one.
_LIKE_A_FORM = re.compile(rb"[-\w.%+\[\]]*+[=&]")
_AFTER_SEMICOLON = re.compile(rb"(?<=;)[^;=]*(?==)")


class Document(Struct, frozen=True):
    text: str
    variables: Mapping[str, Any]


class StoredQuery(Refused):
    """The request names a document that only the server has."""

    def __init__(self) -> None:
        why = "it names a persisted query, which cannot be read. Send the query's text"
        super().__init__(unreadable(why).decision)


def documents_in(sent: Sent) -> list[Document]:
    """Empty for a read or a message that has nothing of GraphQL in it. Raises Refused."""
    if sent.is_message:
        return _in_message(sent.json)
    request = sent.request
    in_url = _form(request.query.encode("latin-1"))
    if not sent.data:
        if not in_url and READ_METHODS.issuperset(methods_and_paths(request)[0]):
            return []
        return [_document(in_url)]
    kind = (header(request.headers, b"content-type") or b"").lower()
    in_url.pop("operationName", None)  # Clients repeat it there, for the server's log.
    bare = kind.partition(b";")[0].strip() == b"application/graphql"
    if bare and not (_LIKE_AN_OBJECT.match(sent.data) or "query" in in_url):
        _refuse_as_form(kind, sent.data)
        return [_document({**in_url, "query": _text(sent.utf8)})]
    if in_url:
        raise unreadable("it has GraphQL in both its URL and its body")
    if b"multipart" in kind:
        return _batch(read_json(operations_part(sent)))
    if not _LIKE_JSON.match(sent.data) and b"json" not in kind:
        if not _LIKE_A_FORM.match(sent.data):
            raise unreadable("it is not JSON or a form, and its type is not application/graphql")
        return [_document(_form(sent.utf8))]
    # curl calls any body a form, so GitHub's own examples send JSON that way.
    _refuse_as_form(kind, sent.data)
    return _batch(sent.json)


def _refuse_as_form(kind: bytes, body: bytes) -> None:
    if (not kind or b"urlencoded" in kind) and _form(body):
        raise unreadable("it could be read as a form too. Send it as application/json")


def _in_message(message: Any) -> list[Document]:
    """As graphql-transport-ws and the older graphql-ws have it."""
    kind = member(message, "type") if isinstance(message, dict) else None
    if kind in _STARTS:
        return [_document(member(message, "payload"))]
    if kind in _NO_DOCUMENT:
        return []
    raise unreadable("this message is not one of GraphQL over WebSocket")


def _batch(body: Any) -> list[Document]:
    requests = body if isinstance(body, list) and body else [body]
    if len(requests) > MAX_BATCH:
        raise unreadable(f"it is a batch of more than {MAX_BATCH} requests")
    return list(map(_document, requests))


def _form(data: bytes) -> dict[str, str]:
    """Only the fields that a GraphQL server reads."""
    if b"\0" in data:
        raise unreadable("it is not text")
    if data.count(b"&") + data.count(b";") > MAX_FORM_FIELDS:
        raise unreadable("its form has too many fields")
    found: dict[str, str] = {}
    for pair in data.split(b"&"):
        key, _, value = pair.partition(b"=")
        # Some servers also end a field at a semicolon.
        hidden = any(_is_read(_key(each)) for each in _AFTER_SEMICOLON.findall(pair))
        name = _key(key)
        if not (hidden or _is_read(name)):
            continue
        if hidden or name in found or not (name in _PARAMETERS or _is_stored(name)):
            raise unreadable("its parameters could be read in two ways")
        found[name] = _text(_unquoted(value))
    return found


def _unquoted(data: bytes) -> bytes:
    return unquote_to_bytes(data.replace(b"+", b" "))


def _key(data: bytes) -> str:
    return _unquoted(data[:1000]).decode(errors="replace")


def _letters(name: str) -> str:
    """Rails and PHP read `query[]`, `[query]` and ` query` as `query`."""
    first = re.split(r"[\[\]\0]", name[:1000].lstrip(" []"), maxsplit=1)[0]
    return re.sub(r"[-_. ]", "", first.casefold())


def _is_read(name: str) -> bool:
    known = (*_NESTED, *map(str.casefold, _PARAMETERS))
    return _letters(name) in known or _is_stored(name)


def _is_stored(name: str) -> bool:
    return bool(_STORED.fullmatch(_letters(name)))


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except ValueError:
        raise unreadable("it is not UTF-8") from None


def _document(given: Any) -> Document:
    if not isinstance(given, dict):
        raise unreadable("it is not a GraphQL request")
    text, extensions = member(given, "query"), _object(given, "extensions")
    if max(len(given), len(extensions)) > MAX_KEYS:
        raise unreadable(f"it or its `extensions` has more than {MAX_KEYS} keys")
    if any(_letters(key) in _NESTED for key in given):
        raise unreadable("it could be read as a batch too")
    stored = [
        value
        for part in (given, extensions)
        for key, value in part.items()
        if value not in (None, "") and _is_stored(key)
    ]
    if any(not _is_hash_of(text, each) for each in stored):
        raise StoredQuery
    if not text and member(given, "operationName"):
        raise StoredQuery
    if not (text and isinstance(text, str)):
        raise unreadable("it has no GraphQL `query`")
    return Document(text, _object(given, "variables"))


def _is_hash_of(text: object, name: object) -> bool:
    """An automatic persisted query comes with its text the first time, and means only that."""
    if isinstance(name, dict):
        hashes = [value for key, value in name.items() if key != "version"]
        name = hashes[0] if len(hashes) == 1 else None
    if not (isinstance(text, str) and isinstance(name, str)):
        return False
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return name.removeprefix("sha256:").lower() == digest


def _object(given: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """In a URL it is JSON within text, and some clients send it so in a body too."""
    value = member(given, key)
    if value and isinstance(value, str):
        value = read_json(value.encode(errors="surrogatepass"))
    if value and not isinstance(value, dict):
        raise unreadable(f"its `{key}` is not an object")
    return value or {}
