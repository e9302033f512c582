"""A workspace's runs read as its history: the chain of stack versions, and every attempt."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from harness.config import require_known_format
from harness.core.errors import HarnessError, UserError, unknown
from harness.core.results import Attempt, Attempts, StackVersion, Status
from harness.storage.stores import Entry

TAG_LENGTH = 4000  # MLflow cuts a tag at 8,000 characters, so a record takes as many as it needs


def record_tags(record: dict[str, Any]) -> dict[str, str]:
    text = json.dumps(record)
    return {
        f"record.{start // TAG_LENGTH:03}": text[start : start + TAG_LENGTH]
        for start in range(0, len(text), TAG_LENGTH)
    }


def _record(entry: Entry) -> str:
    return "".join(value for key, value in sorted(entry.tags.items()) if key.startswith("record."))


@lru_cache(maxsize=20_000)
def _attempt(text: str) -> Attempt:
    return Attempt.from_dict(json.loads(text))


@lru_cache(maxsize=2_000)
def _stack(text: str) -> StackVersion:
    return StackVersion.from_dict(json.loads(text))


@dataclass(frozen=True)
class History:
    identity: dict[str, Any] | None  # what the workspace run says of rows, task and folds
    stacks: list[StackVersion]  # by version, from the empty one
    attempts: dict[str, Attempt]  # by run id, oldest first
    entries: dict[str, Entry]

    @classmethod
    def of(cls, found: list[Entry]) -> "History":
        entries = {entry.run_id: entry for entry in sorted(found, key=lambda entry: (entry.started, entry.run_id))}
        roots = [entry for entry in entries.values() if entry.tags.get("kind") == "workspace" and "ready" in entry.tags]
        if not roots:
            return cls(None, [StackVersion()], {}, entries)
        identity = json.loads(_record(roots[0]))
        require_known_format(identity["format"])
        stacks = [StackVersion(run_id=roots[0].run_id, change="empty")]
        while link := entries[stacks[-1].run_id].next_stack:
            stacks.append(_stack(_record(entries[link])) if link in entries else _after_gap(link, entries))
        joined = {stack.joined.run_id: stack.joined for stack in stacks if stack.joined}
        attempts = {
            run_id: joined.get(run_id) or _attempt(_record(entry))
            for run_id, entry in entries.items()
            if entry.tags.get("kind") == "candidate" and (run_id in joined or "record.000" in entry.tags)
        }
        return cls(identity, stacks, joined | attempts if joined.keys() - attempts.keys() else attempts, entries)

    @property
    def stack(self) -> StackVersion:
        return self.stacks[-1]

    def version(self, number: int) -> StackVersion:
        for stack in self.stacks:
            if stack.version == number:
                return stack
        raise UserError(f"There is no stack version {number}. The latest is {self.stack.version}.")

    def latest(self) -> Attempts:
        """One attempt per candidate: a member's own, or else the newest that the user hasn't deleted."""
        members = {member.run_id for member in self.stack.members}
        shown: dict[str, Attempt] = {}
        for run_id, attempt in self.attempts.items():
            earlier = shown.get(attempt.key)
            hidden = run_id in self.entries and self.entries[run_id].deleted
            outranked = earlier is not None and (earlier.run_id in members or (earlier.verdict and not attempt.verdict))
            if run_id in members or not (hidden or outranked):
                shown[attempt.key] = attempt
        judged = {attempt.candidate for attempt in shown.values() if attempt.verdict}
        return Attempts(attempt for attempt in shown.values() if attempt.verdict or attempt.candidate not in judged)

    def judged(self, key: str) -> Attempt | None:
        return next((attempt for attempt in self.latest() if attempt.key == key and attempt.verdict), None)

    def named(self, name: str) -> Attempt:
        by_name = {attempt.candidate: attempt for attempt in self.latest() if attempt.verdict}
        if name not in by_name:
            raise unknown("vetted candidate", name, list(by_name))
        return by_name[name]

    def name_for(self, name: str, key: str) -> str:
        """A key keeps the name that it was first judged under. Another key under a used name gets a suffix."""
        keys = {attempt.candidate: attempt.key for attempt in self.attempts.values() if attempt.verdict}
        known = next((used for used, its_key in keys.items() if its_key == key), None)
        free = (
            option
            for option in (name, *(f"{name}-{number}" for number in range(2, len(keys) + 3)))
            if option not in keys
        )
        return known or next(free)

    @property
    def holdout_looks(self) -> int:
        return sum(entry.tags.get("kind") == "look" for entry in self.entries.values())

    def status(self, metric: str, notes: list[str] | None = None) -> Status:
        return Status(
            self.stack,
            self.identity["metric"] if self.identity else metric,
            self.latest(),
            self.holdout_looks,
            notes or [],
        )


def _after_gap(lost: str, entries: dict[str, Entry]) -> StackVersion:
    """The version after one that `mlflow gc` has erased."""
    for entry in entries.values():
        committed = entry.tags.get("kind") == "stack" and entry.status == "FINISHED"
        if committed and _stack(_record(entry)).parent == lost:
            return _stack(_record(entry))
    raise HarnessError(
        f"The stack's run {lost} has been erased from MLflow. Restore mlflow.db and mlruns/ from a backup, or "
        "start a new stack with `harness init --new`; cached fits are used again."
    )
