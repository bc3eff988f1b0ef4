import pytest

from egress.registries import ecosystem_of
from egress.registries.pypi.names import normal_version, parse_filename, release_of


def test_file_names_give_the_project_and_the_version():
    assert parse_filename("Foo_Bar-1!2.0+cpu-3-cp313-abi3-any.whl") == ("foo-bar", "1!2.0+cpu")
    assert parse_filename("py-3to2-1.0.tar.gz") == ("py-3to2", "1.0")
    assert parse_filename("notes.txt") is None
    assert release_of("foo-1.0-2.tar.gz", "foo") == ("foo", "1.0-2")
    assert normal_version("1.0.0RC1") == normal_version("1rc1") != normal_version("10rc1")


@pytest.mark.parametrize("text", ["", "foo bar", "foo=1", "foo @ https://x.test/", "foo; os_name"])
def test_a_requirement_that_would_not_mean_what_it_says_is_an_error(text):
    with pytest.raises(ValueError, match="not a package"):
        ecosystem_of("pypi").naming.requirement(text)
