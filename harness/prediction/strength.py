"""Choosing how strongly to neutralize, on held-out environments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.core.folds import Folds
from harness.core.formatting import figure, plus_minus
from harness.core.target import times_exposure
from harness.prediction.blended import in_range
from harness.selection.scoring import Score, Scorer
from harness.training.nesting import Split

if TYPE_CHECKING:
    from harness.session.workshop import Workshop

STRENGTHS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
MOST_ENVIRONMENT_FOLDS = 6


def held_out_environments(workshop: "Workshop") -> list[Split]:
    """Splits that each leave some environments out; none where there aren't two."""
    data, config = workshop.data, workshop.tables.config
    if data.target.environment is None or np.ptp(data.target.environment) == 0:
        return []
    folds = data.folds
    if not (config.leave_environment_out or config.time):
        environments, codes = np.unique(data.target.environment, return_inverse=True)
        folds = Folds(codes * min(MOST_ENVIRONMENT_FOLDS, len(environments)) // len(environments))
    return [Split.of_fold(folds, fold) for fold in range(len(folds))]


def choose(
    splits: Sequence[Split], found: Sequence[tuple[np.ndarray, np.ndarray]], lowers_the_mean: bool, workshop: "Workshop"
) -> tuple[float, str]:
    """The strength, with a sentence on why. `found` has each split's predictions and their linear part."""
    metric = workshop.tables.scoring_metric
    scorers = [Scorer(workshop.data.target.take(split.wanted), metric) for split in splits]
    predictions, linear_parts = zip(*found)

    def score(removed: Sequence[np.ndarray], strength: float) -> Score:
        measured = []
        for scorer, rates, part in zip(scorers, predictions, removed):
            rates = in_range(rates - strength * part, workshop.task)
            measured.append(scorer(times_exposure(rates, scorer.target.exposure)))
        return Score.of(measured)

    def best(removed: Sequence[np.ndarray]) -> tuple[float, Score]:
        tried = [(strength, score(removed, strength)) for strength in STRENGTHS]
        return max(tried, key=lambda pair: metric.sign * pair[1].mean)

    strength, neutralized = best(linear_parts)
    rival, rival_name = score(linear_parts, 0.0), "doing nothing"
    if lowers_the_mean and not metric.ranks_only:  # plain scaling would do that as well
        scaled = best(predictions)[1]
        if metric.sign * (scaled.mean - rival.mean) > 0:
            rival, rival_name = scaled, "plain scaling"
    gain, error = neutralized.gain_over(rival, metric)
    figures = (
        f"on held-out environments, strength {strength:g} gains {plus_minus(gain, error)} over {rival_name} "
        f"({metric.name} {figure(rival.mean)})."
    )
    if gain <= 2 * error:
        return 0.0, f"Neutralization doesn't help here, so its strength is 0: {figures}"
    return strength, f"Neutralization helps: {figures}"
