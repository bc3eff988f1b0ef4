"""The presets, as `egress presets` shows them."""

from collections.abc import Sequence

from msgspec import Struct

from egress.policyfile.load import load_preset, preset_path


class Preset(Struct, frozen=True):
    name: str
    description: str
    allow: list[str]
    credentials: list[str]
    text: str


def describe_preset(name: str) -> Preset:
    policy = load_preset(name)
    text = preset_path(name).read_text(encoding="utf-8")
    return Preset(
        name=name,
        description=text.partition("\n")[0].removeprefix("# "),
        allow=[rule.text for rule in policy.allow],
        credentials=[binding.name for binding in policy.credentials],
        text=text,
    )


def preset_table(presets: Sequence[Preset]) -> str:
    width = max(len(preset.name) for preset in presets) + 2
    return "\n".join(
        f"{preset.name:<{width}}{preset.description}\n"
        f"{'':<{width}}offers {', '.join(preset.credentials)}"
        for preset in presets
    )
