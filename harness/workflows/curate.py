"""Changing the stack as a whole: `curate`, `remove` and `revert`; and assessing it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.core.errors import UserError, examples, unknown
from harness.core.results import Assessment, Attempt, Curation, StackVersion, Status
from harness.selection import curation
from harness.selection.problem import Problem
from harness.selection.stack import Stack
from harness.session import Session
from harness.storage.history import History
from harness.workflows.submissions import changed_columns, keep_models

NOTHING_LEARNED = "Nothing was learned: no candidate beats a constant by more than the luck of so many tries."


def pool_of(history: History) -> list[Attempt]:
    """Everything vetted, in order of arrival, but for what is held back or was removed by the user."""
    return [
        one for one in history.latest() if one.verdict and not one.held_back and one.key not in history.stack.removed
    ]


def _stale(session: Session, attempt: Attempt, history: History) -> list[str]:
    """The changed columns that keep a candidate from being fitted again."""
    if attempt.origin == "trained" and not session.ledger.store.has(attempt.run_id, "models.pkl"):
        return changed_columns(session, session.recipe(attempt.run_id))
    return [name for run_id in attempt.parts for name in _stale(session, history.attempts[run_id], history)]


def _curated(session: Session, problem: Problem, pool: list[Attempt], most: int | None, non_negative: bool) -> Stack:
    tries = len(pool) + max((one.tries for one in pool), default=1) - 1
    return curation.curate(problem, [session.column(one) for one in pool], most, non_negative, tries)


def assess(session: Session, ensemble: Stack, history: History, last: Curation | None) -> Assessment:
    """Repeats in each fold what made this stack: its last `curate`, then the vetting of all that came after."""
    pool = pool_of(history)
    curated = [one for one in pool if last and one.key in last.pool]
    later = [(session.column(one), one.tries) for one in pool if one not in curated and not one.dry_run]

    def select(problem: Problem) -> Stack:
        start = _curated(session, problem, curated, last.max_members if last else None, ensemble.non_negative)
        return curation.vet_in_turn(start, later, session.config.margin)

    return curation.assess(ensemble, select)


def assessed(session: Session, history: History) -> StackVersion:
    stack = history.stack
    if stack.assessment or not stack.members:
        return stack
    return replace(stack, assessment=assess(session, session.ensemble(stack, history), history, stack.curation))


def _change(session: Session, attempt: Callable[[History], StackVersion | None], notes: list[str]) -> Status:
    """Tries again for as long as another process commits first."""
    while not attempt(session.ledger.history()):
        notes.clear()
    return session.ledger.history().status(session.metric.name, notes)


def curate(session: Session, max_members: int | None = None, non_negative: bool = False) -> Status:
    if max_members is not None and max_members < 1:
        raise UserError(f"--max-members must be at least 1, not {max_members}.")
    notes: list[str] = []
    unusable: dict[str, str] = {}

    def attempt(history: History) -> StackVersion | None:
        stack, pool = history.stack, []
        for one in pool_of(history):
            if one.key in unusable:
                notes.append(f"{one.candidate} is left out. {unusable[one.key]}")
            elif changed := _stale(session, one, history):
                notes.append(f"{one.candidate} is left out: {examples(changed)} changed since it was vetted.")
            else:
                pool.append(one)
        if not pool:
            raise UserError(
                " ".join([*notes, "There is nothing to curate. Vet some candidates, or run `harness search`."])
            )
        record = Curation(sorted(one.key for one in pool), max_members)
        if stack.change == "curated" and (stack.curation, stack.non_negative) == (record, non_negative):
            notes.extend([] if stack.members else [NOTHING_LEARNED])
            return stack
        ensemble = _curated(session, session.problem, pool, max_members, non_negative)
        if not ensemble.members:
            notes.append(NOTHING_LEARNED)
            if not stack.members:
                return stack
        session.open_record()
        for one in pool:
            if session.column(one) in ensemble.members:
                try:
                    keep_models(session, one, history.attempts)
                except UserError as error:  # it can't be fitted again as it was, so choose without it
                    unusable[one.key] = str(error)
                    return None
        assessment = assess(session, ensemble, history, record) if ensemble.members else None
        return session.commit(ensemble, stack, pool, "curated", curation=record, assessment=assessment)

    return _change(session, attempt, notes)


def remove(session: Session, name: str) -> Status:
    def attempt(history: History) -> StackVersion | None:
        stack = history.stack
        members = {member.name: history.attempts[member.run_id] for member in stack.members}
        if name not in members:
            raise unknown("member", name, list(members))
        session.open_record()
        ensemble = curation.without(session.ensemble(stack, history), session.column(members[name]), None)
        involved = [
            *members.values(),
            *(history.attempts[run_id] for run_id in stack.advisers if run_id in history.attempts),
        ]
        return session.commit(ensemble, stack, involved, f"removed {name}", removed=[*stack.removed, members[name].key])

    return _change(session, attempt, [])


def revert(session: Session, version: int) -> Status:
    """History is never rewritten: the earlier version's content becomes the newest version."""

    def attempt(history: History) -> StackVersion | None:
        earlier = history.version(version)
        session.open_record()
        fields: dict[str, Any] = {"version": history.stack.version + 1, "parent": history.stack.run_id, "joined": None}
        return session.ledger.commit(replace(earlier, change=f"returned to version {version}", **fields))

    return _change(session, attempt, [])
