"""Counts the server-sent events of each stream as they pass, without holding any back."""

import logging

from mitmproxy import http


def responseheaders(flow: http.HTTPFlow) -> None:
    if not flow.response.headers.get("content-type", "").startswith("text/event-stream"):
        return
    flow.metadata["events"], last = 0, b""

    def count(piece: bytes) -> bytes:
        nonlocal last
        # The empty line that ends an event may be split between two pieces.
        text = last + piece.replace(b"\r", b"")
        flow.metadata["events"] += text.count(b"\n\n")
        last = text[-1:]
        return piece

    flow.response.stream = count


def response(flow: http.HTTPFlow) -> None:
    if "events" in flow.metadata:
        logging.info(f"{flow.request.host} sent {flow.metadata['events']} events")
