"""Labels and candidates' predictions, laid out once so that every verdict is quick."""

import copy
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np

from harness.core.folds import Folds
from harness.core.metrics import Metric
from harness.core.ordering import unit_ranks
from harness.core.predictions import Predictions
from harness.core.target import Labels, per_exposure, times_exposure
from harness.selection.scoring import Score, Scorer


class Problem:
    """The rows that have OOF predictions, sorted by fold, and the meta-learner's splits of them."""

    def __init__(self, target: Labels, folds: Folds, metric: Metric) -> None:
        self.metric, self.task, self.loss = metric, target.task, target.task.loss_function
        self.all_rows, self.by_time = len(target), folds.by_time
        self.rows = self.scored_rows(folds)
        self.target = target.take(self.rows)
        ends = np.cumsum(np.bincount(folds.of_row[self.rows])).tolist()
        self.spans = [slice(start, end) for start, end in zip([0, *ends], ends)]
        self.scorers = [Scorer(self.target.take(span), metric) for span in self.spans]
        rates = self.target.as_rates()
        self.response, self.shift, self.scale = rates.response()
        self.weight = None if rates.weight is None else rates.weight.astype(np.float32)
        self._use(range(len(self.spans)))
        self.constant = self._score_constant(rates)

    @staticmethod
    def scored_rows(folds: Folds) -> np.ndarray:
        """The rows that have OOF predictions, in the order of their folds."""
        return np.argsort(folds.of_row, kind="stable")[np.count_nonzero(folds.of_row < 0) :]

    def _use(self, folds: Iterable[int]) -> None:
        self.folds = list(folds)
        self.scored = self.folds[1:] if self.by_time else self.folds
        numbers = np.arange(len(self.spans))
        self.in_use = np.isin(numbers, self.folds)
        # One row per scored fold: which folds its meta-learner trains on.
        self.trains_on = np.array(
            [self.in_use & (numbers < fold if self.by_time else numbers != fold) for fold in self.scored]
        ).reshape(len(self.scored), len(numbers))

    def within(self, folds: Iterable[int]) -> "Problem":
        """The same problem on some of the folds. It shares this one's arrays and columns."""
        inner = copy.copy(self)
        inner._use(folds)
        return inner

    def _score_constant(self, rates: Labels) -> Score:
        """The best single value, on every fold."""
        if self.task.loss == "absolute":
            level = np.array([np.quantile(rates.y, 0.5, weights=rates.weight, method="inverted_cdf")])
        elif self.task.loss == "squared_log":
            level = self.loss.inverse(np.array([self.shift]))
        else:
            level = np.average(rates.indicators(), axis=1, weights=rates.weight)
        constant = np.broadcast_to(level.astype(self.task.dtype)[:, None], (len(level), len(rates)))
        return self.score_rates(constant, range(len(self.spans)))

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Runs on threads where arrays are long enough for numpy to spend its time outside the GIL."""
        if len(self.rows) * self.task.outputs < 100_000:
            return [function(item) for item in items]
        return list(_threads().map(function, items))

    def meanwhile[Result](self, function: Callable[[], Result]) -> Future[Result]:
        return _threads().submit(function)

    def score_rates(self, rates: np.ndarray, folds: Iterable[int]) -> Score:
        """Scores outputs × rows, given per unit of exposure."""

        def score(fold: int) -> tuple[float, np.ndarray]:
            scorer = self.scorers[fold]
            return scorer(times_exposure(rates[:, self.spans[fold]].T, scorer.target.exposure))

        return Score.of(self.map(score, folds))

    def score_link(self, eta: np.ndarray, folds: Sequence[int] | None = None) -> Score:
        """Scores the meta-learner's raw output."""
        ordered_alike = self.metric.ranks_only and self.target.exposure is None
        return self.score_rates(eta if ordered_alike else self.rates(eta), folds or self.scored)

    def rates(self, eta: np.ndarray) -> np.ndarray:
        if self.task.kind == "regression":
            eta = self.shift + self.scale * eta.astype(np.float64)
        return self.loss.inverse(eta)

    def in_row_order(self, eta: np.ndarray) -> np.ndarray:
        """Predictions as rows × outputs in the table's order, with NaN where no fold is scored."""
        values = times_exposure(self.rates(eta).T, self.target.exposure)
        restored = np.full((self.all_rows, self.task.outputs), np.nan, self.task.dtype)
        for fold in self.scored:
            restored[self.rows[self.spans[fold]]] = values[self.spans[fold]]
        return restored


@cache
def _threads() -> ThreadPoolExecutor:
    from loky import cpu_count

    return ThreadPoolExecutor(min(cpu_count(), 8), "selector")


class OofColumn:
    """One candidate as the selector sees it: standardized on the link scale, and ranked."""

    def __init__(self, problem: Problem, name: str, predictions: Predictions) -> None:
        self.problem, self.name, self.calibrated = problem, name, predictions.calibrated
        values = np.take(predictions.oof.astype(problem.task.dtype, copy=False), problem.rows, axis=0)
        self.rates = np.ascontiguousarray(per_exposure(values, problem.target.exposure).T)
        linked = problem.loss.link(self.rates)
        self.centre = linked.mean(axis=1, keepdims=True, dtype=np.float64).astype(linked.dtype)
        centred = linked - self.centre
        # Dividing by exposure leaves rounding noise on a constant, which must not be blown up into a signal.
        varies = np.ptp(linked, axis=1).max() > 1e-12 * np.abs(self.centre).max()
        self.spread = float(np.sqrt(np.square(centred).mean())) if varies else 0.0
        centred *= 1 / self.spread if self.spread else 0
        self.feature = centred.astype(np.float32, copy=False)
        self.own: tuple[np.ndarray, np.ndarray] | None = None  # filled by the judge on first need

    @cached_property
    def ranks(self) -> np.ndarray:
        return unit_ranks(self.rates)
