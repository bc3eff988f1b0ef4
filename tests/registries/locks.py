from pathlib import Path

from egress.policyfile.load import policy_from


def read_lockfile(ecosystem, path):
    """The pins that a policy gets from it."""
    [entry] = policy_from({"registries": {ecosystem: {"lockfile": path}}}, Path()).registries
    return entry.pins
