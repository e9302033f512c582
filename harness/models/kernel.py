"""Kernel ridge regression, fitted region by region so that its cost grows about as the rows do."""

from typing import Any

import numpy as np

from harness.core.errors import UserError
from harness.core.losses import Multinomial
from harness.core.target import Labels, Task
from harness.models.base import Model, Predict
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State
from harness.parts.space import LEAST_NOISE, distances, fit_space, placed, responses

OVERLAP = 0.05  # of a region's rows lie beyond each half's border and train it too, so that no edge is bare
_SOFTMAX = Multinomial()


class Kernel(Model):
    """Kernel ridge regression with a Laplace kernel: a row's prediction is a smooth mean of the labels around it.

    It learns for itself how far each column, and each combination of columns, counts in a distance. It suits tables
    with a strong signal in their numbers. A number counts by its rank, and a category by its 15 commonest levels.
    Classes are fitted as indicators and then calibrated. Its state holds the training rows, as points.

    Args:
        region_rows: The most rows that are fitted together. A larger table is cut into regions that overlap. Time
            grows with the square of this.
        smoothing: Multiplies the penalty that it learns.
    """

    libraries = ("scipy",)

    region_rows: int = 2000
    smoothing: float = 1.0

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if not 50 <= self.region_rows <= 20_000 or self.smoothing <= 0:
            raise UserError("Kernel's region_rows is from 50 to 20,000, and its smoothing is above 0.")

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        space = fit_space(features, target, context.seed)
        points, labels = placed(space, features).astype(np.float32), responses(target)
        weight = np.ones(len(target)) if target.weight is None else target.weight
        noise = np.maximum(self.smoothing * space["noise"] / weight, LEAST_NOISE)
        order, is_fresh = _in_order_of_learning(target, context.rng)
        foreseen = np.full(labels.shape, np.nan)

        def fit_region(rows: np.ndarray) -> State:
            if len(rows) > self.region_rows:
                border, below, above = _halves(points, rows)
                return border | {"halves": [fit_region(below), fit_region(above)]}
            level = np.average(labels[rows], axis=0, weights=weight[rows])
            coefficients, surprises = _solve(points[rows], labels[rows] - level, noise[rows])
            late = slice(len(rows) // 2, None)
            foreseen[rows[late]] = (labels[rows] - surprises)[late]
            return {"rows": rows.astype(np.int32), "level": level, "coefficients": coefficients}

        state: State = {"space": space, "points": points, "regions": fit_region(order)}
        state["level"] = np.average(labels, axis=0, weights=weight)
        if target.task.kind != "regression":
            known = ~np.isnan(foreseen[:, 0])
            if (known & is_fresh).sum() >= 50:
                known &= is_fresh
            state["calibration"] = _calibration(foreseen[known], target.y[known], weight[known], state["level"])
        return state

    def load(self, state: State, task: Task, threads: int) -> Predict:
        def predict(features: Matrix) -> np.ndarray:
            scores = np.empty((features.rows, len(state["level"])))
            _fill(scores, np.arange(features.rows), placed(state["space"], features), state["regions"], state["points"])
            if task.loss in ("poisson", "tweedie"):  # a logarithm is taken next
                return np.maximum(scores, state["level"] / 20)
            if task.kind == "regression":
                return scores
            eta = np.tensordot(state["calibration"], _evidence(scores, state["level"]), 1)
            return _SOFTMAX.inverse(eta).T[:, -task.outputs :]

        return predict


def _in_order_of_learning(target: Labels, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows by time, by group or at random; and a mask of those that no row of their own group precedes."""
    order, is_fresh = rng.permutation(len(target)), np.ones(len(target), bool)
    if target.time is not None:
        order = order[np.argsort(target.time[order], kind="stable")]
    elif target.group is not None:
        turn = rng.permutation(int(target.group.max()) + 1)[target.group]
        order = order[np.argsort(turn[order], kind="stable")]
        is_fresh[order[1:]] = np.diff(turn[order]) > 0
    return order, is_fresh


def _halves(points: np.ndarray, rows: np.ndarray) -> tuple[State, np.ndarray, np.ndarray]:
    """A border across the rows' longest axis, and the rows that train each side, still in their order."""
    sample = points[rows[:: len(rows) // 2000 + 1]].astype(np.float64)
    sample -= sample.mean(axis=0)
    direction = np.linalg.eigh(sample.T @ sample)[1][:, -1]
    along = points[rows] @ direction
    ranked, count = np.argsort(along, kind="stable"), int((0.5 + OVERLAP) * len(rows))
    # A little off the median row, so that rounding can't send rows that equal it to different sides.
    border = {"direction": direction, "at": along[ranked[len(rows) // 2]] + 1e-5 * np.ptp(along) + 1e-9}
    return border, rows[np.sort(ranked[:count])], rows[np.sort(ranked[-count:])]


def _solve(points: np.ndarray, labels: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients; and each row's error when predicted from the rows before it, which the factor gives free."""
    from scipy import linalg

    exact = points.astype(np.float64)
    kernel = np.empty((len(points), len(points)), np.float32)
    for start in range(0, len(points), 128):  # one triangle, in pieces that fit the processor's cache
        block = kernel[start : start + 128, start:]
        np.negative(distances(exact[start : start + 128], exact[start:]), out=block, casting="same_kind")
        np.exp(np.maximum(block, -25, out=block), out=block)  # smaller values would be subnormal in products, and slow
    np.fill_diagonal(kernel, 1 + noise)
    factor = linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)[0]
    options = {"lower": True, "check_finite": False}
    innovations = linalg.solve_triangular(factor, labels.astype(np.float32), **options)
    return linalg.solve_triangular(factor, innovations, trans="T", **options), innovations * factor.diagonal()[:, None]


def _fill(scores: np.ndarray, rows: np.ndarray, points: np.ndarray, region: State, known: np.ndarray) -> None:
    """Writes the scores of those `rows`, which lie in `region`."""
    if not len(rows):
        return
    if "halves" in region:
        is_above = points[rows] @ region["direction"] > region["at"]
        for half, own in zip(region["halves"], (rows[~is_above], rows[is_above])):
            _fill(scores, own, points, half, known)
        return
    around = known[region["rows"]].astype(np.float64)
    for start in range(0, len(rows), 128):
        some = rows[start : start + 128]
        scores[some] = region["level"] + np.exp(-distances(points[some], around)) @ region["coefficients"]


def _evidence(scores: np.ndarray, level: np.ndarray) -> np.ndarray:
    """What a class's log probability is a weighted sum of, as terms × classes × rows."""
    if scores.shape[1] == 1:
        scores, level = np.hstack([1 - scores, scores]), np.append(1 - level, level)
    least = np.clip(level / 4, 1e-6, 0.03)
    prior = np.broadcast_to(np.log(np.maximum(level, 1e-6)), scores.shape)
    return np.array([scores.T, np.log(np.maximum(scores, least)).T, prior.T])


def _calibration(scores: np.ndarray, y: np.ndarray, weight: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The weights of `_evidence` that give the least log loss, kept near those that leave the scores as they are."""
    from scipy import optimize

    evidence, usual = _evidence(scores, level), np.array([0.0, 1.0, 0.0])
    labels = np.eye(evidence.shape[1])[:, y]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        eta, away = np.tensordot(weights, evidence, 1), weights - usual
        value = (_SOFTMAX.value(eta, labels) * weight).sum() + 0.1 * away @ away
        return value, np.tensordot(evidence, _SOFTMAX.slope(eta, labels) * weight, 2) + 0.2 * away

    return optimize.minimize(loss, usual, jac=True, method="L-BFGS-B").x
