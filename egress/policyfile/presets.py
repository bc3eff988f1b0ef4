"""The policies that ship with Egress, as the commands that list and suggest them see them."""

from pathlib import Path

from egress.errors import EgressError
from egress.policy.model import Policy
from egress.policyfile.load import Layers
from egress.policyfile.load import preset_names as preset_names
from egress.policyfile.load import preset_path as preset_path
from egress.policyfile.nodes import Document, node_from


def load_preset(name: str) -> Policy:
    """With the bindings that it offers, as if they had all been named."""
    try:
        preset_path(name)
    except ValueError as error:
        raise EgressError(str(error)) from None
    layers = Layers()
    layers.add(node_from({"include": name}, Document("presets", Path())))
    settings = layers.merged()
    return layers.policy(settings, settings.get("credentials", ()))
