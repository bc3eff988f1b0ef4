"""The kinds of credential, as a policy writes them: one file each, and one line in `KINDS`."""

from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.kinds.minted import MINTED

KINDS: dict[str, CredentialKind] = {
    # aws
    # oauth, github-app
    "minted": MINTED,
}
