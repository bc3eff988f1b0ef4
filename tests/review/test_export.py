import csv
import io
import json
from pathlib import Path

import jsonschema
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from packageurl import PackageURL

from egress.policy.headers import is_document
from egress.review.export.ocsf import OCSF_VERSION
from tests.audit.runs import HOSTILE, Recording, egress, found

REAL_RUN = Path(__file__).parents[1] / "audit" / "version-1" / "run"


@pytest.fixture(autouse=True)
def run():
    run = Recording(task="build")
    run.allowed("api.test", "/v1", address="192.0.2.7", credentials=["API_TOKEN"])
    run.refused("attacker.test", findings=[found()])
    run.allowed("api.test", "/gist", findings=[found("sent")], method="PROPFIND")
    refusal = {"decision": "deny", "reason": "direct-connection"}
    run.log.write(
        "connection", id=90, protocol="udp", address="192.0.2.9", port=53, count=7, **refusal
    )
    run.log.write("connection", id=91, protocol="tcp", **refusal)
    run.asked("[masked].attacker.test", [found(where="dns")])
    for _ in range(2):
        run.downloaded("Left_Pad", "1.3.0+local")
    run.downloaded("@acme/ui", "2.0.0", "npm", "ui-2.0.0.tgz")
    run.downloaded("libstdc++6", "1:14.2-1", "apt", "libstdc++6_14.2-1_amd64.deb")
    run.downloaded("serde_json", "1.0.1", "cargo")
    return run.everything_in(HOSTILE).seal().path


def exported(form, *runs):
    result = egress("export", "--format", form, *runs)
    assert result.exit_code == 0
    return result.stdout


def test_csv_has_one_row_an_attempt_with_its_outcome():
    rows = list(csv.DictReader(io.StringIO(exported("csv"))))
    names = ("host", "decision", "status", "bytes_up", "credentials", "leak", "count")
    assert [tuple(row[name] for name in names) for row in rows[1:5]] == [
        ("api.test", "allow", "200", "100", "API_TOKEN", "", "1"),
        ("attacker.test", "deny", "", "", "", "blocked", "1"),
        ("api.test", "allow", "200", "100", "", "sent", "1"),
        ("", "deny", "", "", "", "", "7"),
    ]
    assert all(line.isprintable() for line in exported("csv").splitlines())


@pytest.mark.parametrize("separator", ",;")
def test_no_csv_cell_is_a_formula_whichever_separator_a_spreadsheet_expects(separator):
    run = Recording(task="=1+1")
    for text in (
        "=1+1",
        "+1",
        "-1",
        "@SUM(1)",
        "\t=1",
        " =1",
        "a;=1+1;b",
        'a";"=1',
        "\uff1d1",
        "a\n=1",
    ):
        run.everything_in(text)
    run.seal()
    rows = csv.reader(io.StringIO(exported("csv")), delimiter=separator)
    cells = [cell.strip() for row in rows for cell in row]
    assert any("1+1" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))]


def test_every_ocsf_event_fits_the_published_schema_of_its_class(run):
    ocsf = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=OCSF_VERSION))
    events = [json.loads(line) for line in exported("ocsf", run, REAL_RUN).splitlines()]
    validators = {
        uid: jsonschema.Draft202012Validator(
            ocsf.get_class_schema(ocsf.lookup_class_name_from_uid(uid), ["security_control"])
        )
        for uid in (0, 1001, 1007, 2004, 4001, 4002, 4003, 6002)
    }
    assert {event["class_uid"] for event in events} == validators.keys()
    for event in events:
        validators[event["class_uid"]].validate(event)
    assert not validators[4002].is_valid(events[1] | {"made_up": 1})
    assert len({event["metadata"]["uid"] for event in events}) == len(events)


def test_ocsf_tells_allowed_from_denied_and_raises_an_alert_for_each_leak():
    _, allowed, denied, blocked, _, sent, *_ = map(json.loads, exported("ocsf").splitlines())
    assert (allowed["action_id"], allowed["traffic"]["bytes_out"]) == (1, 100)
    assert allowed["dst_endpoint"] == {"hostname": "api.test", "ip": "192.0.2.7", "port": 443}
    assert (denied["action_id"], denied["status_detail"]) == (2, "host-not-allowed")
    assert [(e["is_alert"], e["severity_id"]) for e in (blocked, sent)] == [(True, 4), (True, 5)]


def test_the_sbom_passes_cyclonedxs_validator_and_lists_each_download_once():
    document = exported("cyclonedx")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(document) is None
    components = json.loads(document)["components"][:-1]
    purls = [PackageURL.from_string(component["purl"]) for component in components]
    assert [(p.type, p.namespace, p.name, p.version, p.qualifiers) for p in purls] == [
        ("pypi", None, "left-pad", "1.3.0+local", {}),
        ("npm", "@acme", "ui", "2.0.0", {}),
        ("deb", "debian", "libstdc++6", "1:14.2-1", {"arch": "amd64"}),
        ("cargo", None, "serde_json", "1.0.1", {}),
    ]
    assert all(component["hashes"][0]["alg"] == "SHA-256" for component in components)


def test_a_private_packages_purl_names_its_registry_and_a_log_cut_short_is_incomplete():
    registries = [{"ecosystem": "pypi", "url": "https://index.test/simple/"}]
    Recording(start={"registries": registries}).downloaded("billing", "1.0")
    document = exported("cyclonedx")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(document) is None
    purl = PackageURL.from_string(json.loads(document)["components"][0]["purl"])
    assert purl.qualifiers == {"repository_url": "https://index.test/simple"}
    assert json.loads(document)["compositions"] == [{"aggregate": "incomplete"}]


@pytest.mark.parametrize(
    ("path", "content_type", "complete"),
    [
        ("/v1/orders", b"application/vnd.api+json; charset=utf-8", True),
        ("/guide/", b"Text/HTML", True),
        ("/blobs/7", b"application/octet-stream", False),
        ("/blobs/7", b"application/jsonl+zip", False),
        ("/blobs/7", None, False),
        ("/gear-1.0.tar.gz", b"text/html", False),
    ],
)
def test_under_a_plain_rule_only_a_page_or_an_apis_answer_leaves_the_sbom_complete(
    path, content_type, complete
):
    run = Recording()
    run.allowed("api.test", path, response={"document": is_document(content_type)})
    run.seal()
    assert ("compositions" not in json.loads(exported("cyclonedx"))) == complete
    assert ("No packages" in egress("report", "--json").stdout) == complete


def test_a_run_with_no_downloads_has_a_valid_empty_sbom():
    Recording().seal()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(exported("cyclonedx")) is None
    assert json.loads(exported("cyclonedx"))["components"] == []


def test_since_and_task_choose_whole_runs():
    Recording(task="other").seal()
    for flags, runs in (("--since=1h", 2), ("--task=build", 1), ("--task=build --task=other", 2)):
        assert exported("csv", *flags.split()).count('"start"') == runs
    assert egress("export", "--format=csv", "--since=2999-01-01").exit_code == 2


def test_a_file_read_in_parts_and_then_whole_is_one_component_and_one_row():
    run = Recording()
    for name, sha256 in (("a", None), ("a", None), ("a", "1" * 64), ("b", None)):
        package = {"ecosystem": "pypi", "name": name, "version": "1", "file": f"{name}.whl"}
        run.log.write("package", id=1, **package, sha256=sha256)
    run.seal()
    components = json.loads(egress("export", "--format", "cyclonedx").stdout)["components"]
    assert [(each["name"], "hashes" in each) for each in components] == [("a", True), ("b", False)]
    assert egress("report", "-o", "-").stdout.count("fetched in parts") == 1
