"""Reading a ceiling's file, and keeping a run's ceilings in its policy.yaml."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.model import Ceiling, HostedTool, Policy, Registry, Rule, SourceFile, Written
from egress.policyfile.dump import CEILING, CEILING_LINE
from egress.policyfile.load import load_checked, load_preset, policy_at, preset_names
from egress.policyfile.nodes import Document, Node, parse_yaml
from egress.registries import ecosystem_of
from egress.registries.discovery import find_registries

NO_BOUND = ("version", "task", "include")


def load_ceiling(path: Path) -> Ceiling:
    """Raises EgressError for anything that could leave a run with fewer bounds than were meant."""
    try:
        policy = load_checked(path, _refuse_unfinished)
        locks = dict.fromkeys(lock for entry in policy.registries for lock in entry.lockfiles)
        sources = (*policy.written.sources, *map(_hashed, locks))
        policy = replace(policy, written=Written(sources, policy.lines))
    except (EgressError, OSError) as error:
        raise EgressError(f"the ceiling {path} cannot be used: {error}") from None
    unnamed = (entry.ecosystem for entry in policy.registries if not (entry.url or entry.scopes))
    usual = tuple(found for name in unnamed for found in _usual(name))
    return _ceiling(str(path), policy, usual)


def ceilings_in(text: str) -> tuple[Ceiling, ...]:
    """Those that `dump_policy` wrote into a run's policy.yaml."""
    ceilings = []
    for part in text.split(f"\n{CEILING}")[1:]:
        first, *lines = part.split("\n")
        head = json.loads(first)
        content = "\n".join(line.removeprefix(CEILING_LINE) for line in lines)
        policy = policy_at(parse_yaml(content, Document(head["path"], Path("/"))))
        policy = replace(policy, written=Written(lines=dict.fromkeys(head["keys"], head["path"])))
        usual = tuple(Registry(ecosystem=name, url=url) for name, url in head["usual"])
        ceilings.append(_ceiling(head["path"], policy, usual))
    return tuple(ceilings)


def _ceiling(path: str, policy: Policy, usual: tuple[Registry, ...]) -> Ceiling:
    models = replace(policy.models, source=path, is_ceilings=True)
    if "models.hosted_tools" not in policy.lines:
        models = replace(models, hosted_tools=(HostedTool("*"),))
    return Ceiling(
        path=path,
        policy=replace(policy, models=models),
        model_rules=_model_rules() if policy.lines.keys() & {"models", "allow", "deny"} else (),
        usual_registries=usual,
    )


def _hashed(path: str) -> SourceFile:
    with Path(path).open("rb") as file:
        return SourceFile(path, hashlib.file_digest(file, "sha256").hexdigest())


@cache
def _model_rules() -> tuple[Rule, ...]:
    rules = (rule for name in preset_names() for rule in load_preset(name).allow if rule.api)
    return tuple(dict.fromkeys(replace(rule, methods=(), paths=()) for rule in rules))


def _usual(name: str) -> Iterator[Registry]:
    """The registry that this machine's client uses, and the one that it would use by default."""
    with suppress(EgressError):
        found = find_registries(Policy(registries=(Registry(ecosystem=name),)), None)[0].registries
        yield from (Registry(ecosystem=name, url=each.url) for each in found)
    if default := ecosystem_of(name).default:
        yield Registry(ecosystem=name, url=default.rstrip("/") + "/")


def _refuse_unfinished(root: Node) -> None:
    """A file that was emptied or cut off is often still a valid policy, with fewer bounds."""
    if root.blank:
        raise root.error("it sets no bound. Was the file emptied or cut off?")
    for key, node in _keys(root, ""):
        is_free = key.startswith(("sandbox.env.", "credentials.", "registries."))
        if node.blank and not (is_free and key.count(".") == 1 + key.startswith("sandbox")):
            raise _no_value(key, node)
        if isinstance(node.value, list) and node.value and node.value[-1].blank:
            raise _no_value(key, node.value[-1])


def _keys(node: Node, above: str) -> Iterator[tuple[str, Node]]:
    if isinstance(node.value, dict):
        for name, each in node.value.items():
            yield above + name, each
            yield from _keys(each, f"{above}{name}.")
    elif isinstance(node.value, list):
        for each in node.value:
            yield from _keys(each, above)


def _no_value(key: str, node: Node) -> EgressError:
    return node.error(
        f"{key} ends with no value. Was the file cut off? If it is meant, write [] or {{}}."
    )
