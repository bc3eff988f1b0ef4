"""Coding agents: their files, and what `egress agent` makes of one."""
