"""Sandboxes on a Kubernetes cluster: a gateway pod, a workload pod and NetworkPolicies."""
