"""A run's ceilings as its start record has them, and the proof that it was under a given one."""

from collections.abc import Iterable

from msgspec import Struct

from egress.policy.model import Ceiling, SourceFile
from egress.records import CeilingFile, Cut, PolicyFile, StartRecord, uncut


class Proof(Struct, frozen=True):
    path: str
    sha256: str
    ok: bool
    message: str


def recorded_files(files: Iterable[SourceFile]) -> tuple[PolicyFile, ...]:
    return tuple(PolicyFile(file.path, file.sha256) for file in files)


def recorded_ceiling(ceiling: Ceiling) -> CeilingFile:
    own, *others = ceiling.policy.written.sources
    return CeilingFile(
        ceiling.path,
        own.sha256,
        includes=recorded_files(file for file in others if not file.is_preset),
        presets=recorded_files(file for file in others if file.is_preset),
    )


def prove(start: StartRecord, ceiling: Ceiling) -> Proof:
    """By content alone, since an auditor keeps the files in another place.

    A preset is a part of Egress, and so may differ from that of the auditor's release.
    """
    wanted, recorded = recorded_ceiling(ceiling), uncut(start.ceilings)
    alike = [each for each in recorded if each.sha256 == wanted.sha256]
    same = [each for each in alike if _hashes(each.includes) == _hashes(wanted.includes)]
    if same:
        message = f"It was under the ceiling {wanted.path}"
        if _hashes(same[0].presets) != _hashes(wanted.presets):
            message += f", with the presets of Egress {start.version}, which differ from these"
    elif alike:
        had = _hashes(alike[0].includes)
        others = [file.path for file in uncut(wanted.includes) if file.sha256 not in had]
        which = ", ".join(others) or "the files that it includes"
        message = f"NOT UNDER THE CEILING {wanted.path}: the run had other text for {which}"
    else:
        had = [f"{each.path} (sha256:{each.sha256[:16]})" for each in recorded]
        why = f"it was only under {', '.join(had)}" if had else "it had none"
        message = f"NOT UNDER THE CEILING {wanted.path} (sha256:{wanted.sha256[:16]}): {why}"
    return Proof(wanted.path, wanted.sha256, bool(same), f"{message}.")


def unproven(ceiling: Ceiling) -> Proof:
    message = f"The log does not verify, so it does not prove the ceiling {ceiling.path}."
    return Proof(ceiling.path, recorded_ceiling(ceiling).sha256, False, message)


def _hashes(files: Iterable[PolicyFile | Cut]) -> list[str]:
    return [file if isinstance(file, str) else file.sha256 for file in files]
