"""Finding the ceilings of a run. `prepare` calls this, so no gateway starts without them.

Most runs have none, and then nothing more is imported.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from egress.errors import EgressError
from egress.policy.model import Policy, SandboxSettings, Written

MACHINES_CEILING = Path("/etc/egress/ceiling.yaml")
VARIABLE = "EGRESS_CEILING"

Paths = Iterable[str | os.PathLike[str]]


def under_ceilings(policy: Policy, given: Paths = ()) -> Policy:
    """The policy under the machine's ceiling, the variable's and these. Each is read once."""
    named = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    paths = [*_of_the_machine(), *(Path(path).absolute() for path in (*named, *given))]
    read = {ceiling.path for ceiling in policy.ceilings}
    new = [path for path in dict.fromkeys(paths) if str(path) not in read]
    if not (new or policy.ceilings):
        return policy
    from egress.ceilings.settings import narrowed
    from egress.policyfile.ceiling import load_ceiling

    return narrowed(policy, (*policy.ceilings, *map(load_ceiling, new)))


def ready_to_start(policy: Policy, given: Paths = (), *, in_sandbox: bool = False) -> Policy:
    """As `under_ceilings`, but raises EgressError for what no run may start with.

    A sandbox's settings are compared only when a ceiling is first read. From then on Egress itself
    changes them: it puts the image that it has set up in the place of the one that was named.
    """
    held = under_ceilings(policy, given)
    if held.ceilings:
        from egress.policyfile.excess import in_the_sandbox, on_the_host, refuse_excess

        new = held.ceilings[len(policy.ceilings) :] if in_sandbox else ()
        found = [on_the_host(held, each) for each in held.ceilings]
        found += [in_the_sandbox(held, each) for each in new]
        refuse_excess(excess for each in found for excess in each)
    return held


def refuse_in_sandbox(policy: Policy, asked: SandboxSettings) -> None:
    """For what a sandbox is given beside its policy: by Compose, or while it runs."""
    if policy.ceilings:
        from egress.policyfile.excess import in_the_sandbox, refuse_excess

        asking = replace(policy, sandbox=asked, written=Written())
        refuse_excess(e for each in policy.ceilings for e in in_the_sandbox(asking, each))


def _of_the_machine() -> list[Path]:
    """Only a file that is surely not there is no ceiling. A dangling link is one, unreadable."""
    path = MACHINES_CEILING
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return [path] if path.parent.is_symlink() and not path.parent.exists() else []
    except OSError as error:
        raise EgressError(
            f"cannot tell whether this machine has the ceiling {path}: {error.strerror}. "
            f"Ask whoever keeps {path.parent} to let you read it."
        ) from None
    return [path]
