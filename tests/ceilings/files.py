"""Writing a policy and its ceilings, and reading them as a command does."""

import json

import yaml

from egress.judge import Judge
from egress.launch.ceilings import under_ceilings
from egress.policy.normalise import normalise, raw_request_for
from egress.policyfile.load import load_policy


def written(path, content):
    """`content` is YAML text, or what to write as that."""
    if not isinstance(content, str):
        content = yaml.safe_dump(json.loads(json.dumps(content, default=str)), sort_keys=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def held(folder, policy, *ceilings, **flags):
    paths = [written(folder / f"ceiling{n or ''}.yaml", each) for n, each in enumerate(ceilings)]
    return under_ceilings(load_policy(written(folder / "egress.yaml", policy), **flags), paths)


def request(method, url, *headers):
    has_body = method not in ("GET", "HEAD")
    return normalise(raw_request_for(method, url, headers, has_body=has_body))[0]


def decision(policy, method, url, *headers):
    return Judge(policy).route(request(method, url, *headers)).decision
