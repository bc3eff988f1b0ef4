"""The plan for a named sandbox's start: what is asked for now, laid over what it remembers."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from egress.errors import EgressError
from egress.notices import say
from egress.policy.limits import MAX_POLICY_BYTES
from egress.policy.model import Policy
from egress.policyfile.load import PolicyTexts, load_policy
from egress.sandbox.named import Choices, NamedSandbox, Remembered, now
from egress.sandbox.resources import RunPlan
from egress.sandbox.settings import read_flag, with_flags
from egress.text_files import decode_text, read_bytes

FIXED = ("image", "user", "workspace")
"""The settings that the sandbox's files were made with."""
_LISTS = ("allow", "credentials", "mounts", "host_ports", "publish")
"""An empty value withdraws what one of these flags gave before."""


def plan_named(name: str, given: Choices, **fields: Any) -> RunPlan:
    """Claims the name. `fields` are the rest of the plan."""
    named = NamedSandbox(name)
    named.claim()
    try:
        before = named.remembered() if named.exists() else None
        choices, texts = joined(given, before)
        policy = _loaded(choices, texts)
        # A variable of an earlier start's may since have been made a credential.
        moved = {binding.name for binding in policy.credentials} - given.env.keys()
        choices = replace(choices, env={k: v for k, v in choices.env.items() if k not in moved})
        policy = _with_choices(policy, choices)
        if before:
            policy = _with_fixed(policy, before, name)
            for path in filter(lambda path: _has_changed(path, texts), sorted(texts.used)):
                fields.get("notify", say)(
                    f"{path} has changed since it was named, and the sandbox keeps the old text. "
                    "To use the new one, name the policy again with --policy."
                )
        remembered = Remembered(
            created=before.created if before else now(),
            choices=choices,
            policy_texts=texts.used,
            dummies=before.dummies if before else {},
            **{key: getattr(policy.sandbox, key) for key in FIXED},
        )
        return RunPlan(
            policy=policy,
            ceilings=choices.ceilings,
            uplink=choices.uplink,
            named=named,
            remembered=remembered,
            **fields,
        )
    except BaseException:
        named.release()
        raise


def policy_of(choices: Choices, texts: PolicyTexts | None = None) -> Policy:
    return _with_choices(_loaded(choices, texts), choices)


def _loaded(choices: Choices, texts: PolicyTexts | None) -> Policy:
    folder = Path(choices.mapping_folder)
    return load_policy(
        [Path(path) for path in choices.policy],
        allow=choices.allow,
        credentials=choices.credentials,
        mapping=None if choices.mapping is None else (choices.mapping, folder),
        base=None if choices.base is None else (choices.base, Path(choices.base_folder)),
        texts=texts,
    )


def _with_choices(policy: Policy, choices: Choices) -> Policy:
    flags: tuple[str, ...] = ("mounts", "env", "host_ports", "publish", "limits", *FIXED)
    flags += ("backend", "namespace", "runtime")
    return with_flags(policy, **{key: getattr(choices, key) for key in flags})


def _absolute(given: Choices) -> Choices:
    """The next start may be from another folder."""
    mounts = read_flag("mount", {"mounts": list(given.mounts)}).mounts if given.mounts else ()
    place = given.workspace
    return replace(
        given,
        policy=tuple(str(Path(path).absolute()) for path in given.policy),
        ceilings=tuple(str(Path(path).absolute()) for path in given.ceilings),
        workspace=None if place is None else read_flag("workspace", {"workspace": place}).workspace,
        mounts=tuple(f"{m.source}:{m.target}:{'rw' if m.writable else 'ro'}" for m in mounts),
    )


def joined(given: Choices, before: Remembered | None) -> tuple[Choices, PolicyTexts]:
    """What is given takes the place of what the same flag said before."""
    emptied = {key: () for key in _LISTS if getattr(given, key) == ("",)}
    given = _absolute(replace(given, **emptied))
    if before is None:
        return given, PolicyTexts({})
    old, texts, unset = before.choices, before.policy_texts, asdict(Choices())
    if given.policy or given.mapping is not None:
        # Or a rule from an earlier --allow would outlive a policy that was meant to be tighter.
        old, texts = replace(old, policy=(), mapping=None, allow=(), credentials=()), {}
    new = {key: value for key, value in asdict(given).items() if value != unset[key]}
    new |= {"env": old.env | given.env, "limits": old.limits | given.limits}
    # No later start may drop a ceiling.
    new["ceilings"] = tuple(dict.fromkeys(old.ceilings + given.ceilings))
    return replace(old, **new, **emptied), PolicyTexts(texts)


def _with_fixed(policy: Policy, before: Remembered, name: str) -> Policy:
    settings = policy.sandbox
    for key in FIXED:
        old, new = getattr(before, key), getattr(settings, key)
        if (
            key == "workspace"
            and new
            and (not old or os.path.realpath(old) == os.path.realpath(new))
        ):
            new = old = old or new
        elif key == "workspace" and old and new and Path(new).is_dir() and not Path(old).is_dir():
            old = new  # The project has moved. The start checks that it is the same one.
        if new is not None and new != old:
            has = f"the {key} {old}" if old else f"the default {key}"
            raise EgressError(
                f"the sandbox {name} was made with {has}, and cannot change to {new}. "
                f"Choose another name, or remove it first with `egress rm {name}`."
            )
        settings = replace(settings, **{key: old})
    return replace(policy, sandbox=settings)


def _has_changed(path: str, texts: PolicyTexts) -> bool:
    with suppress(ValueError, OSError, EgressError):
        if Path(path).is_file():  # Reading /dev/stdin would take the workload's input.
            return decode_text(read_bytes(Path(path), MAX_POLICY_BYTES), path) != texts.used[path]
    return False
