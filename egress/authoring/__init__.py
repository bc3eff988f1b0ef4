"""Writing a policy: `init`, `check`, `explain`, `learn` and `replay`."""
