"""The presets and `allow` rules for what a run did that no section and no include covers."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from egress.authoring.learn.observed import Observed, Origin
from egress.authoring.learn.rules import rules_for, terms_of, waivers_of
from egress.authoring.learn.sections import uncovered
from egress.authoring.learn.text import comment
from egress.judge import Judge
from egress.policy.inline_yaml import Value, flow
from egress.policy.model import Binding, Policy, Rule
from egress.policy.request import Request
from egress.policy.rules import READ_METHODS, Rules, can_write
from egress.policyfile.forge_api import ways_round
from egress.policyfile.load import policy_from
from egress.policyfile.presets import load_preset, preset_names

Needs = dict[Origin, set[Request]]


class Allow:
    def __init__(
        self, observed: Observed, policy: Policy, sections: Policy, included: Policy
    ) -> None:
        self._observed = observed
        self._policy = policy
        self._judge = Judge(policy)
        self._rules: list[Value] = []
        self.lines: list[str] = []
        needs = self._needs(sections, included)
        self.presets = self._take_presets(needs)
        # A rule is narrowed to miss these where it can.
        everything = structs.replace(sections, allow=observed.rules_for_all())
        self._unwanted = {*observed.tainted, *(way.request for way in ways_round(everything))}
        for origin, requests in needs.items():
            self._add(origin, requests)

    def rules(self) -> tuple[Rule, ...]:
        return policy_from({"allow": self._rules}, Path()).allow

    def _needs(self, sections: Policy, included: Policy) -> Needs:
        urls = {request.url for request in self._observed.requests()}
        texts, by_include = {rule.text for rule in included.allow}, Rules(included.allow, ())

        def is_included(origin: Origin, requests: set[Request]) -> bool:
            own = [rule for rule in self._matched(origin, requests) if rule.text not in texts]
            decisions = [*map(by_include.decide, requests)] or [by_include.connection(*origin[:2])]
            return decisions[0].allowed and not terms_of(own)

        needs: Needs = {}
        for origin, visits in sorted(self._observed.origins.items()):
            left = uncovered(visits.requests, sections, urls)
            left = {each for each in left if not (texts and is_included(origin, {each}))}
            if left or not (visits.requests or is_included(origin, set())):
                needs[origin] = left
        return needs

    def _add(self, origin: Origin, requests: set[Request]) -> None:
        visits = self._observed.origins[origin]
        if origin.host in self._observed.tainted_hosts:
            self.lines.append(
                "  " + comment("Careful: an attempt with a finding also went to this host.")
            )
        if not visits.reached:
            self.lines.append(
                "  " + comment("This host never answered, so the run may not need it.")
            )
        unwanted = {request for request in self._unwanted if Origin.of(request) == origin}
        # A waiver on a few paths must not spread to the rest of the host.
        groups: dict[str, set[Request]] = {}
        for request in requests:
            waivers = waivers_of(self._matched(origin, {request}))
            groups.setdefault(flow(waivers) if waivers else "", set()).add(request)
        for waived, group in sorted(groups.items()) or [("", set())]:
            terms = terms_of(self._matched(origin, group))
            avoid = unwanted | (requests - group) if waived else unwanted
            for rule in rules_for(origin, group, terms, avoid=avoid, countless=visits.countless):
                self._rules.append(rule)
                self.lines.append(f"  - {flow(rule)}")

    def _matched(self, origin: Origin, requests: Iterable[Request]) -> set[Rule]:
        """The run's own rules for them. With no requests, for a connection that was relayed."""
        decisions = [self._judge.route(request).decision for request in requests]
        decisions = decisions or [self._judge.connection(origin.host, origin.port)]
        return {rule for decision in decisions for rule in decision.matched}

    def _take_presets(self, needs: Needs) -> list[str]:
        """Removes from `needs` what the presets that it returns cover."""
        chosen = []
        presets = {name: load_preset(name) for name in preset_names()} if needs else {}
        for name, preset in sorted(presets.items(), key=lambda item: len(item[1].allow)):
            rules = Rules(preset.allow, preset.deny)
            covered = {
                origin: requests
                for origin, requests in needs.items()
                if requests and all(rules.decide(request).allowed for request in requests)
            }
            if covered and self._fits(preset, rules, covered):
                chosen.append(name)
                for origin in covered:
                    del needs[origin]
        return chosen

    def _fits(self, preset: Policy, rules: Rules, needs: Needs) -> bool:
        """Whether it is about as tight as rules of our own, and changes nothing else."""
        observed = self._observed
        if preset.git or preset.registries or any(map(rules.denial, observed.requests())):
            return False
        if any(rules.decide(request).allowed for request in observed.tainted):
            return False
        bound = {binding.name: _swaps(binding) for binding in self._policy.credentials}
        if any(b.name in bound and not _swaps(b) <= bound[b.name] for b in preset.credentials):
            return False
        wrote = any(r.method not in READ_METHODS for requests in needs.values() for r in requests)
        return (
            2 * len({origin.host for origin in needs}) >= len({rule.host for rule in preset.allow})
            and (wrote or not any(map(can_write, preset.allow)))
            and not any(terms_of(self._matched(*need)) for need in needs.items())
        )


def _swaps(binding: Binding) -> set[object]:
    return {(rule.text, place) for rule in binding.hosts for place in binding.places}
