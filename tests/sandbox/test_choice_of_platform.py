"""Which back end, namespace and runtime a run gets."""

import pytest

from egress.errors import EgressError
from egress.launch.ceilings import ready_to_start
from egress.sandbox.settings import policy_for
from tests.ceilings.files import written

ON_A_CLUSTER = {"sandbox": {"backend": "kubernetes", "namespace": "agents", "runtime": "gvisor"}}


def test_a_flag_comes_before_the_variable_and_that_before_the_policy(monkeypatch):
    assert policy_for(ON_A_CLUSTER).sandbox.backend == "kubernetes"
    monkeypatch.setenv("EGRESS_BACKEND", "docker")
    assert policy_for(ON_A_CLUSTER).sandbox.backend == "docker"
    assert policy_for(None, backend="kubernetes").sandbox.backend == "kubernetes"


def test_a_misspelt_variable_is_named_and_runs_nothing_on_docker(monkeypatch):
    monkeypatch.setenv("EGRESS_BACKEND", "kubernets")
    with pytest.raises(EgressError, match=r"^EGRESS_BACKEND: .*docker, kubernetes"):
        policy_for(None)


def test_a_namespace_without_the_back_end_is_an_error():
    with pytest.raises(EgressError, match="--namespace is for Kubernetes"):
        policy_for(None, namespace="agents")
    assert policy_for(ON_A_CLUSTER, namespace="other").sandbox.namespace == "other"


@pytest.mark.parametrize(
    ("key", "other"), [("backend", "docker"), ("namespace", "default"), ("runtime", "runc")]
)
def test_a_ceilings_choice_is_taken_and_no_other_is_allowed(key, other, tmp_path):
    ceilings = [written(tmp_path / "ceiling.yaml", ON_A_CLUSTER)]
    taken = ready_to_start(policy_for(None), ceilings, in_sandbox=True).sandbox
    assert getattr(taken, key) == ON_A_CLUSTER["sandbox"][key]
    with pytest.raises(EgressError, match=f"the {key} must be .*, not {other}"):
        ready_to_start(policy_for({"sandbox": {key: other}}), ceilings, in_sandbox=True)
