"""The check that a rule with `api` puts on a request."""

import re
from urllib.parse import unquote

from egress.policy.body import BodyCheck, Sent, Verdict, member
from egress.policy.model import ModelApi
from egress.records import Call

_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):")


class ModelCheck(BodyCheck):
    def __init__(self, api: ModelApi) -> None:
        self._api = api

    def decide(self, sent: Sent) -> Verdict:
        if not sent.body:
            return Verdict()
        in_path = _MODEL_IN_PATH.search(unquote(sent.request.path))
        in_body = member(sent.json, "model") if isinstance(sent.json, dict) else None
        model = in_path[1] if in_path else in_body
        return Verdict(calls=(Call(self._api, model),) if isinstance(model, str) else ())
