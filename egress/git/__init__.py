"""The `git` section of a policy: git's smart protocol, and what a push may change."""
