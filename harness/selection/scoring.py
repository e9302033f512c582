"""Scores over folds, with paired standard errors that allow for groups and time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.folds import time_blocks
from harness.core.metrics import Metric
from harness.core.target import Labels

BLOCKS_PER_FOLD = 10
RESAMPLES = 100


class Scorer:
    """Scores predictions of one set of rows."""

    def __init__(self, target: Labels, metric: Metric) -> None:
        self.target, self.metric = target, metric
        self.clusters: np.ndarray | None = None
        if target.time is not None:
            self.clusters = time_blocks(target.time, BLOCKS_PER_FOLD)
        elif target.group is not None:
            self.clusters = np.unique(target.group, return_inverse=True)[1]
        if self.clusters is not None and not self.clusters.any():
            self.clusters = None  # one cluster has no spread to measure

    def __call__(self, predicted: np.ndarray) -> tuple[float, np.ndarray]:
        """The score, and a noise vector whose length is its standard error.

        The distance between two predictions' noise vectors is the standard error of their difference.
        """
        score, influence = self.metric.measure(self.target, predicted)
        return score, self._bootstrap(predicted) if influence is None else self.by_cluster(influence)

    def by_cluster(self, influence: np.ndarray) -> np.ndarray:
        if self.clusters is None:
            return influence
        sums = np.bincount(self.clusters, influence)
        return sums * np.sqrt(len(sums) / (len(sums) - 1))

    def _bootstrap(self, predicted: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(len(predicted))  # the same draws for every candidate make it paired
        clusters = np.arange(len(predicted)) if self.clusters is None else self.clusters
        count, scores = int(clusters.max()) + 1, np.empty(RESAMPLES)
        for draw in range(RESAMPLES):
            times = np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
            rows = np.repeat(np.arange(len(predicted)), times)
            if np.ptp(self.target.y[rows]) == 0:  # most metrics are undefined on one class
                rows = np.arange(len(predicted))
            scores[draw] = self.metric.measure(self.target.take(rows), predicted[rows])[0]
        return (scores - scores.mean()) / np.sqrt(RESAMPLES - 1)


@dataclass(frozen=True)
class Score:
    folds: np.ndarray
    noise: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, measured: Sequence[tuple[float, np.ndarray]]) -> "Score":
        return cls(np.array([score for score, _ in measured]), tuple(noise for _, noise in measured))

    @property
    def mean(self) -> float:
        return float(self.folds.mean())

    @property
    def se(self) -> float:
        return combined_error([_square(noise) for noise in self.noise])

    def variances_against(self, other: "Score") -> np.ndarray:
        return np.array([_square(mine - theirs) for mine, theirs in zip(self.noise, other.noise)])

    def gain_over(self, other: "Score", metric: Metric) -> tuple[float, float]:
        """How much better this score is, and the paired standard error of that."""
        return metric.sign * (self.mean - other.mean) + 0.0, combined_error(self.variances_against(other))


def _square(noise: np.ndarray) -> float:
    return float(np.einsum("i,i", noise, noise))


def combined_error(fold_variances: Sequence[float] | np.ndarray) -> float:
    """The standard error of a mean over folds."""
    return float(np.sqrt(np.sum(fold_variances)) / len(fold_variances))


def scores_by_environment(target: Labels, names: list[str], predicted: np.ndarray, metric: Metric) -> dict[str, float]:
    """Environments whose predicted rows all have one label can't be scored, and are left out."""
    scores = {}
    for code, name in enumerate(names):
        rows = np.flatnonzero((target.environment == code) & ~np.isnan(predicted[:, 0]))
        if len(rows) and np.ptp(target.y[rows]) > 0:
            scores[name] = metric.measure(target.take(rows), predicted[rows])[0]
    return scores
