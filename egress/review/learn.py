"""`egress learn`: a short policy that covers what a run did honestly, as commented YAML."""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from egress.audit.folder import RunFolder
from egress.audit.reader import first_record
from egress.audit.record import MASK
from egress.config.policy_dump import dump_policy
from egress.config.presets import load_preset, preset_names
from egress.gateway.judge import Judge
from egress.policy.flow import Value, flow
from egress.policy.model import Binding, Policy, Registry, Rule
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS, Rules, can_write
from egress.review import learn_sections
from egress.review.learn_rules import rules_for, terms_of
from egress.review.observed import Observed, Origin
from egress.review.run_policy import run_policy
from egress.review.text import safe, shorten

Needs = dict[Origin, set[Request]]


def learn(folder: RunFolder) -> str:
    policy, start = run_policy(folder), first_record(folder.log)
    observed = Observed(folder, policy)
    used = learn_sections.used_sections(observed, policy)
    sections = learn_sections.with_recognised(observed, used, policy)
    urls = {request.url for visits in observed.origins.values() for request in visits.requests}
    needs: Needs = {}
    for origin, visits in sorted(observed.origins.items()):
        left = learn_sections.uncovered(visits.requests, sections, urls)
        if left or not visits.requests:
            needs[origin] = left
    presets = _take_presets(needs, observed, policy)
    head, *kept = _kept(policy, sections, observed.tainted_hosts - observed.hosts)
    lines = [
        _comment(f"Learned from run {start.run if start else ''}. Read it before you use it:"),
        _comment("it allows what the workload chose to do, wisely or not."),
        *head,
        *([f"include: {flow(presets)}"] if presets else []),
        *(["", "allow:", *_allow(needs, observed, policy)] if needs else []),
        *(line for block in kept for line in ("", *block)),
        *_advice(policy, used, sections),
        *_notes("Never proposed: these attempts had a finding.", observed.leaks),
        *_notes("Nor these, which may have carried a secret's first pieces.", observed.suspects),
        *_notes("Refused in the run, and still refused. Add any that you want.", observed.refusals),
    ]
    return "\n".join(lines) + "\n"


def _allow(needs: Needs, observed: Observed, policy: Policy) -> Iterator[str]:
    judge = Judge(policy)
    for origin, requests in needs.items():
        visits = observed.origins[origin]
        if origin.host in observed.tainted_hosts:
            yield "  " + _comment("Careful: an attempt with a finding also went to this host.")
        if not visits.reached:
            yield "  " + _comment("This host never answered, so the run may not need it.")
        avoid = [request for request in observed.tainted if Origin.of(request) == origin]
        terms = _terms(judge, origin, requests)
        for rule in rules_for(origin, requests, terms, avoid=avoid, countless=visits.countless):
            yield f"  - {flow(rule)}"


def _terms(judge: Judge, origin: Origin, requests: set[Request]) -> dict[str, Value]:
    decisions = [judge.route(request).decision for request in requests]
    decisions = decisions or [judge.connection(origin.host, origin.port)]
    return terms_of({rule for decision in decisions for rule in decision.matched})


def _take_presets(needs: Needs, observed: Observed, policy: Policy) -> list[str]:
    """Removes from `needs` what the presets that it returns cover."""
    chosen = []
    presets = {name: load_preset(name) for name in preset_names()} if needs else {}
    for name, preset in sorted(presets.items(), key=lambda item: len(item[1].allow)):
        rules = Rules(preset.allow, preset.deny)
        covered = [
            origin
            for origin, requests in needs.items()
            if requests and all(rules.decide(request).allowed for request in requests)
        ]
        if covered and _fits(preset, rules, {o: needs[o] for o in covered}, observed, policy):
            chosen.append(name)
            for origin in covered:
                del needs[origin]
    return chosen


def _fits(preset: Policy, rules: Rules, needs: Needs, observed: Observed, policy: Policy) -> bool:
    """Whether it is about as tight as rules of our own, and changes nothing else."""
    done = (request for visits in observed.origins.values() for request in visits.requests)
    if preset.git or preset.registries or any(rules.denial(request) for request in done):
        return False
    if any(rules.decide(request).allowed for request in observed.tainted):
        return False
    bound = {binding.name: _swaps(binding) for binding in policy.credentials}
    if any(b.name in bound and not _swaps(b) <= bound[b.name] for b in preset.credentials):
        return False
    if {rule.text for rule in preset.allow} <= {rule.text for rule in policy.allow}:
        own = [rule for rule in policy.allow if rule.text not in {r.text for r in preset.allow}]
        return not any(_terms(Judge(Policy(allow=tuple(own))), *need) for need in needs.items())
    wrote = any(r.method not in READ_METHODS for requests in needs.values() for r in requests)
    return (
        2 * len({origin.host for origin in needs}) >= len({rule.host for rule in preset.allow})
        and (wrote or not any(map(can_write, preset.allow)))
        and not any(_terms(Judge(policy), *need) for need in needs.items())
    )


def _swaps(binding: Binding) -> set[object]:
    return {(rule.text, place) for rule in binding.hosts for place in binding.places}


def _kept(policy: Policy, sections: Policy, shunned: set[str | None]) -> list[list[str]]:
    """The rest of the run's policy, in blocks, without what is the default anyway."""
    logins = {f"EGRESS_{registry.ecosystem.upper()}_LOGIN" for registry in policy.registries}
    pinned = {host: at for host, at in policy.upstream.hosts.items() if host not in shunned}
    kept = structs.replace(
        policy,
        allow=(),
        deny=_unsourced(policy.deny),
        credentials=tuple(
            structs.replace(binding, hosts=_unsourced(binding.hosts))
            for binding in policy.credentials
            if binding.name not in logins
        ),
        leaks=structs.replace(
            policy.leaks, action="block" if policy.leaks.action == "record" else policy.leaks.action
        ),
        registries=tuple(dict.fromkeys(_as_written(each, logins) for each in sections.registries)),
        git=tuple(structs.replace(entry, source="") for entry in sections.git),
        upstream=structs.replace(policy.upstream, hosts=pinned),
        sandbox=structs.replace(policy.sandbox, env={}),
    )
    defaults = {line for line in dump_policy(Policy()).splitlines() if line.startswith(" ")}
    blocks: list[list[str]] = [[]]
    for line in dump_policy(kept).splitlines():
        if line.endswith(":") and not line.startswith(" "):
            blocks.append([])
        if line not in defaults:
            blocks[-1].append(line)
    return [blocks[0], *(block for block in blocks[1:] if len(block) > 1)]


def _as_written(registry: Registry, logins: set[str]) -> Registry:
    registry = structs.replace(
        registry, source="", pins=None if registry.lockfiles else registry.pins
    )
    # A login that came from the client's settings is found again only along with the URL.
    found = registry.credential in logins
    return structs.replace(registry, url=None, credential=None) if found else registry


def _unsourced(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return tuple(structs.replace(rule, source="") for rule in rules)


def _advice(policy: Policy, used: Policy, sections: Policy) -> list[str]:
    advice = [
        f"The log does not say which refs were pushed to {entry.url}: narrow its push."
        for entry in sections.git
        if entry.push and entry not in used.git
    ]
    advice += [
        f"Write the command of {binding.name} again: the run masked a secret in it."
        for binding in policy.credentials
        if MASK in binding.origin.value
    ]
    if policy.sandbox.env:
        advice.append(
            f"Set sandbox.env again; a run keeps no values: {', '.join(policy.sandbox.env)}"
        )
    if "record" in (policy.leaks.action, *(rule.action for rule in policy.allow)):
        advice.append("The run only recorded some leaks. This policy blocks them.")
    return ["", *map(_comment, advice)] if advice else []


def _notes(title: str, notes: Counter[str]) -> list[str]:
    lines = [f"  {words}" + (f" ({n:,} times)" if n > 1 else "") for words, n in notes.items()]
    return ["", *map(_comment, [title, *lines])] if lines else []


def _comment(words: str) -> str:
    """One line, whatever the workload put into the words."""
    return f"# {shorten(safe(words), 300)}"
