"""Linear models with an L2 penalty. What is kept is their coefficients."""

import warnings
from typing import Any

import numpy as np

from harness.core.errors import UserError
from harness.core.target import Labels, Task
from harness.models.base import Examples, Model, Predict
from harness.parts.matrix import Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import Context, State

_PATH = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_NORM_ROWS = 10_000


class _Penalized(Model):
    """What the two linear models share.

    Args:
        C: The inverse strength of the L2 penalty. By default it is chosen on an inner split, from 0.001 to 100. "norm"
            takes 1 over the mean length of an encoded row.
        max_iter: The most steps for the solver. Reaching it gives no warning.
        standardize: Whether to standardize the numbers. Their gaps are filled and marked either way.
    """

    libraries = ("scikit-learn",)
    predicts_alone = True

    C: float | str | None = None
    max_iter: int = 200
    standardize: bool = True

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.C not in (None, "norm") and (isinstance(self.C, str) or not float(self.C or 0) > 0):
            raise UserError(f'C is a number above 0, or "norm", not {self.C!r}. Leave it out to have it chosen.')

    @property
    def needs_pilot(self) -> bool:
        return self.C is None

    def _estimator(self, task: Task, strength: float, rows: int, previous: Any = None) -> Any:
        from sklearn import linear_model

        options = {"max_iter": self.max_iter, "warm_start": True}
        if task.kind != "regression":
            estimator = previous or linear_model.LogisticRegression(solver="newton-cg", **options)
            has_alpha = hasattr(estimator, "alpha")  # from scikit-learn 1.10, which warns of C
            return estimator.set_params(alpha=1 / strength) if has_alpha else estimator.set_params(C=strength)
        power = {"poisson": 1, "tweedie": task.power}.get(task.loss, 0)
        estimator = previous or linear_model.TweedieRegressor(power=power, **options)
        return estimator.set_params(alpha=1 / (strength * rows))

    def _fit(self, estimator: Any, table: Any, target: Labels, scaling: State) -> State:
        from sklearn.exceptions import ConvergenceWarning

        response, shift, scale = target.response()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # `max_iter` is a budget
            estimator.fit(table, response[0] if target.task.kind == "regression" else target.y, target.weight)
        weights = scale * np.atleast_2d(estimator.coef_).T.astype(np.float64)
        return {"scaling": scaling, "weights": weights, "intercept": shift + scale * np.ravel(estimator.intercept_)}

    def pilot(self, training: Examples, validation: Examples, context: Context) -> dict[str, float]:
        (features, target), (held, labels) = training, validation
        scaling = fit_scaling(features, self.standardize)
        table, held_table = _table(features, scaling), _table(held, scaling)
        response, shift, scale = labels.response()
        losses, estimator = [], None
        for strength in _PATH:
            estimator = self._estimator(target.task, strength, features.rows, estimator)
            eta = (_eta(self._fit(estimator, table, target, scaling), held_table) - shift) / scale
            losses.append(np.average(target.task.loss_function.value(eta, response).sum(axis=0), weights=labels.weight))
            if len(losses) > 1 and losses[-1] > losses[-2] * (1 - 1e-5):
                break
        return {"C": _PATH[int(np.argmin(losses))]}

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        scaling = fit_scaling(features, self.standardize)
        table, strength = _table(features, scaling), self.C
        if strength == "norm":
            from sklearn.utils.extmath import row_norms

            strength = 1 / (row_norms(table[:_NORM_ROWS]).mean() or 1.0)
        return self._fit(self._estimator(target.task, float(strength or 1), features.rows), table, target, scaling)

    def load(self, state: State, task: Task, threads: int) -> Predict:
        def predict(features: Matrix) -> np.ndarray:
            ready, weights = scaled(features, state["scaling"]), state["weights"]
            # Block by block, and codes by lookup: the one-hot table is only needed for fitting.
            eta = np.tile(state["intercept"], (ready.rows, 1))
            for column, weight in zip(ready.numbers, weights):
                eta += column[:, None] * weight
            place = len(ready.numbers)
            for codes, levels in zip(ready.codes, ready.levels):
                eta += weights[place : place + levels].take(codes, axis=0)
                place += levels
            for block in ready.sparse:
                eta += block @ weights[place : place + block.shape[1]]
                place += block.shape[1]
            return task.loss_function.inverse(eta.T).T

        return predict


def _table(features: Matrix, scaling: State) -> Any:
    flat = without_codes(scaled(features, scaling))
    stored = len(flat.numbers) + sum(block.nnz for block in flat.sparse) / flat.rows
    return flat.table(dense=flat.width < 3 * stored)  # dense products are quicker unless most cells are empty


def _eta(state: State, table: Any) -> np.ndarray:
    return (table @ state["weights"] + state["intercept"]).T


class Logistic(_Penalized):
    """Logistic regression with an L2 penalty, for two classes or several.

    Categories that no encoder replaces are one-hot encoded.
    """

    tasks = ("binary", "multiclass")


class Linear(_Penalized):
    """Ridge regression, or a Poisson or Tweedie GLM where that is the workspace's metric.

    It is for amounts. Categories that no encoder replaces are one-hot encoded.
    """

    tasks = ("regression",)
