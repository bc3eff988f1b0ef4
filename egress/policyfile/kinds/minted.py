"""`kind: minted`: the keys that say where a workload signs in."""

from collections.abc import Iterable, Mapping
from itertools import combinations

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.hosts import is_wildcard
from egress.policy.inline_yaml import Value
from egress.policy.model import Binding, MintedSettings, Policy, Rule
from egress.policy.shorthand import parse_path_pattern, read_shorthand
from egress.policyfile import values
from egress.policyfile.kinds.kind import CredentialKind
from egress.policyfile.nodes import Node
from egress.policyfile.shapes import ListOf, Setting, Single

_EXAMPLE = "https://login.example.com/oauth/token"


def _endpoint(text: str, node: Node) -> Rule:
    """Unlike a rule's URL, it does not cover what is below its path."""
    scheme, _, rest = text.strip().partition("://")
    _, slash, path = rest.partition("/")
    if scheme.lower() != "https" or not slash:
        raise ValueError(f"it is the whole HTTPS URL that issues tokens, such as {_EXAMPLE}")
    rule = read_shorthand(text, node.source, allow=False)
    if is_wildcard(rule.host):
        raise ValueError("its host cannot be a pattern, since refresh tokens are sent there")
    return replace(rule, paths=(parse_path_pattern(f"/{path}"),))


def _build(binding: Binding, entry: Setting) -> Binding:
    if "from" in entry.value:
        raise entry.part("from").node.error(
            "a minted credential is issued when the workload signs in, so it has no `from`."
        )
    by = {rule.text: rule for rule in entry.each("by")}
    if not by:
        raise entry.node.error(
            f"{binding.name} needs the URL that issues its tokens, as in `by: [{_EXAMPLE}]`."
        )
    return replace(binding, kind=MintedSettings(by=(*by.values(),), tokens=entry.each("tokens")))


def _complete(binding: Binding, policy: Policy) -> Binding:
    users = (*policy.registries, *policy.git, policy.upstream.proxy)
    if any(each and each.credential == binding.name for each in users):
        raise EgressError(
            f"{binding.source}: {binding.name} has no value until the workload signs in, so the "
            "gateway cannot add it for git, a registry or a proxy. Name another credential there."
        )
    return binding


def check_each_can_be_issued(policy: Policy) -> None:
    """An answer's tokens go to the first credential that lists its URL."""
    minted = [(b, b.kind) for b in policy.credentials if isinstance(b.kind, MintedSettings)]
    for (first, one), (second, other) in combinations(minted, 2):
        is_hidden = _texts(other.by) <= _texts(one.by)
        adds_nothing = (
            _texts(second.hosts) <= _texts(first.hosts)
            and set(second.places) <= set(first.places)
            and set(other.tokens) <= set(one.tokens)
        )
        if is_hidden and not adds_nothing:
            raise EgressError(
                f"{second.source}: {second.name} would never get a token, since those of "
                f"{other.by[0].text} are kept as {first.name}. Give both the name {first.name}."
            )


def _texts(rules: Iterable[Rule]) -> set[str]:
    return {rule.text for rule in rules}


def _dump(binding: Binding) -> Mapping[str, Value | None]:
    kind = binding.kind
    assert isinstance(kind, MintedSettings)
    return {"from": None, "by": [rule.text for rule in kind.by], "tokens": kind.tokens}


MINTED = CredentialKind(
    keys={
        "by": (ListOf(Single(_endpoint)), "minted: the URLs whose answers hold its tokens."),
        "tokens": (ListOf(values.TEXT), "minted: further fields of those answers that are tokens."),
    },
    build=_build,
    dump=_dump,
    complete=_complete,
)
