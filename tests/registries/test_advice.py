import pytest
import yaml

from egress.judge import Judge
from egress.policy.normalise import normalise, raw_request_for
from egress.policyfile.load import policy_from

PAGE = "https://index.test/team/simple/gear/"


@pytest.fixture
def decide(tmp_path):
    def decide(policy, url=PAGE, agent="pip/25.0", method="GET"):
        raw = raw_request_for(method, url, ((b"user-agent", agent.encode()),))
        return Judge(policy_from(policy, tmp_path)).route(normalise(raw)[0]).decision

    return decide


@pytest.mark.parametrize("agent", ["pip/25.0 {}", "uv/0.8.0"])
def test_a_client_with_no_registry_is_offered_one_that_allows_no_upload(decide, agent):
    fix = decide({}, agent=agent).fix
    assert fix == "registries: {pypi: {url: https://index.test/team/simple/}}"
    assert decide(yaml.safe_load(fix), agent=agent).allowed
    assert not decide(yaml.safe_load(fix), agent=agent, method="POST").allowed


@pytest.mark.parametrize(
    "other", [{"agent": "curl/8"}, {"url": "https://index.test/gear.whl"}, {"method": "POST"}]
)
def test_any_other_request_is_offered_its_host(decide, other):
    assert decide({}, **other).fix == "allow: [index.test]"
