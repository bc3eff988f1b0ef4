from egress.authoring.explain import explain
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy, policy_from
from tests.audit.runs import Recording, egress

SANDBOX = {"publish": [3000, "8080:80"], "setup": ["make", "cd /x\nmake 'a: b'", "make"]}


def test_learn_keeps_both_keys_and_replay_takes_its_policy(tmp_path):
    policy = policy_from({"allow": ["api.test"], "sandbox": SANDBOX}, tmp_path)
    run = Recording(dump_policy(policy))
    run.allowed()
    run.log.write("grant", id=9, action="publish", rule="5174:5173", user="ada")
    run.seal()
    (learned := tmp_path / "learned.yaml").write_text(egress("learn", run.run).stdout)
    assert load_policy(learned).sandbox == policy.sandbox
    assert "sandbox.publish.\n#   5174:5173\n" in learned.read_text()
    assert egress("replay", run.run, "--policy", learned).exit_code == 0


def test_learn_says_that_a_setup_command_was_masked(tmp_path):
    policy = policy_from({"sandbox": {"setup": "tool --password hunter2"}}, tmp_path)
    learned = egress("learn", Recording(dump_policy(policy)).seal().path).stdout
    assert "Write sandbox.setup again" in learned
    assert "hunter2" not in learned


def test_explain_tells_a_published_port_from_a_way_out(tmp_path):
    policy = policy_from({"sandbox": SANDBOX}, tmp_path)
    explained = explain(policy, "GET", "http://localhost:8080/")
    assert explained.decision == "deny"
    assert "leads to the workload's port 80" in explained.notes[0]
    assert explain(policy, "GET", "http://localhost:80/").notes == ()


def test_a_proxy_says_that_it_ignores_both(proxy):
    gateway = proxy({"sandbox": SANDBOX}).stop()
    assert all(f"sandbox.{key} has no effect" in gateway.stderr for key in SANDBOX)
