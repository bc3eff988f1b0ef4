"""`kind: aws` in a policy."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from egress.credentials.aws import SECRET_KEY, VARIABLES
from egress.errors import EgressError
from egress.policy.hosts import domain_of, is_wildcard
from egress.policy.inline_yaml import Value
from egress.policy.model import AwsSettings, Binding, HostPattern, Origin, Policy
from egress.policyfile import values
from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.shapes import ListOf, Setting, suggestion

_REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d+"
_S3 = re.compile(
    rf"(?:s3(?:-fips|-accelerate|-(?:accesspoint|control)(?:-fips)?|-{_REGION})?"
    rf"|s3express-[a-z0-9]+(?:-[a-z0-9]+)*)(?:\.dualstack)?(?:\.{_REGION})?"
    r"\.amazonaws\.com(?:\.cn)?"
)
# Below these, a name is an account's number, and AWS itself answers.
_BY_ACCOUNT = re.compile(rf"(?:ddb|(?:data|control)-kinesis)\.{_REGION}\.amazonaws\.com(?:\.cn)?")
_HOSTS_CUSTOMERS = (
    *(".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".amazonwebservices.com.cn", ".aws"),
    *(".cloudfront.net", ".awsapprunner.com", ".elasticbeanstalk.com", ".amplifyapp.com"),
    ".awsglobalaccelerator.com",
)


def covers_buckets(pattern: HostPattern) -> bool:
    """Whether any bucket of S3 can be reached under it, by its name or by a path."""
    return bool(_S3.fullmatch(domain_of(pattern)))


def is_answered_by_aws(pattern: HostPattern) -> bool:
    """Whether only AWS sees a request's signature, whoever the names below it belong to."""
    return covers_buckets(pattern) or bool(_BY_ACCOUNT.fullmatch(domain_of(pattern)))


def is_wildcard_in_aws(pattern: HostPattern) -> bool:
    return is_wildcard(pattern) and f".{domain_of(pattern)}".endswith(_HOSTS_CUSTOMERS)


def check_only_user_of_variables(policy: Policy) -> None:
    """The AWS_* variables hold one key, which only a workload's own signature brings into use."""
    if not (bindings := [b for b in policy.credentials if isinstance(b.kind, AwsSettings)]):
        return
    aws = bindings[0]
    start = f"{aws.source}: {aws.name} gives the workload its AWS_* variables"
    for other in policy.credentials:
        if other is not aws and (other in bindings or other.name in VARIABLES):
            raise EgressError(
                f"{start}, and so would {other.name} at {other.source}. A run has one AWS key: "
                "keep one entry, and list all the hosts in it."
            )
    if name := next((name for name in VARIABLES if name in policy.sandbox.env), None):
        raise EgressError(f"{start}. Remove {name} from sandbox.env or --env.")
    users = (*policy.registries, *policy.git, policy.upstream.proxy)
    if any(each and each.credential == aws.name for each in users):
        raise EgressError(
            f"{aws.source}: {aws.name} only signs requests, so it cannot be the `credential` of "
            "a registry, a repository or a proxy. Give that entry a token of its own."
        )


def _call(text: str) -> str:
    from egress.credentials.aws.issuing import ISSUING_CALLS  # Few policies need the table.

    if text not in ISSUING_CALLS:
        raise ValueError(
            "this is no call that Egress refuses for issuing a credential, such as "
            f"sts:AssumeRole.{suggestion(text, ISSUING_CALLS)}".rstrip(".")
        )
    return text


def _build(binding: Binding, entry: Setting) -> Binding:
    if "in" in entry.value:
        raise entry.part("in").node.error("a signature has its own place, so aws takes no `in`.")
    origin = binding.origin
    if "from" not in entry.value:
        origin = Origin("env", SECRET_KEY)
    elif origin.kind not in ("profile", "command"):
        raise entry.part("from").node.error(
            "aws is read from profile:NAME or command:COMMAND. "
            "Leave `from` out to use the AWS_* variables."
        )
    return replace(binding, origin=origin, kind=AwsSettings(may_issue=entry.each("may_issue")))


def _dump(binding: Binding) -> Mapping[str, Value | None]:
    assert isinstance(binding.kind, AwsSettings)
    implied = {"from": None} if binding.origin.kind == "env" else {}
    return {**implied, "may_issue": binding.kind.may_issue}


AWS = CredentialKind(
    keys={
        "may_issue": (
            ListOf(values.plain(_call)),
            "aws: calls that may hand the workload a new, real credential, such as sts:AssumeRole.",
        )
    },
    build=_build,
    dump=_dump,
)
