"""Screening: how much of a model's residuals a feature explains, at a fraction of a millisecond a feature."""

import numpy as np
import pandas as pd

from harness.encoders.formulas import Calculator, Formula, is_target

BINS = 20
PRIOR_ROWS = 10  # a cell's mean residual is shrunk as if by this many rows of none


class Screen:
    """Residuals of some rows, to hold features against.

    Args:
        residuals: Outputs × rows, times the rows' weights.
        curvature: The loss's second derivative, in the same shape and with the same weights.
        part: Each row's inner fold, from 0. A feature counts only for what different folds agree on, so one that
            merely tells groups or periods apart gets nothing.
        group: Each row's group, if rows depend on each other.
    """

    def __init__(
        self, residuals: np.ndarray, curvature: np.ndarray, part: np.ndarray, group: np.ndarray | None = None
    ) -> None:
        self._residuals, self._curvature = residuals.astype(np.float64), curvature
        # Half of a row's variance is taken from the loss. By their squares alone, the tiny residuals of rows that
        # are predicted nearly for certain would count as strong evidence.
        dispersion = np.square(self._residuals).mean(axis=1, keepdims=True) / curvature.mean(axis=1, keepdims=True)
        self._expected = dispersion * curvature
        self._variances = (np.square(self._residuals) + self._expected) / 2
        self._part, self._parts, self._group = part.astype(np.intp), int(part.max()) + 1, group
        self._prior = PRIOR_ROWS * self._variances.mean(axis=1, keepdims=True) + 1e-30

    def strength(self, cells: np.ndarray) -> float:
        """How far residuals agree within `cells`, in standard errors. It is about 0 ± 1 for a useless feature."""
        width = int(cells.max()) + 1
        places = self._part * width + cells
        residuals, of_rows = self._residuals, self._variances
        if self._group is not None:  # a group's rows in one cell count as one
            merged = pd.factorize(self._group.astype(np.int64) * (width * self._parts) + places)[0]
            residuals = np.array([np.bincount(merged, row) for row in residuals])
            of_rows = np.maximum(np.square(residuals), [np.bincount(merged, row) / 2 for row in self._expected])
            of_merged = np.empty(residuals.shape[1], np.intp)
            of_merged[merged] = places
            places = of_merged
        sums, variances = (self._by_part(places, rows, width) for rows in (residuals, of_rows))
        weight = 1 / (variances.sum(axis=1) + self._prior)
        agreement = (weight * _across_parts(sums)).sum()
        variance = 2 * (np.square(weight) * _across_parts(variances)).sum()
        return float(agreement / np.sqrt(variance)) if variance > 1e-9 else 0.0

    def _by_part(self, places: np.ndarray, rows: np.ndarray, width: int) -> np.ndarray:
        """Sums, as outputs × parts × cells."""
        sums = [np.bincount(places, row, self._parts * width) for row in rows]
        return np.reshape(sums, (len(rows), self._parts, width))

    def explain(self, cells: np.ndarray) -> None:
        """Takes out what these cells explain, so that a feature which says the same gets nothing more."""
        for residuals, curvature in zip(self._residuals, self._curvature):
            step = np.bincount(cells, residuals) / (np.bincount(cells, curvature) + PRIOR_ROWS * curvature.mean())
            residuals -= curvature * step[cells]


def _across_parts(sums: np.ndarray) -> np.ndarray:
    """For each output and cell, the sum of products over all pairs of different parts."""
    return np.square(sums.sum(axis=1)) - np.square(sums).sum(axis=1)


def cells_of(formula: Formula, calculator: Calculator) -> np.ndarray:
    """The levels of a target encoding's key, or else the feature's quantile bins. The rows are in a random order."""
    return calculator.codes(formula[1]) if is_target(formula) else in_bins(calculator.values(formula))


def in_bins(values: np.ndarray) -> np.ndarray:
    """Quantile bins by the first rows, with one more for missing values."""
    first = values[:1000]
    first = np.sort(first[~np.isnan(first)])
    if not len(first):
        return np.isnan(values).view(np.uint8)
    edges = first[np.arange(1, BINS) * len(first) // BINS]
    bins = (values > edges[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)  # quicker than searching
    bins[np.isnan(values)] = BINS
    return bins
