"""What the gateway changes on purpose. docs/gateway.md has the same list, under the same names."""

DROPPED = {
    *("connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate"),
    *("te", "upgrade", "http2-settings", "alt-svc", "sec-websocket-extensions"),
    *("egress-reason", "egress-error"),
}
REWRITTEN = {"transfer-encoding", "host", "accept-encoding"}
# The gateway has its own of these for each of its two connections.
_ITS_OWN = {"connection", "te", "upgrade"}


def direct(fields):
    """The fields of a direct exchange that must also pass the gateway, spelled and ordered so."""
    fields = list(fields)
    options = ",".join(value for name, value in fields if name.lower() == "connection")
    gone = DROPPED | {option.strip().lower() for option in options.split(",")}
    return through([field for field in fields if field[0].lower() not in gone])


def through(fields):
    """Those of an exchange through the gateway. One that should have been dropped stays in."""
    kept = [(n, v) for n, v in fields if n.lower() not in {*_ITS_OWN, "transfer-encoding"}]
    # Where Host and the length stand is the sender's choice, as framing is.
    moved = sorted((n.lower(), v) for n, v in kept if n.lower() in ("host", "content-length"))
    return [field for field in kept if field[0].lower() not in ("host", "content-length")] + moved
