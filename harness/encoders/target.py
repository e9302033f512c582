"""Cross-fitted target encoding. scikit-learn's takes neither weights nor splits in time, so this is our own."""

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.folds import split_rows
from harness.core.target import Labels, Task
from harness.encoders.base import Encoder
from harness.encoders.levels import fit_levels, level_codes
from harness.parts.matrix import Feature, Matrix
from harness.parts.part import Context, State


class Target(Encoder):
    """How far a level's smoothed mean label lies from the overall one, on the task's link scale.

    A training row is encoded from the other inner folds (with time, the earlier ones), prior included. Unseen levels
    are exactly 0, and a multiclass task gets a column for each class. It takes the categories by default.

    Args:
        smoothing: The weight of the overall mean, in rows. By default it is estimated for each column.
        folds: How many inner folds.
        min_levels: A column with fewer levels becomes plain codes, in which trees find no cross-fitting noise.
    """

    smoothing: float | None = None
    folds: int = 5
    min_levels: int = 0

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        limits.check_memory("Target encoding", len(frame), frame.shape[1] * target.task.outputs)
        inner = split_rows(target, self.folds, context.seed)
        part = inner.of_row.astype(np.int64) - inner.of_row.min()
        parts = int(part.max()) + 1
        others = np.tri(parts, k=-1) if inner.by_time else 1 - np.eye(parts)
        sources = np.vstack([others, np.ones(parts)])  # the last row, all of them, encodes new rows
        y = target.indicators().astype(np.float64)
        weighted = y if target.weight is None else y * target.weight
        state, columns, features = {}, [], []
        for name in frame:
            levels = fit_levels(frame[name])
            width = len(levels["counts"]) + 1
            codes = level_codes(levels, frame[name])
            if width <= self.min_levels:
                state[name] = {"levels": levels, "effects": [np.arange(width, dtype=np.float32)]}
                columns.append(codes.astype(np.float32))
                features.append(Feature(f"code({name})", (name,)))
                continue
            cell = part * width + codes
            mass, *sums = (
                sources @ np.bincount(cell, values, parts * width).reshape(parts, width)
                for values in (target.weight, *weighted)
            )
            tables = [self._effects(mass, total, row, target.task) for total, row in zip(sums, y)]
            state[name] = {"levels": levels, "effects": [table[-1].copy() for table in tables]}
            columns += [table.reshape(-1)[cell] for table in tables]
            outputs = [f", {label}" for label in target.task.classes] if len(tables) > 1 else [""]
            features += [Feature(f"target({name}{output})", (name,)) for output in outputs]
        return state, Matrix(len(frame), columns).named(features)

    def _effects(self, mass: np.ndarray, total: np.ndarray, y: np.ndarray, task: Task) -> np.ndarray:
        """One row of effects per source, from each level's weight and weighted sum of labels in it."""
        overall = np.maximum(mass.sum(axis=1, keepdims=True), 1e-12)
        prior = total.sum(axis=1, keepdims=True) / overall
        excess = total - prior * mass
        smoothing = _smoothing(mass[-1], excess[-1], y) if self.smoothing is None else self.smoothing
        smoothing = max(smoothing, 1e-12)  # a level with no rows gets the overall mean
        link = (task if task.kind == "regression" else Task("binary")).loss_function.link
        return (link(prior + excess / (mass + smoothing)) - link(prior)).astype(np.float32)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        columns = []
        for name in frame:
            codes = level_codes(state[name]["levels"], frame[name])
            columns += [effects[codes] for effects in state[name]["effects"]]
        return Matrix(len(frame), columns)


def between_levels(mass: np.ndarray, excess: np.ndarray, variance: float) -> float:
    """The squares that levels explain beyond what chance would, in rows' variances."""
    seen = mass > 0
    return float((excess[seen] ** 2 / mass[seen]).sum() / (variance or 1.0) - (seen.sum() - 1))


def _smoothing(mass: np.ndarray, excess: np.ndarray, y: np.ndarray) -> float:
    """Empirical Bayes: the variance within levels over that between them, by the method of moments."""
    effective_rows = max(mass.sum() - (mass**2).sum() / mass.sum(), 1.0)
    share = between_levels(mass, excess, float(y[:50_000].var() or y.var())) / effective_rows
    return float(np.clip(1 / max(share, 1e-9) - 1, 2, 300))
