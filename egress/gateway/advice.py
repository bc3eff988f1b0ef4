"""Words for failures that the client itself reports badly, or not at all."""

_CURE = (
    "Point it at the file that $SSL_CERT_FILE names, or, if it pins certificates, "
    "allow the host with a tls:// rule."
)
CA_REJECTED = (
    f"the client rejected the gateway's certificate: it does not trust the run's CA. {_CURE}"
)

# Clients ask for these in passing, and do well without an answer.
_OPTIONAL_TYPES = frozenset({"A", "AAAA", "HTTPS", "SVCB", "PTR"})
_OPTIONAL_NAMES = (b"_http._tcp.", b"_https._tcp.", b"_grpclb._tcp.", b"_grpc_config.")


def ca_perhaps_rejected(host: str) -> str:
    return (
        f"A client left {host} on seeing the gateway's certificate, and made no request. "
        f"It probably does not trust the run's CA. {_CURE}"
    )


def unanswered_lookup(name: bytes, type: str) -> str | None:
    if type in _OPTIONAL_TYPES or name.lower().startswith(_OPTIONAL_NAMES):
        return None
    advice = f"{type} lookups get an empty answer, since no DNS question leaves the sandbox."
    if type == "SRV":
        advice += (
            " Give the client the servers' own names and ports (mongodb:// in place of"
            " mongodb+srv://, say), and allow each with a tcp:// or tls:// rule."
        )
    return advice
