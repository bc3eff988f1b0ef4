"""A URL that the provider is asked to reach must pass as if the workload had asked for it."""

import re
from collections.abc import Callable

from msgspec import structs

from egress.policy.decision import Decision, Reason
from egress.policy.hosts import bracketed
from egress.policy.limits import MAX_URL_BYTES
from egress.policy.normalise import normalise, raw_request_for
from egress.policy.request import Request

# Parsers disagree about a login, a backslash, a control character, a space at the end, and a
# host that is escaped or not in ASCII. The provider's parser is not known.
_PLAIN_URL = re.compile(
    r"(?ai:https?)://([-A-Za-z0-9_.]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
    r"(?:[/?#][^\x00-\x1f\x7f\\\ud800-\udfff]*)?(?<!\s)"
)
_VERBS = {"GET": "fetch a URL", "POST": "send data to a URL"}


def refusal_of_url(method: str, url: str, decide: Callable[[Request], Decision]) -> Decision | None:
    asks = f"the provider is asked to {_VERBS[method]}"
    if not (plain := len(url) <= MAX_URL_BYTES and _PLAIN_URL.fullmatch(url)):
        return _not_plain(asks)
    request, fault = normalise(raw_request_for(method, url, has_body=method == "POST"))
    spelled, host = plain[1].removesuffix("."), bracketed(request.host)
    if fault or spelled.lower() != host:
        return _not_plain(asks)
    decision = decide(request)
    if decision.allowed:
        return None
    # As the request has it: in lower case, a secret in the name would not be masked.
    told = decision.masked(lambda text: text.replace(host, spelled))
    return structs.replace(told, message=f"{asks}, and {told.message}", matched=())


def _not_plain(asks: str) -> Decision:
    message = (
        f"{asks} that could be read in several ways. Write it as http(s)://host/path, with the "
        "host in its usual ASCII form, and no login, backslash or control character."
    )
    return Decision(reason=Reason.UNINSPECTABLE, message=message)
