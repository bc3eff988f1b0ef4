"""Requests to a model's API: which model they call, and what they ask the provider to reach."""
