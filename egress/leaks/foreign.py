"""On a host with a bound credential, any other one would open somebody else's account."""

from msgspec.structs import replace

from egress.credentials.aws import KEY_ID
from egress.credentials.minted.endpoints import fields_in
from egress.credentials.minted.names import names_a_code, takes_refresh_token
from egress.credentials.places import message_fields
from egress.credentials.vault import Vault
from egress.leaks.aws_logins import with_aws_logins
from egress.leaks.head import Field
from egress.leaks.hit import Hit
from egress.leaks.issued import IssuedTokens, Source
from egress.leaks.logins import Login, login_values, logins
from egress.leaks.memo import Memo
from egress.leaks.verdict import Terms
from egress.policy.model import Host, Place
from egress.policy.request import Request
from egress.policy.rules import covers

_MOST_REPORTED = 8


class ForeignLogins:
    """Finds the logins that are neither the policy's nor issued by the host in this run."""

    def __init__(self, vault: Vault, issued: IssuedTokens) -> None:
        self._vault = vault
        self._issued = issued
        self.refresh()
        # A binding may narrow where its own dummy works, but it guards all of the host.
        self._bound = [
            (replace(rule, paths=(), methods=(), protocol=None), binding)
            for binding in (*vault.bindings, *([vault.aws.binding] if vault.aws else []))
            for rule in binding.hosts
        ]
        self._known: Memo[tuple[str, int, bool], frozenset[Place]] = Memo()

    def refresh(self) -> None:
        self._dummies = self._vault.all_dummies()

    def watches(self, request: Request) -> bool:
        return bool(self._places(request))

    def in_request(
        self, request: Request, body: bytes, fields: list[Field], terms: Terms
    ) -> list[Login]:
        """The foreign logins. Takes out of `fields` the tokens that are judged as logins."""
        signs_in = bool(self._vault.minted.endpoints.surely_at(request))
        places = self._places(request, signs_in)
        if not (places or fields or signs_in):
            return []
        if places and body:
            self._issued.note_sent(request, body)
        found = self._logins(request, body, places, terms)
        renewing = self._refresh_tokens(found, body) if signs_in else []
        if signs_in:
            _drop_codes(request, body, fields)
        found += renewing
        for field in fields:
            if terms.vouched and field.where in ("path", "query"):
                field.hits = [hit for hit in field.hits if hit.kind != "pattern"]
            elif places or terms.allow_foreign:
                field.hits = [hit for hit in field.hits if not _is_login(hit, found)]
        found = found if places else renewing
        if terms.allow_foreign or not found:
            return []
        # A known value that is refused as a leak is not somebody else's as well.
        excused = {
            hit.where
            for field in fields
            for hit in field.hits
            if hit.kind != "pattern" and not hit.piece and terms.outcome(hit) == "blocked"
            if not is_ordinary_word(self._vault, request.host, hit)
        }
        if terms.vouched:
            excused.add("query")
        return self._foreign(request, terms, [each for each in found if each.where not in excused])

    def _logins(
        self, request: Request, body: bytes, places: frozenset[Place], terms: Terms
    ) -> list[Login]:
        if not ((aws := self._vault.aws) and aws.guards(request)):
            return list(logins(request, body, places, self._dummies))
        request = aws.without_own_signature(request)
        found = list(logins(request, body, places, self._dummies))
        if terms.allow_foreign:
            return found
        return with_aws_logins(found, request, body, self._issued, terms)

    def _refresh_tokens(self, found: list[Login], body: bytes) -> list[Login]:
        """Those in a request to a login endpoint that are not the run's own."""
        in_body = (value for name, value in fields_in(body) if takes_refresh_token(name))
        return [Login("body", value) for value in in_body if value not in self._dummies] + [
            each
            for each in found
            if takes_refresh_token(each.parameter.partition(b"=")[0].decode("latin-1"))
        ]

    def message_fields(self, request: Request) -> list[str]:
        return [place.name for place in self._places(request) if place.kind == "message"]

    def in_message(self, request: Request, terms: Terms, message: bytes) -> list[Hit]:
        """The foreign logins in a whole WebSocket message."""
        texts = () if terms.allow_foreign else message_fields(message, self.message_fields(request))
        values = (v for text in texts for v in login_values(text.encode(), self._dummies))
        found = [Login("websocket", value) for value in values]
        return [login.hit() for login in self._foreign(request, terms, found)]

    def _foreign(self, request: Request, terms: Terms, found: list[Login]) -> list[Login]:
        foreign = []
        for login in found:
            sources = [each for each in self._issued.sources(login.value) if each.as_login]
            if not any(self._was_issued_for(each, request, terms, login) for each in sources):
                others = (each.host for each in sources if each.host != request.host)
                foreign.append(replace(login, issuer=next(others, login.issuer)))
        return foreign[:_MOST_REPORTED]

    def _was_issued_for(self, source: Source, request: Request, terms: Terms, login: Login) -> bool:
        if source.url is None:
            return source.may_go_to(request, terms)
        if source.host != request.host and source.may_go_to(request, terms):
            return True
        # One credential that opens both hosts shows that they are one service.
        bound = self._vault.is_bound_to
        every = (KEY_ID, *(each.name for each in self._vault.bindings))
        names = (name for name in every if bound(name, request.host))
        one_service = any(bound(name, Host(source.host)) for name in names)
        return one_service and login.where == "query" and source.is_for(request)

    def _places(self, request: Request, signs_in: bool = False) -> frozenset[Place]:
        """Where the host's own credentials go. Empty if it has none.

        A minted one does not guard its login endpoint, where a client names itself in its own way.
        """
        key = request.host, request.port, signs_in
        if (places := self._known.get(key)) is None:
            covering = [binding for rule, binding in self._bound if covers(rule, request)]
            left_out = self._vault.minted.kept if signs_in else ()
            places = frozenset(p for b in covering if b.name not in left_out for p in b.places)
            self._known.keep(key, places, len(request.host))
        return places


def _drop_codes(request: Request, body: bytes, fields: list[Field]) -> None:
    """Some login servers give their one-time codes in the form of a JWT."""
    given = (*fields_in(body), *fields_in(request.query.encode("latin-1")))
    codes = {value for name, value in given if names_a_code(name)}
    for field in fields:
        field.hits = [hit for hit in field.hits if hit.name != "jwt" or hit.text not in codes]


def _is_login(hit: Hit, found: list[Login]) -> bool:
    return hit.kind == "pattern" and any(
        login.where == hit.where and hit.text in login.value for login in found
    )


def is_ordinary_word(vault: Vault, host: Host | None, hit: Hit) -> bool:
    """The workload never held a credential, so a weak one on another host is there by chance."""
    return hit.kind == "credential" and vault.is_weak_away_from(hit.name, host)
