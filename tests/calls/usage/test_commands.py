"""`check`, `explain` and `replay` know the caps."""

import pytest

from egress.authoring.replay import replay
from egress.ceilings.settings import narrowed
from egress.policyfile.ceiling import load_ceiling
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy
from egress.records import Call, Usage
from tests.audit.runs import Recording, egress

RULES = "allow: [{host: llm.test, api: openai}]\n"
POST = {"method": "POST", "has_body": True}


def written(folder, models, rules=RULES):
    (folder / "other.yaml").write_text(f"{rules}models: {models}\n")
    return folder / "other.yaml"


def capped_run():
    """Three calls of 1,000 tokens and a dollar each, and a fourth that the cap refused."""
    run, call = Recording(RULES + "models: {max_tokens: 3000}"), Call("openai", "gpt-4.1")
    for _ in range(3):
        usage = Usage(900, 100, 1.0, model="gpt-4.1")
        run.allowed("llm.test", "/v1/responses", **POST, call=call, response={"usage": usage})
    cap = {"reason": "budget-exceeded", "rule": "models.max_tokens"}
    run.refused("llm.test", "/v1/responses", **POST, call=call, **cap)
    run.allowed("llm.test", "/v1/responses/input_tokens", **POST, call=call)
    return run.folder


@pytest.mark.parametrize(
    ("models", "refused", "unknown"),
    [
        ("{max_tokens: 3000}", 0, 0),
        ("{max_tokens: 1001}", 1, 0),
        ("{max_tokens: 9000}", 0, 1),
        ("{max_cost: 1}", 2, 0),
        ("{max_cost: 1, prices: {gpt-4.1: {input: 1, output: 1}}}", 0, 1),
    ],
)
def test_replay_applies_other_caps_and_prices(tmp_path, models, refused, unknown):
    result = replay(capped_run(), load_policy(written(tmp_path, models)))
    assert (result.now_refused, result.unknown, result.now_allowed) == (refused, unknown, 0)


def test_replay_refuses_a_model_with_no_price(tmp_path):
    run, usage = Recording(RULES), Usage(9, 9, model="corp", unpriced=1)
    run.allowed("llm.test", "/v1", **POST, call=Call("openai", "corp"), response={"usage": usage})
    (change,) = replay(run.folder, load_policy(written(tmp_path, "{max_cost: 9}"))).changes
    assert (change.now, change.reason) == ("deny", "model-not-allowed")


def test_a_ceilings_api_does_not_put_a_call_under_the_policys_caps(tmp_path):
    (tmp_path / "c.yaml").write_text(RULES + "models: {max_tokens: 5M}")
    had = narrowed(load_policy(written(tmp_path, "{}")), (load_ceiling(tmp_path / "c.yaml"),))
    run = Recording(dump_policy(had), start={"ceilings": ({"path": "c.yaml", "sha256": "0" * 64},)})
    answer = {"usage": Usage(9, 9, model="corp", unpriced=1)}
    for _ in range(2):
        run.allowed("llm.test", "/v1", **POST, call=Call("openai", "corp"), response=answer)
    policies = (written(tmp_path, "{max_tokens: 9}", r) for r in (RULES, "allow: [llm.test]\n"))
    assert [replay(run.folder, load_policy(each)).now_refused for each in policies] == [1, 0]


def test_explain_notes_the_caps_and_refuses_a_model_with_no_price(tmp_path):
    asked = ("explain", "--policy", written(tmp_path, "{max_tokens: 5M, max_cost: 0.5}"))
    url = "https://llm.test/v1/responses"
    said = egress(*asked, "--data", '{"model": "gpt-4.1"}', url).stdout
    assert said.startswith("allow")
    assert "used 5,000,000 tokens" in said
    assert "used $0.50" in said
    assert "no price is known for corp" in egress(*asked, "--data", '{"model": "corp"}', url).stdout


def test_check_lists_the_caps_and_warns_of_one_that_no_rule_is_under(tmp_path):
    models = "{max_cost: 20, prices: {corp: {input: 0.5, output: 2.5}}}"
    said = egress("check", written(tmp_path, models)).output
    assert "max_cost: 20" in said
    assert "corp: {input: 0.5, output: 2.5}" in said
    assert "no rule has `api`" not in said
    assert "no rule has `api`" in egress("check", written(tmp_path, models, "")).output
