"""The lock files of pnpm, Yarn, Bun, Pipenv, Go and Gradle, in the shapes that public ones have."""

import json
import random

import pytest

from egress.registries.lockfiles import read_lock
from tests.registries.servers import integrity, sha256

SRI, SHA1, SHA256 = integrity(b"a"), "ab" * 20, sha256(b"a")
H1 = "h1:" + "A" * 43 + "="
TARBALL = "https://npm.test/@acme/ui/-/ui-2.0.0.tgz"


def pnpm(version, *keys):
    plain, scoped, git, url = keys
    return f"""lockfileVersion: {version}
packages:
  {plain}:
    resolution: {{integrity: {SRI}}}
  {scoped}:
    resolution: {{integrity: {SRI}, tarball: "{TARBALL}"}}
  {git}:
    resolution: {{type: git, repo: "https://git.test/tool.git", commit: {SHA1}}}
    name: tool
  {url}:
    resolution: {{integrity: {SRI}, tarball: "https://other.test/far-1.0.0.tgz"}}
    name: far
    version: 1.0.0
"""


OLD = ("git.test/tool/0a1b", "'@other.test/far-1.0.0.tgz'")
NEW = ("tool@git+https://git.test/tool.git#0a1b", "far@https://other.test/far-1.0.0.tgz")
PNPM_9 = pnpm("'9.0'", "pad_it@1.10.0", "'@acme/ui@2.0.0'", *NEW)
JAVASCRIPT = {
    "pnpm 5": pnpm(5.4, "/pad_it/1.10.0_react@18.2.0", "npm.test/@acme/ui/2.0.0", *OLD),
    "pnpm 6": pnpm("'6.0'", "/pad_it@1.10.0(@types/react@18.2.0)", "/@acme/ui@2.0.0", *OLD),
    "pnpm 9": PNPM_9,
    "pnpm 9, twice": f"---\nlockfileVersion: '9.0'\nimporters: {{}}\n---\n{PNPM_9}",
    "yarn 1": f"""# yarn lockfile v1

"pad-cjs@npm:pad_it@^1.2", "pad_it@>= 1.0 < 2", pad_it@latest:
  version "1.10.0"
  resolved "https://yarn.test/pad_it/-/pad_it-1.10.0.tgz#{SHA1}"
  dependencies:
    version "^9.9.9"
    "@acme/ui" "2"

"@acme/ui@2":
  version "2.0.0"
  resolved "{TARBALL}#{SHA1}"
  integrity "sha1-AAAAAAAAAAAAAAAAAAAAAAAAAAA= {SRI}"

tool@someone/tool#main:
  version "1.0.0"
  resolved "https://archives.test/someone/tool/tar.gz/{SHA1}"

"far@https://other.test/far/-/far-1.0.0.tgz":
  version "1.0.0"
  resolved "https://other.test/far/-/far-1.0.0.tgz#{SHA1}"
""",
    "yarn 4": """__metadata:
  version: 8
"pad-cjs@npm:pad_it@^1.2, pad_it@npm:^1":
  resolution: "pad_it@npm:1.10.0"
  checksum: 10c0/0123
"pad_it@patch:pad_it@npm%3A^1#optional!builtin<compat/pad>":
  resolution: "pad_it@patch:pad_it@npm%3A1.10.0#optional!builtin<compat/pad>::hash=c3c19d"
"@acme/ui@npm:2":
  resolution: "@acme/ui@npm:2.0.0::__archiveUrl=https%3A//npm.test/%40acme/ui/-/ui-2.0.0.tgz"
"shop@workspace:.":
  resolution: "shop@workspace:."
"tool@someone/tool":
  resolution: "tool@https://git.test/tool.git#commit=0a1b"
"far@https://other.test/far.tgz":
  resolution: "far@https://other.test/far.tgz"
""",
    "bun": f"""{{
  "lockfileVersion": 1,
  "workspaces": {{ "": {{ "name": "shop", }}, }},
  "packages": {{
    "pad-cjs": ["pad_it@1.10.0", "", {{ "os": "linux" }}, "{SRI}"],
    "@acme/ui": ["@acme/ui@2.0.0", "{TARBALL}", {{}}, "{SRI}"],
    "@acme/ui/inside": ["inside@3.0.0", "", {{ "bundled": true }}, "{SRI}"],
    "own": ["own@workspace:packages/own"],
    "tool": ["tool@github:someone/tool#0a1b", {{}}, "someone-tool-0a1b"],
    "far": ["far@https://other.test/far.tgz", {{}}],
  }}
}}
""",
}
PIPENV = {
    "_meta": {"sources": [{"name": n, "url": f"https://me:pw@{n}.test/simple"} for n in "ab"]},
    "default": {"six": {"version": "==1.10", "hashes": [f"sha256:{SHA256}"]}, "me": {"path": "."}},
    "docs": {"ui": {"version": "==2", "index": "b"}, "tool": {"git": "https://git.test/tool"}},
}
VERIFICATION = f"""<?xml version="1.0" encoding="UTF-8"?>
<verification-metadata xmlns="https://schema.gradle.org/dependency-verification"><components>
<component group="com.acme" name="gear" version="1.0">
<artifact name="gear-1.0.jar"><sha256 value="{SHA256}">
<also-trust value="{"0" * 63}"/></sha256></artifact>
<artifact name="gear-1.0.pom"><md5 value="00"/></artifact>
</component></components></verification-metadata>
"""
OTHERS = {
    "pipenv": ("pypi", json.dumps(PIPENV, indent=1)),
    "go": (
        "go",
        f"a.test/B v1.0.0 {H1}\na.test/B v1.0.0/go.mod {H1}\na.test/B v0.1.0/go.mod {H1}\n",
    ),
    "gradle": ("maven", "# A Gradle generated file\ncom.acme:gear:1.0=compileClasspath\nempty=\n"),
    "verification": ("maven", VERIFICATION),
}
ALL = {name: ("npm", text) for name, text in JAVASCRIPT.items()} | OTHERS


@pytest.fixture
def read(tmp_path):
    def reading(ecosystem, content):
        (tmp_path / "lock").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_lock(ecosystem, tmp_path / "lock")

    return reading


@pytest.mark.parametrize("kind", JAVASCRIPT)
def test_only_what_a_registry_serves_is_pinned(read, kind):
    lock = read("npm", JAVASCRIPT[kind])
    pad, ui = lock.locked
    assert [(e.pin.name, e.pin.version) for e in (pad, ui)] == [
        ("pad_it", "1.10.0"),
        ("@acme/ui", "2.0.0"),
    ]
    assert ui.index == "https://npm.test/"
    algorithms = [each.partition(":")[0] for each in pad.pin.hashes + ui.pin.hashes]
    assert algorithms == {"yarn 1": ["sha1", "sha512"], "yarn 4": []}.get(kind, ["sha512"] * 2)
    skipped = [(each.name, each.why) for each in lock.skipped]
    assert skipped == [("tool", "comes from git"), ("far", "comes from a direct URL")]


def test_pipenvs_categories_are_pinned_each_package_at_its_index(read):
    lock = read(*OTHERS["pipenv"])
    assert [(e.pin.name, e.pin.version, len(e.pin.hashes), e.index) for e in lock.locked] == [
        ("six", "1.10", 1, "https://a.test/simple"),
        ("ui", "2", 0, "https://b.test/simple"),
    ]
    assert [(each.name, each.folder) for each in lock.skipped] == [("me", "."), ("tool", None)]


def test_a_verification_file_pins_only_the_files_that_it_has_hashes_for(read):
    [entry] = read(*OTHERS["verification"]).locked
    assert entry.pin.files == ("gear-1.0.jar",)
    assert entry.pin.hashes == (f"sha256:{SHA256}", f"sha256:{'0' * 64}")


@pytest.mark.parametrize("kind", ALL)
def test_a_file_that_windows_saved_reads_the_same(read, kind):
    ecosystem, text = ALL[kind]
    for encoding in ("utf-8-sig", "utf-16"):
        assert read(ecosystem, text.replace("\n", "\r\n").encode(encoding)) == read(*ALL[kind])


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("pnpm 9", "'9.0'", "'10.0'", "format 10.0 of pnpm-lock.yaml"),
        ("pnpm 9", "packages:", "packages: [", "broken at line"),
        ("pnpm 9", "packages:", "x: " + "[" * 99, "nested more than"),
        ("pnpm 9", "name: tool", "name: *tool", "alias"),
        ("yarn 1", '  version "1.10.0"', 'version "1.10.0"', "line 4 is not as Yarn"),
        ("yarn 4", 'resolution: "pad_it@npm', 'other: "pad_it@npm', "has no 'resolution'"),
        ("bun", f'"{TARBALL}", {{}}, ', "", "wrong shape"),
        ("go", "v0.1.0/go.mod h1:A", "v0.1.0/go.mod h1:", "line 3 is not a module"),
        ("go", "v0.1.0/go.mod h1:A", "v1.0.0/go.mod h1:B", "line 3 gives .* a second hash"),
        ("gradle", "gear:1.0", "gear", "line 2 is not a locked version"),
        ("verification", "</components>", "", "XML is broken"),
        (
            "verification",
            "<components>",
            "<configuration><trusted-keys><trusted-key/></trusted-keys></configuration><components>",
            "by their signatures",
        ),
    ],
    ids=range(12),
)
def test_a_broken_file_is_an_error_with_its_cause(read, kind, old, new, cause):
    ecosystem, text = ALL[kind]
    with pytest.raises(ValueError, match=cause):
        read(ecosystem, text.replace(old, new, 1))


@pytest.mark.parametrize("kind", ALL)
def test_any_damage_gives_pins_or_a_plain_error(read, kind):
    (ecosystem, text), chance, errors = ALL[kind], random.Random(15), 0
    for _ in range(150):
        at, cut = chance.randrange(len(text)), chance.choice([0, 1, 5, 40, 4000])
        try:
            lock = read(
                ecosystem, text[:at] + chance.choice([*'\n :"[{@/<', ""]) + text[at + cut :]
            )
        except ValueError:
            errors += 1
        else:
            assert all(isinstance(each.pin.version, str) for each in lock.locked)
    assert errors
