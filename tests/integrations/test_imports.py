"""What importing an adapter needs, and what it costs."""

import sys

import pytest

from tests.support.cli import execute


def python(source):
    return execute([sys.executable, "-c", source])


@pytest.mark.parametrize(
    ("extra", "package"), [("inspect", "inspect_ai"), ("deepagents", "deepagents")]
)
def test_without_its_framework_an_adapter_names_the_extra(extra, package):
    done = python(
        f"import sys; sys.modules[{package!r}] = None\n"
        f"try: import egress.integrations.{extra}\n"
        "except ImportError as error: print(error)"
    )
    assert f"pip install '.[{extra}]'" in done.stdout


@pytest.mark.slow
def test_the_entry_point_loads_nothing_more_of_egress_or_its_libraries():
    done = python(
        "import sys, inspect_ai; from importlib.metadata import entry_points\n"
        "[point] = entry_points(group='inspect_ai', name='egress')\n"
        "before = set(sys.modules); point.load(); print(*sorted(set(sys.modules) - before))"
    )
    ours = ["errors", "integrations", "integrations.extras", "integrations.inspect", "version"]
    assert done.stdout.split() == ["egress", *(f"egress.{name}" for name in ours)], done.stderr


def test_collecting_the_tests_imports_neither_framework():
    assert {"inspect_ai", "deepagents", "langchain_tests"}.isdisjoint(sys.modules)
