"""Egress's own images, and how they are built."""
