import random
from pathlib import Path

import pytest

from egress.errors import EgressError
from egress.policy.limits import MAX_POLICY_BYTES
from egress.policy.model import Mount, Origin, Policy
from egress.policyfile.load import load_policy, policy_from

TEXT = "task: café\nallow:\n  - a.test\n  - host: b.test\n    methods: [GET]\n    port: 443\n"
V1 = Path(__file__).parent / "fixtures/v1"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content, **flags):
        Path("p.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_policy(Path("p.yaml"), **flags)

    return load


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "   \n"),
        TEXT.replace("\n", " # why\n"),
        TEXT.replace("[GET]", "get").replace("443", '"443"'),
        TEXT + "...\n",
    ],
)
def test_a_file_is_read_as_meant_however_it_was_saved(load, content):
    assert load(content) == load(TEXT)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "allow:\nregistries:\n", "{}"])
def test_an_empty_policy_allows_nothing(load, content):
    policy = load(content)
    assert policy == Policy(files=policy.files)


def test_values_stay_the_text_that_was_typed(load):
    env = load("sandbox:\n  env: {A: no, B: on, C: 1.10, D: 12:30, E: 010, F: null, no: ' x'}")
    assert list(env.sandbox.env.values()) == ["no", "on", "1.10", "12:30", "010", "null", " x"]
    assert load("task: 1.10").task == "1.10"


def test_anchors_and_merges_work(load):
    policy = load("allow:\n- &read {host: a.test, methods: GET}\n- {<<: *read, host: b.test}")
    assert policy.allow[1].text == "{host: b.test, methods: [GET]}"


@pytest.mark.parametrize(
    ("content", "start", "advice"),
    [
        ("task: a\nalow: [a.test]", "p.yaml:2: unknown key 'alow'", "Did you mean 'allow'?"),
        ("allow:\n- host: a.test\n  method: GET", "p.yaml:3: unknown key", "mean 'methods'?"),
        ("registries: {pip: {}}", "p.yaml:1: unknown key", "Did you mean 'pypi'?"),
        ("registries: {apt: {min_age: 7d}}", "p.yaml:1: unknown key", "The keys here are url"),
        ("deny: [{host: a.test, max_rate: 1/s}]", "p.yaml:1: unknown key", "max_rate"),
        ("allow: a.test\n\nallow: b.test", "p.yaml:3: 'allow' is repeated", "line 1"),
        ("upstream:\n  hosts:\n    a.test: 10.0.0.1\n    A.test: 10.0.0.2", "p.yaml:4", "repeated"),
        ("allow:\n  - *.example.com", "p.yaml:2", 'Quote it: "*.example.com"'),
        ("allow: [a.test, *]", "p.yaml:1", 'Quote it: "*"'),
        ("allow:\n\t- a.test", "p.yaml:2", "tab"),
        ("allow:\n  - a.test\n\t- b.test", "p.yaml:3", "tab"),
        ("```yaml\ntask: a\n```", "p.yaml:1", "Markdown fence"),
        ("allow: a.test\n---\ndeny: a.test", "p.yaml:2", "second YAML document"),
        ("allow: [a.test\ntask: a\nb: c", "p.yaml:1", "closed"),
        ("allow:\n  -a.test", "p.yaml:1", "put a space"),
        ("allow: a.test, b.test", "p.yaml:1", "its own entry"),
        ("task: !!python/name:os.system a", "p.yaml:1", "tags"),
        ("task: a\nallow: \x01", "p.yaml:2", "control character"),
        (b"\n\ntask: caf\xe9", "p.yaml:3", "Save it as UTF-8"),
        ("- a.test", "p.yaml:1", "`allow:`"),
        ("later: 1\nversion: 2", "p.yaml:2", "newer Egress"),
        ("include: [githbu]", "p.yaml:1", "Did you mean 'github'?"),
        ("allow: [{port: 443}]", "p.yaml:1", "needs a `host:`"),
        ("allow: [{host: a.test, paths: []}]", "p.yaml:1", "paths is empty"),
        ("allow:\n- host: a.test\n  methods:", "p.yaml:3", "methods is empty"),
        ("deny: [{host: a.test, methods: DELTE}]", "p.yaml:1", "Did you mean 'DELETE'?"),
        ("deny: [{host: a.test, paths: admin}]", "p.yaml:1", "starts with /"),
        ("allow: [a.*.com]", "p.yaml:1", "before a domain"),
        ("allow: ['a.test/x?y=1']", "p.yaml:1", "query"),
        ("allow: [10.0.0.0/8]", "p.yaml:1", "addresses"),
        ("allow: [169.254.169.254]", "p.yaml:1", "never be allowed"),
        ("upstream: {hosts: {a.test: 169.254.169.254}}", "p.yaml:1", "never be allowed"),
        ("allow: [{host: a.test, protocol: tcp}]", "p.yaml:1", "needs a port"),
        ("allow: [{host: a.test, protocol: tls, paths: /a}]", "p.yaml:1", "cannot have paths"),
        ("allow:\n- a.test\n- tls://a.test", "p.yaml:3", "one protocol"),
        ("allow:\n- a.b.test\n- tcp://*.b.test:443", "p.yaml:2", "one protocol"),
        ("git: https://a.test/b/c\nallow: tls://a.test", "p.yaml:2", "get round"),
        ("git: git@a.test:b/c", "p.yaml:1", "https://"),
        ("leaks: {action: blok}", "p.yaml:1", "Did you mean 'block'?"),
        ("leaks:\n  patterns:\n    key: '('", "p.yaml:3", "key"),
        ("credentials: {A: {ttl: 1h}}", "p.yaml:1", "command"),
        ("credentials: {A: {hosts: 'http://a.test'}}", "p.yaml:1", "only over HTTPS"),
        ("credentials: {A: {in: X-Key}}", "p.yaml:1", "header:NAME"),
        ("credentials: {A: }\nsandbox: {env: {A: b}}", "p.yaml:2", "is a credential"),
        ("registries:\n  pypi:\n    packages:\n    - a >>> 1", "p.yaml:4", "a >>> 1"),
        ("registries:\n  pypi:\n    lockfile: uv.lock", "p.yaml:3", "uv.lock"),
        ("registries: {apt: [{}, {}]}", "p.yaml:1", "its own url"),
        ("sandbox: {limits: {memory: 0}}", "p.yaml:1", "above zero"),
        ("sandbox: {mounts: [./data]}", "p.yaml:1", "SOURCE:/TARGET"),
        ("sandbox: {mounts: ['a:/x', 'b:/x/']}", "p.yaml:1", "also mounted"),
        ("allow: " + "[" * 100_000, "p.yaml:1", "nested more than 20"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_an_error_with_its_file_line_and_fix(load, content, start, advice):
    with pytest.raises(EgressError) as raised:
        load(content)
    assert str(raised.value).startswith(start)
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        "allow: ['https://me:hunter2@a.test']",
        "allow: ['me:hunter2@a.test']",
        "git: ['https://hunter2@a.test/b/c']",
        "registries: {pypi: {url: 'https://me:hunter2/x@a.test/simple'}}",
        "upstream: {proxy: {url: 'http://me:hunter2 x@a.test:3128'}}",
        "credentials: {A: {from: hunter2}}",
        "credentials: {A: hunter2}",
        "sandbox: {env: {A: 'hunter2}}",
    ],
)
def test_a_password_in_a_policy_is_an_error_that_does_not_repeat_it(load, content):
    with pytest.raises(EgressError, match=r"p\.yaml:1") as raised:
        load(content)
    assert "hunter2" not in str(raised.value)


def test_aliases_that_multiply_are_refused(load):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 15)]
    with pytest.raises(EgressError, match="aliases stand for more than 100,000"):
        load("\n".join(["k0: &k0 a", *lines]))


def test_a_file_that_is_too_large_or_absent_is_named(load):
    with pytest.raises(EgressError, match=r"p\.yaml: it is larger than 16 MiB"):
        load(b"#" * (MAX_POLICY_BYTES + 1))
    with pytest.raises(EgressError, match=r"cannot read other\.yaml: no such file"):
        load_policy(Path("other.yaml"))


def test_a_policy_in_the_current_folder_is_never_picked_up(load):
    Path("egress.yaml").write_text("allow: a.test")
    assert load_policy(None) == Policy()


def test_flags_add_rules_and_presets(load):
    policy = load("allow: a.test", allow=["b.test", "openai"], credentials=["OPENAI_API_KEY"])
    assert [rule.source for rule in policy.allow[:2]] == ["p.yaml:1", "--allow"]
    assert policy.allow[2].source.startswith("allowlists/openai.yaml:")
    assert [binding.name for binding in policy.credentials] == ["OPENAI_API_KEY"]
    with pytest.raises(EgressError, match=r"^--allow: .*'a\.test:0'.*port"):
        load("", allow=["a.test:0"])
    with pytest.raises(EgressError, match="on offer: OPENAI_API_KEY"):
        load("", allow=["openai"], credentials=["OPENAI_KEY"])


def test_a_program_gives_the_same_keys_as_a_dict(tmp_path):
    sandbox = {"mounts": "data:/data:rw", "workspace": Path("w"), "env": {"CI": True}}
    policy = policy_from({"sandbox": sandbox, "git": None}, tmp_path)
    assert policy.sandbox.mounts == (Mount(str(tmp_path / "data"), "/data", writable=True),)
    assert (policy.sandbox.workspace, policy.sandbox.env) == (str(tmp_path / "w"), {"CI": "true"})
    with pytest.raises(EgressError, match="Did you mean 'allow'"):
        policy_from({"alow": []}, tmp_path)


def test_an_empty_list_of_packages_approves_none(load):
    registries = load("registries: {pypi: {packages: }, npm: }").registries
    assert [registry.packages for registry in registries] == [(), None]


def test_the_credential_of_a_git_entry_comes_from_the_variable_of_its_name(load):
    [binding] = load("git: {repo: 'https://a.test/b/c', credential: TOKEN}").credentials
    assert (binding.origin, binding.hosts) == (Origin("env", "TOKEN"), ())


def test_no_damage_to_a_policy_gives_anything_but_a_policy_or_a_clear_error(load):
    whole = (V1 / "policy.yaml").read_text().replace("./team", f"{V1}/team")
    whole = whole.replace("./hosts", f"{V1}/hosts").replace("./require", f"{V1}/require")
    scraps = [*"[]{}:,*&!|>'\"#-\n\t \0%~@/é", "", "<<: ", "? ", '"\\ud800"', "9" * 5000]
    chance, loaded, errors = random.Random(9), 0, []
    for _ in range(600):
        at = chance.randrange(len(whole))
        try:
            load(whole[:at] + chance.choice(scraps) + whole[at + chance.choice([0, 1, 9]) :])
            loaded += 1
        except EgressError as error:
            errors.append(str(error))
    assert loaded > 30
    assert len(errors) > 200
    assert all(error.startswith("p.yaml:") for error in errors)


def test_a_list_item_with_nothing_after_its_dash_is_passed_over(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("allow:\n  -\n  - a.test\n  - # b.test\nregistries:\n  pypi:\n    -\n")
    policy = load_policy(path)
    assert ([rule.text for rule in policy.allow], policy.registries) == (["a.test"], ())
    path.write_text("allow:\n  - host: a.test\n    methods:\n      -\n")
    with pytest.raises(EgressError, match="methods is empty"):
        load_policy(path)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("fix\xa0login", "fix login"),
        ("\u05ea\u05e7\u05df\u200f CI\u200b", "\u05ea\u05e7\u05df\u200f CI\u200b"),
        ("fix\u202flogin\u3000now", "fix login now"),
        ("\U0001f469\u200d\U0001f4bb fix", "\U0001f469\u200d\U0001f4bb fix"),
        ("\u0645\u06cc\u200c\u0631\u0648\u0645", "\u0645\u06cc\u200c\u0631\u0648\u0645"),
    ],
)
def test_a_task_is_read_as_it_was_meant(tmp_path, typed, meant):
    (tmp_path / "p.yaml").write_text(f"task: {typed}")
    assert load_policy(tmp_path / "p.yaml").task == meant


@pytest.mark.parametrize(
    "text",
    [
        "task: fix login\nallow:\n  - host: a.test\n    methods: [GET]\n  - b.test\n",
        "task: fix login \nallow: [{host: a.test, methods: [GET]}, b.test] # the hosts\n",
    ],
)
def test_a_policy_pasted_with_no_break_spaces_is_read_as_it_looks(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text.replace(" ", "\xa0"))
    policy = load_policy(tmp_path / "p.yaml")
    assert policy.task == "fix login"
    assert [rule.text for rule in policy.allow] == ["{host: a.test, methods: [GET]}", "b.test"]


def test_a_no_break_space_in_a_value_is_kept(tmp_path):
    (tmp_path / "p.yaml").write_text("sandbox:\n  env: {A: 5\xa0km, B: 'a,\xa0b'}")
    assert load_policy(tmp_path / "p.yaml").sandbox.env == {"A": "5\xa0km", "B": "a,\xa0b"}
