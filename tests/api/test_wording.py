import pytest

from egress import EgressError, Sandbox
from egress.api.wording import naming_arguments


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"allow": ["a b"]}, "allow"),
        ({"credentials": ["NONE"]}, "credentials"),
        ({"mounts": ["a"]}, "mounts"),
        ({"host_ports": [0]}, "host_ports"),
        ({"publish": ["a"]}, "publish"),
        ({"limits": {"memory": "much"}}, "memory"),
    ],
)
def test_an_error_names_the_argument(given, name):
    with pytest.raises(EgressError, match=rf"^`{name}`"):
        Sandbox(**given)


def test_a_flag_in_a_quoted_command_stays():
    with pytest.raises(EgressError, match="pip install --user"), naming_arguments():
        raise EgressError("step 1, `pip install --user a`, ended with status 1")
