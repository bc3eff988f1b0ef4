"""Writes docs/limits.md from limits.md.j2, which names the constant behind each figure."""

import re
from importlib import import_module
from pathlib import Path

from jinja2 import Environment, StrictUndefined

import egress

TEMPLATE = Path(__file__).with_name("limits.md.j2")
PAGE = Path(__file__).parents[1] / "docs/limits.md"
UNITS = {"kB": 10**3, "KiB": 2**10, "MB": 10**6, "MiB": 2**20, "GB": 10**9, "GiB": 2**30}


def named_constants() -> set[tuple[str, str]]:
    """The module and the name of each constant in the template."""
    return set(re.findall(r"\{\{ \(?(egress[\w.]*)\.(\w+)", TEMPLATE.read_text()))


def size(count: int) -> str:
    """In the largest unit that leaves a whole number."""
    unit = next((unit for unit in reversed(UNITS) if count % UNITS[unit] == 0), "bytes")
    return f"{count // UNITS.get(unit, 1):,} {unit}"


def _with_commas(value: object) -> object:
    return f"{value:,}".removesuffix(".0") if isinstance(value, int | float) else value


def render() -> str:
    for module, _ in named_constants():
        import_module(module)
    environment = Environment(
        undefined=StrictUndefined, finalize=_with_commas, keep_trailing_newline=True
    )
    environment.filters["size"] = size
    return environment.from_string(TEMPLATE.read_text()).render(egress=egress)


if __name__ == "__main__":
    PAGE.write_text(render())
