from pathlib import Path

import pytest

from egress.errors import EgressError
from egress.policyfile.load import load_policy
from tests.support.cli import egress


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the files, and loads the first."""
    monkeypatch.chdir(tmp_path)

    def load(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        return load_policy(Path(next(iter(files))))

    return load


def test_lists_join_and_the_including_files_single_values_win(load):
    team = "task: team\nallow: b.test\nsandbox: {image: team, limits: {cpus: 8, pids: 9}}"
    own = "include: team.yaml\ntask: mine\nallow: a.test\nsandbox: {limits: {cpus: 1}}"
    policy = load({"p.yaml": own, "team.yaml": team})
    assert [(r.host, r.source) for r in policy.allow] == [
        ("a.test", "p.yaml:3"),
        ("b.test", "team.yaml:2"),
    ]
    assert (policy.task, policy.sandbox.image) == ("mine", "team")
    assert (policy.sandbox.limits.cpus, policy.sandbox.limits.pids) == (1, 9)


def test_two_includes_that_disagree_are_an_error_until_their_includer_chooses(load):
    files = {"a.yaml": "leaks: {action: stop}", "b.yaml": "\nleaks: {action: record}"}
    with pytest.raises(EgressError, match=r"b\.yaml:2: leaks\.action differs .* a\.yaml:1"):
        load({"p.yaml": "include: [a.yaml, b.yaml]"} | files)
    assert load({"p.yaml": "include: [a.yaml, b.yaml]\nleaks: {action: redact}"}).leaks.action == (
        "redact"
    )


@pytest.mark.parametrize("order", ["a.yaml, b.yaml", "b.yaml, a.yaml"])
def test_a_file_that_is_reached_twice_counts_once_in_any_order(load, order):
    policy = load(
        {
            "p.yaml": f"include: [{order}]",
            "a.yaml": "include: base.yaml\ntask: a",
            "b.yaml": "include: base.yaml",
            "base.yaml": "task: base\ngit: https://a.test/b/c",
        }
    )
    assert (policy.task, len(policy.git)) == ("a", 1)


def test_a_cycle_is_an_error_that_shows_it(load):
    with pytest.raises(EgressError, match=r"a\.yaml:1: .*cycle: p\.yaml -> a\.yaml -> p\.yaml"):
        load({"p.yaml": "include: a.yaml", "a.yaml": "include: p.yaml"})


def test_includes_that_nest_without_end_are_refused(load):
    with pytest.raises(EgressError, match="nested more than 20"):
        load({f"{n}.yaml": f"include: {n + 1}.yaml" for n in range(30)})


def test_paths_are_relative_to_the_file_that_has_them(load, tmp_path):
    team = "include: ./hosts.txt\ncredentials: {A: {from: 'file:key'}}"
    policy = load({"p.yaml": "include: t/t.yaml", "t/t.yaml": team, "t/hosts.txt": "a.test"})
    assert policy.credentials[0].origin.value == str(tmp_path / "t/key")
    assert policy.allow[0].source == "t/hosts.txt:1"
    assert policy.files == tuple(str(tmp_path / n) for n in ("p.yaml", "t/t.yaml", "t/hosts.txt"))


def test_a_linked_file_is_listed_under_both_names(load, tmp_path):
    Path("link.yaml").symlink_to("t/real.yaml")
    policy = load({"p.yaml": "include: link.yaml", "t/real.yaml": ""})
    assert {str(tmp_path / "link.yaml"), str(tmp_path / "t/real.yaml")} < set(policy.files)


def test_a_registry_merges_with_an_included_one_and_a_list_of_them_joins(load):
    team = "registries: {pypi: {url: 'https://a.test/simple'}, apt: {url: 'http://a.test/d'}}"
    own = "include: t.yaml\nregistries: {pypi: {packages: six}, apt: [{url: 'http://b.test/d'}]}"
    pypi, *apt = load({"p.yaml": own, "t.yaml": team}).registries
    assert (pypi.url, pypi.packages) == ("https://a.test/simple", ("six",))
    assert {each.url for each in apt} == {"http://a.test/d", "http://b.test/d"}


def test_another_proxy_does_not_inherit_the_included_ones_login(load):
    team = "upstream: {proxy: {url: 'http://a.test:3128', credential: LOGIN}}"
    own = "include: t.yaml\nupstream: {proxy: {url: 'http://b.test:3128'}}"
    proxy = load({"p.yaml": own, "t.yaml": team}).upstream.proxy
    assert (proxy.host, proxy.credential) == ("b.test", None)


def test_a_hosts_file_takes_a_rule_a_line_with_comments(load):
    hosts = "# ours\r\n\r\n A.test \r\n*.b.test#why\r\n'c.test:8443' # why\r\nhttp://d.test/x # why"
    policy = load({"p.yaml": "include: ./hosts", "hosts": hosts})
    assert [rule.text for rule in policy.allow] == [
        *("A.test", "*.b.test", "c.test:8443", "http://d.test/x")
    ]


@pytest.mark.parametrize(
    "line", ["0.0.0.0 ads.test", "a.test/#/x", "::1 a.test b.test", "- a.test"]
)
def test_a_line_that_is_no_rule_is_an_error_with_its_number(load, line):
    with pytest.raises(EgressError, match=r"^hosts\.txt:2: "):
        load({"p.yaml": "include: hosts.txt", "hosts.txt": f"a.test\n{line}\n"})


@pytest.mark.parametrize("between", [" ", "\t", ",", ", ", "; ", "\xa0"])
def test_a_line_of_a_hosts_file_may_have_several_names(load, between):
    line = between.join(["a.test", "'*.b.test'", "10.0.0.1", "http://c.test/x,y"]) + " # d.test"
    policy = load({"p.yaml": "include: hosts.txt", "hosts.txt": line})
    assert [rule.text for rule in policy.allow] == [
        "a.test",
        "*.b.test",
        "10.0.0.1",
        "http://c.test/x,y",
    ]


def test_several_policy_files_join_and_may_not_disagree(tmp_path):
    texts = {"org": "deny: a.test\ntask: one", "team": "allow: '*'", "other": "task: two"}
    for name, text in texts.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    flags = [word for name in texts for word in ("--policy", tmp_path / f"{name}.yaml")]
    assert egress("explain", *flags[:4], "a.test", "--json").json()["reason"] == "denied-by-rule"
    assert egress("explain", *flags[:4], "b.test").status == 0
    assert "task differs" in egress("explain", *flags, "b.test").stderr


def test_a_file_named_like_a_preset_gets_a_hint(load):
    with pytest.raises(EgressError, match=r"For the file, write \./hosts"):
        load({"p.yaml": "include: hosts", "hosts": "a.test"})
