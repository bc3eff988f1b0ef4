"""What `egress check` warns of about model APIs: a provider that is left free to relay."""

from collections.abc import Iterator

from egress.policy.hosts import patterns_overlap
from egress.policy.model import HostPattern, ModelApi, Models, Policy, Rule
from egress.policy.rules import can_write
from egress.policyfile.unsafe import covers_anyones_name

_PROVIDERS: dict[str, ModelApi] = {
    "api.anthropic.com": "anthropic",
    ".api.openai.com": "openai",
    "*.openai.azure.com": "openai",
    "generativelanguage.googleapis.com": "gemini",
    "aiplatform.googleapis.com": "gemini",
    "*-aiplatform.googleapis.com": "gemini",
}
# Sign-in and settings, where no model is called.
_OTHER_PATHS = ("/api/", "/v1/oauth/")


def model_risks(policy: Policy) -> Iterator[tuple[str, str | None, str]]:
    """The code, the source and the message of each."""
    with_api = [rule for rule in policy.allow if rule.api]
    for rule in policy.allow:
        if (api := _unchecked_api(rule)) and not any(_covers(each, rule) for each in with_api):
            message = (
                f"{rule.text} lets the provider fetch any URL and run any tool for the workload. "
                f"Add `api: {api}` to the rule, or use the preset {api}."
            )
            yield "model-relay", rule.source, message
    if policy.models != Models(source=policy.models.source) and not with_api:
        message = "models applies to nothing, as no rule has `api`. Add it to the model's rule."
        yield "models-unused", policy.models.source or None, message


def _unchecked_api(rule: Rule) -> ModelApi | None:
    """A rule for anyone's host, and one that is relayed unread, have warnings of their own."""
    if rule.api or rule.protocol != "https" or not can_write(rule):
        return None
    if rule.host == "*" or covers_anyones_name(rule.host):
        return None
    if rule.paths and all(path.startswith(_OTHER_PATHS) for path in rule.paths):
        return None
    hosts = (host for host in _PROVIDERS if patterns_overlap(HostPattern(host), rule.host))
    return _PROVIDERS.get(next(hosts, ""))


def _covers(checked: Rule, rule: Rule) -> bool:
    """A wider rule does not lift the conditions, so one with `api` is enough for its paths."""
    same_origin = (checked.host, checked.port) == (rule.host, rule.port)
    return same_origin and (not checked.paths or set(checked.paths) >= set(rule.paths or ["/**"]))
