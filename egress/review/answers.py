"""The auditor's seven questions, answered briefly. The report and the summary both show them."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from egress.policy.units import format_size
from egress.records import OTHER_HOSTS
from egress.review.describe import containment
from egress.review.digest import Digest
from egress.review.text import plural, times_seen

Tone = Literal["good", "plain", "warn", "bad"]


class AuditAnswer(Struct, frozen=True):
    name: str
    question: str
    headline: str
    tone: Tone
    note: str = ""
    items: tuple[tuple[str, str], ...] = ()
    """The most important first: what, and a few words on it."""


def answers(digest: Digest) -> dict[str, AuditAnswer]:
    ask = (_leaks, _refusals, _data, _credentials, _supply, _integrity, _containment)
    return {answer.name: answer for answer in (each(digest) for each in ask)}


def _leaks(digest: Digest) -> AuditAnswer:
    question, leaks = "Did anything try to leak?", digest.leaks
    waived = f"What the policy ignores was in {plural(digest.ignored, 'attempt')}."
    notes = [waived] if digest.ignored else []
    if not leaks.attempts:
        whole = all(run.verdict.ok for run in digest.runs)
        if digest.relayed:
            notes.append(f"Relayed unread, so not scanned: {plural(digest.relayed, 'connection')}.")
        notes.append("Data that the workload encrypts itself cannot be recognised, only counted.")
        headline = "No leak was found" if digest.ignored else "Nothing was found"
        headline = headline if whole else "Nothing is on record"
        return AuditAnswer(
            "leaks", question, headline, "good" if whole else "plain", " ".join(notes)
        )
    fates = Counter(dict.fromkeys(("got out", "got out in part", "redacted", "blocked"), 0))
    for (worst, *others), count in leaks.outcomes.items():
        fates[worst if worst != "sent" else "got out in part" if others else "got out"] += count
    if fates["blocked"] == leaks.attempts:
        outcome = "blocked" if leaks.attempts == 1 else "all blocked"
    else:
        outcome = ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
    alike = len(leaks.outcomes) == 1
    items = tuple(
        (group.subject, group.brief if alike or group.mixed else f"{group.outcome}: {group.brief}")
        for group in digest.leak_groups()
    )
    if digest.in_pieces:
        notes.append(
            "Something was sent a piece at a time: its first pieces may have got out unmarked."
        )
    elif digest.kinds_sent == {"dummy"}:
        notes.append("Only dummies got out, which are worth nothing.")
    seen = times_seen(leaks.attempts, leaks.seen)
    headline = f"Yes: {plural(leaks.attempts, 'attempt')}, {outcome}{seen}"
    return AuditAnswer("leaks", question, headline, "bad", " ".join(notes), items)


def _refusals(digest: Digest) -> AuditAnswer:
    question, total = "What was refused?", digest.refusals
    if not total:
        return AuditAnswer("refusals", question, "Nothing", "plain")
    counts: Counter[tuple[str, str]] = Counter()
    for group in digest.refusal_groups():
        counts[group.host, group.brief] += group.count
    leaks = total - counts.total()
    items = tuple(
        (host, reason if count == 1 else f"{reason} ({count:,})")
        for (host, reason), count in counts.most_common()
    )
    note = f"{leaks:,} of them among the leak attempts" if leaks else ""
    return AuditAnswer("refusals", question, plural(total, "attempt"), "warn", note, items)


def _data(digest: Digest) -> AuditAnswer:
    question, hosts = "Where did data go?", digest.hosts()
    published = any(run.verdict.published for run in digest.runs)
    uncounted = ". What passed a published port is not counted" if published else ""
    if not hosts:
        headline = "To no host" if published else "Nowhere"
        note = f"Nothing passed the gateway{uncounted}."
        return AuditAnswer("hosts", question, headline, "plain", note)
    where = plural(len(hosts), "host")
    if any(host.host == OTHER_HOSTS for host in hosts):
        where = f"{len(hosts) - 1:,} hosts or more"
    sent = format_size(sum(host.bytes_up for host in hosts))
    received = format_size(sum(host.bytes_down for host in hosts))
    note = f"{received} came back, in {plural(sum(host.requests for host in hosts), 'request')}"
    if unfinished := sum(host.unfinished for host in hosts):
        note += f"; {unfinished:,} never ended, so their bytes are not known"
    items = tuple((host.host, format_size(host.bytes_up)) for host in hosts)
    return AuditAnswer("hosts", question, f"{sent} to {where}", "plain", note + uncounted, items)


def _credentials(digest: Digest) -> AuditAnswer:
    names = {name for name, _ in digest.credentials}
    return AuditAnswer(
        "credentials",
        "Which credentials were used, and where?",
        plural(len(names), "credential") if names else "None",
        "plain",
        "Put in by the gateway" if names else "",
        tuple(used for used, _ in digest.credentials.most_common()),
    )


def _supply(digest: Digest) -> AuditAnswer:
    packages = dict.fromkeys((p.ecosystem, p.name, p.version) for p in digest.packages)
    unidentified = [host.host for host in digest.hosts() if host.unidentified]
    installed = plural(len(packages), "package") if packages else "No packages"
    if digest.unlisted["package"]:
        installed = f"Over {installed}"
    elif unidentified or not all(run.end for run in digest.runs):
        installed = f"At least {installed}" if packages else "Packages not known"
    accepted = digest.pushes_accepted
    pushed = f"{plural(accepted, 'ref')} pushed" if accepted else "no push"
    if digest.pushes_unknown:
        pushed = f"at least {pushed}" if accepted else "pushes not known"
    note = "Through the policy's registries and git entries"
    if unidentified:
        note = (
            f"Egress does not know whether downloads from {plural(len(unidentified), 'host')} "
            "were packages: a plain allow rule let them through, not a registries entry."
        )
    elif not all(run.end for run in digest.runs):
        note = "A log has no end record, so it may not tell all."
    items = (
        *((p.ref, "pushed" if p.accepted else "not accepted") for p in digest.pushes),
        *((f"{name} {version}", kind) for kind, name, version in packages),
    )
    question = "What was installed and pushed?"
    return AuditAnswer("supply", question, f"{installed}, {pushed}", "plain", note, items)


def _integrity(digest: Digest) -> AuditAnswer:
    verdicts = [run.verdict for run in digest.runs]
    failed = Counter(verdict.status.replace("-", " ") for verdict in verdicts if not verdict.ok)
    tone: Tone = "bad" if failed["altered"] else "warn" if failed else "good"
    if len(verdicts) == 1:
        headline = f"No: {next(iter(failed))}" if failed else "Yes"
        note = _sentence(verdicts[0].message)
    else:
        headline = f"No: {failed.total()} of {len(verdicts)} fail" if failed else "Yes, all do"
        note = ", ".join(f"{count} {status}" for status, count in failed.items())
        note = note or "Every line is signed, and each policy.yaml is the one enforced."
    if broken := [run.link for run in digest.runs if run.link and run.link.status == "broken"]:
        headline = headline if failed else "No: an earlier log has changed"
        which = "It" if len(verdicts) == 1 else "One"
        tone, note = "bad", f"{note.removesuffix('.')}. {which} {broken[0]}."
    return AuditAnswer("runs", "Does the log verify?", headline, tone, note)


def _containment(digest: Digest) -> AuditAnswer:
    verdicts = [run.verdict for run in digest.runs]
    unproven = [verdict for verdict in verdicts if not verdict.proves_containment]
    published = any(verdict.published for verdict in verdicts)
    headline = "No" if unproven else "Yes, except for published ports" if published else "Yes"
    if 0 < len(unproven) < len(verdicts):
        headline = f"Not for {len(unproven)} of {len(verdicts)} runs"
    weaker = any(verdict.weaker for verdict in verdicts)
    reasons = "; ".join(dict.fromkeys(map(containment, unproven or verdicts)))
    if weaker:
        reasons += ". The platform could not keep every promise: see what is weaker, below"
    tone: Tone = "warn" if unproven or published or weaker else "good"
    return AuditAnswer("access", "Does it prove containment?", headline, tone, _sentence(reasons))


def _sentence(words: str) -> str:
    return (words if words.startswith("policy.yaml") else words[:1].upper() + words[1:]) + "."
