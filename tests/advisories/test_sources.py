"""Where records come from, and the index that is kept of them."""

import json
import os
import random
import zipfile

import pytest
import yaml

from egress.advisories import index
from egress.advisories.index import read_source
from egress.errors import EgressError
from tests.support.advisories import record
from tests.support.cli import egress

RECORD = record("A-1", "PyPI", "gear", ["1.10"], [("introduced", "0"), ("fixed", "1.2")])
TEXT = json.dumps(RECORD, indent=2)


def zip_of(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def content(path):
    found = read_source(path).indexes["pypi"]
    return found.records, found.sha256


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("deep/er/A-1.JSON", TEXT.encode()),
        ("A-1.json", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("A-1.json", TEXT.encode("utf-16")),
        ("A-1.yaml", yaml.safe_dump(RECORD).replace("'", "").encode()),
        ("A-1.yml", yaml.safe_dump(RECORD | {"withdrawn": None}).encode()),
        ("answer.json", json.dumps({"vulns": [RECORD]}).encode()),
        ("list.json", json.dumps([RECORD, RECORD]).encode()),
    ],
)
def test_a_record_reads_alike_in_a_folder_and_in_a_zip(osv, tmp_path, name, data):
    clean = content(zip_of(tmp_path / "clean.zip", {"A-1.json": TEXT}))
    (file := osv.path / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    (osv.path / "README.md").write_text("no record")
    (osv.path / ".github").mkdir()
    (osv.path / ".github/ci.yml").write_text("no: record")
    (osv.path / "loop").symlink_to(osv.path)
    archive = zip_of(tmp_path / "all.zip", {name: data, "__MACOSX/._A-1.json": "\0"})
    assert content(osv.path) == content(file) == content(archive) == clean
    assert clean[0] == 1


def test_an_ecosystem_is_known_by_the_first_word_of_its_name(osv):
    osv.add("A-1", "crates.test", "gear", ["1.0.0"])
    osv.add("A-2", "Maven:https://maven.test/", "com.acme:gear", ["1.0"])
    assert [read_source(osv.path).indexes[each].records for each in ("cargo", "maven")] == [1, 1]


def test_what_no_registry_serves_may_have_any_form(osv):
    odd = [{"package": {"ecosystem": "Debian:12", "name": "x"}}, {"database_specific": {"a": 1}}]
    (osv.path / "A-1.json").write_text(json.dumps(RECORD | {"affected": odd + RECORD["affected"]}))
    assert (content(osv.path)[0], read_source(osv.path).others) == (1, {"Debian": 1})


@pytest.mark.parametrize(("text", "cause"), [("? [a]\n: b\n", "not text"), ("", "empty")])
def test_broken_yaml_is_an_error_too(osv, text, cause):
    (osv.path / "bad.yaml").write_text(text)
    with pytest.raises(EgressError, match=rf"bad\.yaml: .*{cause}"):
        read_source(osv.path)


def test_a_later_copy_withdraws_a_record(osv):
    withdrawn = RECORD | {"modified": "2026-02-01T00:00:00Z", "withdrawn": "2026-02-01T00:00:00Z"}
    zip_of(osv.path / "b.zip", {"A-1.json": TEXT})
    assert content(osv.path)[0] == 1
    zip_of(osv.path / "a.zip", {"A-1.json": json.dumps(withdrawn)})
    assert content(osv.path)[0] == 0


def test_the_index_is_used_until_a_file_changes(osv, monkeypatch):
    file = osv.add("A-1", "PyPI", "gear", ["1.0"])
    first = content(osv.path)
    with monkeypatch.context() as patch:
        patch.setattr(index, "documents_in", None)
        assert content(osv.path) == first
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        osv.add("A-1", "PyPI", "gear", ["2.0"])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert content(osv.path) != first


def test_a_damaged_index_is_made_again(osv, tmp_path):
    osv.add("A-1", "PyPI", "gear", ["1.0"])
    first = read_source(osv.path)
    [kept] = (tmp_path / "cache/egress/advisories").iterdir()
    kept.write_bytes(kept.read_bytes().replace(first.indexes["pypi"].sha256.encode(), b"0" * 64))
    assert read_source(osv.path) == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:-20], "cannot be read"),
        ("", "cannot be read"),
        ("[" * 100_000, "cannot be read"),
        ('{"name": "a-package"}', "not an OSV record"),
        (TEXT.replace('"1.10"', "1.10"), "not an OSV record"),
        (TEXT.replace("introduced", "introducde"), "no `introduced`"),
        (TEXT.replace("fixed", "fixde"), "an event is one of"),
        (TEXT.replace('"package"', '"pakage"'), "names no package"),
        (
            TEXT.replace('"versions"', '"version"').replace('"ranges"', '"range"'),
            "lists no version",
        ),
        (json.dumps(RECORD | {"aliases": ["\ud800"]}), "surrogates"),
        (TEXT.replace("PyPI", "pip"), "write PyPI"),
        (TEXT.replace("PyPI", "Py PI"), "write PyPI"),
    ],
    ids=range(12),
)
def test_a_broken_record_is_an_error_that_names_its_file(osv, tmp_path, text, cause):
    (osv.path / "bad.json").write_text(text)
    with pytest.raises(EgressError, match=rf"osv/bad\.json: .*{cause}"):
        read_source(osv.path)
    with pytest.raises(EgressError, match=rf"bad\.json in .*all\.zip: .*{cause}"):
        read_source(zip_of(tmp_path / "all.zip", {"bad.json": text}))


def test_a_damaged_zip_is_an_error_or_reads_the_same(osv, tmp_path):
    whole = zip_of(tmp_path / "all.zip", {"A-1.json": TEXT})
    data, expected, chance = whole.read_bytes(), content(whole), random.Random(15)
    for number in range(300):
        at = chance.randrange(len(data))
        broken = tmp_path / f"{number}.zip"
        broken.write_bytes(data[:at] + (chance.randbytes(1) + data[at + 1 :]) * (number % 2))
        try:
            outcome = content(broken)
        except EgressError as error:
            outcome = broken.name in str(error)
        assert outcome in (True, expected), number


def test_no_run_starts_with_advisories_that_cannot_be_read(osv, tmp_path):
    policy = tmp_path / "egress.yaml"
    policy.write_text("registries: {pypi: {url: 'https://index.test/simple/', advisories: ./osv}}")
    assert "has no advisory for pypi" in egress("check", policy).stdout
    (osv.path / "bad.json").write_text("{")
    starting = ("proxy", "--listen", "127.0.0.1:0", "--run-dir", tmp_path / "run", "--policy")
    for command in (("check",), starting):
        failed = egress(*command, policy)
        assert failed.status == 2
        assert "osv/bad.json: it cannot be read" in failed.stderr
    assert not (tmp_path / "run").exists()
