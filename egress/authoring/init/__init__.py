"""`egress init`: a first policy, from what a project's folder shows."""
