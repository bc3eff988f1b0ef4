"""A decision is a value that carries its reason."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct, structs

from egress.policy.model import Rule


class Reason(StrEnum):
    """Why something is refused. Of those that apply, the first is given."""

    MALFORMED_REQUEST = "malformed-request"
    HOST_MISMATCH = "host-mismatch"
    DENIED_BY_RULE = "denied-by-rule"
    HOST_NOT_ALLOWED = "host-not-allowed"
    PORT_NOT_ALLOWED = "port-not-allowed"
    PROTOCOL_NOT_ALLOWED = "protocol-not-allowed"
    METHOD_NOT_ALLOWED = "method-not-allowed"
    PATH_NOT_ALLOWED = "path-not-allowed"
    REGISTRY_READ_ONLY = "registry-read-only"
    PACKAGE_NOT_ALLOWED = "package-not-allowed"
    PACKAGE_ADVISORY = "package-advisory"
    PACKAGE_TOO_NEW = "package-too-new"
    REF_NOT_ALLOWED = "ref-not-allowed"
    MODEL_NOT_ALLOWED = "model-not-allowed"
    TOOL_NOT_ALLOWED = "tool-not-allowed"
    OPERATION_NOT_ALLOWED = "operation-not-allowed"
    LEAK = "leak"
    FOREIGN_CREDENTIAL = "foreign-credential"
    UNINSPECTABLE = "uninspectable"
    BUDGET_EXCEEDED = "budget-exceeded"
    PRIVATE_ADDRESS = "private-address"
    HASH_MISMATCH = "hash-mismatch"
    DIRECT_CONNECTION = "direct-connection"
    INTERNAL_ERROR = "internal-error"

    @property
    def rank(self) -> int:
        return list(Reason).index(self)


class Within(Struct, frozen=True, kw_only=True):
    """The terms on which one ceiling passes an attempt."""

    ceiling: str
    line: str | None = None
    """Of the rule or entry that passes it. None if the ceiling sets no bound on hosts."""
    matched: tuple[Rule, ...] = ()
    budgets: tuple[Rule, ...] = ()
    networks: tuple[str, ...] | None = None
    """The private ranges that the host may be in. None: any that the policy allows."""
    beside: bool = False
    """Whether it may also be where its registry's index or its repository is."""
    public_pin: bool = True
    """Whether `upstream.hosts` may lead it to a public address."""
    public_proxy: bool = True
    """Whether `upstream.proxy` may be at a public address."""
    ignore: tuple[str, ...] = ()
    """The waivers of its `git` entry."""


class Decision(Struct, frozen=True, kw_only=True):
    reason: Reason | None = None
    """None when allowed."""
    message: str = ""
    """The refusal in one sentence: the workload, the person watching and the log all get it."""
    fix: str | None = None
    """The line of policy that would allow it, such as `allow: [docs.example.com]`."""
    rule: str | None = None
    source: str | None = None
    matched: tuple[Rule, ...] = ()
    """Every `allow` rule that covers it: all their budgets and leak settings apply."""
    retry_after: int | None = None
    """For a refusal that time alone lifts: the seconds until it does."""
    ceilings: tuple[Within, ...] = ()

    @property
    def budgeted(self) -> tuple[Rule, ...]:
        """The policy's and the ceilings' rules, whose budgets all apply."""
        if not self.ceilings:
            return self.matched
        return (*(rule for each in self.ceilings for rule in each.budgets), *self.matched)

    @property
    def allowed(self) -> bool:
        return self.reason is None

    @property
    def rank(self) -> int:
        """Of two decisions on one request, the one with the lower rank is given."""
        return self.reason.rank if self.reason else len(Reason)

    def under(self, ruled: "Decision") -> "Decision":
        """A refusal of what `ruled` allowed, with that rule's name if it has none of its own."""
        held = structs.replace(self, ceilings=ruled.ceilings)
        if self.rule is not None:
            return structs.replace(held, matched=self.matched or ruled.matched)
        return structs.replace(held, rule=ruled.rule, source=ruled.source, matched=ruled.matched)

    def masked(self, mask: Callable[[str], str]) -> "Decision":
        """Its words quote the request, which may hold a secret."""
        return structs.replace(self, message=mask(self.message), fix=self.fix and mask(self.fix))

    def told(self, what: str = "request", fix_as: str = " {}") -> str:
        """The refusal as the workload reads it. `fix_as` sets the fix off for its client."""
        text = f"Egress refused this {what} ({self.reason}): {self.message}"
        if not self.fix:
            return text
        return f"{text.removesuffix('.')}. To allow it, add to the policy:{fix_as.format(self.fix)}"


class Refused(Exception):
    """Ends a request's way through the gateway, at whatever step."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.message)
        self.decision = decision


def refuse(reason: Reason, message: str, fix: str | None = None) -> Refused:
    return Refused(Decision(reason=reason, message=message, fix=fix))
