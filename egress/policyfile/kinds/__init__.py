"""The kinds of credential, as a policy writes them: one file each, and one line in `KINDS`."""

from egress.policyfile.kinds.aws import AWS
from egress.policyfile.kinds.github_app import GITHUB_APP
from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.kinds.minted import MINTED
from egress.policyfile.kinds.oauth import OAUTH

KINDS: dict[str, CredentialKind] = {
    "aws": AWS,
    "oauth": OAUTH,
    "github-app": GITHUB_APP,
    "minted": MINTED,
}
