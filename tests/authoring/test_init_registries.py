"""What `egress init` makes of lock files, and what it says about them."""

import json

import pytest

from egress.authoring.init import starter_policy
from egress.policyfile.load import load_policy
from tests.registries.machines import NPM_FILES, bare_host
from tests.registries.servers import CargoRegistry, NpmRegistry, uv_lock

INDEX, SECOND, DIGEST = "https://index.test/simple", "https://second.test/cpu/", "ab" * 32
UV_LOCK = uv_lock(("six", "1.0", INDEX, DIGEST))


def hashed(*names):
    return "".join(f"{name}==1.0 --hash=sha256:{DIGEST}\n" for name in names)


def npm_lock(*names, url="https://npm.test/"):
    registry = NpmRegistry(url)
    for name in names:
        registry.add(name, "1.0.0")
    return registry.lock(*((name, "1.0.0") for name in names))


class Started:
    def __init__(self, project, files):
        for name, text in files.items():
            (project / name).parent.mkdir(exist_ok=True)
            (project / name).write_text(text)
        notes = []
        self.text = starter_policy(project, beside=project, tell=notes.append)
        self.notes = "\n".join(notes)
        (project / "egress.yaml").write_text(self.text)
        self.entries = load_policy(project / "egress.yaml").registries
        self.pinned = [e.pins and [pin.name for pin in e.pins] for e in self.entries]


@pytest.fixture
def host(monkeypatch):
    files = bare_host(monkeypatch)
    files |= NPM_FILES
    monkeypatch.setenv("PIP_INDEX_URL", INDEX)
    return files


@pytest.fixture
def init(tmp_path, host):
    return lambda files: Started(tmp_path, files)


def test_a_whole_lock_file_needs_no_note(init):
    started = init({"uv.lock": UV_LOCK})
    assert (started.pinned, started.notes, started.entries[0].url) == ([["six"]], "", None)
    assert "hashes checked" in started.text


def test_hashes_are_counted_and_the_entries_without_one_are_named(init):
    started = init({"requirements.txt": hashed("a") + "b==1\nc==1\nd==1\n"})
    assert "1 of 4 with a hash" in started.text
    assert "hashes checked" not in started.text
    assert "pinned by version alone, for want of a hash: b 1, c 1, d 1" in started.notes
    assert started.pinned == [["a", "b", "c", "d"]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pyproject.toml": ""}, ""),
        ({"requirements.txt": "six>=1"}, "requirements.txt is not read: line 1: six is not pinned"),
        ({"uv.lock": UV_LOCK[:-9]}, "uv.lock is not read: the lock file is broken"),
        ({"Pipfile.lock": "{}"}, "Pipfile.lock is not read"),
        ({"setup.py": "", "requirements-docs.txt": hashed("a")}, "requirements-docs.txt is not"),
        ({"yarn.lock": "#"}, "yarn.lock is not read"),
        ({"pnpm-lock.yaml": "#", "package-lock.json": npm_lock("a")}, "pnpm-lock.yaml is not"),
        (
            {
                "package.json": '{"packageManager": "yarn@4.0.0"}',
                "package-lock.json": npm_lock("a"),
            },
            "package-lock.json is not read: the project uses yarn",
        ),
    ],
)
def test_any_package_is_never_allowed_in_silence(init, files, cause):
    started = init(files)
    assert started.pinned == [None]
    assert "allows any package" in started.notes
    assert cause in started.notes


def test_every_requirements_file_is_read_or_named(init):
    started = init(
        {
            "requirements.txt": hashed("a") + f"vendor/v-1-py3-none-any.whl --hash=sha256:{DIGEST}",
            "requirements-dev.txt": "-r requirements.txt\ngit+https://me:pw@git.test/t\n",
            "requirements/test.txt": hashed("b"),
            "dev-requirements.txt": "c>=1",
            "docs/requirements.txt": hashed("d"),
            "Gemfile.lock": "GEM",
        }
    )
    assert started.pinned == [["a", "b"]]
    for words in (
        "skipped vendor/v-1-py3-none-any.whl",
        "skipped git+https://git.test/t, which comes from git",
        *(f"{name} is not read" for name in ("dev-requirements.txt", "docs/requirements.txt")),
        "Gemfile.lock is not read",
    ):
        assert words in started.notes


def test_a_shrinkwrap_file_comes_before_a_package_lock(init):
    started = init({"npm-shrinkwrap.json": npm_lock("a"), "package-lock.json": npm_lock("b")})
    assert started.pinned == [["a"]]
    assert "package-lock.json is not read: npm uses npm-shrinkwrap.json" in started.notes


def test_an_overrides_url_is_no_registry_even_if_it_is_shaped_like_one(init):
    lock = json.loads(npm_lock("pad"))
    url = f"{SECOND}fork/-/fork-1.0.0.tgz"
    lock["packages"]["node_modules/pad"]["dependencies"] = {"fork": "^1"}
    lock["packages"]["node_modules/fork"] = {"version": "1.0.0", "resolved": url}
    manifest = {"overrides": {"pad": {"fork": url}}}
    started = init({"package-lock.json": json.dumps(lock), "package.json": json.dumps(manifest)})
    assert started.pinned == [["pad"]]
    assert "skipped fork, which comes from a direct URL" in started.notes


def test_a_second_python_index_gets_its_own_entry(init):
    lock = uv_lock(("six", "1.0", INDEX, DIGEST), ("torch", "2.1.0+cpu", SECOND, None))
    started = init({"uv.lock": lock})
    assert [entry.url for entry in started.entries] == [None, SECOND]
    assert started.pinned == [["six"], ["torch"]]
    assert f"includes {SECOND}" in started.notes


def test_an_extra_index_gets_an_entry_without_its_login(init):
    extra = f"--extra-index-url {SECOND.replace('//', '//me:hunter2@')}\n"
    started = init({"requirements.txt": extra + hashed("a")})
    assert [entry.url for entry in started.entries] == [None, SECOND]
    assert started.pinned == [["a"], ["a"]]
    assert "hunter2" not in started.text + started.notes


def test_a_second_cargo_registry_gets_its_own_entry(init):
    registry = CargoRegistry()
    registry.add("ours", "1.0.0")
    usual = '[[package]]\nname = "itoa"\nversion = "1.0.0"\nsource = "registry+https://git.test/i"'
    started = init({"Cargo.lock": registry.lock("ours", "1.0.0") + usual})
    assert [entry.url for entry in started.entries] == [None, registry.url]
    assert started.pinned == [["itoa"], ["ours"]]


def test_a_scopes_registry_in_a_lock_file_gets_its_own_entry(init):
    lock = json.loads(npm_lock("pad"))
    lock["packages"] |= json.loads(npm_lock("@acme/ui", url=SECOND))["packages"]
    started = init({"package-lock.json": json.dumps(lock)})
    assert [(e.url, e.scopes) for e in started.entries] == [(None, ()), (SECOND, ("@acme",))]
    assert started.pinned == [["pad"], ["@acme/ui"]]


def test_a_scope_in_the_projects_npmrc_gets_its_own_entry(init, host, tmp_path):
    host[str(tmp_path / ".npmrc")] = f"@acme:registry={SECOND}\n@odd:registry=https://${{HOME}}/\n"
    started = init({"package.json": "{}"})
    assert [(e.url, e.scopes) for e in started.entries] == [(None, ()), (SECOND, ("@acme",))]
    assert "for @odd whose URL cannot be used" in started.notes


@pytest.mark.parametrize(
    ("pyproject", "needs", "note"),
    [
        ('[build-system]\nrequires = ["Flit_Core>=3,<4"]', {"flit-core"}, ""),
        ('[build-system]\nrequires = ["hatch-vcs"]', {"hatchling", "pathspec", "setuptools"}, ""),
        ('[build-system]\nrequires = ["odd-tool"]', {"odd-tool"}, "whatever that needs in turn"),
        ('[build-system]\nrequires = ["six>=2"]', set(), "needs six>=2, but 1.0 is locked"),
        ('[project]\nname = "x"', {"setuptools", "wheel"}, ""),
        ("[build-system", set(), "cannot read build-system.requires"),
    ],
)
def test_what_builds_the_project_is_added_to_its_lock_file(init, pyproject, needs, note):
    started = init({"uv.lock": UV_LOCK, "pyproject.toml": pyproject})
    assert {"uv", *needs} <= set(started.entries[0].packages)
    assert note in started.notes
    assert bool(note) == bool(started.notes)
