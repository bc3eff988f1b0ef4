"""A named sandbox's copy of its workspace: made at the first start, and used again after that."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from egress.audit.folder import RunFolder
from egress.credentials.secret import Secret
from egress.errors import EgressError
from egress.in_container.usage import tree_size
from egress.policy.model import Policy, Registry
from egress.real_paths import real_path
from egress.sandbox.named import NamedSandbox
from egress.sandbox.run_folders import removed_if_killed
from egress.workspace.changes import Store, read_baseline, write_json
from egress.workspace.copy_settings import CopySettings, fingerprints, read_settings, settings_for
from egress.workspace.tree import remove

_UNFINISHED = "copying-"


def provide_copy(
    named: NamedSandbox, owner: tuple[int, int], policy: Policy, secrets: Mapping[str, Secret]
) -> list[str]:
    """Gives notices. While the policy is no stricter, a resume reads one small file."""
    store = Store(named)
    try:
        for stale in named.path.glob(f"{_UNFINISHED}*"):
            remove(stale)
        if not store.path.exists():
            return _first_copy(named, owner, policy, secrets)
        before, notices = read_settings(store), []
        source = real_path(policy.sandbox.workspace or before.source)
        if Path(before.source).is_dir():
            source = Path(before.source)
        elif source.is_dir():
            _follow_move(store, source)
            notices.append(f"The workspace has moved from {before.source!r} to {str(source)!r}.")
        else:
            source = Path(before.source)
            notices.append(
                f"The workspace {before.source!r} is gone, and the sandbox goes on with its copy. "
                "If the folder has moved, give its new place with --workspace."
            )
        now = settings_for(str(source), owner, policy, secrets, before)
        if _is_stricter(now, before):
            from egress.workspace.refilter import refilter

            notices += refilter(store, before, now, secrets)
        if now != before:
            write_json(store.settings, now)
    except OSError as error:
        raise EgressError(
            f"Cannot prepare the workspace in {store.path}: {error.strerror or error}. "
            "Mend that, and start the sandbox again."
        ) from None
    return notices


def first_size(named: NamedSandbox) -> int:
    """What the copy took up when it was made, so that a start need not measure it."""
    return read_settings(Store(named)).size


def credentials_for_sync(
    home: NamedSandbox | RunFolder, settings: CopySettings
) -> dict[str, Secret]:
    """Those of its latest start, read again: what `sync` brings in is searched for them."""
    from egress.launch.kinds import provider_for
    from egress.registries.discovery import find_registries

    registries = tuple(Registry(ecosystem=each) for each in set(settings.logins.values()))
    secrets = find_registries(Policy(registries=registries), None)[1] if registries else {}
    policy, variables = settings.policy(), set(secrets)
    try:
        for binding in (each for each in policy.credentials if each.name not in secrets):
            read = provider_for(binding, policy).read()
            secrets |= read
            variables |= set(read if any(at.kind == "env" for at in binding.origins) else ())
    except EgressError as error:
        raise EgressError(f"{error} `sync` needs it, to keep it out of the sandbox.") from None
    searched = dict(settings.searched.items() & fingerprints(secrets, settings.salt).items())
    named = home if isinstance(home, NamedSandbox) else None
    for name in sorted(settings.searched.keys() - searched.keys()):
        # The gateway follows a file or a command to its new value, but not a variable.
        if name in variables and (not named or named.is_running()):
            which = named.name if named else "the sandbox"
            raise EgressError(
                f"The credential {name} has another value here than {which} was started "
                "with, so `sync` could not keep that one out. Sync from where you started the "
                "sandbox, or stop it first."
            )
    if searched != settings.searched:  # The next start searches the copy for the others.
        write_json(Store(home).settings, replace(settings, searched=searched))
    return secrets


def _follow_move(store: Store, source: Path) -> None:
    """In another project, `sync` would delete the copy's files one and all."""
    baseline = read_baseline(store)
    names = [path for path in baseline.states if "/" not in path]
    if 2 * sum(os.path.lexists(source / name) for name in names) < len(names):
        raise EgressError(
            f"{source} lacks most of what {baseline.source} held, so it cannot be this sandbox's "
            "workspace. Name the folder to which that one was moved, or choose another name."
        )
    baseline.source = str(source)
    write_json(store.baseline, baseline)


def _is_stricter(now: CopySettings, before: CopySettings) -> bool:
    is_searched = now.searched.items() <= before.searched.items()
    return not (is_searched and {*now.hide} <= {*before.hide} and {*now.keep} >= {*before.keep})


def _first_copy(
    named: NamedSandbox, owner: tuple[int, int], policy: Policy, secrets: Mapping[str, Secret]
) -> list[str]:
    """It gets its real name only once it is whole."""
    from tempfile import mkdtemp

    from egress.workspace.snapshot import snapshot

    source = real_path(policy.sandbox.workspace or "")
    draft = RunFolder(Path(mkdtemp(prefix=_UNFINISHED, dir=named.path)))
    try:
        with removed_if_killed(draft.path):
            made = snapshot(source, draft, owner=owner, policy=policy, secrets=secrets, lasts=True)
            settings = settings_for(str(source), owner, policy, secrets)
            write_json(Store(draft).settings, replace(settings, size=tree_size(str(made.path))))
            Store(draft).path.rename(Store(named).path)
    finally:
        remove(draft.path)
    return made.left_out
