"""Concluding a submission: judging it against the latest stack, and committing what follows."""

import pickle
import time
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from harness.core.errors import HarnessError
from harness.core.metrics import gini
from harness.core.results import Attempt
from harness.core.target import Labels, Task, per_exposure
from harness.parts.matrix import origin_of
from harness.selection.judge import judge
from harness.session import Session
from harness.storage.history import History
from harness.vetting.leaks import suspicion
from harness.workflows.submissions import Applicant, keep_models


def standing(
    session: Session, history: History, submission: Applicant, dry_run: bool, later: Collection[str] = ()
) -> Attempt | None:
    """The recorded verdict, if judging again could only repeat it.

    Acceptances of `later` candidates of the same command don't count as change, so that a command that was
    killed and run again ends in the same stack.
    """
    earlier = history.judged(submission.attempt.key)
    if earlier is None:
        return None
    if any(member.run_id == earlier.run_id for member in history.stack.members):
        return replace(earlier, repeated=True, dry_run=False, notes=["It is unchanged, and already a member."])
    since = [stack for stack in history.stacks if stack.version > earlier.stack_version]
    unmoved = all(stack.joined and stack.joined.key in later for stack in since)
    same_terms = (earlier.dry_run, earlier.margin) == (dry_run, session.config.margin)
    if unmoved and same_terms and not (earlier.held_back and submission.trusted):
        return replace(earlier, repeated=True, notes=["It is unchanged, so its verdict stands."])
    return None


def begin(session: Session, submission: Applicant) -> None:
    """Opens the submission's run, unless it has one."""
    if not submission.attempt.run_id:
        session.open_record()
        run_id = session.ledger.start(submission.attempt.candidate, "candidate")
        submission.attempt = replace(submission.attempt, run_id=run_id)
        for name, text in submission.files.items():
            session.ledger.store.put(run_id, name, text.encode())


def _training_seconds(session: Session, submission: Applicant) -> float:
    """Its own share of the clock: candidates train side by side, and waiting for another isn't its cost."""
    return submission.training.core_seconds / session.executor.cores if submission.training else 0.0


def fail(session: Session, submission: Applicant, error: HarnessError) -> Attempt:
    begin(session, submission)
    attempt = replace(submission.attempt, error=str(error), seconds=_training_seconds(session, submission))
    trace = getattr(error, "trace", "")
    session.ledger.store.put(attempt.run_id, "error.txt", (trace or str(error)).encode())
    if trace:
        attempt = replace(attempt, notes=["The full traceback is in the run's error.txt."])
        error.add_note(f"The full traceback is in error.txt of {session.ledger.link(attempt.run_id)}")
    session.ledger.record(attempt, submission.params)
    return attempt


def conclude(session: Session, submission: Applicant, dry_run: bool = False) -> Attempt:
    """Uploads everything first. If the stack moves before the verdict is committed, it is judged again."""
    assert submission.predictions is not None
    begin(session, submission)
    started = time.time() - _training_seconds(session, submission)
    ledger, attempt = session.ledger, _measured(session, submission)
    session.save_predictions(attempt.run_id, submission.predictions)
    ledger.store.put(
        attempt.run_id,
        "recipe.pkl",
        pickle.dumps(submission.training.recipe if submission.training else submission.recipe),
    )
    chosen = (
        {f"chosen.{name}": value for name, value in submission.training.settings.items()} if submission.training else {}
    )
    params = submission.params | chosen
    while True:
        history = ledger.history()
        stack, earlier = history.stack, history.judged(attempt.key)
        # A candidate that was once the best of many tries stays so, under whatever command it comes back.
        tries = max(attempt.tries, earlier.tries if earlier else 1)
        attempt = replace(attempt, candidate=history.name_for(submission.attempt.candidate, attempt.key), tries=tries)
        column = session.column(attempt, submission.predictions)
        verdict, after = judge(session.ensemble(stack, history), column, session.config.margin, tries)
        doubt = suspicion(session, attempt, history, submission.trusted) if attempt.origin == "imported" else None
        doubt = doubt or submission.doubt
        verdict = replace(verdict, accepted=False, reason=doubt) if doubt else verdict
        judged = replace(attempt, verdict=verdict, held_back=bool(doubt), dry_run=dry_run, stack_version=stack.version)
        judged = replace(judged, seconds=time.time() - started)
        if verdict.accepted and not dry_run:
            ledger.log(attempt.run_id, params)  # a crash after the commit leaves no way to add them
            params = {}
            keep_models(session, judged, history.attempts)
            involved = [
                history.attempts[run_id]
                for run_id in (*(member.run_id for member in stack.members), *stack.advisers)
                if run_id in history.attempts
            ]
            removed = [key for key in stack.removed if key != attempt.key]
            if session.commit(
                after.retuned(),
                stack,
                [*involved, judged],
                f"accepted {judged.candidate}",
                joined=judged,
                removed=removed,
            ):
                break
        elif ledger.history().stack.run_id == stack.run_id:
            break
    ledger.record(judged, params)
    session.release_columns()
    return judged


def _measured(session: Session, submission: Applicant) -> Attempt:
    """With the figures that don't depend on the stack."""
    assert submission.predictions is not None
    problem, oof = session.problem, submission.predictions.oof
    target, predicted = problem.target, oof.take(problem.rows, axis=0)
    scorable = submission.predictions.calibrated or session.scoring_metric.ranks_only
    pooled = session.scoring_metric.measure(target, predicted)[0] if scorable else None
    environments = session.by_environment(oof) if scorable else {}
    return replace(
        submission.attempt,
        calibrated=submission.predictions.calibrated,
        score_pooled=pooled,
        ranking=pooled if session.scoring_metric.function is gini else _ranking(target, predicted),
        environments=environments,
        worst_environment=session.scoring_metric.worst(environments),
        fit_seconds=submission.training.fit_seconds if submission.training else 0.0,
        core_seconds=submission.training.core_seconds if submission.training else 0.0,
    )


def _ranking(target: Labels, predicted: np.ndarray) -> float:
    if target.task.outputs == 1:
        rates = per_exposure(predicted, target.exposure)
        return gini(target.as_rates(), (rates - origin_of(rates[:, 0])).astype(np.float32))[0]
    one_against_rest = [Labels(Task("binary"), y.astype(np.int8), target.weight) for y in target.indicators()]
    scores = [gini(labels, predicted[:, [place]])[0] for place, labels in enumerate(one_against_rest)]
    return float(np.average(scores, weights=np.bincount(target.y, minlength=len(scores))))
