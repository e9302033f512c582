"""What a candidate's first folds say, before the others are paid for."""

import numpy as np

from harness.core.predictions import Predictions
from harness.selection.judge import novelty
from harness.selection.problem import OofColumn
from harness.selection.scoring import Score
from harness.selection.stack import Stack
from harness.training.crossval import CrossValidation

EARLY_FOLDS = (0, 1)
NOTHING_NEW, FAR_BEHIND = 1.0, 2.0  # standard errors


class GivenUp(Exception):
    """The first folds show nothing to add. Its text says why."""


class EarlyLook:
    """Trains the first folds, and holds their predictions against a stack."""

    def __init__(self, stack: Stack, training: CrossValidation) -> None:
        self._stack, self._problem = stack, stack.problem
        oof = training.predictions(EARLY_FOLDS).oof
        filled = np.where(np.isnan(oof), np.nanmean(oof, axis=0), oof)
        self._column = OofColumn(self._problem, "early", Predictions(filled))

    def _score(self, column: OofColumn) -> Score:
        return self._problem.score_rates(column.rates, EARLY_FOLDS)

    @property
    def own_score(self) -> float:
        """Higher is better, whatever the metric."""
        return self._problem.metric.sign * self._score(self._column).mean

    @property
    def novelty(self) -> float:
        """The score test of what it adds to the stack there."""
        early = Stack(self._problem.within(EARLY_FOLDS), self._stack.members, penalty=self._stack.penalty)
        return novelty(early, early.with_member(self._column))

    def require_promise(self) -> None:
        """Raises `GivenUp` if it adds nothing and is clearly worse than a member.

        One that is about as good as the members goes on: gains too small to show on two folds add up in `curate`.
        """
        own, metric = self._score(self._column), self._problem.metric
        for member in self._stack.members:
            gain, error = own.gain_over(self._score(member), metric) if member.calibrated else (0.0, 0.0)
            if gain < -FAR_BEHIND * error:
                if abs(self.novelty) < NOTHING_NEW:
                    raise GivenUp(
                        f"on its first {len(EARLY_FOLDS)} folds it adds nothing to the stack, and is behind "
                        f"{member.name}."
                    )
                return
