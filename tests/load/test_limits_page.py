"""docs/limits.md states the values that the code has."""

import re
from importlib import import_module
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/limits.md"
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "kB": 10**3, "MB": 10**6, "GB": 10**9}
UNITS["days"] = 86400

# The start of a row, and the constants behind the numbers in its value.
ROWS = {
    "A URL": "policy.limits MAX_URL_BYTES",
    "Headers, together": "policy.limits MAX_HEADER_BYTES",
    "Number of headers": "policy.limits MAX_HEADERS",
    "A whole head": "addons.engine.limits MAX_HEAD",
    "A host name": "policy.hosts MAX_NAME_LENGTH",
    "A label": "policy.hosts MAX_LABEL_LENGTH",
    "Ways in which": "policy.limits MAX_PATH_READINGS",
    "Overrides": "policy.overrides _MAX_OVERRIDES",
    "A TLS greeting": "addons.engine.limits MAX_CLIENT_HELLO",
    "The header of an": "gateway.aws_chunked MAX_FRAMING",
    "Fields searched": "credentials.places MOST_FIELDS",
    "A refusal's text": "gateway.replies MAX_MESSAGE",
    "Connections open": "addons.engine.limits MAX_CONNECTIONS",
    "Requests under way": "addons.engine.limits MAX_REQUESTS",
    "Streams on one": "addons.engine.limits MAX_STREAMS",
    "Time for each step": "addons.engine.limits OPENING_SECONDS",
    "Time to look up an origin": "gateway.resolver LOOKUP_SECONDS",
    "Time to look up a name": "gateway.resolver PROXIED_LOOKUP_SECONDS",
    "Time to connect": "addons.engine.limits CONNECT_SECONDS",
    "Time for an origin to read": "addons.engine.limits ANSWER_SECONDS",
    "Silence towards": "addons.engine.limits HALF_CLOSED_SECONDS",
    "Time after its request": "addons.engine.limits HALF_CLOSE_SECONDS",
    "A body that is kept": "gateway.request_body MAX_KEPT_BODY KEEP_SECONDS",
    "Time for an origin to answer": "gateway.transfer CONTINUE_SECONDS",
    "Time for a WebSocket": "gateway.websocket CLOSE_SECONDS",
    "Time for the rest": "addons.engine.limits LINGER_SECONDS",
    "Time for the remainder": "gateway.request_body DISCARD_SECONDS",
    "Unused connections": "addons.engine.limits MAX_IDLE_ORIGINS IDLE_SECONDS",
    "Certificates kept": "addons.engine.limits MAX_CERTIFICATES",
    "Unsent answers": "addons.engine.limits MAX_BACKLOG",
    "Memory of a": "backends.docker.gateway_containers GATEWAY_MEMORY",
    "Time for the gateway to start": "launch.gateway_client START_SECONDS",
    "Time for the gateway to seal": "launch.gateway_client SEAL_SECONDS",
    "Hosts with a `tcp` rule": "backends.docker.networks MAX_SPARES",
    "Requests waiting": "gateway.grants MAX_WAITING",
    "Hosts remembered": "gateway.grants MAX_DECLINED",
    "A grant": "gateway.grants LONGEST_SECONDS",
    "A body that is scanned whole": "gateway.request_body MAX_WHOLE_BODY",
    "Time that a body": "gateway.request_body OPEN_SECONDS QUIET_SECONDS",
    "Bodies that are held": "gateway.body_memory MAX_HELD_BYTES MAX_HELD_FOR_ONE_ORIGIN",
    "Encodings inside": "leaks.work_limit MAX_LAYERS",
    "Archives and compression": "leaks.work_limit MAX_ARCHIVES",
    "Compressed streams": "leaks.decoding.unpacking _MAX_OPEN",
    "Layers in": "compression MOST_LAYERS",
    "What one compressed": "leaks.work_limit FREE_UNPACKED MAX_RATIO",
    "What a `Content-Encoding`": "leaks.work_limit FREE_DECLARED MAX_RATIO",
    "What all the parts": "leaks.work_limit FREE_IN_ALL MAX_RATIO",
    "Memory that one": "leaks.decoding.archives MAX_WINDOW",
    "What a head unpacks to": "leaks.work_limit FREE_IN_A_HEAD MAX_RATIO",
    "Work of decoding": "leaks.work_limit _DECODED_PER_BYTE",
    "Possible secrets": "leaks.hit MAX_HITS",
    "A compressed body": "leaks.body MAX_REDACTED",
    "What is scanned of bytes": "addons.engine.limits MAX_EVIDENCE",
    "What is scanned of a stray": "in_container.tripwire.packets PAYLOAD_BYTES",
    "Blocked leaks": "gateway.run_state MAX_BLOCKED_LEAKS",
    "Time for a scan": "gateway.gateway WIND_DOWN_SECONDS",
    "An answer that is searched": "leaks.transcripts MOST_READ_AT_ONCE",
    "Values that are noted": "leaks.issued _MOST_IN_ONE",
    "Answers that are kept": "leaks.transcripts MOST_KEPT MOST_OF_ONE",
    "Issued tokens": "leaks.issued MOST",
    "What is checked for": "credentials.bodies MOST_CHECKED",
    "Values of a refreshed": "credentials.vault MOST_VERSIONS",
    "Passwords taken": "leaks.protected.entries _MOST_PASSWORDS",
    "A policy with": "policy.limits MAX_POLICY_BYTES",
    "Values in one": "policy.limits MAX_POLICY_VALUES",
    "Nesting in a file": "policy.limits MAX_POLICY_DEPTH",
    "Includes inside": "policy.limits MAX_INCLUDE_DEPTH",
    "Values that one file's aliases": "policy.limits MAX_ALIASED_VALUES",
    "A path in a rule": "policy.limits MAX_PATH_PATTERN_BYTES",
    "A variable's name": "policy.limits MAX_NAME_CHARACTERS",
    "A credential": "policy.limits MAX_SECRET_BYTES",
    "A protected file": "policy.limits MAX_PROTECTED_BYTES",
    "All protected": "launch.protected_files MAX_BYTES_TOGETHER MAX_LINES_TOGETHER"
    " MAX_VALUE_BYTES_TOGETHER",
    "Time for a credential's": "policy.limits MAX_COMMAND_SECONDS",
    "A package's index": "registries.downloads _MAX_INDEX_BYTES",
    "What is kept of an npm": "registries.npm.document _MAX_HELD_BYTES _MAX_VERSIONS",
    "One version's entry": "registries.npm.json_members MAX_MEMBER",
    "A file's URL": "registries.links _MAX_LENGTH",
    "Index requests": "gateway.exchange MAX_LOOKUPS",
    "Redirects that": "registries.indexed _MAX_HOPS",
    "The list of refs": "git.push MAX_COMMAND_BYTES",
    "A ref's name": "git.push MAX_REF",
    "What a gzipped": "git.upload MAX_GUNZIPPED",
    "What a pack unpacks": "git.pack FREE_BYTES MAX_RATIO",
    "Objects in a pack": "git.pack MAX_OBJECTS",
    "A file that is pushed": "git.objects MAX_DELTA_OBJECT",
    "What a pack's deltas": "git.objects FREE_REBUILT MAX_REBUILT_RATIO",
    "What is kept of pushes": "git.store MAX_KEPT",
    "Files and folders of a push": "git.history MAX_LOCATED",
    "Commits that are offered": "git.ancestry MAX_HAVES",
    "Refs that a run": "git.refs MAX_CREATED",
    "A call of Git LFS": "git.lfs.calls MAX_CALL",
    "Git LFS transfers": "git.lfs.transfers MAX_OFFERS",
    "The log": "audit.writer SIZE_LIMIT",
    "Records of the same": "audit.repeats WRITTEN_SINGLY",
    "Refused requests": "audit.repeats BURST_BYTES BYTES_A_SECOND",
    "Different stray packets": "in_container.tripwire.folding IN_FULL",
    "A text field": "audit.masking LONGEST_TEXT",
    "Findings from one": "leaks.verdict MAX_FINDINGS",
    "Findings in a record": "audit.masking MOST_FINDINGS",
    "A list in a record": "audit.masking LONGEST_LIST",
    "Hosts in the": "records MAX_HOSTS",
    "A line that": "audit.reader LONGEST_LINE",
    "Refusals, leaks": "terminal.feed BURST SECONDS_A_MESSAGE",
    "Different requests": "authoring.learn.observed MOST_REQUESTS",
    "Changes that": "authoring.replay.changes MOST_CHANGES",
    "Hosts that a report": "review.digest MOST_HOSTS",
    "Packages, pushes": "review.digest MOST_LISTED",
    "Depth of a changed": "workspace.collect MAX_DEPTH",
    "A file whose changed": "workspace.collect MAX_COMPARED_BYTES",
    "What is searched for a": "workspace.credential_search MAX_BINARY_BYTES",
    "What is unpacked of an": "workspace.credential_search MAX_UNPACKED_BYTES",
    "Repositories with": "workspace.collect MAX_REPOSITORIES",
    "Time for one git": "workspace.git TIMEOUT",
    "Output that": "backends.docker.commands KEPT_BYTES",
}


def stated():
    rows = re.findall(r"^\| ([^|]+) \| ([^|]+) \|", PAGE.read_text(), re.MULTILINE)
    return {name: numbers_in(value) for name, value in rows if name != "limit"}


def numbers_in(text):
    found = re.findall(r"(\d+(?:,\d{3})*)(?: ([kKMG]i?B|days))?", text)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


def values_of(constants):
    module, *names = constants.split()
    return [getattr(import_module(f"egress.{module}"), name) for name in names]


def test_each_row_has_the_values_of_its_constants():
    page = stated()
    expected = {
        next((name for name in page if name.startswith(start)), start): values_of(constants)
        for start, constants in ROWS.items()
    }
    assert page == expected


@pytest.mark.parametrize("module", ["addons.engine.limits", "policy.limits", "leaks.work_limit"])
def test_no_limit_is_missing_from_the_page(module):
    rows = [constants.split() for constants in ROWS.values()]
    listed = {name for row in rows if row[0] == module for name in row[1:]}
    limits = {name for name in vars(import_module(f"egress.{module}")) if name.startswith("MAX_")}
    assert limits <= listed
