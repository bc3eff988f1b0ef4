from pathlib import Path

import pytest

from egress.authoring.check import policy_risks
from egress.policyfile.load import policy_from

HOST = "api.openai.com"
FILES = {"host": HOST, "paths": ["/v1/files"]}


@pytest.mark.parametrize(
    ("policy", "codes"),
    [
        ({"allow": [HOST]}, ["model-relay"]),
        ({"allow": ["*.openai.com"]}, ["model-relay"]),
        ({"allow": ["europe-west4-aiplatform.googleapis.com"]}, ["model-relay"]),
        ({"allow": [FILES], "include": ["openai"]}, ["model-relay"]),
        ({"allow": [HOST, {"host": HOST, "api": "openai"}]}, []),
        ({"allow": [FILES, FILES | {"api": "openai"}]}, []),
        ({"allow": [{"host": HOST, "methods": ["GET"]}]}, []),
        ({"allow": ["llm.corp.example"], "models": {"max_cost": 1}}, ["models-unused"]),
        ({"include": ["gemini"], "models": {"allow": ["gemini-*"]}}, []),
    ],
)
def test_check_warns_of_a_provider_that_no_rule_with_api_covers(policy, codes):
    assert [risk.code for risk in policy_risks(policy_from(policy, Path()))] == codes
