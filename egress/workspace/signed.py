"""Whether a run's changes are those that it left.

The `end` record has their hash. A run that was killed has no such record, so whoever collects the
changes also signs them with the user's own key.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from egress.audit.attached import changes_match, sha256_of
from egress.audit.folder import RunFolder
from egress.audit.reader import end_record, is_live, last_record, parse, start_record
from egress.errors import EgressError
from egress.records import EndRecord
from egress.workspace.changes import Store


class NotAsSigned(EgressError):
    """Nothing is applied."""


def sign_changes(folder: RunFolder) -> None:
    from egress.audit.keys import sign, user_key  # Slow to import, and `egress diff` does without.

    with suppress(EgressError, FileNotFoundError):
        signature = sign(user_key(), _statement(folder, sha256_of(folder.changes)))
        _signature_file(folder).write_text(signature)


def add_held_end(folder: RunFolder) -> None:
    """For a run that was killed after its workload had ended, while its changes were collected."""
    with suppress(OSError):
        line, newline, _ = folder.held_end.read_bytes().partition(b"\n")
        if is_live(folder.log):
            return
        end, last = parse(line), last_record(folder.log)
        folder.held_end.unlink()
        if isinstance(end, EndRecord) and last and (end.run, end.seq) == (last.run, last.seq + 1):
            with folder.log.open("ab") as file:
                file.write(line + newline)


def check_signed(folder: RunFolder, notify: Callable[[str], None]) -> None:
    """Raises NotAsSigned. A run that is still live has nothing to check its files against."""
    from egress.audit.keyring import trusted_keys
    from egress.audit.keys import is_signed
    from egress.audit.verify import verify

    if is_live(folder.log) and Store(folder).is_unfinished():
        return
    trusted = trusted_keys()
    verdict, start, end = verify(folder, trusted), start_record(folder.log), end_record(folder.log)
    if verdict.cause == "no-key":
        notify("there is no key here to tell who made this run; see `egress key --trust`")
    elif verdict.status in ("altered", "untrusted") or verdict.cause == "empty":
        raise _refusal(f"the run does not verify ({verdict})")
    digest, signature = sha256_of(folder.changes) or "", _signature_file(folder)
    if end and end.changes_sha256:
        is_covered = changes_match(folder, end.changes_sha256)
    elif start.user and trusted:
        text = signature.read_text("latin-1") if signature.is_file() else ""
        signers = (
            is_signed(each.key, text, _statement(folder, digest)) for each in trusted.values()
        )
        is_covered = any(signers) and changes_match(folder, digest)
    else:
        return  # The first release signed no changes.
    if not is_covered:
        raise _refusal(f"{folder.changes.parent} does not hold the changes that were signed")


def _signature_file(folder: RunFolder) -> Path:
    return folder.changes.with_suffix(".sig")


def _statement(folder: RunFolder, sha256: str | None) -> bytes:
    return f"egress changes v1 {start_record(folder.log).run} {sha256}".encode(errors="replace")


def _refusal(why: str) -> NotAsSigned:
    return NotAsSigned(
        f"Nothing was applied: {why}. Get the run's folder again from whoever made it, or read "
        "`egress diff` with care and use `egress apply --no-verify`."
    )
