"""`remove` and `discard`: taking candidates out of the stack, or out of the running altogether."""

from collections.abc import Collection, Sequence
from typing import Any

from harness.core.errors import UserError, examples, unknown
from harness.core.results import Attempt, Status
from harness.session import Session
from harness.storage.history import History


def remove(session: Session, name: str) -> Status:
    while True:  # for as long as another process commits first
        history = session.ledger.history()
        members = {attempt.candidate: attempt for attempt in history.members()}
        if name not in members:
            raise unknown("member", name, list(members))
        removed = [*history.stack.removed, members[name].key]
        if _commit_without(session, history, {members[name].run_id}, f"removed {name}", removed=removed):
            return session.stacks.status()


def discard(session: Session, names: Sequence[str]) -> Status:
    """Their runs are marked first, so that a command that is cut short can be run again."""
    if not names:
        raise UserError("Name the candidates to discard.")
    history = session.ledger.history()
    known = {attempt.candidate for attempt in history.latest}
    for name in names:
        if name not in known:
            raise unknown("candidate", name, known)
    doomed = _with_dependents(history, names)
    session.tables.open_record()
    for attempt in doomed:
        session.ledger.discard(attempt.run_id)
    run_ids, change = {attempt.run_id for attempt in doomed}, f"discarded {', '.join(names)}"
    while run_ids & {attempt.run_id for attempt in (*history.members(), *history.advisers())}:
        _commit_without(session, history, run_ids, change)
        history = session.ledger.history()
    others = sorted({attempt.candidate for attempt in doomed} - set(names))
    notes = [f"What was built on that is discarded too: {examples(others, 12)}."] if others else []
    return session.stacks.status([f"Discarded {examples(names, 12)}.", *notes])


def _with_dependents(history: History, names: Collection[str]) -> list[Attempt]:
    """Every run of these candidates, those that `refit` replaced included, and of all that is built on them."""
    keys = {attempt.key for attempt in history.current if attempt.candidate in names}
    for attempt in reversed(history.attempts.values()):
        if attempt.key in keys and attempt.renews in history.attempts:
            keys.add(history.attempts[attempt.renews].key)
    return [one for one in history.attempts.values() if any(node.key in keys for node in history.tree(one))]


def _commit_without(session: Session, history: History, run_ids: set[str], change: str, **fields: Any) -> bool:
    """Their own files aren't read, since a damaged one may be why they must go."""
    members = [attempt for attempt in history.members() if attempt.run_id not in run_ids]
    advisers = [attempt for attempt in history.advisers() if attempt.run_id not in run_ids]
    stack = session.stacks.of(members, advisers, history.stack.non_negative)
    return bool(session.stacks.commit(stack, history, [*advisers, *members], change, **fields))
