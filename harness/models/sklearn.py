"""Any scikit-learn estimator, pipeline, wrapper or search."""

from typing import Any

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.errors import NotApplicable, UserError, examples, unknown
from harness.core.target import Labels, Task
from harness.models import routing
from harness.models.base import Model, Predict, as_outputs
from harness.parts import estimators
from harness.parts.estimators import Input
from harness.parts.matrix import Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import Context, State
from harness.tables.cells import as_text, plain
from harness.usercode.contents import Contents

MOST_LEVELS = 50  # one-hot columns per category; rarer levels share one
_ABOUT_LABELS = (
    "class_weight",
    "class_weights",
    "class_names",
    "priors",
    "class_prior",
    "constant",
    "outlier_label",
    "sampling_strategy",
)


class Sklearn(Model):
    """A scikit-learn estimator as a model. A candidate wraps a bare estimator in this by itself.

    One that chooses or encodes columns, or has a setting by column, gets the table as a DataFrame; with encoders, their
    named columns. Any other gets numbers and one-hot categories.

    Args:
        estimator: The estimator, pipeline, wrapper or search. Each fit works on a copy. For classes it needs
            `predict_proba` or `decision_function`.
        raw: True always gives it the DataFrame, and False never does. By default the estimator decides, as above.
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
        return type(estimators.steps_of(self.estimator)[-1]).__name__

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return estimators.settings_of(self.estimator)

    def replace(self, **settings: Any) -> "Sklearn":
        raw = settings.pop("raw", self.raw)
        return Sklearn(estimators.with_settings(self.estimator, settings), raw=raw)

    def check(self, task: Task) -> None:
        last = estimators.steps_of(self.estimator)[-1]
        gives_scores = hasattr(last, "predict_proba") or hasattr(last, "decision_function")
        kind = estimators.tags_of(last).estimator_type
        if not kind and gives_scores:
            kind = "classifier"
        elif not kind and hasattr(last, "predict"):
            kind = "regressor"
        needed = "regressor" if task.kind == "regression" else "classifier"
        if kind != needed:
            raise NotApplicable(f"{self.label} doesn't apply to a {task.kind} task, which needs a {needed}.")

    def can_weigh(self) -> bool:
        return routing.can_weigh(self.estimator)

    def takes_raw_columns(self) -> bool:
        return self.raw if self.raw is not None else estimators.input_of(self.estimator) is Input.TABLE

    def label_scale(self, target: Labels) -> tuple[float, float]:
        return 0.0, 1.0

    def fit(self, features: Any, target: Labels, context: Context) -> State:
        # Classes are given as the table's own labels or as 0, 1, …, whichever the estimator was written for.
        state = self._matrix_form(features) if isinstance(features, Matrix) else self._table_form(features)
        errors = []
        for labels in self._labellings(target.task):
            estimator = estimators.seeded(self.estimator, context)
            y = target.y.copy() if labels is None else labels[target.y]
            fitted = state | {"estimator": estimator, "labels": labels}
            try:
                routing.fit(estimator, self._inputs(features, state), y, target.weight, target.group)
                self._predict(fitted, target.task, features.take(np.arange(min(len(target), 20))))
                return fitted
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _labellings(self, task: Task) -> list[np.ndarray | None]:
        """The labels to give each class, in the order to try them; None for amounts."""
        if task.kind == "regression":
            return [None]
        own, numbers = task.labels, np.arange(len(task.classes))
        if own.dtype.kind != "O" and np.array_equal(own, numbers):
            return [numbers]
        settings = [
            estimators.settings_of(part).get(name) for part in estimators.walk(self.estimator) for name in _ABOUT_LABELS
        ]
        has_setting = any(value is not None and not isinstance(value, str) for value in settings)
        names_a_label = not Contents(self.estimator).texts.isdisjoint(task.classes)
        return [own, numbers] if task.kind == "multiclass" or has_setting or names_a_label else [numbers, own]

    def _table_form(self, features: pd.DataFrame) -> State:
        """What `_inputs` needs to give a DataFrame of new rows the form that the training rows had."""
        by_column = estimators.per_column_settings(self.estimator)
        self._refuse_choice_of_integers(features)
        has_one_step = len(estimators.steps_of(self.estimator)) <= 1
        as_categories = (by_column and has_one_step) or self._selects_category_dtype()
        categories = features.columns[features.dtypes == "category"]
        levels = {name: sorted(features[name].dropna().unique()) for name in categories}
        named = [*by_column.get("cat_features", ()), *by_column.get("text_features", ())]
        texts = [column if isinstance(column, str) else features.columns[column] for column in named]
        return {"scaling": None, "levels": levels if as_categories else {}, "texts": texts}

    def _matrix_form(self, features: Matrix) -> State:
        """What `_inputs` needs to give a matrix of new rows the form that the training rows had."""
        self._require_encoded_names(features)
        if self.takes_raw_columns():
            return {"scaling": None, "names": features.names}
        form = estimators.input_of(self.estimator)
        scaling = None
        if form is not Input.AS_IS:
            scaling = fit_scaling(features, standardize=form in (Input.SCALED, Input.TABLE))
        # A transformer or a need for positive numbers may depend on where zero is. Trees don't, and work in float32.
        needs_origins = form is Input.FINITE or (form is Input.AS_IS and estimators.children(self.estimator))
        origins = []
        if needs_origins:
            for place, feature in enumerate(features.features[: len(features.numbers)]):
                origins.append(feature.origin or 0.0)
                if scaling and scaling["gaps"][place]:  # a column with gaps is followed by its flag
                    origins.append(0.0)
        return {"scaling": scaling, "dtype": "float64", "origins": origins}

    def _require_encoded_names(self, features: Matrix) -> None:
        """Behind encoders, a setting by column can only go by the names of the encoded columns."""
        by_column = estimators.per_column_settings(self.estimator)
        by_place = [name for name, value in by_column.items() if estimators.goes_by_place(value)]
        if by_place:
            raise UserError(
                f"{examples(by_place)} of {self.label} would miss its columns once they are encoded. "
                "Use names, or no encoders."
            )
        for setting, value in by_column.items():
            if not isinstance(value, dict):
                continue
            missing = sorted(value.keys() - set(features.names))
            if missing:
                raise unknown(f"encoded column, for {setting}, named", missing[0], features.names)

    def _refuse_choice_of_integers(self, features: pd.DataFrame) -> None:
        """Numbers arrive as floats, since a new row may have a gap. A selector must not depend on that."""
        selectors = list(estimators.column_selectors(self.estimator))
        if not selectors:
            return
        table = plain(features)
        whole = [name for name, cells in table.select_dtypes("float64").items() if (cells % 1 == 0).all()]
        with_integers = table.astype(dict.fromkeys(whole, "int64"))
        for select in selectors:
            try:
                picked, picked_outside = set(select(table)), set(select(with_integers))
            except KeyError, ValueError:  # it is written for the columns that an earlier step makes
                continue
            differing = sorted(picked ^ picked_outside, key=str)
            if differing:
                raise UserError(
                    f"{self.label} tells integers from floats to pick {examples(differing)}, but every number arrives "
                    "as a float. Pick these columns by name."
                )

    def _selects_category_dtype(self) -> bool:
        choices = estimators.column_selectors(self.estimator)
        return any(
            "category" in str([getattr(one, "dtype_include", ""), getattr(one, "dtype_exclude", "")]) for one in choices
        )

    def _inputs(self, features: Any, state: State) -> Any:
        if not isinstance(features, Matrix):
            return self._table(plain(features), state)
        if "names" in state:
            return _named_table(features, state["names"])
        flat = without_codes(scaled(features, state["scaling"]) if state["scaling"] else features, MOST_LEVELS)
        dtype, origins = state.get("dtype", "float32"), state.get("origins", ())
        if features.sparse and estimators.tags_of(self.estimator).input_tags.sparse and not any(origins):
            return flat.table().astype(dtype)
        limits.check_memory("This model takes a dense table, which", flat.rows, flat.width, np.dtype(dtype).itemsize)
        table = np.ascontiguousarray(flat.table(dense=True), dtype)
        table[:, : len(origins)] += origins
        return table

    def _table(self, table: pd.DataFrame, state: State) -> Any:
        if estimators.takes_one_column(self.estimator):
            if table.shape[1] > 1:
                raise UserError(f"{self.label}'s first step takes one column of text. Name it, as in keep=['note'].")
            return table.iloc[:, 0].fillna("")
        for name in state.get("texts", ()):  # CatBoost takes neither floats nor missing values for these
            table[name] = as_text(table[name]).fillna("")
        for name, levels in state.get("levels", {}).items():
            if name not in state["texts"]:
                table[name] = pd.Categorical.from_codes(pd.Index(levels).get_indexer(table[name]), levels)
        return table

    def load(self, state: State, task: Task, threads: int) -> Predict:
        estimators.limit_threads(state["estimator"], threads)
        return lambda features: self._predict(state, task, features)

    def _predict(self, state: State, task: Task, features: Any) -> np.ndarray:
        estimator, inputs = state["estimator"], self._inputs(features, state)
        if task.kind == "regression":
            return as_outputs(estimator.predict(inputs))
        if hasattr(estimator, "predict_proba"):
            values = as_outputs(estimator.predict_proba(inputs))
        elif hasattr(estimator, "decision_function"):
            values = task.loss_function.inverse(as_outputs(estimator.decision_function(inputs)).T.astype(float)).T
        else:
            raise NotApplicable(
                f"{self.label} has no predict_proba or decision_function. Wrap it in one that has, or use soft voting."
            )
        if values.shape[1] == 1 and task.kind == "binary":
            values = np.hstack([1 - values, values])
        labels = state.get("labels")
        labels = np.arange(len(task.classes)) if labels is None else labels
        order = np.ravel(getattr(estimator, "classes_", np.sort(labels))).tolist()
        if values.shape[1] != len(labels) or set(order) != set(labels.tolist()):
            raise UserError(
                f"{self.label} gives {values.shape[1]} values a row for the classes {examples(order, 6)}, "
                f"not one for each of {examples(task.classes, 6)}."
            )
        return values[:, [order.index(label) for label in labels.tolist()]][:, -task.outputs :]


def _named_table(features: Matrix, names: list[str]) -> pd.DataFrame:
    """The encoded columns, with codes as pandas categories."""
    table = pd.DataFrame(features.table(dense=True).astype(np.float64), columns=names)
    for place, codes, levels in zip(features.code_places, features.codes, features.levels):
        table[names[place]] = pd.Categorical.from_codes(codes, range(levels))
    return table
