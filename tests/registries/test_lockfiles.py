import base64
import json

import pytest

from egress.errors import EgressError
from egress.policy.model import Pin
from tests.registries.locks import read_lockfile

A, B = "a1" * 32, "b2" * 32
BOTH = (Pin("six", "1.16.0", (f"sha256:{A}", f"sha256:{B}")),)
WHEEL, SDIST = "six-1.16.0-py3-none-any.whl", "six-1.16.0.tar.gz"

PYTHON = {
    "requirements.txt": f"""# made by a tool
--index-url https://index.test/simple
-e .
tool @ https://other.test/tool-1.0.tar.gz
six[extra]==1.16.0 ; python_version >= "3" \\
    --hash=sha256:{A} \\
    --hash sha256:{B.upper()}
    # via tool
""",
    "uv.lock": f"""version = 1
revision = 3
requires-python = ">=3.12"

[[package]]
name = "project"
source = {{ editable = "." }}

[[package]]
name = "six"
version = "1.16.0"
source = {{ registry = "https://index.test/simple" }}
sdist = {{ url = "https://files.test/{SDIST}", hash = "sha256:{B}" }}
wheels = [{{ url = "https://files.test/{WHEEL}", hash = "sha256:{A}" }}]
""",
    "poetry.lock": f"""[[package]]
name = "six"
version = "1.16.0"
files = [{{file = "{WHEEL}", hash = "sha256:{A}"}}, {{file = "{SDIST}", hash = "sha256:{B}"}}]

[[package]]
name = "tool"
version = "1.0"
files = []
[package.source]
type = "git"

[metadata]
lock-version = "2.1"
content-hash = "0"
""",
    "pylock.toml": f"""lock-version = "1.0"

[[packages]]
name = "six"
wheels = [{{ url = "https://files.test/{WHEEL}", hashes = {{ sha256 = "{A}" }} }}]
sdist = {{ name = "{SDIST}", hashes = {{ sha256 = "{B}", md5 = "0" }} }}

[[packages]]
name = "project"
directory = {{ path = "." }}
""",
}
CARGO = f"""version = 4

[[package]]
name = "project"
version = "0.1.0"

[[package]]
name = "itoa"
version = "1.0.11"
source = "sparse+https://cargo.test/"
checksum = "{A}"
"""


@pytest.fixture
def read(tmp_path):
    def read(ecosystem, content):
        path = tmp_path / "the.lock"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_lockfile(ecosystem, path)

    return read


@pytest.mark.parametrize("kind", PYTHON)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_python_format_gives_the_same_pins(read, kind, encoding, newline):
    assert read("pypi", PYTHON[kind].replace("\n", newline).encode(encoding)) == BOTH


def test_a_comment_may_be_in_any_code_page(read):
    assert read("pypi", ("# café\n" + PYTHON["requirements.txt"]).encode("cp1252")) == BOTH


def test_requirements_may_include_others(read, tmp_path):
    (tmp_path / "base.txt").write_text(PYTHON["requirements.txt"])
    assert read("pypi", "-r base.txt\n") == BOTH


def test_cargo_pins_only_what_a_registry_serves(read):
    assert read("cargo", CARGO) == (Pin("itoa", "1.0.11", (f"sha256:{A}",)),)


def test_both_layouts_of_npm_give_the_same_pins(read):
    digest = bytes(range(64))
    hashed = {"integrity": f"sha1-{'A' * 27}= sha512-{base64.b64encode(digest).decode()}"}
    flat = {
        "": {"name": "project"},
        "node_modules/alias": {"name": "@acme/pad", "version": "1.0.0", **hashed},
        "node_modules/alias/node_modules/inner": {"version": "2.0.0"},
        "node_modules/alias/node_modules/bundled": {"version": "1.0.0", "inBundle": True},
        "node_modules/member": {"resolved": "packages/member", "link": True},
        "node_modules/tool": {"version": "1.0.0", "resolved": "git+ssh://git.test/tool.git"},
        "packages/member": {"version": "1.0.0"},
    }
    inner = {"inner": {"version": "2.0.0"}, "tool": {"version": "git+ssh://git.test/tool.git"}}
    nested = {"alias": {"version": "npm:@acme/pad@1.0.0", "dependencies": inner, **hashed}}
    expected = (Pin("@acme/pad", "1.0.0", (f"sha512:{digest.hex()}",)), Pin("inner", "2.0.0"))
    assert read("npm", json.dumps({"lockfileVersion": 3, "packages": flat})) == expected
    assert read("npm", json.dumps({"lockfileVersion": 1, "dependencies": nested})) == expected


@pytest.mark.parametrize(
    ("ecosystem", "content", "cause"),
    [
        ("pypi", "", "is empty"),
        ("pypi", "\nsix==1.16.0\n", "line 2: six has no --hash"),
        ("pypi", f"six>=1 --hash=sha256:{A}", "line 1: six is not pinned"),
        ("pypi", f"six==1.* --hash=sha256:{A}", "line 1: six is not pinned"),
        ("pypi", f"six==1 --hash=sha256:{A[1:]}", "broken sha256 hash"),
        ("pypi", f"six==1 --hash=sha256:{A}\n--hash=sha256:{B}", "line 2: a hash with no"),
        ("pypi", "-r the.lock", "includes itself"),
        ("pypi", "-r missing.txt", "missing.txt: No such file"),
        ("pypi", "# one\n<<<<<<< HEAD\n", "line 2 starts a merge conflict"),
        ("pypi", "some words here", "line 1: not a requirement"),
        ("pypi", b"\x89PNG\x00\xff", "not a text file"),
        ("pypi", '{"lockfileVersion": 3}', "not a lock file that Egress knows"),
        ("pypi", '[project]\nname = "x"\n', "not a lock file that Egress knows"),
        ("pypi", CARGO, "not a lock file that Egress knows"),
        ("pypi", PYTHON["uv.lock"][:-20], "broken"),
        ("pypi", PYTHON["uv.lock"].replace("version = 1\n", "version = 2\n"), "format 2 of uv"),
        ("pypi", PYTHON["uv.lock"].replace('name = "six"', ""), "has no 'name'"),
        ("pypi", PYTHON["uv.lock"].replace('"six"', '""'), "not a package's name"),
        ("pypi", 'lock-version = "1.0"\npackages = [1]', "wrong shape"),
        ("npm", '{"lockfileVersion": 3, "packages": {', "broken: .* line 1"),
        ("npm", '{"name": "a package.json"}', "use package-lock.json"),
        ("npm", "some words here\n", "use package-lock.json"),
        ("cargo", PYTHON["uv.lock"], "use Cargo.lock"),
        ("cargo", '[package]\nname = "x"\n', "use Cargo.lock"),
    ],
)
def test_a_broken_or_unknown_lock_file_is_an_error_with_its_name_and_cause(
    read, ecosystem, content, cause
):
    with pytest.raises(EgressError, match=f"the.lock: .*{cause}"):
        read(ecosystem, content)


SHA512 = {"integrity": "sha512-" + base64.b64encode(bytes(64)).decode()}


def npm_lock(wanted, version=3, **entries):
    packages = {f"node_modules/{place}": entry for place, entry in entries.items()}
    root = {"": {"dependencies": wanted}}
    return json.dumps({"lockfileVersion": version, "packages": root | packages})


def from_registry(name, **more):
    resolved = f"https://npm.test/{name}/-/{name}-1.0.0.tgz"
    return {"version": "1.0.0", "resolved": resolved, **SHA512, **more}


@pytest.mark.parametrize("hashed", [{}, SHA512])
@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("https://other.test/pad.tgz", "the URL"),
        ("https://other.test/pad.tgz", None),
        ("https://other.test/pad.tgz", "^1"),
        ("https://other.test/acme/pad/tar.gz/0a1b2c", "^1"),
        ("https://other.test/pad/-/pad-1.0.0.tgz", "the URL"),
        ("https://other.test/fork/-/fork-1.0.0.tgz", "^1"),
        ("file:vendor/pad-1.0.0.tgz", "^1"),
    ],
)
def test_an_npm_entry_from_a_direct_url_pins_nothing(read, url, wanted, hashed):
    wanted = {"pad": url if wanted == "the URL" else wanted} if wanted else {}
    assert read("npm", npm_lock(wanted, pad={"version": "1.0.0", "resolved": url, **hashed})) == ()
    first_format = {"lockfileVersion": 1, "dependencies": {"pad": {"version": url, **hashed}}}
    assert read("npm", json.dumps(first_format)) == ()


def test_a_registrys_own_layout_of_files_is_pinned_by_its_hash(read):
    entry = from_registry("pad", resolved="https://forge.test/npm/pad/-/1.0.0/pad-1.0.0.tgz")
    [pin] = read("npm", npm_lock({"pad": "^1"}, pad=entry))
    assert (pin.name, len(pin.hashes)) == ("pad", 1)


def test_what_the_project_bundles_is_pinned_but_not_what_a_package_brings_along(read):
    entries = {
        "ours": from_registry("ours", inBundle=True),
        "ours/node_modules/needed": from_registry("needed", inBundle=True),
        "theirs": from_registry("theirs"),
        "theirs/node_modules/inside": {"version": "1.0.0", "inBundle": True},
    }
    pins = read("npm", npm_lock({}, **entries))
    assert [pin.name for pin in pins] == ["ours", "needed", "theirs"]


@pytest.mark.parametrize("version", [2, 3, 4])
def test_an_npm_entry_with_no_version_is_skipped(read, version):
    tool, peer = {"resolved": "git+ssh://git.test/t.git#0a"}, {"optional": True, "peer": True}
    pins = read("npm", npm_lock({}, version, tool=tool, peer=peer, pad=from_registry("pad")))
    assert [pin.name for pin in pins] == ["pad"]


@pytest.mark.parametrize("kind", PYTHON)
def test_a_python_package_with_no_hash_is_pinned_by_version(read, kind):
    loose = {
        "requirements.txt": "odd==1.0\n",
        "uv.lock": '[[package]]\nname = "odd"\nversion = "1.0"\n'
        'source = { registry = "https://b.test/" }\nwheels = [{ url = "https://b.test/o.whl" }]\n',
        "poetry.lock": '[[package]]\nname = "odd"\nversion = "1.0"\nfiles = []\n',
        "pylock.toml": '[[packages]]\nname = "odd"\nversion = "1.0"\nwheels = [{ name = "o.whl" }]',
    }
    assert read("pypi", PYTHON[kind] + loose[kind]) == (*BOTH, Pin("odd", "1.0"))


@pytest.mark.parametrize(
    "line",
    [
        "vendor/foo-1.0-py3-none-any.whl",
        "foo-1.0-py3-none-any.whl ; os_name == 'posix'",
        "./vendor/foo-1.0.tar.gz[extra]",
        "vendor\\foo-1.0.zip",
        "foo @ file:///vendor/foo-1.0.tar.gz",
        "https://other.test/foo-1.0.tar.gz",
        "git+https://git.test/foo.git@0a1b#egg=foo",
    ],
)
def test_a_requirement_that_no_index_serves_pins_nothing(read, line):
    assert read("pypi", f"{line} --hash=sha256:{A}\n{PYTHON['requirements.txt']}") == BOTH
