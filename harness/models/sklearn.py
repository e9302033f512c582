"""Any scikit-learn estimator or pipeline."""

from typing import Any

import numpy as np

from harness.core.errors import NotApplicable, UserError, unknown
from harness.core.target import Target, Task
from harness.models.base import Model, Predict, as_outputs
from harness.parts.matrix import Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import Context, State
from harness.tables.cells import plain

MOST_LEVELS = 50  # one-hot columns per category; rarer levels share one


class Sklearn(Model):
    """A candidate wraps a bare estimator in this by itself.

    A plain estimator gets finite, standardized numbers and one-hot categories. A pipeline that begins by
    choosing or encoding columns gets the table as a DataFrame. `raw` overrules that choice.
    """

    libraries = ("scikit-learn",)
    sees_own_values = True

    estimator: Any = None
    raw: bool | None = None

    def __init__(self, estimator: Any, **settings: Any) -> None:
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise UserError(f"A model is one of harness.models or a scikit-learn estimator, not {estimator!r}.")
        super().__init__(estimator=estimator, **settings)

    @property
    def label(self) -> str:
        return type(_last_step(self.estimator)[1]).__name__

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return self.estimator.get_params(deep=False) if hasattr(self.estimator, "get_params") else {}

    def replace(self, **settings: Any) -> "Sklearn":
        return Sklearn(with_settings(self.estimator, settings), raw=self.raw)

    def check(self, task: Task) -> None:
        last = _last_step(self.estimator)[1]
        classifies = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        if classifies != (task.kind != "regression"):
            needs = "a regressor" if classifies else "predict_proba or decision_function"
            raise NotApplicable(f"{self.label} doesn't apply to a {task.kind} task, which needs {needs}.")

    def can_weigh(self) -> bool:
        from sklearn.utils.validation import has_fit_parameter

        return has_fit_parameter(_last_step(self.estimator)[1], "sample_weight")

    def takes_raw_columns(self) -> bool:
        return self.raw if self.raw is not None else _handles_columns(self.estimator)

    def _inputs(self, features: Any, scaling: State | None, dtype: str) -> Any:
        if scaling is None:
            return plain(features)
        from sklearn.utils import get_tags

        flat = without_codes(scaled(features, scaling), MOST_LEVELS)
        stays_sparse = (
            features.sparse
            and hasattr(self.estimator, "__sklearn_tags__")
            and get_tags(self.estimator).input_tags.sparse
        )
        return flat.table().astype(dtype) if stays_sparse else np.ascontiguousarray(flat.table(dense=True), dtype)

    def fit(self, features: Any, target: Target, context: Context) -> State:
        estimator = seeded(self.estimator, context)
        scaling = fit_scaling(features) if isinstance(features, Matrix) else None
        weights = {} if target.weight is None else {f"{_last_step(estimator)[0]}sample_weight": target.weight}
        labels = target.y if target.task.kind == "regression" else target.y.astype(np.int64)
        dtype = "float64" if target.task.kind == "regression" else "float32"  # amounts are cast to the inputs' dtype
        estimator.fit(self._inputs(features, scaling, dtype), labels, **weights)
        return {"estimator": estimator, "scaling": scaling, "dtype": dtype}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        estimator = state["estimator"]
        _set_where_present(estimator, {"n_jobs": threads}, only_unset=False)

        def predict(features: Any) -> np.ndarray:
            inputs = self._inputs(features, state["scaling"], state.get("dtype", "float32"))
            if task.kind == "regression":
                return as_outputs(estimator.predict(inputs))
            if hasattr(estimator, "predict_proba"):
                return np.asarray(estimator.predict_proba(inputs))[:, -task.outputs :]
            return task.family.inverse(as_outputs(estimator.decision_function(inputs)).T.astype(float)).T

        return predict


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix that routes a fit parameter to a pipeline's final estimator, and that estimator."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = _last_step(step)
    return f"{name}__{prefix}", last


def _handles_columns(estimator: Any) -> bool:
    """Whether a pipeline has a step that is made for named or text columns."""
    for name, step in getattr(estimator, "steps", [])[:-1]:
        library = type(step).__module__.partition(".")[0]
        chooses = type(step).__name__ in ("ColumnTransformer", "FeatureUnion") or type(step).__name__.endswith(
            "Encoder"
        )
        first = name == estimator.steps[0][0]
        own = library != "sklearn" or (
            type(step).__name__ == "FunctionTransformer" and not isinstance(step.func, np.ufunc)
        )
        if chooses or (first and own and step not in (None, "passthrough")) or _handles_columns(step):
            return True
    return False


def with_settings(estimator: Any, settings: dict[str, Any]) -> Any:
    from sklearn.base import clone

    known = estimator.get_params()
    for name in settings.keys() - known:
        raise unknown(f"parameter of {type(estimator).__name__} named", name, list(known))
    return clone(estimator).set_params(**settings)


def seeded(estimator: Any, context: Context) -> Any:
    """A fresh copy that repeats with the seed, and keeps to its share of the cores."""
    from sklearn.base import clone

    estimator = clone(estimator, safe=False)
    _set_where_present(estimator, {"random_state": context.seed}, only_unset=True)
    _set_where_present(estimator, {"n_jobs": context.threads}, only_unset=False)
    return estimator


def _set_where_present(estimator: Any, settings: dict[str, Any], only_unset: bool) -> None:
    if hasattr(estimator, "get_params"):
        found = {
            name: settings[name.rpartition("__")[2]]
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] in settings and (value is None) == only_unset
        }
        estimator.set_params(**found)
