"""From YAML to a Policy, and back."""
