"""The check that a rule with `api` puts on a request: the provider is no relay."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import islice, starmap

from egress.calls.models.asked import Asked, Change, ToolUse
from egress.calls.models.domains import held_to_domains
from egress.calls.models.reading import read_request
from egress.calls.models.rules import entries_for, refusal_of
from egress.calls.models.urls import refusal_of_url
from egress.policy.body import BodyCheck, Sent, Verdict, unreadable
from egress.policy.decision import Decision, Refused
from egress.policy.headers import header
from egress.policy.limits import MAX_URL_BYTES
from egress.policy.model import ModelApi, Models
from egress.policy.request import Request
from egress.records import Call

MAX_RECORDED_URLS = 20
"""Of one request. All of them are decided."""

_TAKEN_OFFLINE = (
    "Codex's web search was held to OpenAI's own index, since web_search is not in "
    "models.hosted_tools. List it there for a live search."
)
_LOGIN = re.compile(r"\A(\w+://)[^/]*@")


class ModelCheck(BodyCheck):
    """`decide_url` says whether the provider may make a request for the workload."""

    def __init__(
        self, api: ModelApi, models: Models, decide_url: Callable[[Request], Decision]
    ) -> None:
        self._api = api
        self._models = models
        self._decide_url = decide_url

    def decide(self, sent: Sent) -> Verdict:
        asked = read_request(self._api, sent)
        model = next(iter(asked.models), None)
        tools, changes = self._reaching_outside(asked, sent)
        named = [Call(self._api, name) for name in asked.models]
        named += (Call(self._api, model, name) for name in dict.fromkeys(t.name for t in tools))

        def reaching(method: str, url: str) -> Call:
            return Call(self._api, model, operation=method, url=_as_recorded(url))

        calls = (*named, *starmap(reaching, islice(asked.urls, MAX_RECORDED_URLS)))
        notice = _TAKEN_OFFLINE if changes else None
        if changes or any(tool.is_offline for tool in asked.tools):
            # Not as a `tool`, which is a name that `hosted_tools` must have.
            calls += (Call(self._api, model, operation="offline web_search"),)

        def refusing(call: Call, refusal: Decision) -> Verdict:
            return Verdict(calls=tuple(dict.fromkeys((call, *calls))), refusal=refusal)

        for method, url in asked.urls:
            if refusal := refusal_of_url(method, url, self._decide_url):
                return refusing(reaching(method, url), refusal)
        for call in named:
            if refusal := refusal_of(call, self._models):
                return refusing(call, refusal)
        for tool in asked.tools:
            try:
                changes += filter(None, [held_to_domains(tool, self._models)])
            except Refused as refused:
                return refusing(Call(self._api, model, tool.name), refused.decision)
        return Verdict(
            calls=calls, body=_changed(sent, changes) if changes else None, notice=notice
        )

    def _reaching_outside(self, asked: Asked, sent: Sent) -> tuple[list[ToolUse], list[Change]]:
        """The tools that must be listed, and the changes by which others need not be.

        Codex offers a live search on every turn, unasked, so a refusal would end every turn. Its
        search is taken offline instead. Any client may claim to be Codex, and gains nothing.
        """
        is_codex = (header(sent.request.headers, b"originator") or b"").startswith(b"codex")
        tools, changes = [], []
        for tool in asked.tools:
            if tool.is_offline:
                continue
            if is_codex and tool.offline and not entries_for(tool.name, self._models):
                changes.append(tool.offline)
            else:
                tools.append(tool)
        return tools, changes

    def last_message(self, decision: Decision) -> bytes | None:
        if self._api == "gemini":
            return None  # Its clients show why the socket closed, and would take this for a reply.
        code, text = str(decision.reason), decision.told("message")
        error = {"type": code, "code": code, "message": text}
        return json.dumps({"type": "error", "status": 403, "error": error}).encode()


def _as_recorded(url: str) -> str:
    """A signed URL's query is a credential, and so is a login before the host."""
    bare = _LOGIN.sub(r"\1", url[:MAX_URL_BYTES].partition("?")[0].partition("#")[0])
    return bare.encode(errors="replace").decode()


def _changed(sent: Sent, changes: Sequence[Change]) -> bytes:
    """Other checks share what was parsed, so each change is undone afterwards."""
    undoing = [Change(change.old, dict(change.old)) for change in changes]
    try:
        _apply(changes)
        text = json.dumps(sent.json, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        raise unreadable("its JSON cannot be written again with a tool's limits in it") from None
    finally:
        _apply(undoing)
    return text.encode(errors="backslashreplace")  # Half of a surrogate pair, as JSON has it.


def _apply(changes: Sequence[Change]) -> None:
    for change in changes:
        change.old.clear()
        change.old.update(change.new)
