"""Masks values that their names give away as secrets, in URLs, commands, headers and bodies.

The scanner knows a secret by its value or its format. A URL's signature and a command's password
have neither. Masking too much costs only a detail of a record, so a doubtful name counts.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from urllib.parse import unquote

from egress.records import MASK

_WORD_IN_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?<!page )(?<!next )(?<!continuation )(?<!pagination )token$"
    r"|(?:secret|password|passwd|passphrase|passcode|signature|credentials?|authorization)$"
    r"|(?:api|access|secret|private|subscription|licen[sc]e|app|application|auth|client|account"
    r"|admin|master|signing|encryption|consumer|developer|deploy|session) ?key$"
    r"|(?:session|sess) ?id$|code verifier$|access code$|saml response$"
    r"|\b(?:pass|passin|passout|storepass|keypass|pw|pwd|sig|hmac|jwt|otp|pin|pat|auth|bearer"
    r"|cookie|assertion|creds|userpass|tempauth)$"
)
_IDLE_LAST_WORD = re.compile(r" (?:value|string|text|confirm|confirmation|again|hint|v)$")
"""`token_value` and `token_v2` hold what `token` does."""
_SECRET_IF_RANDOM = re.compile(r"key$|\b(?:code|ticket|session|sid|hash|(?:app|secret) ?id)$")
_RANDOM = re.compile(r"(?=[^0-9]*[0-9]|.*[a-z][A-Z]{2})(?!.*\.\w{1,5}$)[\w.~%+/=-]{16,}")
_LONGEST_NAME = 100
_MOST_LAYERS = 4
"""A URL within a URL, or a script within a script. What lies deeper is masked whole."""

_PARAMETER = re.compile(r"(?<=[?&;#])([\w.%\[\]-]++)=([^&;#\s\"'<>]++)")
_QUERY_PARAMETER = re.compile(r"(?<![^&])((?:[^&=?]*+\?)?([\w.%\[\]-]++)=)([^&]++)")
_NESTED = re.compile(r"%(?:25)*3[ADad]|[?@=]")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/?#\s]+(?=@)")
_LOGIN_IN_DSN = re.compile(r"((?:[\w.-]++=)?[\w.-]++:).+(@(?:tcp|unix)\(.*)")

_SHELL_WORD = re.compile(r"""(?:[^\s'"\\;|&]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")++|[;|&\n]""", re.S)
_QUOTED = re.compile(r"""\\(.)|'([^']*+)'|"((?:[^"\\]|\\.)*+)\"""", re.S)
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\$`])')
_SEPARATORS = frozenset((*";|&\n<>", ">>", "<<<"))
_REFERENCE = re.compile(r"(?:\w+ )?\$(?:[A-Z_][A-Z0-9_]*|\{\w+\}|\([a-z]+(?: .*\))?)")
_ASSIGNMENT = re.compile(r"([\w.:/@-]+)=(?!=)(.+)", re.S)
_HEADER = re.compile(r"((?:-H|[\w.-]+=)?/?([\w-]+): ?)(.+)")
_LITERAL = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]++)\\?["']?\s*+[:=]\s*+(?:\[\s*+)?(?P<quote>\\?["'])"""
    r"""(?P<value>(?:(?!(?P=quote))(?:\\.|[^\\\n]))++)(?P=quote)"""
)
_STARTS_JSON = re.compile(r'\s*+(?:\{|\[\s*+["{\[])')
_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_ELEMENT = re.compile(r"<(?P<name>[\w:-]++)(?: [^<>]*+)?>(?P<value>[^<]++)(?=</)")
_FORM_PART = re.compile(
    r'form-data; name="(?P<name>[^"\r]++)"(?:\r\n[^\r]++){0,8}+\r\n\r\n(?P<value>[^\r]++)'
)
_SETTING = re.compile(
    r"""(?<![\w.%-])(?P<name>[\w.-]++)=(?![\w.]*+[,()\[])"""  # Not code, as in f(key=key).
    r"""(?P<value>[^=&\s"'<>\\][^&\s"'<>\\]*+)"""
)
_VARIABLE = re.compile(r"""^(?:export )?(?P<name>[A-Z][A-Z0-9_]*+)=(?P<value>[^\s"']\S*+)""", re.M)
_LIST = re.compile(r'("([\w-]++)"\s*+:\s*+)(\[(?:\s*+"(?:[^"\\\n]++|\\.)*+"\s*+,?)++\s*+\])')
_WRITTEN_HEADER = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]++): ?(?:Bearer|Basic|[Tt]oken) (?P<value>[^\s"'<>\\]++)"""
)
_NAMED_VALUES = (
    ("</", _ELEMENT),
    ("form-data", _FORM_PART),
    ("=", _VARIABLE),
    ("=", _SETTING),
    (":", _WRITTEN_HEADER),
)
"""Each after something that a text must have for it to match."""
_READS_A_SECRET = re.compile(r"--(?:(?:password|token)-stdin|with-token)|\bsudo -S\b|\bchpasswd\b")
_ECHOED = re.compile(r"(\b(?:echo|printf) |<<< ?)([^|\n]*[^|\s])")
_SCRIPT_FLAG = re.compile(r"-[a-z]*c")
_USER_FLAG = re.compile(r"-[a-zA-Z]*[uU]|--user|--proxy-user|--creds")
_PORTS = re.compile(r"[\d.:-]+(?:/\w+)?|-.*")
# Short flags mean other things elsewhere, so each counts only after one of its program's words.
_PASSWORD_FLAGS = {
    **dict.fromkeys(("login", "sshpass", "mongosh", "twine", "unlock-keychain"), "-p"),
    **dict.fromkeys(("ldapsearch", "ldapwhoami"), "-w"),
    **dict.fromkeys(("zip", "unzip", "sqlcmd"), "-P"),
    **dict.fromkeys(("redis-cli", "http", "https"), "-a"),
    "enc": "-k",
    "curl": "-b",
    **dict.fromkeys(("op", "bw"), "--session"),
}
_JOINED_PASSWORD_FLAGS = dict.fromkeys(("mysql", "mysqldump", "mysqladmin", "mariadb", "7z"), "-p")


def mask_urls(text: str, layer: int = 0) -> str:
    """Any text, with the secret parameters and the logins of its URLs masked."""
    if "@" in text:
        text = _LOGIN_IN_URL.sub(lambda login: _login(login[0]), text)
    if "=" in text:
        text = _PARAMETER.sub(lambda each: f"{each[1]}={_value(each[1], each[2], layer)}", text)
    return text


def mask_query(query: str) -> str:
    """Here only an `&` ends a secret's value, where in other text a quote or a `;` does too."""
    if "=" in query:
        query = _QUERY_PARAMETER.sub(_masked_if_secret, query)
    return mask_urls(f"?{query}")[1:]


def mask_header(name: str, value: str) -> str:
    return MASK if names_a_secret(name, value) else mask_urls(value)


def mask_body(body: bytes, content_type: str) -> bytes:
    """A form's fields, JSON's members, and what is written as they are in any text."""
    text = body.decode(errors="surrogateescape")
    # `curl -d` calls JSON a form too.
    is_form = content_type.lower().startswith("application/x-www-form-urlencoded")
    text = mask_query(text) if is_form and not _STARTS_JSON.match(text) else text
    return _mask_text(text, 0).encode(errors="surrogateescape")


def _mask_text(text: str, layer: int) -> str:
    def masked(match: re.Match[str]) -> str:
        is_secret = names_a_secret(match["name"], match["value"])
        return text[match.start() : match.start("value")] + MASK if is_secret else match[0]

    text = _JSON_STRING.sub(partial(_mask_escaped, layer), text) if "\\" in text else text
    text = _mask_literals(mask_urls(_LIST.sub(_masked_list, text)), layer)
    for sign, pattern in _NAMED_VALUES:
        text = pattern.sub(masked, text) if sign in text else text
    return text


def _masked_list(member: re.Match[str]) -> str:
    def masked(item: re.Match[str]) -> str:
        return f'"{MASK}"' if names_a_secret(member[2], item[0][1:-1]) else item[0]

    return member[1] + _JSON_STRING.sub(masked, member[3])


def _mask_escaped(layer: int, string: re.Match[str]) -> str:
    """A JSON string may hold more JSON, a script or a file. A clean one keeps its spelling."""
    if "\\" not in string[0]:
        return string[0]
    try:
        meant = json.loads(string[0])
    except ValueError:
        return string[0]
    safe = _mask_text(meant, layer + 1) if layer < _MOST_LAYERS else MASK
    return string[0] if safe == meant else json.dumps(safe)


def mask_command(words: Iterable[str]) -> list[str]:
    command = _Command(0)
    return [command.masked(word) for word in words]


def mask_command_line(line: str, layer: int = 0) -> str:
    """A line for a shell. Words that hold no secret keep their spelling."""
    command = _Command(layer)

    def masked(match: re.Match[str]) -> str:
        if match[0] == "\\\n":  # The line goes on.
            return match[0]
        word = _QUOTED.sub(_unquoted, match[0])
        safe = command.masked(word)
        return match[0] if safe == word else safe if word == match[0] else shlex.quote(safe)

    if _READS_A_SECRET.search(line):
        line = _ECHOED.sub(_masked_unless_reference, line)
    return _SHELL_WORD.sub(masked, _mask_literals(mask_urls(line)))


class _Command:
    """Masks a command's words in order, since a word's meaning hangs on those before it."""

    def __init__(self, layer: int) -> None:
        self._layer = layer
        self._before = self._two_before = ""
        self._flag: str | None = None
        self._joined_flag: str | None = None
        self._has_user = False

    def masked(self, word: str) -> str:
        safe = word
        if word in _SEPARATORS:
            self._flag = self._joined_flag = None
            self._has_user = False
        elif _REFERENCE.fullmatch(word):
            safe = self._within(word)
        elif word:
            safe = next(self._maskings(word), None) or self._within(word)
        program = word.rpartition("/")[2]
        self._flag = _PASSWORD_FLAGS.get(program, self._flag)
        self._joined_flag = _JOINED_PASSWORD_FLAGS.get(program, self._joined_flag)
        self._has_user |= word in ("-u", "--user", "--username")
        self._before, self._two_before = word, self._before
        return safe

    def _maskings(self, word: str) -> Iterator[str]:
        """The word under each rule that fits it, the one that masks most first."""
        before = self._before
        names_it = before.startswith("-") and "=" not in before and not before.startswith("--no-")
        if before == self._flag or (
            (names_it or self._two_before in ("set", "config"))
            and not word.startswith("--")
            and names_a_secret(before, word)
        ):
            yield MASK
        for flag in (self._flag, self._joined_flag):
            if flag and word.startswith(flag) and word != flag:
                yield flag + "=" * word.startswith(f"{flag}=") + MASK
        if (
            before == "-p"
            and self._has_user
            and not self._joined_flag
            and not _PORTS.fullmatch(word)
        ):
            yield MASK
        if (self._two_before, before) == ("vault", "login") and not re.search("^-|=", word):
            yield MASK
        flag, _, login = word.partition("=") if word.startswith("--") else (before, "", word)
        if word.startswith("-u"):
            flag, login = "-u", word.removeprefix("-u")
        if _USER_FLAG.fullmatch(flag) and re.fullmatch(r"[^:\s]*:(?!//|\d+$).+", login):
            yield word.removesuffix(login) + _login(login)
        if flag in ("-U", "--user") and re.fullmatch(r"[^%:\s]+%.+", login):  # Samba's way.
            yield f"{word.partition('%')[0]}%{MASK}"
        if dsn := _LOGIN_IN_DSN.fullmatch(word):
            yield dsn[1] + MASK + dsn[2]
        if (header := _HEADER.fullmatch(word)) and names_a_secret(header[2], header[3]):
            yield header[1] + MASK
        if _SCRIPT_FLAG.fullmatch(before) and " " in word:
            return
        if (pair := _ASSIGNMENT.fullmatch(word)) and names_a_secret(pair[1], pair[2]):
            yield f"{pair[1]}={MASK}"

    def _within(self, word: str) -> str:
        """A word can be a script, a URL, a form, a document or a flag with one of these."""
        if re.search(r"\s", word):
            deeper = self._layer + 1
            return mask_command_line(word, deeper) if deeper <= _MOST_LAYERS else MASK
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if value.partition("=")[2].startswith("="):  # A requirement, such as `auth==1.0`.
            return word
        return flag + equals + _mask_literals(mask_query(value))


def _mask_literals(text: str, layer: int = _MOST_LAYERS) -> str:
    """As in JSON and in most languages: `"password": "x"` and `password='x'`."""

    def masked(match: re.Match[str]) -> str:
        if names_a_secret(match["name"], value := match["value"]):
            value = MASK
        # What is still escaped has been read as a JSON string, where its lines can be told apart.
        elif layer < _MOST_LAYERS and "\\" not in value and ("'" in value or '"' in value):
            value = _mask_literals(value, layer + 1)
        return text[match.start() : match.start("value")] + value + match["quote"]

    return _LITERAL.sub(masked, text)


def _masked_unless_reference(echoed: re.Match[str]) -> str:
    return echoed[0] if _REFERENCE.fullmatch(echoed[2].strip('"')) else echoed[1] + MASK


def _masked_if_secret(parameter: re.Match[str]) -> str:
    return (
        parameter[1] + MASK if names_a_secret(unquote(parameter[2]), parameter[3]) else parameter[0]
    )


def _value(name: str, value: str, layer: int) -> str:
    if names_a_secret(unquote(name), value):
        return MASK
    if not _NESTED.search(value):
        return value
    if layer >= _MOST_LAYERS:
        return MASK
    # A CDN's signed token joins its fields with a tilde.
    inner = "?" + unquote(value).replace("~", "&")
    return value if _mask_literals(mask_urls(inner, layer + 1)) == inner else MASK


def _login(login: str) -> str:
    user, colon, password = login.partition(":")
    if _RANDOM.fullmatch(user):
        return MASK
    return f"{user}:{MASK}" if colon and not _REFERENCE.fullmatch(password) else login


def names_a_secret(name: str, value: str) -> bool:
    always, if_random = _kind(name[-_LONGEST_NAME:])
    if not (always or (if_random and _RANDOM.fullmatch(value))):
        return False
    return not (_REFERENCE.fullmatch(value) or value.rstrip(",)") == MASK)


@lru_cache(maxsize=1024)
def _kind(name: str) -> tuple[bool, bool]:
    """Whether the name is always a secret's, and whether it is when its value looks random."""
    words = _IDLE_LAST_WORD.sub("", " ".join(_WORD_IN_NAME.findall(name)).lower())
    return bool(_SECRET_NAME.search(words)), bool(_SECRET_IF_RANDOM.search(words))


def _unquoted(match: re.Match[str]) -> str:
    return match[1] or match[2] or _ESCAPED_IN_QUOTES.sub(r"\1", match[3] or "")
