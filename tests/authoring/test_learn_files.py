"""What `learn` writes can be committed: it names its includes, packages and refs, and no path."""

import os
import shutil
from pathlib import Path

import pytest
import yaml
from msgspec import structs

from egress.authoring.replay import replay
from egress.policyfile.dump import dump_policy
from egress.policyfile.load import load_policy
from egress.records import Finding
from tests.audit.runs import Recording, egress
from tests.support.cli import EGRESS, execute

POST = {"method": "POST", "has_body": True}
SHOP = "https://git.test/a/shop"
INDEX = "https://index.test/simple/"
NONE, OLD, NEW = "0" * 40, "1" * 40, "2" * 40


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "home/src/my project"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(folder)
    return folder


def recording(project, policy, **files):
    """A run of `policy`, which is written in `project` beside `files`."""
    for name, text in {"first.yaml": policy, **files}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    enforced = dump_policy(load_policy(project / "first.yaml"))
    return Recording(enforced, start={"grants": {"workspace": str(project)}})


def learned(run, file="egress.yaml"):
    """The file's keys. It loads, and refuses nothing that the run did."""
    run.seal()
    result = egress("learn", "-o", file)
    assert result.exit_code == 0, result.output
    assert replay(run.folder, load_policy(Path(file))).now_refused == 0
    return yaml.safe_load(Path(file).read_text())


def pushed(run, ref, old=NONE, new=NEW, rule="*"):
    run.allowed("git.test", "/a/shop/info/refs", query="service=git-receive-pack", rule=rule)
    id = run.opened("git.test", "/a/shop/git-receive-pack", rule=rule, **POST)
    run.log.write("push", id=id, repo=SHOP, ref=ref, old=old, new=new, accepted=True)
    run.closed(id)


def installed(run, name, rule="registries.pypi"):
    file = f"{name}-1.0-py3-none-any.whl"
    run.allowed("index.test", f"/simple/{name}/", rule=rule)
    id = run.opened("index.test", f"/files/{file}", rule=rule)
    if rule == "registries.pypi":
        package = {"ecosystem": "pypi", "name": name, "version": "1.0", "file": file}
        run.log.write("package", id=id, **package, sha256="1" * 64, registry=INDEX)
    run.closed(id)


def test_paths_are_right_in_a_file_that_the_shell_opened_in_another_folder(project):
    recording(project, "sandbox: {workspace: .}").seal()
    (project / "policies").mkdir()
    done = execute(["sh", "-c", '"$@" learn > policies/build.yaml', "sh", *EGRESS])
    assert done.status == 0, done.stderr
    assert load_policy(project / "policies/build.yaml").sandbox.workspace == str(project)


def test_paths_are_relative_and_still_right_in_another_checkout(project, ca, tmp_path):
    policy = f"""
allow: [api.test]
credentials:
  A: {{from: "file:~/keys/a", hosts: [api.test]}}
  B: {{from: "command:./token.sh", hosts: [api.test]}}
leaks: {{protect: [file:.env, "file:data/customers.csv"]}}
registries: {{pypi: {{url: "{INDEX}", lockfile: [requirements.txt, ./dev/requirements.txt]}}}}
upstream: {{ca: ./ca.pem}}
sandbox: {{workspace: ., mounts: ["./data:/data", "~/cache:/cache:rw"]}}
"""
    hashed = "==1.0 --hash=sha256:" + "1" * 64
    files = {"requirements.txt": f"six{hashed}", "dev/requirements.txt": f"nose{hashed}"}
    run = recording(project, policy, **files, **{"ca.pem": ca.pem})
    run.allowed()
    installed(run, "six")
    keys = learned(run)
    assert str(tmp_path) not in (project / "egress.yaml").read_text()
    assert keys["registries"]["pypi"] == {
        "url": INDEX,
        "lockfile": ["./requirements.txt", "./dev/requirements.txt"],
    }
    other = shutil.copytree(project, tmp_path / "elsewhere")
    first, second = (load_policy(other / name) for name in ("first.yaml", "egress.yaml"))
    assert (second.leaks, second.upstream, second.sandbox) == (
        first.leaks,
        first.upstream,
        first.sandbox,
    )
    assert [each.origin for each in second.credentials] == [c.origin for c in first.credentials]


def test_paths_are_relative_to_the_file_that_is_written(project):
    run = recording(project, "sandbox: {workspace: .}\nleaks: {protect: [file:.env]}")
    (project / "ci").mkdir()
    keys = learned(run, "ci/egress.yaml")
    assert (keys["sandbox"], keys["leaks"]) == ({"workspace": ".."}, {"protect": ["file:../.env"]})


ORG = f"""
allow: [docs.test]
deny: [paste.test]
leaks: {{patterns: {{shop: "shop_[0-9a-f]{{32}}"}}}}
registries: {{pypi: {{url: "{INDEX}", min_age: 7d}}}}
"""


def test_includes_and_presets_are_named_and_not_copied(project):
    policy = 'include: [../org.yaml, hosts.txt, gitlab, claude-code, github]\nallow: ["*"]\n'
    policy += "credentials: {ANTHROPIC_API_KEY: }"
    run = recording(project, policy, **{"../org.yaml": ORG, "hosts.txt": "wiki.test\n"})
    for host in ("docs.test", "wiki.test", "gitlab.com", "other.test"):
        run.allowed(host)
    run.allowed("api.anthropic.com", "/v1/messages", **POST)
    installed(run, "six")
    keys = learned(run)
    assert keys == {
        "version": 1,
        "include": ["../org.yaml", "./hosts.txt", "claude-code", "gitlab"],
        "allow": [{"host": "other.test", "methods": ["GET"], "paths": ["/"]}],
        "credentials": {"ANTHROPIC_API_KEY": {}},
        "registries": {"pypi": {"packages": ["six"]}},
    }
    [registry] = load_policy(project / "egress.yaml").registries
    assert (registry.min_age, registry.packages) == (7 * 86400, ("six",))


@pytest.mark.parametrize(
    ("now", "why"),
    [(None, "it cannot be read"), ("allow: [docs.test, new.test]", "it has changed since the run")],
)
def test_an_include_that_is_not_what_the_run_had_is_written_out(project, now, why):
    run = recording(project, "include: org.yaml", **{"org.yaml": ORG})
    run.allowed("docs.test")
    (project / "org.yaml").write_text(now) if now else (project / "org.yaml").unlink()
    keys = learned(run)
    assert ("include" in keys, keys["deny"]) == (False, ["paste.test"])
    assert f"org.yaml is not included: {why}" in (project / "egress.yaml").read_text()


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        ('allow: ["*"]', "*"),
        (f"registries: {{pypi: {{url: '{INDEX}'}}}}", "registries.pypi"),
        (f"registries: {{pypi: {{url: '{INDEX}', packages: ['*']}}}}", "registries.pypi"),
    ],
)
def test_a_registry_is_held_to_the_packages_that_were_used(project, policy, rule):
    run = recording(project, policy)
    installed(run, "six", rule)
    installed(run, "Typing_Extensions", rule)
    assert learned(run)["registries"]["pypi"]["packages"] == ["six", "typing-extensions"]


@pytest.mark.parametrize(
    ("policy", "rule"),
    [('allow: ["*"]', "*"), (f"git: [{{repo: {SHOP}, push: ['*', 'refs/*']}}]", "{repo: x}")],
)
def test_a_push_is_proposed_by_its_refs(project, policy, rule):
    run = recording(project, policy)
    pushed(run, "refs/heads/agent/fix", rule=rule)
    pushed(run, "refs/tags/v1", rule=rule)
    assert learned(run)["git"] == [{"repo": SHOP, "push": ["agent/fix", "refs/tags/v1"]}]


def test_a_push_whose_refs_are_not_on_record_gets_no_right_to_every_branch(project):
    run = recording(project, 'allow: ["*"]')
    run.allowed("git.test", "/a/shop/git-receive-pack", **POST)
    assert learned(run)["git"] == [{"repo": SHOP, "push": ["agent/*"]}]
    assert "write yours in its push" in (project / "egress.yaml").read_text()


def test_force_and_delete_stay_only_where_they_may_have_been_needed(project):
    rights = "push: [agent/*, wip/*, docs], force: [agent/*, wip/*], delete: [agent/*]"
    run = recording(project, f"git: [{{repo: {SHOP}, {rights}}}]")
    pushed(run, "refs/heads/agent/own")
    pushed(run, "refs/heads/agent/own", NEW, OLD)
    pushed(run, "refs/heads/wip/theirs", OLD, NEW)
    assert learned(run)["git"] == [{"repo": SHOP, "push": ["agent/*", "wip/*"], "force": ["wip/*"]}]


def test_every_key_that_is_not_about_reach_is_kept(project):
    policy = f"""
allow:
  - {{host: "*-eu.api.test", leaks: {{ignore: [jwt], tokens_from: [login.test]}}}}
credentials:
  BOT: {{hosts: ["*-eu.api.test"], in: ["path:/bot{{}}/**", "message:token"]}}
leaks: {{ignore: ["sha256:1f3a9c0e5b7d2468"]}}
registries:
  npm: {{url: "https://npm.test/", min_age: 7d, min_age_except: [gear@1.0.1], audit: true}}
git: [{{repo: {SHOP}, push: [agent/*], leaks: {{ignore: [jwt]}}, forge_api: allow}}]
upstream:
  proxy: {{url: "http://proxy.test:3128", no_proxy: [.corp.test]}}
  addresses: [198.18.0.0/15]
sandbox: {{workspace: ., ignored: skip, files: {{keep: [certs/dev.key], hide: [notes/**]}}}}
"""
    run = recording(project, policy)
    waived = Finding("pattern", "jwt", "body", "plain", "ignored")
    run.allowed("a-eu.api.test", "/v1", findings=[waived], **POST)
    run.allowed("npm.test", "/gear", rule="registries.npm")
    run.allowed("npm.test", "/-/npm/v1/security/advisories/bulk", rule="registries.npm", **POST)
    pushed(run, "refs/heads/agent/x")
    learned(run)
    old, new = (load_policy(project / name) for name in ("first.yaml", "egress.yaml"))
    assert (new.leaks, new.upstream, new.sandbox) == (old.leaks, old.upstream, old.sandbox)
    assert [(r.host, r.ignore, r.tokens_from) for r in new.allow] == [
        ("a-eu.api.test", ("jwt",), ("login.test",))
    ]
    assert new.credentials[0].places == old.credentials[0].places
    for had, has, narrowed in (
        (old.git, new.git, {}),
        (old.registries, new.registries, {"packages": ("gear",)}),
    ):
        assert has == (structs.replace(had[0], source=has[0].source, **narrowed),)


def test_writes_through_the_forges_api_are_admitted_with_a_warning(project):
    run = recording(project, "allow: [git.test]")
    pushed(run, "refs/heads/x")
    run.allowed("git.test", "/api/v1/repos/a/shop/contents/README.md", method="PUT", has_body=True)
    assert learned(run)["git"] == [{"repo": SHOP, "push": ["x"], "forge_api": "allow"}]
    assert "gets round the git rules" in (project / "egress.yaml").read_text()


def test_opening_a_pull_request_opens_no_more_of_the_api(project):
    run = recording(project, "allow: [git.test]")
    pushed(run, "refs/heads/x")
    run.allowed("git.test", "/api/v1/repos/a/shop/pulls", **POST)
    keys = learned(run)
    assert "allow" not in keys
    assert keys["git"] == [{"repo": SHOP, "push": ["x"], "pull_requests": True}]


def test_another_folders_run_is_never_taken(project, tmp_path):
    ours = recording(project, 'allow: ["*"]')
    ours.allowed("ours.test")
    ours.seal()
    theirs = recording(tmp_path / "other", 'allow: ["*"]')
    theirs.allowed("theirs.test")
    theirs.seal()
    assert [rule["host"] for rule in yaml.safe_load(egress("learn").stdout)["allow"]] == [
        "ours.test"
    ]
    (tmp_path / "empty").mkdir()
    os.chdir(tmp_path / "empty")
    result = egress("learn")
    assert (result.exit_code, result.stdout, "no runs of" in result.stderr) == (2, "", True)


@pytest.mark.parametrize("command", ["learn -o egress.yaml", "replay -p first.yaml"])
def test_an_altered_log_is_not_used(project, command):
    run = recording(project, 'allow: ["*"]')
    run.allowed("docs.test")
    log = run.seal().log
    log.write_text(log.read_text().replace("docs.test", "forged.test"))
    result = egress(*command.split())
    assert (result.exit_code, "altered" in result.stderr) == (1, True)
    assert "forged.test" not in result.output
    assert not (project / "egress.yaml").exists()
