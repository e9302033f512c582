"""A quick booster on a sample of the training rows. It shows which columns matter, and what it leaves unexplained."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.core.folds import split_rows
from harness.core.target import Labels, Task
from harness.encoders.base import is_number
from harness.encoders.screening import Screen, in_bins
from harness.encoders.target import Target
from harness.parts.matrix import Matrix, as_float32, origin_of
from harness.parts.part import Context

SAMPLE_ROWS, SAMPLE_SHARE, MOST_CELLS = 16_000, 0.08, 20_000_000
MOST_CLASSES = 8
_OBJECTIVES = {"binary": "binary", "multiclass": "multiclass", "poisson": "poisson", "squared": "regression"}


def sampled_rows(target: Labels, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Rows in a random order: all of a small table. Where some must go, those of the common classes go first."""
    count = max(SAMPLE_ROWS, min(int(SAMPLE_SHARE * len(target)), MOST_CELLS // columns))
    keys = rng.exponential(size=len(target))
    if target.task.kind != "regression":
        keys *= np.sqrt(np.bincount(target.y))[target.y]
    return rng.permutation(np.argsort(keys)[:count])


def inner_parts(target: Labels, seed: int) -> np.ndarray:
    """Inner folds numbered from 0, by group or by block of time where there are such."""
    part = split_rows(target, 4, seed).of_row
    if not np.ptp(part):  # one moment, or one group
        part = split_rows(replace(target, time=None, group=None), 4, seed).of_row
    return part - part.min()


def _simplified(target: Labels) -> Labels:
    """With a loss that is quick to fit, and the rarest classes merged."""
    task = target.task
    if task.kind == "regression":
        return replace(target, task=Task("poisson" if task.loss in ("poisson", "tweedie") else "squared"))
    if task.outputs <= MOST_CLASSES:
        return target
    rank = np.argsort(np.argsort(-np.bincount(target.y, minlength=task.outputs), kind="stable"))
    merged = Task("multiclass", tuple(map(str, range(MOST_CLASSES))))
    return replace(target, task=merged, y=np.minimum(rank[target.y], MOST_CLASSES - 1))


class Scout:
    """Each half of its sample is predicted by a booster on the other, so that its residuals are honest.

    Attributes:
        frame: The sampled rows.
        ranked: The columns' names, most important first.
    """

    def __init__(self, frame: pd.DataFrame, target: Labels, context: Context) -> None:
        rows = sampled_rows(target, frame.shape[1], np.random.default_rng(context.seed))
        self.frame, self._target = frame.take(rows).reset_index(drop=True), _simplified(target.take(rows))
        self._context, self._loss = context, self._target.task.loss_function
        self._part = inner_parts(self._target, context.seed)
        self._response = self._target.response()[0]
        self._weight = np.ones(len(rows)) if self._target.weight is None else self._target.weight
        level = np.average(self._response, axis=1, weights=self._weight)
        start = self._loss.link(np.maximum(level, 1e-6)[:, None])
        self._start = np.tile(start, (2, 1, len(rows)))  # scores of each half's booster, for all rows
        by_column = {name: self.encoded(cells) for name, cells in self.frame.items()}
        self._scores, gains = self._boosted(self._start, [one for columns in by_column.values() for one in columns])
        owners = [name for name, columns in by_column.items() for _ in columns]
        importance = pd.Series(gains).groupby(owners, sort=False).sum()
        self.ranked: list[str] = importance.sort_values(ascending=False, kind="stable").index.tolist()
        self._columns = [column for name in self.ranked[:30] for column in by_column[name]]

    def encoded(self, cells: pd.Series) -> list[np.ndarray]:
        """A number as it is, and anything else as its target encoding."""
        if is_number(cells):
            values = cells.to_numpy()
            return [as_float32(values - origin_of(values))]
        return Target(min_levels=6).fit(cells.to_frame("key"), self._target, self._context)[1].numbers

    def learn(self, columns: list[np.ndarray]) -> None:
        """Boosts on, with these columns beside the most important ones."""
        self._columns += columns
        self._scores = self._boosted(self._scores, self._columns, rounds=15)[0]

    def try_afresh(self, columns: list[np.ndarray]) -> tuple[float, np.ndarray]:
        """Boosts from the start with these columns too, and changes nothing.

        It gives the lead of that in paired standard errors, and each of the columns' share of the gain.
        """
        scores, gains = self._boosted(self._start, [*columns, *self._columns])
        before, after = (self._loss.value(self._honest(one), self._response).sum(0) for one in (self._scores, scores))
        saved = (before - after) * self._weight
        if self._target.group is not None:
            saved = np.bincount(pd.factorize(self._target.group)[0], saved)
        lead = float(saved.mean() / (saved.std() + 1e-12) * np.sqrt(len(saved)))
        return lead, gains[: len(columns)] / (gains.sum() or 1.0)

    def _honest(self, scores: np.ndarray) -> np.ndarray:
        """Each row's, from the booster that didn't see it."""
        return np.where(self._part % 2 == 0, *scores)

    def _boosted(self, start: np.ndarray, columns: list[np.ndarray], rounds: int = 40) -> tuple[np.ndarray, np.ndarray]:
        """Both halves' scores after so many more rounds, and each column's gain."""
        import lightgbm

        task, rows = self._target.task, len(self._target)
        parameters = {
            "objective": _OBJECTIVES[task.loss],
            "num_class": task.outputs,
            "learning_rate": 0.2,
            "num_leaves": 12,
            "min_data_in_leaf": int(np.clip(rows // 200, 5, 40)),
            "lambda_l2": 5.0,
            "max_bin": 63,
            "bin_construct_sample_cnt": 2000,
            "feature_fraction": float(np.clip(100 / len(columns), 0.2, 0.8)) if len(columns) > 4 else 1.0,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_col_wise": True,
            "seed": self._context.seed,
            "num_threads": self._context.threads,
            "verbosity": -1,
        }
        table = np.ascontiguousarray(Matrix(rows, columns).table())
        labels = self._response[0] if task.kind == "regression" else self._target.y
        gains, both = np.zeros(len(columns)), start.copy()
        for half, scores in enumerate(both):
            own = self._part % 2 != half
            if own.sum() < 10 or not np.ptp(labels[own]):
                continue
            options = {"weight": self._weight[own], "init_score": np.squeeze(scores[:, own].T), "params": parameters}
            booster = lightgbm.train(parameters, lightgbm.Dataset(table[own], labels[own], **options), rounds)
            scores += booster.predict(table, raw_score=True, num_threads=self._context.threads).reshape(rows, -1).T
            gains += booster.feature_importance("gain")
        return both, gains

    def _screen(self, scores: np.ndarray) -> Screen:
        residuals = -self._loss.slope(scores, self._response) * self._weight
        curvature = self._loss.curvature(scores, self._response) * self._weight + 1e-12
        return Screen(residuals, curvature, self._part, self._target.group)

    def screen_of_labels(self) -> Screen:
        """What a constant leaves unexplained."""
        return self._screen(self._start[0])

    def screen(self) -> Screen:
        """What it leaves unexplained."""
        scores = self._honest(self._scores)
        screen = self._screen(scores)
        # More rounds would mend its calibration and its single columns, which would otherwise show in every feature.
        for values in (*scores, *self._columns):
            screen.explain(in_bins(values))
        return screen
