"""The meta-learner's solver: many ridge fits on overlapping folds, in shared passes over the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.errors import NotConverged
from harness.selection.problem import OofColumn, Problem

CHUNK_CELLS = 200_000  # a chunk of the design stays in the processor's cache
MOST_STEPS = 200
SETTLED = 1e-3  # on the link scale; a last step of this size changes no verdict
NO_GAIN = 1e-3  # of the summed loss; a step that promises less, and no longer shrinks, is too small for any test
ROUNDING = 1e-5  # a separated class's curvature is a difference of equals, which float32 must not take below zero
LARGE_STEP = 0.3  # on the link scale; beyond it the quadratic model can't be trusted


@dataclass(frozen=True)
class Expansion:
    """Each fold's loss around one point, to second order and without the penalty."""

    point: np.ndarray
    gradient: np.ndarray  # folds × coefficients
    hessian: np.ndarray  # folds × coefficients × coefficients


class Design:
    """Intercepts, then one feature per column. It is never held whole: columns are shared between stacks."""

    def __init__(self, problem: Problem, columns: Sequence[OofColumn], non_negative: bool = False) -> None:
        self.problem, self.columns, self.non_negative = problem, columns, non_negative
        self.outputs = problem.task.outputs
        self.intercepts = max(self.outputs - 1, 1)  # the last class is the reference
        self.width = self.intercepts + len(columns)

    @property
    def tolerance(self) -> float:
        """Of a last step. With few rows one swapped pair moves a ranking metric, so they are solved more tightly."""
        return float(np.clip(len(self.problem.rows) * 1e-10, 1e-6, 3e-5))

    def _chunks(self, fold: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows of a fold, with their features as columns × (outputs · rows).

        A single intercept is a first column of ones. Those of several classes are kept out: as columns they would be
        nearly all zeros, and make the work grow with the cube of the classes.
        """
        span, ones = self.problem.spans[fold], int(self.outputs == 1)
        height = ones + len(self.columns)
        pieces = -(-(span.stop - span.start) * max(height, 1) * self.outputs // CHUNK_CELLS)
        size = -(-(span.stop - span.start) // pieces)
        block = np.empty((0, 0, 0), np.float32)
        for start in range(span.start, span.stop, size):
            rows = slice(start, min(start + size, span.stop))
            if block.shape[2] != rows.stop - start:
                block = np.empty((height, self.outputs, rows.stop - start), np.float32)
                block[:ones] = 1
            if self.columns:
                features = block[ones:].reshape(-1, block.shape[2])
                np.concatenate([column.feature[:, rows] for column in self.columns], out=features)
            yield rows, block.reshape(height, self.outputs * block.shape[2])

    def _eta(self, coefficients: np.ndarray, block: np.ndarray) -> np.ndarray:
        if self.outputs == 1:
            return (coefficients @ block)[..., None, :]
        eta = (coefficients[..., self.intercepts :] @ block).reshape(*coefficients.shape[:-1], self.outputs, -1)
        eta[..., :-1, :] += coefficients[..., : self.intercepts, None]
        return eta

    def _weighted(self, function: Callable[..., np.ndarray], eta: np.ndarray, rows: slice) -> np.ndarray:
        values = function(eta, self.problem.response[:, rows])
        if self.problem.weight is not None:
            values *= self.problem.weight[rows]
        return values.reshape(*eta.shape[:-2], -1)

    def _gradients(self, eta: np.ndarray, rows: slice, block: np.ndarray, first: int = 0) -> np.ndarray:
        """The gradient from its `first` coefficient on, which is 0 or a column's."""
        slope = self._weighted(self.problem.loss.slope, eta, rows)
        if self.outputs == 1:
            return slope @ block[first:].T
        of_intercepts = slope.reshape(eta.shape)[..., :-1, :].sum(axis=-1)
        return np.concatenate([of_intercepts, slope @ block.T], axis=-1)[..., first:]

    def _curvature(self, eta: np.ndarray, rows: slice, block: np.ndarray, first: int = 0) -> np.ndarray:
        """The Hessian's rows from `first` on, which is 0 or a column's."""
        curvature = self._weighted(self.problem.loss.curvature, eta, rows)
        if self.outputs == 1:
            return (block[first:] * curvature) @ block.T
        count, shares = self.intercepts, self.problem.loss.inverse(eta)
        by_class, curvature_by_class = block.reshape(len(block), *eta.shape), curvature.reshape(eta.shape)
        hessian = np.zeros((self.width, self.width), np.float32)
        hessian[:count, :count] = np.diag(curvature_by_class[:-1].sum(axis=1) * (1 + ROUNDING))
        hessian[count:, :count] = np.einsum("pkn,kn->pk", by_class, curvature_by_class)[:, :-1]
        hessian[:count, count:] = hessian[count:, :count].T
        new = max(first - count, 0)
        hessian[count + new :, count:] = (block[new:] * curvature) @ block.T
        # The classes' coupling: each coefficient's feature, averaged over the classes by their probabilities.
        mean = np.concatenate([shares[:-1], np.einsum("pkn,kn->pn", by_class, shares)])
        weighted = mean[first:] if self.problem.weight is None else mean[first:] * self.problem.weight[rows]
        return hessian[first:] - weighted @ mean.T

    def expand(self, point: np.ndarray, known: Expansion | None = None) -> Expansion:
        """`known` is the same point's expansion without the last columns, so only their border is new."""
        folds, first = len(self.problem.spans), len(known.point) if known else 0
        gradient, hessian = np.zeros((folds, self.width)), np.zeros((folds, self.width, self.width))
        single = point.astype(np.float32)

        def add(fold: int) -> None:
            for rows, block in self._chunks(fold):
                eta = self._eta(single, block)
                gradient[fold, first:] += self._gradients(eta, rows, block, first)
                hessian[fold, first:] += self._curvature(eta, rows, block, first)

        self.problem.map(add, self.problem.folds)
        if known:
            gradient[:, :first], hessian[:, :first, :first] = known.gradient, known.hessian
            hessian[:, :first, first:] = hessian[:, first:, :first].transpose(0, 2, 1)
        return Expansion(point, gradient, hessian)

    def _total(self, fits: np.ndarray, uses: np.ndarray, term: Callable[..., np.ndarray], *shape: int) -> np.ndarray:
        """Sums `term(eta, rows, block)` over each fit's own folds."""

        def of_fold(fold: int) -> np.ndarray:
            total, using = np.zeros((len(fits), *shape)), uses[:, fold]
            single = fits[using].astype(np.float32)
            partial = total[using]
            for rows, block in self._chunks(fold):
                partial += term(self._eta(single, block), rows, block)
            total[using] = partial
            return total

        return np.sum(self.problem.map(of_fold, np.flatnonzero(uses.any(axis=0)).tolist()), axis=0)

    def _losses(self, eta: np.ndarray, rows: slice, block: np.ndarray) -> np.ndarray:
        return self._weighted(self.problem.loss.value, eta, rows).sum(axis=-1, dtype=np.float64)

    def gradients(self, fits: np.ndarray, uses: np.ndarray) -> np.ndarray:
        """Of each fit's loss on its own folds, without the penalty."""
        return self._total(fits, uses, self._gradients, self.width)

    def _hessians(self, eta: np.ndarray, rows: slice, block: np.ndarray) -> np.ndarray:
        return np.array([self._curvature(one, rows, block) for one in eta])

    def predict(self, coefficients: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """The link for all rows, from one set of coefficients (or several) per fold in use."""
        eta = np.zeros((*coefficients[0].shape[:-1], self.outputs, len(self.problem.rows)), np.float32)

        def fill(item: tuple[int, np.ndarray]) -> None:
            single = item[1].astype(np.float32)
            for rows, block in self._chunks(item[0]):
                eta[..., rows] = self._eta(single, block)

        self.problem.map(fill, zip(self.problem.folds, coefficients))
        return eta

    def ridge(self, penalty: float) -> np.ndarray:
        return np.where(np.arange(self.width) < self.intercepts, 1e-9, penalty)

    def step(self, fits: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, penalty: float) -> np.ndarray:
        """What to subtract from each fit to reach the minimum of its penalized quadratic model."""
        ridge = self.ridge(penalty)
        gradient, hessian = gradient + ridge * fits, hessian + np.diag(ridge)
        steps = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        if self.non_negative:
            from scipy.optimize import lsq_linear

            lowest = np.where(np.arange(self.width) < self.intercepts, -np.inf, 0)
            for index in np.flatnonzero((fits - steps < lowest).any(axis=1)):
                values, vectors = np.linalg.eigh(hessian[index])
                root = np.sqrt(np.maximum(values, 1e-9))[:, None] * vectors.T
                free = fits[index] - steps[index]
                steps[index] = fits[index] - lsq_linear(root, root @ free, (lowest, np.inf), "bvls").x
        return steps

    def solve(self, uses: np.ndarray, penalty: float, start: Expansion) -> np.ndarray:
        """One converged fit per row of `uses` (fits × folds).

        Steps reuse the starting Hessian while they shrink quickly, which is the usual case next to a fitted
        stack. Otherwise this is damped Newton.
        """
        fits = np.tile(start.point, (len(uses), 1))
        gradient, hessian = uses @ start.gradient, np.tensordot(uses, start.hessian, 1)
        mass = np.maximum(hessian[:, 0, 0], 1e-12)
        previous, fresh = np.inf, True
        for _ in range(MOST_STEPS):
            steps = self.step(fits, gradient, hessian, penalty)
            promised = np.abs(np.einsum("fi,fij,fj->f", steps, hessian, steps))
            size = np.sqrt((promised / mass).max())
            stalled = size > 0.3 * previous
            left = size if np.isinf(previous) else size * min(1.0, 2 * size / previous)
            if left < self.tolerance or (stalled and fresh and size < 3e-5):  # the second: float32's own noise
                return fits - steps
            if stalled and fresh and promised.max() < NO_GAIN:  # a separated class's intercept drifts for ever
                return fits
            if stalled and not fresh:
                hessian, fresh = self._total(fits, uses, self._hessians, self.width, self.width), True
                continue
            if stalled or size > LARGE_STEP:
                steps = self._damp(fits, steps, uses, penalty)
            fits = fits - steps
            gradient, previous, fresh = self.gradients(fits, uses), size, False
        if not size < SETTLED:
            raise NotConverged(
                f"The meta-learner didn't converge in {MOST_STEPS} steps, so its scores can't be trusted. Look for a "
                "member or candidate with wild predictions, and take it out."
            )
        return fits

    def _damp(self, fits: np.ndarray, steps: np.ndarray, uses: np.ndarray, penalty: float) -> np.ndarray:
        def objective(points: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                return self._total(points, uses, self._losses) + points**2 @ self.ridge(penalty) / 2

        before = objective(fits)
        for _ in range(40):
            worse = ~(objective(fits - steps) <= before + 1e-7 * np.abs(before))
            if not worse.any():
                break
            steps[worse] /= 2
        return steps
