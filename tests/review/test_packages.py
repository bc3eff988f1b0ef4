import json

import pytest

from tests.audit.runs import Recording, egress


@pytest.fixture(autouse=True)
def _downloads():
    run = Recording()
    for package in [
        ("pytest", "9.0.2", "pypi"),
        ("packaging", "26.0", "pypi"),
        ("Left_Pad", "1!2.0+cpu", "pypi"),
        ("early", "2.0rc1", "pypi"),
        ("@acme/ui", "2.1.0", "npm"),
        ("serde", "1.0.200", "cargo"),
        ("git", "1:2.47-1", "apt"),
        ("libstdc++6", "14.2-1", "apt"),
    ]:
        run.downloaded(*package)
    run.seal()


def matches(*packages):
    result = egress("runs", "--json", *(f"--package={package}" for package in packages))
    assert result.exit_code == 0, result.stderr
    return bool(json.loads(result.stdout))


@pytest.mark.parametrize(
    ("has", "lacks"),
    [
        ("pytest<9.1", "pytest<9"),
        ("pytest==9.0.*", "pytest==9.1.*"),
        ("PyTest[dev] >=9, !=9.0.1", "pytest>=9,!=9.0.2"),
        ("pytest>=9 ; python_version>'3'", "pytest<9; os_name=='posix'"),
        ("pytest~=9.0", "pytest~=8.0"),
        ("pytest@9.0.2", "pytest@9.0"),
        ("packaging==26.0.0", "packaging==26.0.1"),
        ("left-pad==1!2.0", "left-pad==2.0"),
        ("early<2.1", "early>=2.0"),
        ("@acme/ui@^2", "@acme/ui@~2.0"),
        ("@acme/*", "@other/*"),
        ("@acme/ui@1 || 2", "@acme/ui@1 || 3"),
        ("serde@1.0.200", "serde@1.0.1"),
        ("git=1:2.47-1", "git=2:2.47-1"),
        ("git=2.47-1", "git=2.47-2"),
        ("git (<< 1:2.48)", "git (>> 1:2.48)"),
        ("libstdc++6=4:14.2-1", "libstdc++6=4:14.3-1"),
        ("pkg:pypi/packaging@26.0.0", "pkg:npm/packaging@26.0.0"),
        ("pkg:pypi/pytest", "pkg:pypi/pytest-cov"),
        ("pkg:npm/%40acme/ui@2.1.0", "pkg:npm/ui@2.1.0"),
        ("pkg:npm/@acme/ui", "pkg:npm/@acme/ui@2.1.1"),
        ("pkg:deb/debian/git@1%3A2.47-1?arch=amd64", "pkg:deb/debian/git@1:2.46-1"),
    ],
)
def test_a_run_is_found_by_any_spelling_of_what_it_has_and_by_no_other(has, lacks):
    assert (matches(has), matches(lacks), matches(has, lacks)) == (True, False, True)


def test_every_purl_of_the_sbom_finds_its_run():
    components = json.loads(egress("export", "--format", "cyclonedx").stdout)["components"]
    assert [matches(component["purl"]) for component in components] == [True] * 8


@pytest.mark.parametrize("text", ["", "pytest<", "pytest@latest", "pkg:pypi", "pytest@^9"])
def test_what_cannot_be_judged_is_an_error_and_never_no_match(text):
    result = egress("runs", "--package", text)
    assert (result.exit_code, "--package" in result.stderr) == (2, True)
