"""Checking imported test predictions, which have no labels, against those of other candidates.

Two models that agree on the training rows agree on the test rows too, unless a file is flipped, scaled or out of order.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pandas as pd

from harness.core.errors import HarnessError, UserError, examples
from harness.core.results import Attempt
from harness.core.target import per_exposure
from harness.importing import imports
from harness.prediction.imported import Imported, imported_in
from harness.prediction.kinds import KINDS
from harness.prediction.node import Applicant, Node
from harness.session import Session
from harness.storage.history import History
from harness.tables.ids import id_text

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


def _hear(applicant: Applicant, own: Witness, others: Iterable[Witness]) -> None:
    """Gives the applicant a doubt if most of the witnesses that can tell speak against it."""
    heard: list[tuple[Witness, str]] = []
    for witness in islice(others, 2 * MOST_WITNESSES):
        vote = _vote(own, witness)
        if vote:
            heard.append((witness, vote))
        if len(heard) == MOST_WITNESSES or (vote and witness.is_trained):
            break
    against = [(witness.name, vote) for witness, vote in heard if vote != AGREE]
    if not against:
        return
    names, how = examples(name for name, _ in against), against[0][1]
    if 2 * len(against) > len(heard):
        applicant.doubt = (
            f"its test predictions {how} those of {names}, though their OOF predictions agree, {_CAUSES[how]}. "
            "Mend the test file or, if it is the right one, add --trust."
        )
    else:
        note = f"The test predictions of {names} {how} these and others'. Check that file."
        applicant.attempt = replace(applicant.attempt, notes=[*applicant.attempt.notes, note])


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


class Witnesses:
    """Finds other candidates' test predictions, and keeps a sample of each for the rest of the command."""

    def __init__(self, session: Session) -> None:
        self._session, self._tables = session, session.tables
        self._by_key: dict[str, Witness | None] = {}  # None for one that has no test predictions

    def cross_check(self, applicants: Sequence[Applicant], later: Sequence[imports.Files]) -> None:
        """Checks one file's models. Those of `later` files can be witnesses too."""
        for applicant in applicants:
            if own := self._of_applicant(applicant):
                others = (one for one in self._all(applicants, later) if one and one is not own)
                _hear(applicant, own, others)

    def _all(self, applicants: Sequence[Applicant], later: Sequence[imports.Files]) -> Iterator[Witness | None]:
        """A candidate that was trained here, then the imports on record, then those of this command."""
        history = self._session.ledger.history()
        judged = [attempt for attempt in history.latest if attempt.verdict]
        trained = [attempt for attempt in (*history.members(), *judged) if KINDS[attempt.origin].is_trained]
        imported = [one for one in judged if not KINDS[one.origin].has_model and one.key not in history.stack.removed]
        for attempt in trained[:1] + sorted(imported, key=lambda attempt: attempt.held_back):
            yield self._on_record(attempt, history)
        on_record = {attempt.key for attempt in imported}
        for applicant in chain(applicants, self._still_to_come(later)):
            if applicant.attempt.key not in on_record:
                yield self._of_applicant(applicant)

    def _still_to_come(self, later: Sequence[imports.Files]) -> Iterator[Applicant]:
        for files in later:
            if files.test is not None:
                with suppress(UserError):  # it is reported in its turn
                    yield from imports.applicants(self._tables, files)

    def _of_applicant(self, applicant: Applicant) -> Witness | None:
        attempt, predictions = applicant.attempt, applicant.predictions
        assert predictions is not None
        if attempt.key not in self._by_key:
            self._by_key[attempt.key] = self._witness(attempt, applicant.make_node(), predictions.oof)
        return self._by_key[attempt.key]

    def _on_record(self, attempt: Attempt, history: History) -> Witness | None:
        session = self._session
        if attempt.key not in self._by_key:
            self._by_key[attempt.key] = None
            with suppress(HarnessError):  # it may be stale or damaged, or the test table may lack its columns
                session.freshness.require_fresh(attempt, history)
                node, oof = session.workshop.node(attempt, history), session.artifacts.predictions(attempt).oof
                self._by_key[attempt.key] = self._witness(attempt, node, oof)
        return self._by_key[attempt.key]

    def _witness(self, attempt: Attempt, node: Node, oof: np.ndarray) -> Witness | None:
        test = self._brought(node) if isinstance(node, Imported) else self._predicted(node)
        if test is None:
            return None
        scored = self._session.stacks.problem.rows
        rows, exposure = scored[:: max(len(scored) // ROWS, 1)], self._tables.data.target.exposure
        sample = pd.DataFrame(per_exposure(oof[rows], None if exposure is None else exposure[rows]))
        return Witness(attempt.candidate, sample, test[~test.index.duplicated()].copy(), node.is_trained)

    def _brought(self, node: Imported) -> pd.DataFrame | None:
        if node.test is None:
            return None
        ids, values, exposure = node.test["ids"], node.test["values"], self._tables.test_exposure
        if exposure is not None and len(exposure) == len(values):
            values = node.as_rates(values, exposure)
        test = pd.DataFrame(values)
        if ids is not None:
            test.index = pd.Index(id_text(ids.to_pandas()))
        # Without a test table each file has an order of its own, so the same ids must be chosen from all.
        return test.head(ROWS) if self._tables.config.test else test.sort_index().head(ROWS)

    def _predicted(self, node: Node) -> pd.DataFrame | None:
        if not self._tables.config.test or imported_in(node):
            return None
        predictor, table = self._session.workshop.predictor(node), self._tables.test_table(ROWS)
        test = pd.DataFrame(predictor.rates(predictor.intake(table).take(next(table.chunks())))[node.run_id])
        ids, _ = self._tables.test_ids
        if ids is not None:
            test.index = pd.Index(ids[: len(test)])
        return test
