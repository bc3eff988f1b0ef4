"""`egress learn`: a short policy that covers what a run did honestly, as commented YAML."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from egress.audit.folder import RunFolder
from egress.audit.published import published_by
from egress.audit.reader import read_records, start_record
from egress.authoring.learn.allow import Allow
from egress.authoring.learn.calls import advice_on_presets, models_for
from egress.authoring.learn.git import advice_on_pushes
from egress.authoring.learn.includes import Includes, included_files, load_included
from egress.authoring.learn.observed import Observed
from egress.authoring.learn.sections import sections_for
from egress.authoring.learn.text import Keys, beyond, block, comment, keys_of, with_short_paths
from egress.calls.forge_api import ways_round, wide_pull_requests
from egress.ceilings.settings import without_ceilings
from egress.errors import EgressError
from egress.policy.inline_yaml import flow
from egress.policy.model import Origin, Policy, Registry, Rule
from egress.policyfile.load import policy_from
from egress.policyfile.unsafe import refuse_unsafe
from egress.records import MASK, GrantRecord
from egress.registries import ecosystem_of
from egress.review.run_policy import run_policy

_HEAD = ("version", "task", "include")


def learn(folder: RunFolder, place: Path | None = None) -> str:
    """`place` is the folder that the policy is for. Its paths are relative to that."""
    policy, start = without_ceilings(run_policy(folder)), start_record(folder.log)
    observed = Observed(folder, policy)
    place = (place or Path()).absolute()
    files = included_files(folder)
    proposal = _Proposal(observed, policy, files)
    if files and not proposal.loads():
        proposal = _Proposal(observed, policy, ())
    keys = with_short_paths(proposal.keys, place)
    grants = (record for record in read_records(folder.log) if isinstance(record, GrantRecord))
    published = Counter(str(port) for grant in grants for port in published_by(grant))
    lines = [
        comment(f"Learned from run {start.run}. Read it before you use it:"),
        comment("it allows what the workload chose to do, wisely or not."),
        *(f"{key}: {flow(keys[key])}" for key in _HEAD if keys.get(key)),
        *(["", "allow:", *proposal.allow.lines] if proposal.allow.lines else []),
        *(line for key in keys if key not in _HEAD for line in ("", *block(key, keys[key]))),
        *(["", *map(comment, proposal.advice)] if proposal.advice else []),
        *_notes("Published while it ran. Add any that you want to sandbox.publish.", published),
        *_notes("Never proposed: these attempts had a finding.", observed.leaks),
        *_notes("Nor these, which may have carried a secret's first pieces.", observed.suspects),
        *_notes("Refused in the run, and still refused. Add any that you want.", observed.refusals),
        *_notes("Refused by a ceiling. No line here would allow them.", observed.past_ceiling),
    ]
    return "\n".join(lines) + "\n"


class _Proposal:
    """`keys` are all of it but its `allow` rules, which come with comments."""

    def __init__(self, observed: Observed, policy: Policy, files: Sequence[str]) -> None:
        includes = Includes(files, observed, policy)
        included = load_included(includes.names)
        sections = sections_for(observed, policy, included)
        self.allow = Allow(observed, policy, sections, included)
        self.advice = [
            *(f"{Path(f).name} is not included: {why}." for f, why in includes.not_named.items()),
            *advice_on_pushes(observed, policy, sections),
            *_advice(policy, sections, included),
        ]
        names = [*includes.names, *self.allow.presets]
        self.advice += advice_on_presets(load_included(self.allow.presets), policy)
        kept = _kept(policy, sections, observed.tainted_hosts - observed.hosts)
        kept = structs.replace(kept, models=models_for(observed.calls(), policy.models))
        kept = self._admit_forge_api(kept, load_included(names).allow + self.allow.rules())
        self.keys = _own_keys(kept, names)

    def loads(self) -> bool:
        """Two files cannot always share a registry."""
        try:
            policy_from(self.keys, Path())
        except EgressError:
            return False
        return True

    def _admit_forge_api(self, kept: Policy, allow: tuple[Rule, ...]) -> Policy:
        """The run itself wrote through the forge's API, and could not start again without it."""
        whole = structs.replace(kept, allow=allow)
        self.advice += [f"Careful: {each}" for each in wide_pull_requests(whole).values()]
        try:
            refuse_unsafe(whole)
        except EgressError:
            ways = {w.repository: w for w in ways_round(whole) if not w.repository.allow_forge_api}
            self.advice += [f"Careful: {way.describe()}" for way in ways.values()]
            git = (structs.replace(e, allow_forge_api=True) if e in ways else e for e in kept.git)
            return structs.replace(kept, git=tuple(git))
        return kept


def _own_keys(kept: Policy, includes: list[str]) -> Keys:
    """Without what the includes say, or what is the default anyway."""
    names = [binding.name for binding in kept.credentials]
    keys = beyond(keys_of(kept), keys_of(load_included(includes, names)))
    # To name a credential is what turns it on.
    on_already = {each.name for each in load_included(includes).credentials if each.hosts}
    given = keys.pop("credentials", {})
    credentials = {n: given.get(n, {}) for n in names if n in given or n not in on_already}
    head: Keys = {"version": 1, "include": includes}
    order = {"deny": keys.get("deny"), "credentials": credentials}
    return head | {key: value for key, value in order.items() if value} | keys


def _kept(policy: Policy, sections: Policy, shunned: set[str | None]) -> Policy:
    """The rest of the run's policy."""
    logins = {
        each.credential
        for each in policy.registries
        if (each.credential or "").startswith(f"EGRESS_{each.ecosystem.upper()}_LOGIN")
    }
    implied = {e.credential for e in policy.git} | {r.credential for r in policy.registries}
    left_out = logins | {
        each.name
        for each in policy.credentials
        if each.name in implied and not each.hosts and each.origin == Origin("env", each.name)
        if not each.kind
    }
    pinned = {host: at for host, at in policy.upstream.hosts.items() if host not in shunned}
    return structs.replace(
        policy,
        allow=(),
        credentials=tuple(each for each in policy.credentials if each.name not in left_out),
        leaks=structs.replace(
            policy.leaks, action="block" if policy.leaks.action == "record" else policy.leaks.action
        ),
        registries=_as_written(sections.registries, logins),
        git=sections.git,
        upstream=structs.replace(policy.upstream, hosts=pinned),
        sandbox=structs.replace(policy.sandbox, env={}),
    )


def _as_written(registries: tuple[Registry, ...], logins: set[str | None]) -> tuple[Registry, ...]:
    """Without what the next start finds again on its own machine."""
    written: dict[tuple[str, str | None], Registry] = {}
    for registry in registries:
        registry = structs.replace(
            ecosystem_of(registry.ecosystem).with_found_keys(registry, None),
            pins=None if registry.lockfiles else registry.pins,
        )
        # A login that came from the client's settings is found again only along with the URL.
        if registry.credential in logins:
            registry = structs.replace(registry, url=None, credential=None, scopes=())
        if (twin := written.get((registry.ecosystem, registry.url))) and twin.packages is not None:
            both = registry.packages and tuple(sorted({*twin.packages, *registry.packages}))
            registry = structs.replace(registry, packages=twin.packages if both == () else both)
        written[registry.ecosystem, registry.url] = registry
    return tuple(written.values())


def _advice(policy: Policy, sections: Policy, included: Policy) -> list[str]:
    advice = [
        f"The {each.ecosystem} registry is open to every package: the run did more than install."
        for each in sections.registries
        if (each.packages, each.pins, each.lockfiles) == (None, None, ())
    ]
    advice += [
        f"Write the command of {binding.name} again: the run masked a secret in it."
        for binding in policy.credentials
        if any(MASK in origin.value for origin in binding.origins)
    ]
    if any(MASK in command for command in policy.sandbox.setup):
        advice.append("Write sandbox.setup again: the run masked a secret in it.")
    if names := [name for name in policy.sandbox.env if name not in included.sandbox.env]:
        advice.append(f"Set sandbox.env again; a run keeps no values: {', '.join(names)}")
    if "record" in (policy.leaks.action, *(rule.action for rule in policy.allow)):
        advice.append("The run only recorded some leaks. This policy blocks them.")
    return advice


def _notes(title: str, notes: Counter[str]) -> list[str]:
    lines = [f"  {words}" + (f" ({n:,} times)" if n > 1 else "") for words, n in notes.items()]
    return ["", *map(comment, [title, *lines])] if lines else []
