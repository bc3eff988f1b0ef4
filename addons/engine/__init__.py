"""Carries bytes for the gateway, with mitmproxy's protocol code. It implements gateway/wire.py."""
