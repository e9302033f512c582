"""A workspace's runs read as its history: the chain of stack versions, and every attempt."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from harness.config import require_known_format
from harness.core.errors import HarnessError, UserError, examples, unknown
from harness.core.results import Attempt, Attempts, StackVersion, Status
from harness.storage import records
from harness.storage.store import Entry

DISCARDED = "discarded"  # the tag of an attempt that the user has put away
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
    return records.attempt_from(json.loads(text))


@lru_cache(maxsize=2_000)
def _stack(text: str) -> StackVersion:
    return records.stack_from(json.loads(text))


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
        if joined.keys() - attempts.keys():  # a member's own run has been erased
            attempts = joined | attempts
        return cls(identity, stacks, attempts, entries)

    @property
    def stack(self) -> StackVersion:
        return self.stacks[-1]

    def version(self, number: int) -> StackVersion:
        for stack in self.stacks:
            if stack.version == number:
                return stack
        raise UserError(f"There is no stack version {number}. The latest is {self.stack.version}.")

    def members(self, stack: StackVersion | None = None) -> list[Attempt]:
        """Those of a version; by default, of the latest."""
        return [self.attempts[member.run_id] for member in (stack or self.stack).members]

    def advisers(self, stack: StackVersion | None = None) -> list[Attempt]:
        """Those of a version, but for any whose run has been erased."""
        return [self.attempts[run_id] for run_id in (stack or self.stack).advisers if run_id in self.attempts]

    def is_discarded(self, run_id: str) -> bool:
        return run_id in self.entries and DISCARDED in self.entries[run_id].tags

    def tree(self, attempt: Attempt) -> list[Attempt]:
        """An attempt, and all that it is built on."""
        return [attempt, *(one for run_id in attempt.inputs for one in self.tree(self.attempts[run_id]))]

    @cached_property
    def _member_ids(self) -> set[str]:
        return {member.run_id for member in self.stack.members}

    @cached_property
    def current(self) -> list[Attempt]:
        """The members, and every attempt that hasn't been discarded or replaced.

        What `refit` makes counts only in the versions that name it, so a refit that was cut short or reverted
        leaves nothing behind.
        """
        renewed = set(self.stack.renewed) & self.attempts.keys()
        # A candidate may have several runs, so all go that share the replaced one's key and came before the refit.
        order = {run_id: place for place, run_id in enumerate(self.attempts)}
        replaced_at = {}
        for run_id in self.stack.renewed:
            if run_id in renewed and (older := self.attempts.get(self.attempts[run_id].renews)):
                replaced_at[older.key] = order[run_id]
        current = []
        for run_id, attempt in self.attempts.items():
            is_void = attempt.renews and run_id not in renewed
            is_replaced = order[run_id] < replaced_at.get(attempt.key, -1)
            if run_id in self._member_ids or not (is_void or is_replaced or self.is_discarded(run_id)):
                current.append(attempt)
        return current

    @cached_property
    def latest(self) -> Attempts:
        """One attempt per candidate: a member's own, or else the newest that the user hasn't deleted."""
        by_key: dict[str, Attempt] = {}
        for attempt in self.current:
            earlier = by_key.get(attempt.key)
            is_deleted = attempt.run_id in self.entries and self.entries[attempt.run_id].deleted
            is_outranked = earlier and (earlier.run_id in self._member_ids or (earlier.verdict and not attempt.verdict))
            if attempt.run_id in self._member_ids or not (is_deleted or is_outranked):
                by_key[attempt.key] = attempt
        judged = {attempt.candidate for attempt in by_key.values() if attempt.verdict}
        return Attempts(attempt for attempt in by_key.values() if attempt.verdict or attempt.candidate not in judged)

    def judged(self, key: str) -> Attempt | None:
        return next((attempt for attempt in self.latest if attempt.key == key and attempt.verdict), None)

    def named(self, name: str, also: Iterable[str] = ()) -> Attempt:
        """`also` are further names that a misspelt one may have meant."""
        by_name = {attempt.candidate: attempt for attempt in self.latest if attempt.verdict}
        if name not in by_name:
            raise unknown("vetted candidate", name, {*by_name, *also})
        return by_name[name]

    def name_for(self, name: str, key: str) -> str:
        """A key keeps the name that it was first judged under. Another key under a used name gets a suffix."""
        judged = [attempt for attempt in self.current if attempt.verdict]
        for attempt in judged:
            if attempt.key == key:
                return attempt.candidate
        used = {attempt.candidate for attempt in judged}
        free, number = name, 1
        while free in used:
            number += 1
            free = f"{name}-{number}"
        return free

    def newer_than(self, attempt: Attempt) -> Attempt | None:
        """The last candidate that was vetted under the same name, and so got a suffix."""
        pattern = re.escape(attempt.candidate) + r"-\d+"
        newer = [one for one in self.latest if one.verdict and re.fullmatch(pattern, one.candidate)]
        return newer[-1] if newer else None

    @property
    def holdout_looks(self) -> int:
        return sum(entry.tags.get("kind") == "look" for entry in self.entries.values())

    def status(self, metric: str, stale: dict[str, list[str]], notes: Sequence[str] = ()) -> Status:
        """`metric` is for a record that has none yet. `stale` has the changed columns of each stale member."""
        notes = list(notes)
        if stale:
            notes += [
                f"{name} is stale: {examples(columns, 8)} changed or was dropped." for name, columns in stale.items()
            ]
            notes.append("The stack won't predict until you run `harness refit`.")
        metric = self.identity["metric"] if self.identity else metric
        return Status(self.stack, metric, Attempts(self.latest), self.holdout_looks, stale, notes)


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
