"""Concluding an applicant: judging it against the latest stack, and recording what follows."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from harness.core.errors import HarnessError
from harness.core.metrics import gini, gini_of_any_task
from harness.core.results import NOT_NESTED, Attempt
from harness.prediction.kinds import KINDS
from harness.prediction.node import Applicant
from harness.selection.judge import Terms, judge
from harness.selection.stack import Stack
from harness.session import Session
from harness.storage.history import History
from harness.vetting.leaks import suspicion

NOT_NESTED_MARGIN = 4.0  # at 3, the trace alone gets a booster in about 2.5% of the time


def terms_for(attempt: Attempt, margin: float) -> Terms:
    """Inputs that couldn't be nested carry a trace of the labels, so with those only a very clear gain counts."""
    if NOT_NESTED in attempt.marks:
        margin = max(margin, NOT_NESTED_MARGIN)
    return Terms(margin, attempt.tries, is_second_level=bool(attempt.inputs) and KINDS[attempt.origin].is_trained)


def standing(history: History, attempt: Attempt, margin: float, later: Collection[str] = ()) -> Attempt | None:
    """The recorded verdict, if judging `attempt` could only repeat it.

    Acceptances of `later` candidates of the same command don't count as change, so that a command that was
    killed and run again ends in the same stack.
    """
    earlier = history.judged(attempt.key)
    if earlier is None:
        return None
    if earlier in history.members():
        return replace(earlier, repeated=True, dry_run=False, notes=["It is unchanged, and already a member."])
    since = [stack for stack in history.stacks if stack.version > earlier.stack_version]
    is_unmoved = all(stack.joined and stack.joined.key in later for stack in since)
    has_same_terms = (earlier.dry_run, earlier.margin) == (attempt.dry_run, terms_for(attempt, margin).margin)
    if is_unmoved and has_same_terms and not (earlier.held_back and attempt.trusted):
        return replace(earlier, repeated=True, notes=["It is unchanged, so its verdict stands."])
    return None


def begin(session: Session, applicant: Applicant) -> None:
    """Opens the applicant's run, unless it has one."""
    if applicant.attempt.run_id:
        return
    session.tables.open_record()
    run_id = session.ledger.start(applicant.attempt.candidate, "candidate")
    applicant.attempt = replace(applicant.attempt, run_id=run_id)
    for name, text in applicant.files.items():
        session.ledger.store.put(run_id, name, text.encode())


def fail(session: Session, applicant: Applicant, error: HarnessError) -> Attempt:
    """Records why it has no verdict."""
    begin(session, applicant)
    attempt = replace(applicant.attempt, error=str(error), seconds=_training_seconds(session, applicant))
    trace = getattr(error, "trace", "")
    session.ledger.store.put(attempt.run_id, "error.txt", (trace or str(error)).encode())
    if trace:
        attempt = replace(attempt, notes=["The full traceback is in the run's error.txt."])
        error.add_note(f"The full traceback is in error.txt of {session.ledger.link(attempt.run_id)}")
    session.ledger.record(attempt, applicant.params)
    return attempt


def give_up(session: Session, applicant: Applicant, why: str) -> Attempt:
    """Records that it was stopped before all of its folds were trained."""
    assert applicant.training is not None
    begin(session, applicant)
    attempt = replace(applicant.attempt, error=why, given_up=True, core_seconds=applicant.training.core_seconds)
    attempt = replace(attempt, seconds=_training_seconds(session, applicant))
    session.ledger.record(attempt, applicant.params)
    return attempt


def upload(session: Session, applicant: Applicant) -> Attempt:
    """Stores a trained applicant's files, and gives its attempt with the figures that don't depend on the stack."""
    begin(session, applicant)
    predictions, training = applicant.predictions, applicant.training
    assert predictions is not None
    session.artifacts.save(applicant.attempt.run_id, predictions, applicant.make_node().stored())
    attempt = replace(
        applicant.attempt, calibrated=predictions.calibrated, seconds=_training_seconds(session, applicant)
    )
    if training:
        attempt = replace(attempt, fit_seconds=training.fit_seconds, core_seconds=training.core_seconds)
        earlier = session.ledger.history().judged(attempt.key)  # its predictions may have come from the record
        attempt = replace(attempt, discovered=earlier.discovered if earlier else training.discovered)
        applicant.params |= {f"chosen.{name}": value for name, value in training.settings.items()}
    problem, metric = session.stacks.problem, session.tables.scoring_metric
    predicted = predictions.oof.take(problem.rows, axis=0)
    if predictions.calibrated or metric.ranks_only:
        environments = session.stacks.by_environment(predictions.oof)
        pooled = metric.measure(problem.target, predicted)[0]
        attempt = replace(
            attempt, score_pooled=pooled, environments=environments, worst_environment=metric.worst(environments)
        )
    ranking = attempt.score_pooled if metric.function is gini else gini_of_any_task(problem.target, predicted)
    return replace(attempt, ranking=ranking)


def conclude(session: Session, applicant: Applicant) -> Attempt:
    """Uploads everything first. If the stack moves before the verdict is committed, it is judged again."""
    begin(session, applicant)
    started = time.time()
    attempt = upload(session, applicant)
    params: dict[str, Any] = applicant.params
    while True:
        history = session.ledger.history()
        judged, after = _judged(session, applicant, attempt, history)
        judged = replace(judged, seconds=attempt.seconds + time.time() - started)
        if judged.accepted and not judged.dry_run:
            session.ledger.log(attempt.run_id, params)  # a crash after the commit leaves no way to add them
            params = {}
            if _join(session, judged, after, history):
                break
        elif session.ledger.history().stack.run_id == history.stack.run_id:
            break
    session.ledger.record(judged, params)
    session.stacks.release_columns()
    return judged


def _judged(session: Session, applicant: Applicant, attempt: Attempt, history: History) -> tuple[Attempt, Stack]:
    """The attempt with its verdict against the latest stack of `history`, and that stack with it."""
    attempt = replace(attempt, candidate=history.name_for(attempt.candidate, attempt.key))
    if earlier := history.judged(attempt.key):  # what was the best of many tries, or trusted, stays so
        attempt = replace(attempt, tries=max(attempt.tries, earlier.tries), trusted=attempt.trusted or earlier.trusted)
    stack, column = session.stacks.load(history.stack, history), session.stacks.column(attempt, applicant.predictions)
    verdict, after = judge(stack, column, terms_for(attempt, session.config.margin))
    doubt = None
    if not attempt.trusted:
        doubt = suspicion(session, attempt, applicant.make_node(), history) or applicant.doubt
    if doubt:
        verdict = replace(verdict, accepted=False, reason=doubt)
    return replace(attempt, verdict=verdict, held_back=bool(doubt), stack_version=history.stack.version), after


def _join(session: Session, attempt: Attempt, after: Stack, history: History) -> bool:
    """Whether it became a member; it doesn't if another process commits first."""
    session.workshop.with_fits(session.workshop.node(attempt, history), keep=True)
    involved = [*history.advisers(), *history.members(), attempt]
    removed = [key for key in history.stack.removed if key != attempt.key]
    change = f"accepted {attempt.candidate}"
    return bool(session.stacks.commit(after.retuned(), history, involved, change, joined=attempt, removed=removed))


def _training_seconds(session: Session, applicant: Applicant) -> float:
    """Its own share of the clock: candidates train side by side, and waiting for another isn't its cost."""
    if applicant.training is None:
        return 0.0
    return applicant.training.core_seconds / session.workshop.executor.cores
