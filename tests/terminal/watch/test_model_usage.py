"""The view of a run that calls a model."""

import json

from egress.records import Call, Usage
from egress.review.entries import entries
from egress.terminal.watch.activity import Row
from egress.terminal.watch.lines import row_line
from tests.audit.runs import Recording
from tests.support.model_answers import CLAUDE, serve_models


def test_it_shows_each_call_the_sum_and_the_caps(view, proxy, origin):
    rule = {"host": "llm.test", "port": serve_models(origin).port, "api": "anthropic"}
    gateway = proxy({"allow": [rule], "models": {"max_tokens": "5M", "max_cost": 20}})
    shown = view(gateway.folder, size=(160, 30))
    for _ in range(2):
        body = json.dumps({"model": CLAUDE, "max_tokens": 999})
        gateway.request("POST", origin.url("llm.test", "/v1/messages"), body=body)
    shown.shows(f"(model {CLAUDE}) 200 1,000 tokens in, 200 out, $0.006", "2,400 tokens, $0.012")
    shown.shows("max_tokens", "2,400 of 5M", "max_cost", "$0.012 of $20.00")


def test_a_narrow_row_keeps_the_model_and_its_use():
    run, usage = Recording(), Usage(1000, 200, 0.006, model=CLAUDE)
    run.allowed(
        "llm.test", "/v1/messages", call=Call("anthropic", CLAUDE), response={"usage": usage}
    )
    entry = next(each for each in entries(run.folder) if each.usage)
    line = row_line(Row(entry), 80).plain
    assert f"{CLAUDE} at llm.test  200  1,200 tokens, $0.006" in line
