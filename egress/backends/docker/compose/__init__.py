"""Puts the services of a Compose project where a sandbox has its one workload."""
