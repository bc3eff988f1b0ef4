"""Where a credential's real value gives way to its dummy, and where it is only a word."""

import pytest

from egress.credentials.secret import Secret
from egress.sandbox.real_values import with_dummies


@pytest.mark.parametrize(
    ("real", "variable", "text", "expected"),
    [
        ("q7Zk2mV9xw", "", "Bearer q7Zk2mV9xw!", "Bearer DUMMY!"),
        ("q7Zk", "", "q7Zk", "DUMMY"),
        ("q7Zk", "", "aq7Zk", "aq7Zk"),
        ("postgres", "", "postgres", "postgres"),
        ("postgres", "", "pg_isready -U postgres", "pg_isready -U postgres"),
        ("postgres", "DB_HOST", "postgres", "postgres"),
        ("postgres", "PGPASSWORD", "postgres", "DUMMY"),
        ("postgres", "DB", "postgres://postgres:postgres@db", "postgres://postgres:DUMMY@db"),
    ],
)
def test_a_value_is_replaced_only_where_it_is_the_credential(real, variable, text, expected):
    secrets = {"KEY": Secret(real.encode())}
    assert with_dummies(text, secrets, {"KEY": "DUMMY"}, variable=variable) == expected


def test_no_part_is_left_of_a_credential_that_holds_another():
    secrets = {"SHORT": Secret(b"q7Zk2mV9xw"), "LONG": Secret(b"q7Zk2mV9xw.R4t8")}
    assert with_dummies("q7Zk2mV9xw.R4t8", secrets, {"SHORT": "s", "LONG": "l"}) == "l"
