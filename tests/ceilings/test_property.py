"""No policy, flag or grant passes what a ceiling refuses.

The oracle reads the ceilings as plain data, and shares no code with Egress.
"""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from egress.errors import EgressError
from egress.judge import Judge
from egress.leaks.ceilings import terms_for
from egress.leaks.hit import Hit
from egress.policy.shorthand import parse_rule
from tests.ceilings.files import held, request

HOSTS = ["a.test", "x.a.test", "y.x.a.test", "b.test", "git.test", "pypi.test"]
PATTERNS = ["*", "*", "*.a.test", ".a.test", "*.test", *HOSTS]
FOLDERS = ["/v1", "/v1/admin", "/v2"]
# Each path as it is sent, and then as some servers read it.
READINGS = [*([f"{folder}/x"] for folder in FOLDERS), ["/v1/../v2/x", "/v2/x"]]
PACKAGES, REPOSITORIES, FORMATS = ["six", "idna"], ["shop", "docs"], ["jwt", "npm-token"]
ACTIONS = ["stop", "block", "redact", "record"]
INDEX = "https://pypi.test/simple/"


def some(rng, items, least=0):
    return rng.sample(items, rng.randint(least, min(len(items), 3)))


def random_rule(rng, relays=True):
    rule = {"host": rng.choice(PATTERNS)}
    if relays and rng.random() < 0.2:
        return rule | {"port": 5432, "protocol": "tcp"}
    if rng.random() < 0.3:
        rule["methods"] = some(rng, ["GET", "POST"], 1)
    if rng.random() < 0.3:
        rule["paths"] = [f"{folder}/**" for folder in some(rng, FOLDERS, 1)]
    return rule


def random_policy(rng, chance):
    """Each key is there by this chance."""
    packages = {key: some(rng, PACKAGES) for key in some(rng, ["packages", "deny"])}
    keys = {
        "allow": [random_rule(rng) for _ in range(rng.randint(0, 6))],
        "deny": [random_rule(rng, relays=False) for _ in range(rng.random() < 0.4)],
        "registries": {"pypi": {"url": INDEX} | packages},
        "git": [
            {"repo": f"https://git.test/acme/{name}", "push": some(rng, ["main", "agent"])}
            for name in some(rng, REPOSITORIES)
        ],
        "leaks": {"action": rng.choice(ACTIONS), "ignore": some(rng, FORMATS)},
    }
    return {key: value for key, value in keys.items() if rng.random() < chance} or {"deny": []}


def names(pattern, host):
    if pattern.startswith("*"):
        return host.endswith(pattern[1:])
    return host == pattern.lstrip(".") or (pattern[0] == "." and host.endswith(pattern))


def covers(rule, method, host, path):
    folders = [each.removesuffix("**") for each in rule.get("paths", ["/**"])]
    fits = method in rule.get("methods", [method]) and any(map(path.startswith, folders))
    return "port" not in rule and names(rule["host"], host) and fits


def oracle(ceiling, attempt):
    kind, method, host, readings, name = attempt
    allow, deny = ceiling.get("allow"), ceiling.get("deny", [])
    if kind == "tcp":
        listed = allow is None or any("port" in r and names(r["host"], host) for r in allow)
        return listed and not any(names(rule["host"], host) for rule in deny)
    if any(covers(rule, method, host, path) for rule in deny for path in readings):
        return False
    if kind == "package" and (entry := ceiling.get("registries", {}).get("pypi")):
        return name in entry.get("packages", [name]) and name not in entry.get("deny", [])
    if kind in ("fetch", "push") and "git" in ceiling:
        entries = [each for each in ceiling["git"] if each["repo"].endswith(name[0])]
        if ceiling["git"] or kind == "push" or allow is None:
            return any(kind == "fetch" or name[1] in each["push"] for each in entries)
    return allow is None or all(any(covers(r, method, host, p) for r in allow) for p in readings)


def attempts():
    for host in HOSTS:
        yield "tcp", None, host, [], None
        for method in ("GET", "POST"):
            yield from (("plain", method, host, readings, None) for readings in READINGS)
    yield from (("package", "GET", "pypi.test", [f"/simple/{n}/"], n) for n in PACKAGES)
    for name in REPOSITORIES:
        yield "fetch", "POST", "git.test", [f"/acme/{name}/git-upload-pack"], (name, None)
        for ref in ("main", "agent"):
            yield "push", "POST", "git.test", [f"/acme/{name}/git-receive-pack"], (name, ref)


def passes(judge, attempt, only):
    kind, method, host, readings, name = attempt
    if kind == "tcp":
        return judge.connection(host, 5432).allowed
    route = judge.route(request(method, f"https://{host}{readings[0]}"), only)
    if kind == "push" and route.decision.allowed and hasattr(route, "listing"):
        return route.listing.may("push", f"refs/heads/{name[1]}")
    return route.decision.allowed


def check_leaks(policy, ceilings, seen):
    decision = Judge(policy).route(request("GET", "https://a.test/v1/x")).decision
    terms = replace(terms_for(policy, decision), refused=False)
    for name in FORMATS:
        outcome = terms.outcome(Hit(kind="pattern", name=name, start=0, end=9))
        seen[outcome] += 1
        for leaks in (each["leaks"] for each in ceilings if "leaks" in each):
            if outcome == "ignored":
                assert name in leaks["ignore"]
            else:
                assert ACTIONS.index(terms.action) <= ACTIONS.index(leaks["action"])


@pytest.mark.parametrize("seed", range(3))
def test_what_passes_is_what_the_policy_and_every_ceiling_pass(tmp_path, seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(80):
        ceilings = [random_policy(rng, 0.5) for _ in range(rng.randint(1, 2))]
        flags = [each for each in some(rng, PATTERNS) if rng.random() < 0.6]
        try:
            policy = held(tmp_path, random_policy(rng, 0.7), *ceilings, allow=flags)
        except EgressError:
            seen["invalid"] += 1
            continue
        judge, alone = Judge(policy), Judge(replace(policy, ceilings=()))
        grants = [parse_rule(text, "approved by ada") for text in some(rng, PATTERNS)]
        grants += [parse_rule(f"tcp://{host}:5432", "approved by ada") for host in some(rng, HOSTS)]
        for each in (judge, alone):
            each.enforce([*each.allow, *grants])
        for attempt in attempts():
            answer = rng.choice([None, None, parse_rule(attempt[2], "--ask")])
            by_policy = passes(alone, attempt, answer)
            by_all = all(oracle(ceiling, attempt) for ceiling in ceilings)
            assert passes(judge, attempt, answer) == (by_policy and by_all), (attempt, ceilings)
            seen[attempt[0], by_policy, by_all] += 1
        check_leaks(policy, ceilings, seen)
    # The control: of each kind, much passes and much is stopped by a ceiling alone.
    for kind in ("plain", "tcp", "package", "fetch", "push"):
        assert min(seen[kind, True, True], seen[kind, True, False]) >= 10, (kind, seen)
    assert min(seen["ignored"], seen["blocked"]) >= 5
    assert seen["invalid"] < 6
