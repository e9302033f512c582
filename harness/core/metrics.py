"""Metrics, each with the per-row influence values that give its standard error."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.core.errors import UserError, unknown
from harness.core.modules import described
from harness.core.ordering import Ordering
from harness.core.target import KINDS, Labels, Task, per_exposure

Measured = tuple[float, np.ndarray | None]
_TINY = 1e-15


@dataclass(frozen=True)
class Metric:
    """A user's own metric: `function(y_true, y_pred)`, with `sample_weight=` where rows have weights.

    Args:
        function: Gives the score. `y_pred` holds amounts, the positive class's probability, or a column for each
            class in sorted order.
        greater_is_better: False for a loss.
        name: What results call it. By default, the name that it has in its file.
        labels: Whether `y_true` holds the table's "own" labels or class "numbers". By default both are tried.
    """

    function: Callable[..., Any]
    greater_is_better: bool
    name: str = "custom"
    labels: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.labels not in (None, "own", "numbers"):
            raise UserError(f'A metric\'s labels are "own" or "numbers", not {self.labels!r}.')

    def measure(self, target: Labels, predicted: np.ndarray) -> Measured:
        """The score of rows × outputs, and values that add up to its sampling error where they are known.

        Args:
            target: The rows' labels.
            predicted: Their predictions.
        """
        # It gets copies, since it may change them.
        weights = {} if target.weight is None else {"sample_weight": target.weight.copy()}
        y = target.task.labels[target.y] if self.labels == "own" and target.task.classes else np.array(target.y)
        try:
            score = float(
                self.function(y, np.array(predicted[:, 0] if predicted.shape[1] == 1 else predicted), **weights)
            )
        except Exception as error:
            call = "(y_true, y_pred, sample_weight=...)" if weights else "(y_true, y_pred)"
            raise UserError(f"The metric {self.name!r} failed when called as {call}: {described(error)}") from error
        if not np.isfinite(score):
            raise UserError(f"The metric {self.name!r} gave {score}. It must give a number for a constant too.")
        return score, None

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    def worst(self, scores: dict[str, float]) -> str | None:
        """The name of the worst score.

        Args:
            scores: Scores by name.
        """
        return min(scores, key=lambda name: self.sign * scores[name], default=None)

    @property
    def ranks_only(self) -> bool:
        return self.function in (gini, auc, average_precision)


@dataclass(frozen=True)
class BuiltIn(Metric):
    tasks: tuple[str, ...] = KINDS
    loss: str | None = None  # what regression models minimize for it

    def measure(self, target: Labels, predicted: np.ndarray) -> Measured:
        return self.function(target, predicted)


def _concordance(y: np.ndarray, weight: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """For each row i, the sum over rows j of w_j · (y_i − y_j) · sign(value_i − value_j)."""
    ordering = Ordering(values)
    y = y[ordering.order]
    weight = None if weight is None else weight[ordering.order]
    agreement = ordering.balance(weight)
    agreement *= y
    agreement -= ordering.balance(y if weight is None else y * weight)
    return ordering.unsort(agreement)


def gini(target: Labels, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    """Normalized gini. On 0/1 labels it is 2·AUC − 1, and its influence values are DeLong's."""
    rates = target.as_rates()
    y, weight = rates.y, rates.weight
    found = _concordance(y, weight, per_exposure(predicted, target.exposure)[:, 0])
    if target.task.kind == "binary":
        total, positive = len(y), float(np.count_nonzero(y) if weight is None else (weight * y).sum())
        best = y * (total - 2 * positive)
        best += positive
    else:
        best = _concordance(y, weight, y)
    if weight is not None:
        found *= weight
        best *= weight
    ceiling = best.sum()
    if ceiling <= 0:
        return 0.0, np.zeros(len(y))
    score = found.sum() / ceiling
    best *= score
    found -= best
    found *= 2 / ceiling
    return float(score), found


def gini_error(target: Labels) -> float:
    """The standard error of a gini near zero, which bounds that of a higher one. Heavy weights raise it."""
    rates = target.as_rates()
    weight = np.ones(len(rates)) if rates.weight is None else rates.weight
    errors = []
    for y in rates.indicators().astype(np.float64):
        pull = weight * (y - np.average(y, weights=weight))
        ordering = Ordering(y)
        # Noise gives each row an even chance of any place from -1 to 1; the best order gives it this one.
        best_place = ordering.unsort(ordering.balance(weight[ordering.order])) / weight.sum()
        errors.append(np.sqrt(pull @ pull / 3) / (pull @ best_place or np.inf))
    shares = np.bincount(target.y, minlength=len(errors)) if len(errors) > 1 else None
    return float(np.average(errors, weights=shares))


def gini_of_any_task(target: Labels, predicted: np.ndarray) -> float:
    """For several classes, the mean of each one's against the rest, by their sizes."""
    if target.task.outputs == 1:
        return gini(target, predicted)[0]
    one_against_rest = [Labels(Task("binary"), y.astype(np.int8), target.weight) for y in target.indicators()]
    scores = [gini(labels, predicted[:, [place]])[0] for place, labels in enumerate(one_against_rest)]
    return float(np.average(scores, weights=np.bincount(target.y, minlength=len(scores))))


def auc(target: Labels, predicted: np.ndarray) -> Measured:
    score, influence = gini(target, predicted)
    return (score + 1) / 2, influence / 2


def average_precision(target: Labels, predicted: np.ndarray) -> Measured:
    ordering = Ordering(-predicted[:, 0])
    y = target.y[ordering.order]
    weight = np.ones(len(y)) if target.weight is None else target.weight[ordering.order]
    positive = weight * y
    flagged = np.maximum(ordering.up_to(weight), _TINY)
    precision = ordering.up_to(positive) / flagged
    share = positive / max(positive.sum(), _TINY)
    score = float((share * precision).sum())

    def at_lower_thresholds(mass: np.ndarray) -> np.ndarray:
        return ordering.up_to(mass) - ordering.balance(mass)

    pull = share / flagged
    on_others = y * at_lower_thresholds(pull) - at_lower_thresholds(pull * precision)
    return score, ordering.unsort(share * (precision - score) + weight * on_others)


def _mean(losses: np.ndarray, target: Labels) -> tuple[float, np.ndarray]:
    share = 1 / len(losses) if target.weight is None else target.weight / target.weight.sum()
    score = float((losses * share).sum(dtype=np.float64))
    return score, (losses - score) * share


def _root_mean(squares: np.ndarray, target: Labels) -> Measured:
    mean, influence = _mean(squares, target)
    return mean**0.5, influence / (2 * mean**0.5 or 1.0)


def log_loss(target: Labels, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    if predicted.shape[1] == 1:
        right = np.abs(predicted[:, 0].astype(np.float64) - (1 - target.y))
    else:
        right = predicted[np.arange(len(target)), target.y].astype(np.float64)
    return _mean(-np.log(np.maximum(right, _TINY)), target)


def nce(target: Labels, predicted: np.ndarray) -> Measured:
    """1 − log loss ÷ the entropy of the scored rows' base rate."""
    base_rate = np.average(target.indicators(), axis=1, weights=target.weight)
    loss, of_loss = log_loss(target, predicted)
    entropy, of_entropy = log_loss(target, np.broadcast_to(base_rate, predicted.shape))
    entropy = max(entropy, _TINY)
    return 1 - loss / entropy, (loss / entropy * of_entropy - of_loss) / entropy


def accuracy(target: Labels, predicted: np.ndarray) -> Measured:
    chosen = predicted[:, 0] > 0.5 if predicted.shape[1] == 1 else predicted.argmax(axis=1)
    return _mean((chosen == target.y).astype(np.float64), target)


def rmse(target: Labels, predicted: np.ndarray) -> Measured:
    return _root_mean((predicted[:, 0] - target.y) ** 2, target)


def rmsle(target: Labels, predicted: np.ndarray) -> Measured:
    return _root_mean((np.log1p(np.maximum(predicted[:, 0], 0)) - np.log1p(target.y)) ** 2, target)


def mae(target: Labels, predicted: np.ndarray) -> Measured:
    return _mean(np.abs(predicted[:, 0] - target.y), target)


def poisson(target: Labels, predicted: np.ndarray) -> Measured:
    y, mean = target.y, np.maximum(predicted[:, 0], _TINY)
    return _mean(2 * (y * np.log(np.maximum(y, _TINY) / mean) - y + mean), target)


def tweedie(target: Labels, predicted: np.ndarray) -> Measured:
    y, mean, power = target.y, np.maximum(predicted[:, 0], _TINY), target.task.power
    saturated = y ** (2 - power) / ((1 - power) * (2 - power))
    return _mean(2 * (saturated + mean ** (1 - power) * (mean / (2 - power) - y / (1 - power))), target)


_CLASSES, _AMOUNTS = ("binary", "multiclass"), ("regression",)
METRICS = {
    metric.name: metric
    for metric in (
        BuiltIn(gini, True, "gini", ("binary", "regression")),
        BuiltIn(auc, True, "auc", ("binary",)),
        BuiltIn(average_precision, True, "average_precision", ("binary",)),
        BuiltIn(log_loss, False, "logloss", _CLASSES),
        BuiltIn(nce, True, "nce", _CLASSES),
        BuiltIn(accuracy, True, "accuracy", _CLASSES),
        BuiltIn(rmse, False, "rmse", _AMOUNTS, "squared"),
        BuiltIn(rmsle, False, "rmsle", _AMOUNTS, "squared_log"),
        BuiltIn(mae, False, "mae", _AMOUNTS, "absolute"),
        BuiltIn(poisson, False, "poisson", _AMOUNTS, "poisson"),
        BuiltIn(tweedie, False, "tweedie", _AMOUNTS, "tweedie"),
    )
}


def built_in(name: str, kind: str) -> BuiltIn:
    """The metric of that name, however it is spelt: `log_loss`, `LogLoss`, `poisson-deviance`."""
    letters = "".join(filter(str.isalpha, name.lower())).removesuffix("deviance").removeprefix("roc")
    metric = next((metric for key, metric in METRICS.items() if key.replace("_", "") == letters), None)
    if metric is None:
        raise unknown("metric", name, list(METRICS))
    if kind not in metric.tasks:
        fitting = ", ".join(other.name for other in METRICS.values() if kind in other.tasks)
        raise UserError(f"The metric {metric.name} doesn't apply to a {kind} task. Choose from {fitting}.")
    return metric
