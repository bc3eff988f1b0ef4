"""Adapters for agent frameworks. Each needs the extra of its name, and uses only the public API."""
