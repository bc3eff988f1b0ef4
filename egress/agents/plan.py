"""From an agent and the user's flags to the plan of a named sandbox's start."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from egress.agents.file import Agent
from egress.authoring.init import ecosystems_in
from egress.backends.docker import agent_image
from egress.credentials.aws import KEY_ID
from egress.errors import EgressError
from egress.launch.ceilings import refuse_in_sandbox
from egress.notices import say
from egress.policy.hosts import pattern_covers, patterns_overlap
from egress.policy.model import MintedSettings, Mount, Policy, Registry, SandboxSettings
from egress.policy.normalise import request_for
from egress.policyfile.load import policy_from
from egress.sandbox.named import Choices, NamedSandbox
from egress.sandbox.named_plan import joined, plan_named, policy_of
from egress.sandbox.resources import RunPlan


def plan_agent(
    agent: Agent, named: NamedSandbox, given: Choices, *, attended: bool = True, **fields: Any
) -> RunPlan:
    """Claims the name, and builds nothing. `fields` are the rest of the plan.

    `attended`: Egress itself has a terminal, whatever the agent is given.
    """
    assert given.workspace
    folder = str(Path(agent.source.path).parent)
    given = replace(given, base=_with_keys(agent, ()), base_folder=folder)
    choices, texts = joined(given, named.remembered() if named.exists() else None)
    others = tuple(name for name in choices.credentials if name not in agent.keys)
    users = policy_of(replace(choices, credentials=others), texts)
    keys = _keys(agent, [*choices.credentials, *(b.name for b in users.credentials)])
    base = _with_keys(agent, keys)
    if agent.sign_in and not keys:
        base = _merged(base, agent.sign_in.policy)
    if agent.keys and not (keys or _has_own_sign_in(agent, users)):
        _check_can_sign_in(agent, named, attended, fields)
    if not choices.policy and choices.mapping is None:
        found = _projects_registries(Path(choices.workspace or ""), users.sandbox.image)
        base["registries"] = dict.fromkeys(found) | (base.get("registries") or {})
    plan = plan_named(named.name, replace(given, base=base), **fields)
    try:
        policy = _with_base_url(agent, plan.policy)
        if not agent.is_shipped:
            refuse_in_sandbox(policy, _asked_beside_its_policy(agent))
    except BaseException:
        assert plan.named
        plan.named.release()
        raise
    if not agent.is_shipped:
        paths = (agent.source.path, os.path.realpath(agent.source.path))
        policy = replace(policy, files=tuple(dict.fromkeys((*policy.files, *paths))))
    return dataclasses.replace(plan, policy=policy)


def with_agent_installed(agent: Agent, plan: RunPlan, *, again: bool) -> RunPlan:
    assert plan.named
    if not agent.install.steps:
        return plan
    installing = RunPlan(policy=install_policy(agent, plan.policy), uplink=plan.uplink)
    try:
        image = agent_image.install(installing, agent.install.steps, plan.named, again=again)
    except EgressError as error:
        text = str(error)
        raise EgressError(
            text.replace("sandbox.setup", f"cannot install {agent.name}", 1)
        ) from None
    settings = replace(plan.policy.sandbox, image=image or plan.policy.sandbox.image)
    return dataclasses.replace(plan, policy=replace(plan.policy, sandbox=settings))


def install_policy(agent: Agent, users: Policy) -> Policy:
    """Of the user's policy it takes only the image, `deny`, the ceilings and the way out."""
    own = {"task": f"install {agent.name}", "allow": agent.install.allow}
    policy, proxy = policy_from(own, Path()), users.upstream.proxy
    logins = (b for b in users.credentials if proxy and b.name == proxy.credential)
    return replace(
        policy,
        deny=users.deny,
        ceilings=users.ceilings,
        registries=tuple(Registry(ecosystem=e, source="agent") for e in agent.install.registries),
        upstream=users.upstream,
        credentials=tuple(replace(binding, hosts=()) for binding in logins),
        sandbox=replace(policy.sandbox, image=users.sandbox.image),
    )


def _asked_beside_its_policy(agent: Agent) -> SandboxSettings:
    """Its steps run as root, as `setup` does, and its settings come from the host as mounts do."""
    paths = (folder.on_host / entry for folder in agent.settings for entry in folder.bring)
    mounts = tuple(Mount(str(path), "") for path in paths if path.exists())
    return SandboxSettings(setup=agent.install.steps, mounts=mounts)


def _keys(agent: Agent, named: Sequence[str]) -> list[str]:
    """Those that the user has named, or else the first that the host has."""
    if chosen := [key for key in agent.keys if key in named]:
        return chosen
    return [key for key in agent.keys if _is_at_hand(agent, key)][:1]


def _has_own_sign_in(agent: Agent, users: Policy) -> bool:
    """A minted credential for a host that its keys are for takes their place."""
    minted = [r for b in users.credentials if isinstance(b.kind, MintedSettings) for r in b.hosts]
    if not minted:
        return False
    offered = policy_from(_with_keys(agent, agent.keys), Path(agent.source.path).parent)
    rules = (rule for b in offered.credentials if b.name in agent.keys for rule in b.hosts)
    return any(patterns_overlap(rule.host, other.host) for rule in rules for other in minted)


def _check_can_sign_in(
    agent: Agent, named: NamedSandbox, attended: bool, fields: dict[str, Any]
) -> None:
    """A script that forgot its key is told so at once, and does not wait for a person.

    `--tty` and `--detach` give the agent a terminal with nobody at it, and so do some CI services.
    """
    other_way = ""
    if agent.sign_in:
        asked = agent.sign_in.command[1:]
        if named.tokens_file.exists() or (asked and set(asked) <= set(fields.get("command", ()))):
            return
        if fields.get("detached"):
            other_way = ", or sign in first, at a start without --detach"
        elif not (fields.get("terminal") and attended):
            other_way = ", or start it in a terminal to sign in"
        elif os.environ.get("CI", "").lower() not in ("", "0", "false"):
            other_way = ", or unset CI to sign in"
        else:
            return
    raise EgressError(
        f"{agent.name} needs a key: export {' or '.join(agent.keys)}, "
        f"of which it will get only a dummy{other_way}."
    )


def _merged(first: Any, second: Any) -> Any:
    """Two parts of a policy as they are written: mappings merge, and lists join."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), each) for key, each in second.items()}
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, list) or isinstance(second, list):
        return [
            item
            for each in (first, second)
            for item in (each if isinstance(each, list) else [each])
        ]
    return second


def _is_at_hand(agent: Agent, key: str) -> bool:
    binding = _bindings(agent).get(key) or {}
    if binding.get("kind") == "minted":
        return True
    origin = binding.get("from") or f"env:{KEY_ID if binding.get('kind') == 'aws' else key}"
    kind, _, name = (part.strip() for part in origin.partition(":"))
    return kind != "env" or bool(os.environ.get(name, "").strip())


def _bindings(agent: Agent) -> dict[str, Any]:
    return agent.policy.get("credentials") or {}


def _with_keys(agent: Agent, keys: Sequence[str]) -> dict[str, Any]:
    """The agent's policy, with only these of its alternative credentials."""
    bindings = _bindings(agent)
    others = {name: each for name, each in bindings.items() if name not in agent.keys}
    return agent.policy | {"credentials": others | {key: bindings.get(key) for key in keys}}


def _projects_registries(folder: Path, image: str | None) -> list[str]:
    """Only which ecosystems is the project's to say. Their hosts are this machine's own."""
    wanted = ecosystems_in(folder)
    found = agent_image.with_a_client(wanted, image, say)
    for name in (name for name in wanted if name not in found):
        say(
            f"the agent gets no {name} registry, as no client here says which to use. "
            "Give --image one that has the client, or name a policy with the registry's `url`."
        )
    return found


def _with_base_url(agent: Agent, policy: Policy) -> Policy:
    """A key that is meant for a company's own server must not go to the model's maker."""
    name = agent.base_url
    if not name or name in policy.sandbox.env or not (url := os.environ.get(name, "").strip()):
        return policy
    logins = (
        b for b in policy.credentials if b.name in agent.keys or isinstance(b.kind, MintedSettings)
    )
    rules = [rule for binding in logins for rule in binding.hosts]
    with suppress(ValueError):
        host = request_for("GET", url).host
        if any(pattern_covers(rule.host, host) for rule in rules):
            settings = replace(policy.sandbox, env=policy.sandbox.env | {name: url})
            return replace(policy, sandbox=settings)
    raise EgressError(
        f"{name} names a server that the policy does not give your key to. Unset it, or name a "
        "policy that allows that host and lists it under the credential's `hosts`."
    )
