"""What a booster's raw score means under each objective, and how it gets onto the task's scale."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core.errors import UserError, examples, unknown
from harness.core.losses import CLIP, Binomial, Multinomial, Poisson
from harness.core.target import Labels, Task

Gradient = Callable[[np.ndarray], np.ndarray]  # raw scores → the loss's slope, for each training row


@dataclass(frozen=True)
class Objective:
    link: str  # a key of `_INVERSES`
    tasks: tuple[str, ...]
    follows_origin: bool = False  # whether adding to the labels only adds to the predictions
    follows_unit: bool = False  # the same, for multiplying


MEAN = Objective("identity", ("regression", "binary"), True, True)
QUANTILE = Objective("identity", ("regression",), True, True)
ROBUST = Objective("identity", ("regression", "binary"), follows_origin=True)  # has a threshold in the labels' unit
RELATIVE = Objective("identity", ("regression",))
LOG = Objective("log", ("regression", "binary"))
LOGIT = Objective("logit", ("binary",))
SHARE = Objective("logit", ("binary", "regression"))
SOFTMAX = Objective("softmax", ("binary", "multiclass"))
ONE_VS_ALL = Objective("logit", ("binary", "multiclass"))
OWN = Objective("", ("regression", "binary", "multiclass"))  # a function, whose link `link_of` finds

_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda raw: raw,
    "log": Poisson().inverse,
    "log1p": np.expm1,
    "logit": Binomial().inverse,
    "softmax": lambda raw: Multinomial().inverse(raw.T).T,
}
_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"identity": lambda y: y, "log": np.log, "log1p": np.log1p}


def objective_named(name: Any, known: Mapping[str, Objective | None], task: Task, library: str) -> Objective:
    """`known` has None for objectives whose scores are no predictions, such as ranks. Anything but text is `OWN`."""
    if not isinstance(name, str):
        return OWN
    if name not in known:
        raise unknown(f"objective of {library} named", name, list(known))
    objective = known[name]
    if objective is None or task.kind not in objective.tasks:
        fitting = {one: other for other, one in reversed(list(known.items())) if one and task.kind in one.tasks}
        gives = "amounts" if task.kind == "regression" else f"probabilities for a {task.kind} task"
        raise UserError(
            f"{library}'s objective {name!r} gives no {gives}. Use one such as {examples(fitting.values(), 6)}."
        )
    return objective


def from_raw(raw: np.ndarray, link: str, task: Task) -> np.ndarray:
    """Raw scores, as rows × outputs, as the task's probabilities or amounts."""
    return to_task(_INVERSES[link](raw), task)


def to_task(values: np.ndarray, task: Task) -> np.ndarray:
    """A library's own predictions in the task's shape and range."""
    if task.kind == "regression":
        if values.shape[1] > 1:
            raise UserError(
                f"The objective predicts {values.shape[1]} values a row. Ask for one, such as one quantile."
            )
        return values
    if values.shape[1] > 1:
        return (values / values.sum(axis=1, keepdims=True))[:, -task.outputs :]
    return np.where((values < 0) | (values > 1), np.clip(values, CLIP, 1 - CLIP), values)


def link_of(gradient: Gradient, target: Labels) -> str:
    """The scale of a user's objective: the one on which each row's loss is least at its own label."""
    if target.task.kind == "multiclass":
        return "softmax"
    y = target.y.astype(np.float64)
    with np.errstate(all="ignore"):
        for name in _LINKS if target.task.kind == "regression" else ["identity"]:
            linked = _LINKS[name](y)
            usable = np.isfinite(linked)
            if usable.any() and _turns_at(gradient, np.where(usable, linked, 0), usable):
                return name
        # On the logit scale, every row of a class is pulled the same way, wherever it stands.
        pulls = [np.ravel(gradient(np.full(len(y), raw))) * (1 - 2 * y) for raw in (-2.0, 0.0, 2.0)]
        if target.task.kind == "binary" and np.mean(np.array(pulls) >= 0) > 0.9 and pulls[1].any():
            return "logit"
    raise UserError(
        "The scale of the objective's scores is unclear: its gradient doesn't turn at the label, at its logarithm or, "
        "for two classes, as a logit's does. Check its sign, and the order of its arguments."
    )


def _turns_at(gradient: Gradient, best: np.ndarray, usable: np.ndarray) -> bool:
    def slopes(step: float) -> tuple[np.ndarray, np.ndarray]:
        return np.ravel(gradient(best - step))[usable], np.ravel(gradient(best + step))[usable]

    spread = float(best[usable].std()) or 1.0
    (just_below, just_above), (below, above) = slopes(spread / 1000), slopes(spread / 2)
    return bool(np.mean((just_below <= 0) & (just_above >= 0)) > 0.9 and np.mean((below < 0) | (above > 0)) > 0.9)


def starting_score(link: str, target: Labels) -> np.ndarray:
    """The raw score, one for each output, that predicts the mean label."""
    mean = np.average(target.indicators(), axis=1, weights=target.weight)
    if link == "identity":
        return mean
    mean = np.maximum(mean, CLIP)
    if link == "logit":
        return np.log(mean / np.maximum(1 - mean, CLIP))
    return np.log1p(mean) if link == "log1p" else np.log(mean)


def native_form(function: Callable[..., Any], target: Labels) -> Callable[[np.ndarray, Any], Any]:
    """An objective as `function(raw, data)`. One that has this form already is returned as it is.

    The other form is that of the libraries' scikit-learn estimators, `function(y_true, raw)`, to which weights are
    handed or applied.
    """
    y, outputs = target.y.astype(np.float64), target.task.outputs
    takes_weight = any(
        third.name in ("weight", "sample_weight")
        or (third.default is third.empty and third.kind is third.POSITIONAL_OR_KEYWORD)
        for third in list(inspect.signature(function).parameters.values())[2:3]
    )

    def objective(raw: np.ndarray, _: Any) -> Any:
        if takes_weight:
            return function(y.copy(), raw, target.weight)
        weight = 1.0 if target.weight is None else target.weight.reshape((-1,) + (1,) * (raw.ndim - 1))
        return tuple(np.reshape(part, raw.shape) * weight for part in function(y.copy(), raw))

    try:
        objective(np.zeros(len(y) if outputs == 1 else (len(y), outputs)), None)
    except AttributeError as error:
        if isinstance(error.obj, np.ndarray):  # it asked its second argument for the labels
            return function
        raise
    return objective


def task_loss(raw: np.ndarray, link: str, target: Labels) -> float:
    """What a pilot watches under a user's objective, which brings no measure of its own."""
    loss = target.task.loss_function
    predicted = from_raw(np.asarray(raw, np.float64).reshape(len(target), -1), link, target.task)
    if target.task.loss in ("poisson", "tweedie"):
        linked = np.log(np.maximum(predicted.T, 1e-12))
    else:
        linked = loss.link(predicted.T)
    by_row = loss.value(linked, target.indicators().astype(np.float64)).sum(axis=0)
    return float(np.average(by_row, weights=target.weight))


def count_unit(target: Labels, power: float) -> float:
    """The unit in which a Poisson or Tweedie loss weighs rows as our default penalties expect.

    For Poisson it is the variance over the mean, which is about 1 for plain counts. A row's curvature grows with
    the unit to the power of 2 − `power`.
    """
    mean = float(np.average(target.y, weights=target.weight))
    if mean <= 0:
        return 1.0
    variance = float(np.average((target.y - mean) ** 2, weights=target.weight))
    return (variance / mean or mean) if power == 1 else mean
