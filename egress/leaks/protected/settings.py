"""Finds the secret values in a file of settings, such as `.env`, and leaves the settings alone."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from egress.credentials.strength import looks_random, share_of_words
from egress.leaks.matching.known import SHORTEST

# As shells, cmd, PowerShell, Dockerfiles, YAML and JSON write it, commented out or not.
_ASSIGNMENT = re.compile(
    rb"""^[ \t]*+(?P<comment>(?:\#|;|//|::|(?i:rem)[ \t])[\#;/ \t]*+)?(?:-[ \t]+)?
    (?:(?i:export|setx?|env|arg|readonly|declare)[ \t]+(?:-\w+[ \t]+)?|\$(?i:env:)?)?
    (?: ["']?(?P<name>\d?[A-Za-z_][\w.\[\]-]*+)["']?[ \t]*+(?:=>[ ]|[:?]?=|:(?!//))
      | (?i:setenv|setx|env|set[ ]-\w+)[ \t]+(?P<spaced>[A-Za-z_]\w*+)[ \t] )[ \t]*+
    (?: (?P<block>[|>][+-]?\n(?P<indent>[ \t]++)[^\n]*+(?:\n(?P=indent)[^\n]*+)*+)
      | (?(comment)(?!)|(?:"(?P<double>(?:[^"\\]|\\.){0,16384}+)"|'(?P<single>[^']{0,16384}+)')
        (?P<after>[ \t]*+(?:[\#;,][^\n]*+)?)$)
      | (?P<bare>[^\n]*+) )""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_QUOTED = re.compile(rb"""(["'`])(.*?)\1""")
_COMMENT = re.compile(rb"(?:^|[ \t])#.*")
_NEXT_STATEMENT = re.compile(rb"\s?(?:;(?:\s|$)|&&\s)|\s(?:&&?|//|;|[A-Za-z_]\w*+=)|,$")
_DEFAULT = re.compile(rb"\$\{\w++:?[-=]([^}]*+)\}")
_NO_SETTING = re.compile(rb"\s*(?:[#;\[\]{}]|//|::|---|@|(?i:rem )|$)")

_NAME_WORD = re.compile(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = re.compile(
    rb".*(?:password|passwd|passphrase|secret|(?<!by)(?<!com)pass|pwd)s?|.*pw|pswd?|pin|passcode"
)
_KEY_WORD = re.compile(rb".*(?:(?<!mon)(?<!hot)key|token|salt)s?|pepper")
# As often a way to log in as the login itself: `AUTH=oauth2`, `CREDENTIALS=same-origin`.
_VAGUE_WORD = re.compile(rb".*credentials?|auth|authorization|signature|creds|private|secrets")
# These only say which one it is, as in `API_KEY_PROD`.
_QUALIFIERS = frozenset(
    b"""admin backup base ci db dev development live local new old previous primary prod production
    qa root sandbox secondary stage staging test v value""".split()
)
_SETTING_WORDS = frozenset(
    b"""age alg algo algorithm alias arn audience backend bits bucket claim class column count days
    dir directory domain driver email enable enabled encoder encoding endpoint engine env expiration
    expire expires expiry field file filename format from grant hash hasher hashing header helper
    host hours issuer label len length lifetime limit location manager max mechanism method min
    minutes mode model name namespace param path pattern plugin policy port prefix project provider
    realm ref regex region require required reset rounds scheme scope scopes seconds service size
    source stdin storage store strategy subject suffix table template timeout ttl type uri url use
    user username var version""".split()
)
_KEYS_OF_DATA = frozenset(
    b"""cache cookie foreign group idempotency index object order partition primary project queue
    range redis routing row shard sort storage""".split()
)
# These have another sense of the word that follows.
_OTHER_SENSES = re.compile(
    rb"(?:stop|eos|bos|pad|special)_tokens?|(?:first|second|render|compiler|proxy)_pass"
)
_SWITCHES = frozenset(b"allow ask disable enable require show skip use".split())
# What a key is looked up by or stored under: a field, a header, a file.
_KEYS_NAME = re.compile(
    rb"[a-z]{2,12}_id|(?:access|auth|csrf|id|refresh|session)[-_]token|[Xx](?:-[A-Za-z]{2,12}){1,3}"
    rb"|id_(?:rsa|ecdsa|ed25519)|alias/[a-z][a-z/_-]*|(?:[a-z\d_-]+/)+[a-z\d_-]+\.[a-z]{2,7}"
)
_PUBLIC_NAME = re.compile(
    rb"PUBLIC|PUBLISHABLE"
    rb"|(?:HOST|REGION|VERSION|MODEL|PATH|DIR|RELEASE|COMMIT|REVISION|SHA|IMAGE|BUCKET|ARN|SUBNET"
    rb"|FORMAT|PATTERN|REGEX|GLOB|TEMPLATE|SCHEDULE)$",
    re.I,
)
_URL = re.compile(rb"[a-z][\w+.:-]{0,30}://(?:([^/@:]*)(?::([^/]*))?@)?[^/?#;]*(.*)", re.I | re.S)
# `user:password@host`, or Oracle's `user/password@host:port`.
_LOGIN = re.compile(
    rb"""(?:^|(?<=[\s,=]))
    (?: (?:jdbc:[\w:]++|\w++)/(?!/)(\S{1,256})@(?=//|[\w.-]++[:/])
      | (?!jdbc:|mailto:|sips?:|xmpp:|npm:)[\w.-]*+:(?!//)(\S{1,256})@(?!sha\d)[\w(/] )""",
    re.VERBOSE,
)
# Passwords that only their place tells: after curl's `-u`, mysql's `-p` and redis-cli's `-a`, in a
# line of .pgpass, in XML and in PHP's `define`.
_PLACED = re.compile(
    rb"""\bcurl\s(?:\S++\s){0,12}?(?:-u|--user)[ =]["']?[^\s:]++:([^\s"']++)
    | \b(?:mysql|mariadb)\w*+\s(?:\S++\s){0,12}?-p["']?([^\s"']++)
    | \bredis-cli\s(?:\S++\s){0,12}?-a\s["']?([^\s"']++)
    | ^[\w.*/-]++:(?:\d{4,5}+|\*):[\w*-]++:[\w.@*-]++:(\S++)$
    | <(?i:\w{0,32}password)>([^<]++)</
    | \bdefine\(\s*+["']\w{0,32}(?:PASSWORD|SECRET)["'],\s*+["']([^"']++)""",
    re.VERBOSE,
)
_NETRC = re.compile(
    rb"(?m)^[ \t]*+(?:machine\s++\S++|default)\s++(?:(?:login|account)\s++\S++\s++){0,2}"
    rb"password\s++(\S++)"
)
_LONGEST_LINE = 1024
_URL_WITH_LOGIN = re.compile(rb"""\b[a-z][\w+]{0,30}://[^\s/@:]*+:[^\s/@]++@[^\s"']++""")
_VARIABLE = re.compile(
    rb"\s*+(?:export |set |ENV )?[A-Z_]*(?:PASSWORD|SECRET|TOKEN|API_KEY)[A-Z_]*+(?:=| = [\"'])"
)
_EXPRESSION = re.compile(rb"(?i)[({\[`]|^[$%]|^[a-z_]+(?:_key|_token|secretkey)$")
"""Code that gives a secret, or the name of a variable that holds one."""
_NAMES_A_LOGIN = re.compile(rb"(?i)(?:^|_)(?:db|database|dsn|conn\w*|oracle|userid)(?:_|$)")
_ORACLE_LOGIN = re.compile(rb"\w++/(\S+)@[\w.]++")
_INNER = re.compile(
    rb"""(?P<before>^|[?&;,{(:\s])(?P<option>--)?-?["']?(?P<name>[A-Za-z][\w.-]{0,63}+)["']?
    (?:[ \t]*:?=[ \t]*|(?<=["']):[ \t]*|(?P<prose>:[ \t]+)|(?(option)|(?<=-password))[ ](?!-))
    (?i:(?:bearer|basic|token)[ ])?""",
    re.VERBOSE,
)
_ENCLOSED = re.compile(rb"""'((?:[^'\\]|\\.)*+)'|"([^"]*+)"|\{([^}]*+)\}""")
_ORDINARY = re.compile(
    rb"localhost|passw(?:or)?d|postgres|change[-_]?(?:me|it)|secret|example|default"
    rb"|(?:dis|en)abled|required|optional|bearer|undefined|your[-_ ][a-z_ -]+"
    rb"|development|production|staging|[\d.]+\.\d+(?::\d+)?|\$\{?\w+\}?|<.*>|(.)\1*|[~.]*/[\w./-]*"
    rb"|[\w./-]+\.(?:pem|key|crt|p12|pfx|jks|json|ya?ml|txt)",
    re.I,
)
_WORD_OR_NUMBER = re.compile(rb"[A-Z]?[a-z]{1,10}|[A-Z]{1,10}|[\d_,]{1,9}[a-z]{0,3}")
_TERM = re.compile(rb"[a-z]{2,10}\d?(?:[-_][a-z]{2,10})?(?:-\d{1,3})?", re.I)
_UNBROKEN = re.compile(rb"[^\W_]{12}|[a-z][A-Z].{0,40}[a-z][A-Z]|[!#$%^&*]")


class FoundSetting(NamedTuple):
    name: str
    secrets: list[bytes]
    in_a_comment: bool


def read_settings(content: bytes) -> tuple[list[FoundSetting], list[bytes]]:
    """The assignments, and the lines that are none."""
    content = b"\n".join(content.splitlines())
    settings = []
    for match in _ASSIGNMENT.finditer(content):
        name = match["name"] or match["spaced"]
        secrets = [secret for value in _readings(match) for secret in _secrets_of(name, value)]
        if remark := _COMMENT.search(match["bare"] or match["after"] or b""):
            secrets += secrets_in_text(remark[0])
        settings.append(
            FoundSetting(name.decode(), [*dict.fromkeys(secrets)], bool(match["comment"]))
        )
    return settings, [line for line in _ASSIGNMENT.sub(b"", content).splitlines() if line.strip()]


def is_remark(line: bytes) -> bool:
    """A comment, a section's title or a bracket."""
    return bool(_NO_SETTING.match(line))


def secrets_in_text(line: bytes) -> Iterator[bytes]:
    """In a comment or a line of a script, where nothing need be named."""
    yield from inner_secrets(line)
    if len(words := line.split()) == 2 and words[0].isupper() and _is_named_secret(*words):
        yield words[1]
    for word in line.split():
        if _URL.fullmatch(word):
            yield from _url_secrets(word, in_path=False)
        elif b"=" not in word.rstrip(b"=") and is_token(word := word.strip(b"#\"'`.,;()")):
            yield word


def passwords_in_lines(content: bytes) -> Iterator[bytes]:
    """In a file that is mostly something else. Code has `token = next_token`, so it takes more."""
    yield from filter(is_password, _NETRC.findall(content))
    for line in content.splitlines():
        if len(line) > _LONGEST_LINE:
            continue
        yield from filter(is_password, map(b"".join, _PLACED.findall(line)))
        for url in _URL_WITH_LOGIN.findall(line):
            yield from filter(_is_literal, _url_secrets(url, in_path=False))
        if _VARIABLE.match(line):
            for setting in read_settings(line)[0]:
                yield from filter(_is_literal, setting.secrets)


def _is_literal(value: bytes) -> bool:
    return not _EXPRESSION.search(value)


def _readings(match: re.Match[bytes]) -> list[bytes]:
    """The value as the different programs that load such a file would take it."""
    if match["block"]:
        return [b"\n".join(line.strip() for line in match["block"].splitlines()[1:])]
    if (double := match["double"]) is not None:
        return [re.sub(rb'\\(["\\$])', rb"\1", double.replace(b"\\n", b"\n")).strip()]
    if match["single"] is not None:
        return [match["single"].strip()]
    bare = match["bare"].strip()
    if quoted := _QUOTED.match(bare):
        return [quoted[2]]
    if match[0].count(b'"') == 2:  # set "NAME=value"
        bare = bare.removesuffix(b'"')
    value = _COMMENT.sub(b"", bare).strip().removesuffix(b" \\") or bare.partition(b" ")[0]
    before, mark, after = value.partition(b"#")
    if mark and len(before) >= SHORTEST and not _URL.fullmatch(value):
        return [before] if b" " in after else [value, before]
    if match["comment"] and b" " in value:
        # A remark may follow the value, or all of it may be one: `# Password: ask the team`.
        readings = [value.partition(b" ")[0], value]
        return [each for each in readings if b"=" in match[0] or share_of_words(each) < 1]
    return [value, _NEXT_STATEMENT.split(value)[0]]


def _secrets_of(name: bytes, value: bytes) -> Iterator[bytes]:
    if default := _DEFAULT.fullmatch(value):
        value = default[1]
    inner = list(inner_secrets(value))
    # Under any other name, it is as likely a package: `scope/name@latest`.
    if not inner and _NAMES_A_LOGIN.search(name) and (login := _ORACLE_LOGIN.fullmatch(value)):
        inner += filter(is_password, [login[1]])
    yield from inner
    if _URL.fullmatch(value) or (_PUBLIC_NAME.search(name) and not name.endswith(b"PASSWORD")):
        return
    scheme, _, rest = value.partition(b" ")
    if scheme.lower() in (b"bearer", b"basic", b"token") and rest:
        value = rest
    if _is_named_secret(name, value) or (not inner and not _is_list(value) and is_token(value)):
        yield value
        if b"," in value:
            yield from filter(is_token, value.split(b","))
        if _VAGUE_WORD.fullmatch(name.lower().rpartition(b"_")[2]):
            yield from filter(is_password, re.findall(rb"^[\w.@-]+[:/](.+)", value))


def _is_list(value: bytes) -> bool:
    return b"=" in value.rstrip(b"=") and b";" in value


def _is_named_secret(name: bytes, value: bytes) -> bool:
    """`DB_PASSWORD` names a secret. `PASSWORD_POLICY`, `SORT_KEY` and `MAX_TOKENS` do not."""
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    kinds = (_PASSWORD_WORD, _KEY_WORD, _VAGUE_WORD)
    places = [at for at, word in enumerate(words) if any(kind.fullmatch(word) for kind in kinds)]
    if not places or not is_password(value):
        return False
    at = places[-1]
    after = [w for w in takewhile(b"for".__ne__, words[at + 1 :]) if w not in _QUALIFIERS]
    if after == [b"user"] and _PASSWORD_WORD.fullmatch(words[at]):
        after = []
    if not _SETTING_WORDS.isdisjoint(after):
        return words[-1] == b"hash" and looks_random(value) and len(value) >= 16
    is_short = bool(_WORD_OR_NUMBER.fullmatch(value))
    if _OTHER_SENSES.fullmatch(b"_".join(words[max(at - 1, 0) :])):
        return False
    if words[0] in _SWITCHES and value.isalpha() and share_of_words(value) == 1:
        return False
    if _VAGUE_WORD.fullmatch(words[at]):
        if _TERM.fullmatch(value) and not is_token(value):
            return False
    elif any(_PASSWORD_WORD.fullmatch(words[each]) for each in places):
        return not (after and is_short)
    is_word = is_short and share_of_words(value) == 1
    is_count = value[:1].isdigit() and (is_short or (words[at] == b"tokens" and value.isdigit()))
    of_data = at and words[at - 1] in _KEYS_OF_DATA and words[at] in (b"key", b"keys")
    if is_word or is_count or of_data or _KEYS_NAME.fullmatch(value):
        return False
    return not after or (len(value) >= 10 and looks_random(value))


def inner_secrets(value: bytes) -> Iterator[bytes]:
    """The passwords and tokens in a URL, a connection string, JSON or a list of options."""
    if _URL.fullmatch(value):
        for url in re.split(rb"[\s,](?=[a-z][\w+.:-]{0,30}://)", value):
            yield from _url_secrets(url, in_path=True)
    else:
        for places in (_LOGIN, _PLACED):
            yield from filter(is_password, map(b"".join, places.findall(value)))
    for match in _INNER.finditer(value):
        rest = value[match.end() : match.end() + 1024]
        if enclosed := _ENCLOSED.match(rest):
            inner = enclosed[enclosed.lastindex or 0]
        elif match["before"] in (b"?", b"&"):
            inner = rest.partition(b"&")[0]
        elif match["before"] == b"{" and b"}" in rest and b"," not in rest:
            inner = rest.partition(b"}")[0]
        elif b";" in value:
            inner = rest.partition(b";")[0].strip()
        else:
            inner = re.split(rb"\s|,\s*\w+=", rest)[0]
            if b"(" in value[: match.end()] and b"(" not in inner:
                inner = inner.rpartition(b")")[0] or inner
        is_a_sentence = match["prose"] and share_of_words(inner) == 1 and b" " in rest.strip()
        if _is_named_secret(match["name"], inner) and not is_a_sentence:
            yield from dict.fromkeys(
                (inner, unquote_to_bytes(inner)) if b"://" in value else [inner]
            )


def _url_secrets(value: bytes, in_path: bool) -> Iterator[bytes]:
    """A URL's scheme and host are public. Its password, and tokens in its path, are not."""
    if url := _URL.fullmatch(value):
        user, password, rest = url.groups(b"")
        if not password and (login := re.match(rb"[^/@]*://[^/@:]*:(?!\d+[/;?])(\S+)@", value)):
            password = login[1]  # With a slash in it that was not escaped.
        yield from filter(is_password, dict.fromkeys((password, unquote_to_bytes(password))))
        yield from filter(is_token, [user, *(re.split(rb"[/?&=#;]", rest) if in_path else ())])


def is_ordinary(value: bytes) -> bool:
    return bool(_ORDINARY.fullmatch(value))


def is_password(value: bytes) -> bool:
    ordinary = is_ordinary(value) and not (len(value) >= 24 and looks_random(value))
    return len(value) >= SHORTEST and not ordinary


def is_token(value: bytes) -> bool:
    """With no name to go by, it takes a long unbroken stretch to tell it from an identifier."""
    unbroken = len(value) >= 16 and b" " not in value and _UNBROKEN.search(value)
    return bool(unbroken) and is_password(value) and looks_random(value)
