import pytest

from egress.credentials.strength import is_weak
from tests.credentials.samples import VALUES

WEAK = (
    "postgres admin minioadmin changeme mysecretpassword password123 P@ssw0rd 123456789012 8080 "
    "postgres:postgres minioadmin:minioadmin admin:password123 test-key my-secret-pw "
    "sk-no-key-required development-secret your-super-secret-and-long-postgres-password"
)


@pytest.mark.parametrize("value", WEAK.split())
def test_what_manuals_and_downloads_hold_is_weak(value):
    assert is_weak(value.encode())


@pytest.mark.parametrize("name", sorted(VALUES.keys() - {"eight"}))
def test_a_token_or_a_pass_phrase_is_not_weak(name):
    assert not is_weak(VALUES[name])
