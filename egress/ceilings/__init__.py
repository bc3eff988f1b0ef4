"""Holding a policy to its ceilings, attempt by attempt. docs/ceiling.md has the rules."""
