"""Checking imported test predictions, which have no labels, against those of other candidates.

Two models that agree on the training rows agree on the test rows too, unless a file is flipped or out of order.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from harness.core.errors import HarnessError, examples
from harness.core.records import Attempt
from harness.core.target import per_exposure
from harness.parts.part import State
from harness.tables.ids import id_text
from harness.workflows.predict import predictor_of
from harness.workflows.session import Session
from harness.workflows.submissions import Submission

ROWS = 2000  # of each side, which gives a correlation to within 0.03
MOST_WITNESSES = 3


@dataclass(frozen=True)
class Witness:
    name: str
    oof: pd.DataFrame
    test: pd.DataFrame  # indexed by id, or else by position
    is_trained: bool = False


def cross_check(session: Session, submission: Submission, unjudged: Iterable[Submission]) -> None:
    """Gives the submission a doubt if most of the witnesses that can tell speak against it."""
    own = _imported(session, submission.attempt, submission.recipe, submission)
    others = (one for one in _witnesses(session, unjudged) if one is not own)
    votes = ((witness, _vote(own, witness)) for witness in islice(others, 2 * MOST_WITNESSES))
    heard: list[tuple[Witness, str]] = []
    for witness, vote in votes:
        heard += [(witness, vote)] if vote else []
        if len(heard) == MOST_WITNESSES or (vote and witness.is_trained):
            break
    against = [(witness.name, vote) for witness, vote in heard if vote != "agrees"]
    if not against:
        return
    names, how = examples(name for name, _ in against), against[0][1]
    if 2 * len(against) > len(heard):
        cause = "as when 1 − p is saved for p" if how == "run against" else "as when rows are in another order"
        submission.doubt = (
            f"its test predictions {how} those of {names}, though their OOF predictions agree, {cause}. "
            "Mend the test file or, if it is the right one, add --trust."
        )
    else:
        note = f"The test predictions of {names} {how} these and others'. Check that file."
        submission.attempt = replace(submission.attempt, notes=[*submission.attempt.notes, note])


def _vote(own: Witness, other: Witness) -> str | None:
    """None where the two are too unlike on the training rows, or share too few test rows, to tell."""
    shared = own.test.index.intersection(other.test.index)
    if len(shared) < 20:
        return None
    on_training = _correlation(own.oof, other.oof)
    on_test = _correlation(own.test.loc[shared], other.test.loc[shared])
    noise = 3 / np.sqrt(len(shared))
    if not on_training > max(0.1, 3 / np.sqrt(len(own.oof))):
        return None
    if on_test < -noise:
        return "run against"
    if on_training > 0.6 and on_test + noise < on_training / 2:
        return "have little to do with"
    return "agrees" if on_test > noise else None


def _correlation(one: pd.DataFrame, other: pd.DataFrame) -> float:
    """Spearman's, as a mean over the outputs."""
    with np.errstate(all="ignore"):
        return float(one.rank().corrwith(other.rank()).mean())


def _witnesses(session: Session, unjudged: Iterable[Submission]) -> Iterator[Witness]:
    """A member that was trained here, then the imports on record, then those of this command."""
    history = session.ledger.history()
    members = [history.attempts[member.run_id] for member in history.stack.members]
    judged = [attempt for attempt in history.latest() if attempt.verdict]
    trained = [attempt for attempt in (*members, *judged) if attempt.origin == "trained"]
    for attempt in trained[:1] if session.config.test else ():
        with suppress(HarnessError):  # the test table may lack its columns
            yield _trained(session, attempt)
    seen = set()
    for attempt in sorted(judged, key=lambda attempt: attempt.held_back):
        if attempt.origin == "imported" and attempt.key not in history.stack.removed:
            recipe = {} if attempt.key in session.witnesses else session.recipe(attempt.run_id)
            if attempt.key in session.witnesses or recipe["test"]:
                seen.add(attempt.key)
                yield _imported(session, attempt, recipe)
    for other in unjudged:
        if other.recipe["test"] and other.attempt.key not in seen:
            yield _imported(session, other.attempt, other.recipe, other)


def _oof_sample(session: Session, oof: np.ndarray) -> pd.DataFrame:
    rows = session.problem.rows[:: max(len(session.problem.rows) // ROWS, 1)]
    exposure = session.data.target.exposure
    return pd.DataFrame(per_exposure(oof[rows], None if exposure is None else exposure[rows]))


def _imported(session: Session, attempt: Attempt, recipe: State, unjudged: Submission | None = None) -> Witness:
    if attempt.key not in session.witnesses:
        predictions = (unjudged and unjudged.predictions) or session.predictions(attempt)
        ids, values = recipe["test"]["ids"], recipe["test"]["values"]
        exposure = None if recipe.get("per_exposure") else session.test_exposure
        if exposure is not None and len(exposure) == len(values):
            values = per_exposure(values, np.maximum(exposure, 1e-300))
        test = pd.DataFrame(values)
        if ids is not None:
            test.index = pd.Index(id_text(ids.to_pandas()))
        # Without a test table each file has an order of its own, so the same ids must be chosen from all.
        test = test.head(ROWS) if session.config.test else test.sort_index().head(ROWS)
        test = test[~test.index.duplicated()].copy()
        session.witnesses[attempt.key] = Witness(attempt.candidate, _oof_sample(session, predictions.oof), test)
    return session.witnesses[attempt.key]


def _trained(session: Session, attempt: Attempt) -> Witness:
    if attempt.key not in session.witnesses:
        predictor = predictor_of(session, None, attempt.candidate)
        table = session.test_table(ROWS)
        chunk = predictor.intake(table).take(next(table.chunks()))
        values = predictor.parts(chunk)[predictor.model["run_id"]]
        test = pd.DataFrame(
            per_exposure(values, None if chunk.exposure is None else np.maximum(chunk.exposure, 1e-300))
        )
        if (ids := session.test_ids[0]) is not None:
            test.index = pd.Index(ids[: len(test)])
        oof = _oof_sample(session, session.predictions(attempt).oof)
        session.witnesses[attempt.key] = Witness(attempt.candidate, oof, test[~test.index.duplicated()], True)
    return session.witnesses[attempt.key]
