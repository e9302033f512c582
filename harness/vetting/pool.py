"""Choosing the stack again from all that has been vetted, and assessing that choice."""

from dataclasses import dataclass, field, replace

from harness.core.errors import Damaged, UserError, examples
from harness.core.results import NOT_NESTED, Assessment, Attempt, Curation, StackVersion
from harness.selection import curation
from harness.selection.problem import Problem
from harness.selection.stack import Stack
from harness.session import Session
from harness.storage.history import History
from harness.vetting.verdicts import terms_for

NOTHING_LEARNED = "Nothing was learned: no candidate beats a constant by more than the luck of so many tries."


@dataclass
class Pool:
    """The candidates that a stack may be chosen from, in order of arrival, and a note on any that can't be."""

    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, attempt: Attempt, why: str) -> None:
        self.attempts.remove(attempt)
        self.notes.append(f"{attempt.candidate} is left out: {why}")


def pool_of(session: Session, history: History, with_dry_runs: bool = False) -> Pool:
    """The members, and every other candidate that is neither held back nor removed, stale or damaged."""
    members = history.members()
    pool = Pool([one for one in history.latest if one in members or _may_join(one, history)])
    asked_for = {one.key for one in history.current if one.verdict and not one.dry_run} | {one.key for one in members}
    dry_runs = [one.candidate for one in pool.attempts if one.key not in asked_for]
    if dry_runs and not with_dry_runs:
        pool.attempts = [one for one in pool.attempts if one.key in asked_for]
        pool.notes.append(f"Dry runs are left out: {examples(dry_runs, 6)}. To take them in, add --with-dry-runs.")
    stale = session.freshness.stale(pool.attempts, history)
    for attempt in list(pool.attempts):
        if attempt.candidate in stale:
            pool.leave_out(attempt, f"{examples(stale[attempt.candidate])} changed since it was vetted.")
            continue
        try:
            session.stacks.column(attempt)
        except Damaged as damage:
            pool.leave_out(attempt, str(damage))
    return pool


def _may_join(attempt: Attempt, history: History) -> bool:
    """One whose inputs aren't nested must have shown a clear gain: `curate` would collect their trace of the labels."""
    if attempt.verdict is None or attempt.held_back or attempt.key in history.stack.removed:
        return False
    return attempt.accepted or NOT_NESTED not in attempt.marks


def _curated(session: Session, problem: Problem, pool: list[Attempt], most: int | None, non_negative: bool) -> Stack:
    tries = len(pool) + max((one.tries for one in pool), default=1) - 1
    return curation.curate(problem, [session.stacks.column(one) for one in pool], most, non_negative, tries)


def _assessment(session: Session, stack: Stack, pool: list[Attempt], last: Curation | None) -> Assessment:
    """Repeats in each fold what made this stack: its last `curate`, then the vetting of all that came after."""
    curated_keys = set(last.pool if last else ())
    curated = [one for one in pool if one.key in curated_keys]
    later = [
        (session.stacks.column(one), terms_for(one, session.config.margin))
        for one in pool
        if one.key not in curated_keys
    ]

    def select(problem: Problem) -> Stack:
        start = _curated(session, problem, curated, last.max_members if last else None, stack.non_negative)
        return curation.vet_in_turn(start, later)

    return curation.assess(stack, select)


def assessed(session: Session, history: History) -> StackVersion:
    """The latest version, with its assessment. A stale one gets none, as its members can't be chosen again."""
    version = history.stack
    if version.assessment or not version.members or session.freshness.stale(history.members(), history):
        return version
    pool = pool_of(session, history).attempts
    if version.curation:
        pool += [one for one in history.advisers() if one.key in version.curation.pool and one not in pool]
    stack = session.stacks.load(version, history)
    return replace(version, assessment=_assessment(session, stack, pool, version.curation))


def curate(session: Session, max_members: int | None, non_negative: bool, with_dry_runs: bool) -> list[str] | None:
    """Commits the best stack of the pool, and gives the notes on that. None if another process committed first."""
    history = session.ledger.history()
    pool, latest = pool_of(session, history, with_dry_runs), history.stack
    while True:
        if not pool.attempts:
            way_out = "Run `harness refit`." if latest.members else "Vet some candidates, or run `harness search`."
            raise UserError(" ".join([*pool.notes, "There is nothing to curate.", way_out]))
        record = Curation(sorted(one.key for one in pool.attempts), max_members)
        if latest.change == "curated" and (latest.curation, latest.non_negative) == (record, non_negative):
            return pool.notes if latest.members else [*pool.notes, NOTHING_LEARNED]
        stack = _curated(session, session.stacks.problem, pool.attempts, max_members, non_negative)
        if _all_can_predict(session, stack, pool, history):
            break
    if session.freshness.stale(history.members(), history):
        pool.notes.append(f"To keep the stale members, run `harness revert {latest.version}`, then `harness refit`.")
    if not stack.members:
        pool.notes.append(NOTHING_LEARNED)
        if not latest.members:
            return pool.notes
    assessment = _assessment(session, stack, pool.attempts, record) if stack.members else None
    committed = session.stacks.commit(stack, history, pool.attempts, "curated", curation=record, assessment=assessment)
    return pool.notes if committed else None


def _all_can_predict(session: Session, stack: Stack, pool: Pool, history: History) -> bool:
    """Stores the members' fits. Any that can't be fitted again as it was leaves the pool."""
    members = [attempt for attempt in pool.attempts if session.stacks.column(attempt) in stack.members]
    count = len(pool.attempts)
    for attempt in members:
        try:
            session.workshop.with_fits(session.workshop.node(attempt, history), keep=True)
        except (UserError, Damaged) as error:
            pool.leave_out(attempt, str(error))
    return len(pool.attempts) == count
