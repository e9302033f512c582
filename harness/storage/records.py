"""The stored form of attempts and stack versions: JSON, with a version of its own.

What is stored is listed here, so the public result classes can change without changing it. A change to a list needs
a new version, and a step in `_UPGRADES`.
"""

from collections.abc import Callable
from typing import Any

from harness.core.errors import UserError
from harness.core.results import Assessment, Attempt, Curation, Member, StackVersion, Verdict

Record = dict[str, Any]
VERSION = 2

_FIELDS: dict[type, str] = {
    Verdict: """accepted reason metric score score_se fold_scores stack_before stack_after stack_sd gain gain_se
        fold_gains spearman spearman_stack error_correlation penalty margin""",
    Attempt: """candidate key run_id origin family encoding resampler verdict error stack_version dry_run calibrated
        held_back trusted tries score_pooled ranking environments worst_environment discovered given_up inputs renews
        marks notes seconds fit_seconds core_seconds""",
    Member: "name run_id weight marks",
    Assessment: "adjusted adjusted_se contributions",
    Curation: "pool max_members",
    StackVersion: """version run_id parent change members advisers intercept penalty non_negative fold_scores
        environments worst_environment joined curation removed renewed stale assessment""",
}
_NESTED: dict[str, type] = {
    "verdict": Verdict,
    "members": Member,
    "joined": Attempt,
    "curation": Curation,
    "assessment": Assessment,
}


def to_record(result: Attempt | StackVersion) -> Record:
    return {"record_version": VERSION} | _written(result)


def attempt_from(record: Record) -> Attempt:
    return _read(Attempt, _upgraded(record))


def stack_from(record: Record) -> StackVersion:
    return _read(StackVersion, _upgraded(record))


def _written(value: Any) -> Any:
    if isinstance(value, list):
        return [_written(item) for item in value]
    if type(value) in _FIELDS:
        return {name: _written(getattr(value, name)) for name in _FIELDS[type(value)].split()}
    return value


def _read(kind: type, record: Any) -> Any:
    if record is None:
        return None
    if isinstance(record, list):
        return [_read(kind, item) for item in record]
    values = {name: record[name] for name in _FIELDS[kind].split()}
    for name in values.keys() & _NESTED.keys():
        values[name] = _read(_NESTED[name], values[name])
    return kind(**values)


def _from_version_1(record: Record) -> Record:
    """It called a blend's inputs `parts`, and knew nothing of trust, refits, stale members, discoveries or races."""
    if "candidate" in record:
        added = {"trusted": False, "renews": "", "discovered": [], "given_up": False}
        return record | added | {"inputs": record["parts"]}
    return record | {"joined": record["joined"] and _from_version_1(record["joined"]), "renewed": [], "stale": []}


_UPGRADES: dict[int, Callable[[Record], Record]] = {1: _from_version_1}


def _upgraded(record: Record) -> Record:
    version = record.get("record_version", 1)
    require_known_version(version)
    for step in range(version, VERSION):
        record = _UPGRADES[step](record)
    return record


def require_known_version(version: int) -> None:
    if version > VERSION:
        raise UserError(
            f"The record holds runs of version {version}, and this harness reads {VERSION}. Upgrade harness."
        )
