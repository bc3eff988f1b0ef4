"""What others in the cluster have added to a run: to its pods, or to what they may reach."""

from collections.abc import Iterable, Iterator, Mapping

from egress.backends.kubernetes.manifests import STANDING_POLICY, WORKLOAD, Object
from egress.sandbox.run_lock import ROLE_LABEL

_KEPT = (
    *("automountServiceAccountToken", "enableServiceLinks", "shareProcessNamespace"),
    *("dnsPolicy", "dnsConfig", "restartPolicy", "runtimeClassName", "securityContext"),
)
_OF_THE_NODE = ("hostNetwork", "hostPID", "hostIPC")


def changes_to_pod(sent: Object, stored: Object) -> Iterator[str]:
    """Those of an admission webhook that matter. It may still move an image or place the pod."""
    ours, theirs = sent["spec"], stored["spec"]
    if not _holds(stored["metadata"].get("labels"), sent["metadata"]["labels"]):
        yield "changed its labels"
    yield from (f"set {key}" for key in _OF_THE_NODE if theirs.get(key))
    yield from (f"changed {k}" for k in _KEPT if k in ours and not _holds(theirs.get(k), ours[k]))
    known = {volume["name"]: volume.keys() for volume in ours["volumes"]}
    for volume in theirs.get("volumes") or ():
        if volume.keys() != known.get(volume["name"]):
            yield f"added the volume {volume['name']}"
    for kind in ("initContainers", "containers"):
        wanted = {each["name"]: each for each in ours[kind]}
        found = {each["name"]: each for each in theirs.get(kind) or ()}
        if added := [name for name in found if name not in wanted]:
            yield from (f"added the container {name}" for name in added)
        elif list(found) != list(wanted):
            yield f"changed its {kind}"
        else:
            for name in found:
                yield from _changes_to_container(wanted[name], found[name])


def _changes_to_container(ours: Object, theirs: Object) -> Iterator[str]:
    name, rights = ours["name"], theirs.get("securityContext") or {}
    if any(theirs.get(key) != (ours.get(key) or None) for key in ("command", "args", "lifecycle")):
        yield f"changed what the container {name} runs"
    more = rights.get("privileged") or (rights.get("capabilities") or {}).get("add")
    if more or not _holds(rights, ours.get("securityContext") or {}):
        yield f"changed the rights of the container {name}"
    sources = (each.get("valueFrom") or {} for each in theirs.get("env") or ())
    if theirs.get("envFrom") or any("secretKeyRef" in source for source in sources):
        yield f"gave the container {name} variables from a Secret or a ConfigMap"


def _holds(found: object, wanted: object) -> bool:
    """Whether it has all that is wanted. It may have more keys."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_holds(found.get(k), v) for k, v in wanted.items())
    return found == wanted


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """An operator that is not known counts as a match."""

    def meets(term: Object) -> bool:
        key, values = term["key"], term.get("values") or ()
        return {
            "In": labels.get(key) in values,
            "NotIn": labels.get(key) not in values,
            "Exists": key in labels,
            "DoesNotExist": key not in labels,
        }.get(term["operator"], True)

    exact = (selector.get("matchLabels") or {}).items() <= labels.items()
    return exact and all(map(meets, selector.get("matchExpressions") or ()))


def widening(policies: Iterable[Object], labels: Mapping[str, str], *ways: str) -> list[str]:
    """The names of those that allow a pod something. `ways` are `Ingress` and `Egress`."""

    def allows(spec: Object) -> bool:
        return any(way in spec["policyTypes"] and spec.get(way.lower()) for way in ways)

    return sorted(
        policy["metadata"]["name"]
        for policy in policies
        if allows(policy["spec"]) and selects(policy["spec"].get("podSelector") or {}, labels)
    )


def has_standing_policy(policies: Iterable[Object]) -> bool:
    """Whether that of rbac.yaml is among them, and still covers every workload both ways."""
    return any(
        selects(policy["spec"].get("podSelector") or {}, {ROLE_LABEL: WORKLOAD})
        and {"Ingress", "Egress"} <= set(policy["spec"]["policyTypes"])
        for policy in policies
        if policy["metadata"]["name"] == STANDING_POLICY
    )
