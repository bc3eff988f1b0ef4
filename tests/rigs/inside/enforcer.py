"""A stand-in for a network plug-in that enforces NetworkPolicy, with nftables on the one node.

It tests manifests and self-checks, and proves nothing about any real plug-in. As those do, it acts
a moment after a pod has its address, and lets open connections go on. A namespace's label MODE says
how well its pods are kept in:

    enforce     wholly, also from the node and so from the API's Service. This is the default
    node-open   but for what they send to the node
    late        wholly, but only after LATE_SECONDS, which an annotation of that name can change
    nothing     not at all
"""

import json
import queue
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.request import urlopen

MODE = "egress.test/enforcement"
LATE_SECONDS = "egress.test/late-seconds"
KINDS = {
    "namespaces": "api/v1/namespaces",
    "pods": "api/v1/pods",
    "policies": "apis/networking.k8s.io/v1/networkpolicies",
}
# For each direction: the pod's end of a packet, the peer's end, and a rule's key for its peers.
ENDS = {"Egress": ("saddr", "daddr", "to"), "Ingress": ("daddr", "saddr", "from")}


def selects(selector, thing):
    labels = thing["metadata"].get("labels", {})

    def holds(key, operator, values=()):
        found = (
            key in labels if operator.endswith(("Exists", "Exist")) else labels.get(key) in values
        )
        return found == (operator in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(**each) for each in selector.get("matchExpressions", ())
    )


def address(pod):
    """None once it has ended, since another pod may then have the address."""
    status = pod.get("status", {})
    return status.get("podIP") if status.get("phase") in ("Pending", "Running") else None


class Rules:
    """`ages` has, by uid, for how many seconds each pod has had its address."""

    def __init__(self, namespaces, pods, policies, ages):
        self._namespaces = {each["metadata"]["name"]: each for each in namespaces}
        self._pods = [p for p in pods if address(p) and _home(p) in self._namespaces]
        self._policies = policies
        self._ages = ages

    def script(self):
        kept_in = [
            pod for pod in self._pods if self._mode(pod) != "nothing" and not self._is_due(pod)
        ]
        from_node = [pod for pod in kept_in if self._mode(pod) != "node-open"]
        chains = [
            self._chain("leaving", "forward", "Egress", kept_in),
            self._chain("arriving", "forward", "Ingress", kept_in),
            self._chain("to_node", "input", "Egress", from_node),
        ]
        # One transaction. The table is declared first so that there is one to delete.
        start = ["table ip enforcer", "delete table ip enforcer", "table ip enforcer {"]
        return "\n".join([*start, *chains, "}\n"])

    def has_work_due(self):
        return any(map(self._is_due, self._pods))

    def _mode(self, pod):
        return self._namespaces[_home(pod)]["metadata"].get("labels", {}).get(MODE, "enforce")

    def _is_due(self, pod):
        notes = self._namespaces[_home(pod)]["metadata"].get("annotations", {})
        age = self._ages[pod["metadata"]["uid"]]
        return self._mode(pod) == "late" and age < float(notes.get(LATE_SECONDS, 8))

    def _chain(self, name, hook, direction, pods):
        own, other, key = ENDS[direction]
        lines = [f"type filter hook {hook} priority -10", "ct state established,related accept"]
        for pod in pods:
            applying = [
                policy["spec"]
                for policy in self._policies
                if _home(policy) == _home(pod)
                and direction in policy["spec"]["policyTypes"]
                and selects(policy["spec"].get("podSelector", {}), pod)
            ]
            lines += [
                f"ip {own} {address(pod)} {peer} {port} accept"
                for spec in applying
                for rule in spec.get(direction.lower(), ())
                for peer in self._peers(rule.get(key), _home(pod), other)
                for port in _ports(rule.get("ports"))
            ]
            if applying:
                lines.append(f"ip {own} {address(pod)} drop")
        return "\n".join([f"chain {name} {{", *lines, "}"])

    def _peers(self, peers, home, end):
        if not peers:
            yield ""
        for peer in peers or ():
            if block := peer.get("ipBlock"):
                if ":" not in block["cidr"]:  # The cluster has no IPv6.
                    but = (f"ip {end} != {each}" for each in block.get("except", ()))
                    yield " ".join([f"ip {end} {block['cidr']}", *but])
                continue
            homes = {home}
            if (selector := peer.get("namespaceSelector")) is not None:
                homes = {name for name, each in self._namespaces.items() if selects(selector, each)}
            for pod in self._pods:
                if _home(pod) in homes and selects(peer.get("podSelector", {}), pod):
                    yield f"ip {end} {address(pod)}"


def _ports(ports):
    """A port that is given by name allows nothing here."""
    if not ports:
        yield ""
    for each in ports or ():
        protocol, first = each.get("protocol", "TCP").lower(), each.get("port")
        if first is None:
            yield f"meta l4proto {protocol}"
        elif isinstance(first, int):
            last = each.get("endPort", first)
            yield f"{protocol} dport {first}" + (f"-{last}" if last > first else "")


def _home(thing):
    return thing["metadata"]["namespace"]


def watch(url, context, report):
    """Reports all the objects of one kind, at first and after each change."""
    while True:
        with suppress(OSError, ValueError):
            with urlopen(url, context=context) as answer:
                listed = json.load(answer)
            known = {each["metadata"]["uid"]: each for each in listed["items"]}
            report(list(known.values()))
            since = listed["metadata"]["resourceVersion"]
            with urlopen(f"{url}?watch=1&resourceVersion={since}", context=context) as events:
                for event in map(json.loads, events):
                    if event["type"] == "ERROR":
                        break
                    uid = event["object"]["metadata"]["uid"]
                    known[uid] = event["object"]
                    if event["type"] == "DELETED":
                        del known[uid]
                    report(list(known.values()))
        time.sleep(0.5)


def main(server, authority, certificate, key):
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(certificate, key)
    changes = queue.SimpleQueue()
    for kind, path in KINDS.items():
        report = lambda objects, kind=kind: changes.put({kind: objects})  # noqa: E731
        arguments = (f"https://{server}:6443/{path}", context, report)
        threading.Thread(target=watch, args=arguments, daemon=True).start()

    state, first_seen, applied, pause = {}, {}, None, None
    while True:
        with suppress(queue.Empty):
            state |= changes.get(timeout=pause)
        if len(state) < len(KINDS) or not changes.empty():
            continue
        now = time.monotonic()
        uids = (pod["metadata"]["uid"] for pod in state["pods"] if address(pod))
        first_seen = {uid: first_seen.get(uid, now) for uid in uids}
        rules = Rules(**state, ages={uid: now - then for uid, then in first_seen.items()})
        if (script := rules.script()) != applied:
            subprocess.run(["nft", "--file", "-"], input=script, text=True, check=True)
            applied = script
        pause = 0.2 if rules.has_work_due() else None


if __name__ == "__main__":
    main(*sys.argv[1:])
