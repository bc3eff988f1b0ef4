"""The calls to AWS whose answer is a new credential, which would reach the workload."""

import re
from collections.abc import Iterator

from egress.credentials.aws.signature import parameters
from egress.policy.decision import Decision, Reason
from egress.policy.headers import header
from egress.policy.inline_yaml import flow
from egress.policy.model import AwsSettings, Binding
from egress.policy.paths import loosely, readings
from egress.policy.request import Request

RULE = "credentials."
"""Before the credential's name, it is the `rule` in the record of a refused call."""
MAX_FORM_BYTES = 2**20
"""Of a body that is read for its `Action`. IAM's largest takes a few hundred KiB."""

# By the name under which a service is signed for. These are named in `Action`, in X-Amz-Target or
# at the end of the path.
_BY_NAME = {
    "sts": "AssumeRole AssumeRoleWithSAML AssumeRoleWithWebIdentity AssumeRoot "
    "GetDelegatedAccessToken GetFederationToken GetScopedCredentials GetSessionToken "
    "GetWebIdentityToken",
    "iam": "CreateAccessKey CreateServiceSpecificCredential ResetServiceSpecificCredential",
    "cloudwatch": "GetSpaceCredentialsForOrganization GetSpaceDataAccess",
    "codepipeline": "GetJobDetails GetThirdPartyJobDetails PollForJobs",
    "cognito-identity": "GetCredentialsForIdentity GetOpenIdTokenForDeveloperIdentity",
    "ecr": "GetAuthorizationToken",
    "ecr-public": "GetAuthorizationToken",
    "gamelift": "CreateBuild GetComputeAccess RequestUploadCredentials",
    "lakeformation": "AssumeDecoratedRoleWithSAML GetTemporaryDataLocationCredentials "
    "GetTemporaryGlueFunctionCredentials GetTemporaryGluePartitionCredentials "
    "GetTemporaryGlueTableCredentials",
    "lightsail": "CreateBucketAccessKey GetBucketAccessKeys",
    "ssm": "GetAccessToken",
}
# These have only a path. Each is given by the end of "METHOD PATH", in lower case.
_BY_PATH = {
    "account-access:GetRoleCredentials": "/access/credentials",
    "codeartifact:GetAuthorizationToken": "/v1/authorization-token",
    "datazone:GetConnection": "^get .*/connections/[^/]+",
    "datazone:GetEnvironmentCredentials": "/credentials",
    "deadline:AssumeFleetRoleForRead": "/fleets/[^/]+/read-roles",
    "deadline:AssumeFleetRoleForWorker": "/fleet-roles",
    "deadline:AssumeQueueRoleForRead": "/queues/[^/]+/read-roles",
    "deadline:AssumeQueueRoleForUser": "/user-roles",
    "deadline:AssumeQueueRoleForWorker": "/queue-roles",
    "eks-auth:AssumeRoleForPodIdentity": "/assume-role-for-pod-identity",
    "s3:GetDataAccess": "/accessgrantsinstance/dataaccess",
    "signin:CreateOAuth2Token": "/v1/token",
}
_CREATE_SESSION = "s3express:CreateSession"
_NAMED = [f"{service}:{name}" for service, names in _BY_NAME.items() for name in names.split()]
_NAMED_IN_LOWER_CASE = {each.lower(): each for each in _NAMED}

ISSUING_CALLS = (*_NAMED, *_BY_PATH, _CREATE_SESSION)
BY_FORM = ("sts", "iam")
"""The services that take `Action` in a form. Imitators of S3 serve them on S3's own host."""


def issuing_calls(service: str, request: Request, form: bytes) -> Iterator[str]:
    """Those that a server could take it for. `form` is its body, if that may hold `Action`."""
    paths = [loosely(path) for path in readings(request.path)]
    query = parameters(request.query.replace(";", "&"))
    fields = query + parameters(form.replace(b";", b"&").decode("latin-1"))
    actions = [value for name, value in fields if name.strip().lower() in (b"action", b"operation")]
    target = header(request.headers, b"x-amz-target") or b""
    names = re.findall(r"\w+", b" ".join([*actions, target]).decode("latin-1").lower())
    called = [f"{each}:{name}" for name in names for each in (service, *BY_FORM)]
    called += [f"{service}:{path.rpartition('/')[2]}" for path in paths]
    yield from filter(None, map(_NAMED_IN_LOWER_CASE.get, called))
    lines = [f"{request.method.lower()} {path}" for path in paths]
    for call, end in _BY_PATH.items():
        if call.startswith(f"{service}:") and any(re.search(f"{end}$", each) for each in lines):
            yield call
    if service in ("s3", "s3express") and (b"session", b"") in query:
        yield _CREATE_SESSION


def refusal_to_issue(
    binding: Binding, service: str, request: Request, form: bytes
) -> Decision | None:
    assert isinstance(binding.kind, AwsSettings)
    allowed = binding.kind.may_issue
    call = next((c for c in issuing_calls(service, request, form) if c not in allowed), None)
    if call is None:
        return None
    return Decision(
        reason=Reason.OPERATION_NOT_ALLOWED,
        message=f"{call} would hand the workload a real credential.",
        fix=f"credentials: {flow({binding.name: {'may_issue': [*allowed, call]}})}",
        rule=RULE + binding.name,
        source=binding.source,
    )
