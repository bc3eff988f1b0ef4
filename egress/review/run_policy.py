"""The policy that a past run enforced, with the ceilings that it was under."""

from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.audit.reader import start_record
from egress.audit.verify import policy_matches
from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policyfile.ceiling import ceilings_in
from egress.policyfile.load import load_policy
from egress.records import StartRecord


def run_policy(folder: RunFolder) -> Policy:
    start = start_record(folder.log)
    if start == StartRecord():
        raise EgressError(f"{folder.log} has no start record. `egress verify` says what is wrong.")
    if not policy_matches(folder, start):
        raise EgressError(
            f"{folder.policy} is missing, or is not the policy that the run enforced. "
            "Restore it; `egress verify` checks it."
        )
    policy = load_policy(folder.policy)
    if not start.ceilings:
        return policy
    return replace(policy, ceilings=ceilings_in(folder.policy.read_text()))
