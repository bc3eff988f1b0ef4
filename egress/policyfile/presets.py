"""The policies that ship with Egress, included by name."""

from importlib import import_module
from pathlib import Path

from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policyfile.shapes import suggestion

FOLDER = Path(import_module("egress.allowlists").__path__[0])


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def preset_path(name: str) -> Path:
    """Raises ValueError."""
    if name not in (names := preset_names()):
        advice = suggestion(name, names) or " `egress presets` lists them."
        raise ValueError(f"there is no preset named {name!r}.{advice}")
    return FOLDER / f"{name}.yaml"


def load_preset(name: str) -> Policy:
    """With the bindings that it offers, as if they had all been named."""
    from egress.policyfile.load import load_offered  # It reads presets through this module.

    try:
        preset_path(name)
    except ValueError as error:
        raise EgressError(str(error)) from None
    return load_offered(name)
