"""Checking imported test predictions, which have no labels, against those of other candidates.

Two models that agree on the training rows agree on the test rows too, unless a file is flipped, scaled or out of order.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from harness.core.errors import HarnessError, examples
from harness.core.results import Attempt
from harness.core.target import per_exposure
from harness.parts.part import State
from harness.session import Session
from harness.tables.ids import id_text
from harness.workflows.predict import predictor_of
from harness.workflows.submissions import Applicant

ROWS = 2000  # of each side, which gives a correlation to within 0.03
MOST_WITNESSES = 3
AGREE, AGAINST, UNRELATED, ELSEWHERE = (
    "agree with",
    "run against",
    "have little to do with",
    "are on another scale than",
)
_CAUSES = {
    AGAINST: "as when 1 − p is saved for p, or classes are swapped",
    UNRELATED: "as when rows or classes are in another order",
    ELSEWHERE: "as when a mean over folds is divided twice",
}


@dataclass(frozen=True)
class Witness:
    name: str
    oof: pd.DataFrame
    test: pd.DataFrame  # indexed by id, or else by position
    is_trained: bool = False


def cross_check(session: Session, submission: Applicant, unjudged: Iterable[Applicant]) -> None:
    """Gives the submission a doubt if most of the witnesses that can tell speak against it."""
    own = _imported(session, submission.attempt, submission.recipe, submission)
    others = (one for one in _witnesses(session, unjudged) if one is not own)
    votes = ((witness, _vote(own, witness)) for witness in islice(others, 2 * MOST_WITNESSES))
    heard: list[tuple[Witness, str]] = []
    for witness, vote in votes:
        heard += [(witness, vote)] if vote else []
        if len(heard) == MOST_WITNESSES or (vote and witness.is_trained):
            break
    against = [(witness.name, vote) for witness, vote in heard if vote != AGREE]
    if not against:
        return
    names, how = examples(name for name, _ in against), against[0][1]
    if 2 * len(against) > len(heard):
        submission.doubt = (
            f"its test predictions {how} those of {names}, though their OOF predictions agree, {_CAUSES[how]}. "
            "Mend the test file or, if it is the right one, add --trust."
        )
    else:
        note = f"The test predictions of {names} {how} these and others'. Check that file."
        submission.attempt = replace(submission.attempt, notes=[*submission.attempt.notes, note])


def _vote(own: Witness, other: Witness) -> str | None:
    """The worst that any output shows. None where the two share too few test rows, or are too unlike, to tell."""
    shared = own.test.index.intersection(other.test.index)
    if len(shared) < 20:
        return None
    votes = {
        _vote_on(own.oof[output], own.test.loc[shared, output], other.oof[output], other.test.loc[shared, output])
        for output in own.oof
    }
    return next((vote for vote in (*_CAUSES, AGREE) if vote in votes), None)


def _vote_on(oof: pd.Series, test: pd.Series, other_oof: pd.Series, other_test: pd.Series) -> str | None:
    with np.errstate(all="ignore"):
        on_training, on_test = oof.rank().corr(other_oof.rank()), test.rank().corr(other_test.rank())
    noise = 3 / np.sqrt(len(test))
    if not on_training > max(0.1, 3 / np.sqrt(len(oof))):
        return None
    if on_test < -noise:
        return AGAINST
    if on_training > 0.6 and on_test + noise < on_training / 2:
        return UNRELATED
    if on_training > 0.6 and min(oof.nunique(), other_oof.nunique()) > 20:
        # If the test rows differ from the training rows, both models' predictions move alike.
        places, other_places = _places_among(oof, test), _places_among(other_oof, other_test)
        if abs(places.mean() - other_places.mean()) > 0.1 + noise / 4 or places.std() < other_places.std() / 2.5:
            return ELSEWHERE
    return AGREE if on_test > noise else None


def _places_among(oof: pd.Series, test: pd.Series) -> np.ndarray:
    """For each test prediction, the share of OOF predictions below it."""
    return np.searchsorted(np.sort(oof), test) / len(oof)


def _witnesses(session: Session, unjudged: Iterable[Applicant]) -> Iterator[Witness]:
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


def _imported(session: Session, attempt: Attempt, recipe: State, unjudged: Applicant | None = None) -> Witness:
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
