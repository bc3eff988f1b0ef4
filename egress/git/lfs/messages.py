"""The JSON of the Git LFS API. A request is written anew from the fields that are known here."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from egress.git.wire import MAX_REF
from egress.policy.decision import Decision
from egress.policy.parts import Reply

MEDIA_TYPE = b"application/vnd.git-lfs+json"
AGENT = b"git-lfs/3.0-egress"

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Ref(Struct):
    name: Annotated[str, Meta(max_length=MAX_REF)] = ""


class Call(Struct, kw_only=True, omit_defaults=True):
    ref: Ref | None = None


class Wanted(Struct):
    oid: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: _Count


class Batch(Call, kw_only=True):
    """It offers no `transfers`, so the server must take plain GET and PUT."""

    operation: Literal["download", "upload"]
    objects: list[Wanted]


class CreateLock(Call, kw_only=True):
    path: Annotated[str, Meta(max_length=4096)]


class VerifyLocks(Call, kw_only=True):
    cursor: Annotated[str, Meta(max_length=1024)] | None = None
    limit: _Count | None = None


class Unlock(Call, kw_only=True):
    force: bool = False


class Action(Struct, omit_defaults=True):
    href: str
    header: dict[str, str] | None = None
    expires_in: int | None = None
    expires_at: str | None = None


class Problem(Struct):
    code: int = 0
    message: str = ""


class Offered(Struct, omit_defaults=True):
    oid: str
    size: int
    authenticated: bool | None = None
    actions: dict[str, Action | None] | None = None
    error: Problem | None = None


class BatchAnswer(Struct, omit_defaults=True):
    objects: list[Offered] | None = None
    transfer: str | None = None
    hash_algo: str | None = None


def told(decision: Decision) -> str:
    """The fix has a line of its own, since git-lfs goes on where a message ends."""
    return decision.told(fix_as="\n{}\n")


def refusal(decision: Decision) -> Reply:
    """In the form whose message git-lfs prints."""
    headers = ((b"Content-Type", MEDIA_TYPE), (b"Egress-Reason", str(decision.reason).encode()))
    return Reply(403, "Forbidden", headers, msgspec.json.encode({"message": told(decision)}))
