"""What a ceiling narrows before a run, what stops one, and what `check` says of each line."""

import pytest

from egress.authoring.past_ceiling import past_ceilings
from egress.errors import EgressError
from egress.launch.ceilings import ready_to_start, refuse_in_sandbox
from egress.policy.model import PublishedPort, SandboxSettings
from egress.policyfile.ceiling import load_ceiling
from egress.policyfile.load import load_policy
from egress.policyfile.unsafe import refuse_unsafe
from egress.sandbox.settings import with_flags
from tests.ceilings.files import held, written
from tests.leaks.shapes import EXAMPLES
from tests.support.cli import egress


def cases(form, *rows):
    """Each row is the ceiling, a policy within it, a policy past it, and what is said of that."""
    return [(*(form.replace("…", each) for each in parts), said) for *parts, said in rows]


OAUTH = "kind: oauth, client_id: shop, hosts: [a.test], token_url: "
APP = "kind: github-app, app_id: 1, hosts: [a.test], api_url: "
SHOP = "https://git.test/acme/shop"
PUBLIC = "93.184.216.34"
STOPS = [
    *cases(
        "credentials: {AWS: {kind: aws, hosts: [sts.amazonaws.com], …}}",
        ("", "", "may_issue: ['sts:AssumeRole']", "differs in `may_issue`"),
        ("from: 'profile:ci'", "from: 'profile:ci'", "from: 'profile:admin'", "profile:admin"),
    ),
    *cases(
        "credentials: {…}",
        ("", "", "T: {hosts: [a.test]}", "T may not come from env:T"),
        ("A: {from: 'env:X'}", "B: {from: 'env:X'}", "A: {from: 'env:Y'}", "not come from env:Y"),
        ("A: {}", "", f"A: {{{OAUTH}'https://b.test/'}}", "differs in `kind`"),
        ("", "", "A: {kind: minted, by: ['https://a.test/t'], hosts: [a.test]}", "from a sign-in"),
    ),
    *cases(
        "credentials: {A: {…}}",
        ("from: 'file:data/k'", "from: 'file:data/../data/k'", "from: 'file:data/out/k'", "file:"),
        ("from: 'command:id'", "from: 'command:id'", "from: 'command:id; ls'", "command:id; ls"),
        ("hosts: '*.a.test/v1'", "hosts: x.a.test/v1/b", "hosts: x.a.test", "be sent to x.a.test"),
        ("in: 'header:x-key'", "in: 'header:x-key'", "in: 'field:text'", "in other places"),
    ),
    *cases(
        f"credentials: {{A: {{{OAUTH}'https://a.test/t', …}}}}",
        ("scopes: [r, w]", "scopes: [r]", "", "differs in `scopes`"),
        ("", "scopes: [r]", "refresh_token: 'env:B'", "may not come from env:B"),
    ),
    (
        "credentials: {A: {hosts: [git.test]}}",
        f"git: [{{repo: '{SHOP}', credential: A}}]",
        "git: [{repo: 'https://b.test/a/b', credential: A}]",
        "A may not be sent to https://b.test/a/b",
    ),
    (
        "registries: {pypi: {url: 'https://m.test/simple', credential: A}}",
        "registries: {pypi: {url: 'https://m.test/simple/', credential: A}}",
        "credentials: {A: {hosts: [b.test]}}",
        "A may not be sent to b.test",
    ),
    (
        "allow: [a.test]",
        f"credentials: {{A: {{{OAUTH}'https://a.test/t'}}}}",
        f"credentials: {{A: {{{OAUTH}'https://b.test/t'}}}}",
        "may not ask https://b.test/t",
    ),
    (
        "allow: [a.test/app]",
        f"credentials: {{A: {{{APP}'https://a.test'}}}}",
        f"credentials: {{A: {{{APP}'https://b.test'}}}}",
        "may not ask https://b.test/app/",
    ),
    ("leaks: {protect: ['env:A']}", "credentials: {B: {}}", "credentials: {A: {}}", "protected"),
    ("addons: [a.py]", "addons: [./a.py]", "addons: [b.py]", "b.py is not among"),
    *cases(
        "upstream: {…}",
        ("", "", "hosts: {a.test: 10.0.0.1}", "may not be fixed"),
        ("ca: a.pem", "hosts: {a.test: 10.0.0.1}, proxy: 'http://p.test'", "ca: b.pem", "trusted"),
        ("ca: a.pem", "ca: a.pem", "ca: b.pem", "not be trusted"),
        ("", "", "proxy: 'http://p.test'", "proxy p.test may not"),
        ("addresses: 10.0.0.0/8", "addresses: 10.1.0.0/16", "addresses: 10.0.0.0/7", "be reached"),
    ),
    (
        "upstream: {hosts: {a.test: 10.0.0.1}}\nallow: [a.test]",
        "upstream: {hosts: {a.test: 10.0.0.1, refused.test: 10.0.0.1}}",
        "upstream: {hosts: {a.test: 10.0.0.2}}",
        "may not be fixed",
    ),
    *cases(
        "upstream: {proxy: {url: …}}",
        ("'http://p.test'", "'http://p.test:80'", "'http://q.test'", "must be http://p.test:80"),
        ("'http://p.test'", "'http://p.test'", "'http://p.test', no_proxy: a.test", "go through"),
    ),
    *cases(
        "registries: {npm: {url: 'https://n.test/', …}}",
        ("audit: false", "", "audit: true", "audit may not be true"),
    ),
    (
        f"git: [{{repo: '{SHOP}', push: [agent/*]}}]",
        "allow: [{host: git.test, methods: [GET]}]",
        "allow: [git.test]",
        "The forge's API can write",
    ),
    *cases(
        "sandbox: {mounts: […]}",
        ("'data:/d'", "'data/in:/x'", "'data/../other:/d'", "may not be mounted"),
        ("'data:/d'", "'data:/x'", "'data-2:/d'", "may not be mounted"),
        ("'data:/d'", "", "'data/out:/d'", "which is"),
        ("'data:/d', 'w:/w:rw'", "'w/a:/a:rw'", "'data:/d:rw'", "only read-only"),
    ),
    *cases(
        "sandbox: {…}",
        ("workspace: data", "workspace: data/in", "workspace: data/out", "is not in"),
        ("image: 'a:1'", "image: 'a:1'", "image: 'a:2'", "not a:2"),
        ("user: 1000", "", "user: root", "not root"),
        ("host_ports: 5432", "host_ports: 5432", "host_ports: 22", "port 22"),
        ("publish: 3000", "publish: 3000", "publish: '80:3000'", "80:3000 may not be published"),
        ("setup: make", "setup: make", "setup: make install", "may not run as root"),
        ("env: {A: '', B: b}", "env: {A: a, B: b}", "env: {C: c}", "C may not be set"),
        ("env: {B: b}", "", "env: {B: c}", "only the ceiling's value"),
    ),
]
HELD = [
    *cases(
        "allow: […]",
        ("'*.a.test'", "x.a.test", "b.test", "b.test is refused"),
        ("'*.a.test'", "'x*.a.test'", ".a.test", "a part of .a.test"),
        ("a.test/v1", "'a.test/v1/*/x'", "a.test", "a part of a.test"),
        ("a.test", "a.test", "'tls://a.test'", "not unread TLS"),
    ),
    ("deny: [x.a.test/admin]", "allow: [y.a.test]", "allow: ['*.a.test']", "a part of *.a.test"),
    *(
        ("allow: [a.test]", *(f"upstream: {form % at}" for at in ("10.0.0.1", PUBLIC)), PUBLIC)
        for form in ("{hosts: {a.test: %s}}", "{proxy: 'http://%s'}")
    ),
    ("allow: [a.test]", "{}", "sandbox: {host_ports: [22]}", "port 22"),
    *cases(
        "allow: [{host: a.test, …}]",
        ("methods: [GET, PUT]", "methods: [GET]", "methods: [POST]", "POST is not allowed"),
        ("max_upload: 2MB", "max_upload: 1MB", "max_upload: 3MB", "max_upload"),
        ("max_rate: 60/min", "max_rate: 100/h", "max_rate: 61/min", "max_rate"),
        ("addresses: 10.0.0.0/8", "addresses: 10.0.0.1", "addresses: 172.16.0.1", "172.16"),
        ("mcp: {tools: [get_*]}", "mcp: {tools: [get_a*]}", "mcp: {tools: [put]}", "put"),
        ("graphql: {}", "graphql: {}", "graphql: {mutations: [drop]}", "drop"),
    ),
    *cases(
        "allow: [{host: a.test, leaks: {…}}]",
        ("action: block", "action: stop", "action: redact", "redact"),
        ("ignore: jwt", "ignore: jwt", "ignore: npm-token", "npm"),
        ("tokens_from: .b.test", "tokens_from: b.test", "tokens_from: c.test", "c.test"),
    ),
    *cases(
        "leaks: {…}",
        ("action: block", "action: stop", "action: record", "not record"),
        ("action: block", "", "ignore: [jwt]", "jwt may not be waived"),
        ("action: block", "", "foreign_credentials: allow", "foreign"),
        ("patterns: {id: 'ID-[0-9]{9}'}", "ignore: [jwt]", "action: record", "block"),
    ),
    *cases(
        "registries: {pypi: {url: 'https://m.test/simple', …}}",
        ("deny: [six]", "packages: [idna]", "packages: [six]", "six is denied"),
        ("min_age: 7d", "min_age: 8d", "min_age: 1d", "min_age is less"),
        ("min_age: 7d", "", "min_age_except: [six]", "holds for six"),
    ),
    *cases("registries: {pypi: {url: 'https://…/s'}}", ("m.test", "M.test", "b.test", "approved")),
    *cases(
        f"git: [{{repo: '{SHOP}', push: [agent/*], …}}]",
        ("force: [agent/*]", "force: [agent/x*]", "force: ['*']", "force: [*]"),
        ("", "", "delete: [agent/*]", "delete"),
        ("", "", "pull_requests: true", "pull requests"),
    ),
    *cases("git: ['https://git.test/acme/…']", ("s*", "shop", "*", "refused")),
    *cases(
        "models: {…}",
        ("allow: [a-*]", "allow: [a-1*]", "allow: ['*']", "the model *"),
        ("hosted_tools: []", "", "hosted_tools: [web_fetch]", "web_fetch"),
        ("max_cost: 5", "max_cost: 4", "max_cost: 6", "max_cost"),
    ),
    *cases(
        "sandbox: {…}",
        ("limits: {cpus: 1}", "", "limits: {cpus: 4}", "cpus"),
        ("files: {keep: []}", "", "files: {keep: [.env]}", ".env"),
        ("ignored: skip", "", "ignored: keep", "git-ignored"),
    ),
]


@pytest.mark.parametrize(
    ("ceiling", "within", "past", "said", "stops"),
    [(*case, case in STOPS) for case in STOPS + HELD],
)
def test_a_line_past_it_is_named_with_the_ceilings(tmp_path, ceiling, within, past, said, stops):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/out").symlink_to(tmp_path / "other")
    path = written(tmp_path / "ceiling.yaml", f"version: 1\n{ceiling}\n")
    fine = load_policy(written(tmp_path / "fine.yaml", within))
    assert past_ceilings(fine, (load_ceiling(path),)) == []
    ready_to_start(fine, [path], in_sandbox=True)

    policy = load_policy(written(tmp_path / "egress.yaml", f"version: 1\n\n{past}\n"))
    (excess,) = past_ceilings(policy, (load_ceiling(path),))
    assert (excess.source, excess.ceiling) == (f"{tmp_path}/egress.yaml:3", f"{path}:2")
    assert said in excess.message
    assert excess.stops == stops
    if stops:
        with pytest.raises(EgressError, match="goes past a ceiling"):
            ready_to_start(policy, [path], in_sandbox=True)
    else:
        ready_to_start(policy, [path], in_sandbox=True)


def test_flags_and_a_live_sandbox_are_held_as_the_policy_is(tmp_path):
    ceiling = {"sandbox": {"mounts": [], "user": 1000, "publish": [3000], "limits": {"pids": 64}}}
    path = written(tmp_path / "ceiling.yaml", ceiling)
    with pytest.raises(EgressError, match="/srv may not be mounted"):
        ready_to_start(with_flags(load_policy(None), mounts=["/srv:/srv"]), [path], in_sandbox=True)
    policy = with_flags(load_policy(None), limits={"pids": 9999, "cpus": 7})
    policy = ready_to_start(policy, [path], in_sandbox=True)
    assert (policy.sandbox.limits.pids, policy.sandbox.limits.cpus) == (64, 7)
    refuse_in_sandbox(policy, SandboxSettings(user="1000", publish=(PublishedPort(3000, 3000),)))
    for asked in (SandboxSettings(user="0"), SandboxSettings(publish=(PublishedPort(22, 22),))):
        with pytest.raises(EgressError, match="goes past a ceiling"):
            refuse_in_sandbox(policy, asked)


def test_the_copy_of_the_workspace_is_narrowed(tmp_path):
    files = {"keep": [".env", "dev.key"], "hide": ["a"]}
    ceiling = {"sandbox": {"ignored": "skip", "files": {"keep": ["dev.key"], "hide": ["b"]}}}
    given = held(tmp_path, {"sandbox": {"files": files}}, ceiling).sandbox
    assert (given.keep, given.hide, given.ignored) == (("dev.key",), ("a", "b"), "skip")


def test_a_listed_command_runs_in_the_ceilings_folder(tmp_path):
    credentials = {"credentials": {"A": {"from": "command:./token.sh"}}}
    policy = load_policy(written(tmp_path / "project/egress.yaml", credentials))
    policy = ready_to_start(policy, [written(tmp_path / "etc/ceiling.yaml", credentials)])
    assert policy.credentials[0].origin.folder == str(tmp_path / "etc")


def test_its_fixed_addresses_and_cas_are_used_if_every_ceiling_has_them(tmp_path):
    pins = dict.fromkeys(("a.test", "b.test", "c.test"), "10.0.0.1")
    first = {"upstream": {"hosts": pins, "ca": ["one.pem", "two.pem"]}}
    second = {"upstream": {"hosts": pins | {"b.test": "10.0.0.2"}, "ca": ["two.pem"]}}
    policy = held(tmp_path, {"allow": ["*", "a.test", "b.test"]}, first, second, {"deny": []})
    assert policy.upstream.hosts == {"a.test": "10.0.0.1"}
    assert policy.upstream.ca == (str(tmp_path / "two.pem"),)
    assert ready_to_start(policy) == policy


def test_a_waiver_puts_no_real_token_in_the_environment(tmp_path):
    policy = {"leaks": {"ignore": ["npm-token"]}, "sandbox": {"env": {"T": EXAMPLES["npm-token"]}}}
    refuse_unsafe(held(tmp_path, policy))
    with pytest.raises(EgressError, match="holds a real token"):
        refuse_unsafe(held(tmp_path, policy, {"leaks": {"action": "block"}}))


def test_check_and_explain_name_both_files(tmp_path):
    written(tmp_path / "egress.yaml", "allow:\n  - a.test\n  - b.test\n")
    ceiling = written(tmp_path / "ceiling.yaml", "allow:\n  - '*'\ndeny:\n  - b.test\n")
    checked = egress("check", "egress.yaml", cwd=tmp_path, env={"EGRESS_CEILING": ceiling})
    assert checked.status == 1
    (line,) = (each for each in checked.stdout.splitlines() if each.startswith("past the ceiling"))
    assert "egress.yaml:3: b.test is refused" in line
    assert line.endswith(f"GET b.test/*/* is denied by the rule b.test (ceiling {ceiling}:4).")

    flags = ("--policy", "egress.yaml", "--ceiling", ceiling)
    passed = egress("explain", *flags, "https://a.test/", cwd=tmp_path)
    assert passed.stdout.splitlines()[1:] == [
        "  policy       allows it by a.test (egress.yaml:2)",
        f"  ceiling      allows it by * ({ceiling}:2)",
    ]
    refused = egress("explain", *flags, "--json", "https://b.test/", cwd=tmp_path)
    said = refused.json()
    assert (refused.status, said["source"]) == (1, str(ceiling))
    assert said["policy"] == {"decision": "allow", "rule": "b.test", "source": "egress.yaml:3"}
    assert said["ceilings"] == [{"decision": "deny", "rule": None, "source": f"{ceiling}:4"}]
