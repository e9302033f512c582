"""Any scikit-learn transformer as an encoder."""

from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.folds import split_rows
from harness.core.modules import is_users
from harness.core.target import Labels
from harness.encoders.base import Encoder
from harness.parts import estimators
from harness.parts.matrix import Feature, Matrix, origin_of
from harness.parts.part import Context, State
from harness.tables.cells import CATEGORY, NUMBER, TEXT, plain, typed_kinds


class Transformer(Encoder):
    """A scikit-learn transformer as an encoder. A candidate wraps a bare transformer in this by itself.

    It gets its columns as a DataFrame. If it takes a single column, as a text vectorizer does, a copy is fitted on
    each. By default an encoder or a vectorizer takes the categories, one that chooses its own columns takes all, and
    any other takes the numbers.

    Args:
        transformer: The transformer or pipeline. Each fit works on a copy. It must give numbers alone, dense or sparse.
    """

    libraries = ("scikit-learn",)
    sees_own_values = True

    transformer: Any = None

    def __init__(self, transformer: Any, columns: Any = None, **settings: Any) -> None:
        if not hasattr(transformer, "transform") or isinstance(transformer, type):
            raise UserError(f"An encoder is one of harness.encoders or a transformer, not {transformer!r}.")
        if columns is None:
            settings.setdefault("kind", _usual_kind(transformer))
        super().__init__(columns, transformer=transformer, **settings)

    @property
    def label(self) -> str:
        return type(self.transformer).__name__

    @property
    def takes_dates(self) -> bool:
        return estimators.is_from(estimators.steps_of(self.transformer)[0], "skrub")

    def choose(self, frame: pd.DataFrame) -> list[str]:
        if self.columns is None and self.kind == CATEGORY:  # a vectorizer or an encoder of strings is for text too
            return [name for name, kind in typed_kinds(frame).items() if kind in (CATEGORY, TEXT)]
        return super().choose(frame)

    def replace(self, **settings: Any) -> "Transformer":
        own = {name: settings.pop(name) for name in ("columns", "kind") if name in settings}
        if own.get("columns") is not None and self.columns is None and self.kind == _usual_kind(self.transformer):
            own.setdefault("kind", None)  # that kind only stood in for the columns
        return Transformer(**self.given | own | {"transformer": estimators.with_settings(self.transformer, settings)})

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        if not estimators.takes_one_column(self.transformer):
            return self._fit(plain(frame), list(frame), target, context)
        fitted = {name: self._fit(_one_column(frame, name), [name], target, context) for name in frame}
        states = {name: state for name, (state, _) in fitted.items()}
        return {"each": states}, Matrix.join(len(frame), [matrix for _, matrix in fitted.values()])

    def _fit(self, rows: Any, columns: list[str], target: Labels, context: Context) -> tuple[State, Matrix]:
        from sklearn.preprocessing import TargetEncoder

        transformer = estimators.seeded(self.transformer, context)
        for encoder in (part for part in estimators.walk(transformer) if isinstance(part, TargetEncoder)):
            if target.time is not None or target.weight is not None:
                raise UserError("scikit-learn's TargetEncoder can't respect time or weights. Use encoders.Target().")
            folds = encoder.cv if isinstance(encoder.cv, int) else 5
            encoder.set_params(cv=list(split_rows(target, folds, context.seed).split()))
        y = target.y.astype(np.int64) if target.task.classes else target.y.copy()
        if hasattr(transformer, "fit_transform"):
            made = self._numbers(transformer.fit_transform(rows, y), len(rows))
        else:
            transformer.fit(rows.copy(), y)
            made = self._numbers(transformer.transform(rows), len(rows))
        origins = np.array([] if hasattr(made, "tocsr") else [origin_of(column) for column in made.T])
        matrix = Matrix.of(made, origins).named(_features(transformer, columns, made.shape[1]))
        return {"transformer": transformer, "origins": origins}, matrix

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        if "each" not in state:
            return self._transform(state, plain(frame))
        return Matrix.join(
            len(frame), [self._transform(one, _one_column(frame, name)) for name, one in state["each"].items()]
        )

    def _transform(self, state: State, rows: Any) -> Matrix:
        return Matrix.of(self._numbers(state["transformer"].transform(rows), len(rows)), state.get("origins", 0.0))

    def _numbers(self, made: Any, rows: int) -> Any:
        """The transformer's output as a sparse matrix or a 2-D array, checked."""
        if np.shape(made)[0] != rows:
            raise UserError(
                f"{self.label} made {np.shape(made)[0]:,} row(s) of {rows:,}. An encoder gives one for each."
            )
        if hasattr(made, "tocsr"):
            return made
        try:
            table = made.astype(np.float64) if isinstance(made, pd.DataFrame | pd.Series) else made
            return np.asarray(table, np.float64).reshape(rows, -1)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{self.label} must give numbers alone: {error}. Give it only the columns it encodes."
            ) from error


def _usual_kind(transformer: Any) -> str:
    steps = estimators.steps_of(transformer)
    if any(map(estimators.chooses_columns, steps)):
        return "all"
    if estimators.takes_one_column(transformer) or any(map(estimators.takes_categories, steps)):
        return CATEGORY
    return NUMBER


def _one_column(frame: pd.DataFrame, name: str) -> pd.Series:
    column = plain(frame[[name]])[name]
    return column.fillna("") if frame[name].dtype == "category" else column


def _features(transformer: Any, columns: list[str], width: int) -> list[Feature]:
    """Each output's name, and its sources: all the columns, unless the transformer is known to keep them apart."""
    from sklearn import impute, preprocessing

    try:
        names = [str(name) for name in transformer.get_feature_names_out()]
    except AttributeError, TypeError, ValueError:
        names = []
    label = type(transformer).__name__
    names = names if len(names) == width else [f"{label}[{place}]" for place in range(width)]
    scalers = (
        *(
            preprocessing.StandardScaler,
            preprocessing.MinMaxScaler,
            preprocessing.MaxAbsScaler,
            preprocessing.RobustScaler,
        ),
        *(preprocessing.QuantileTransformer, preprocessing.PowerTransformer, impute.SimpleImputer),
    )
    spreaders = (preprocessing.KBinsDiscretizer, preprocessing.SplineTransformer)
    steps = estimators.steps_of(transformer)
    rising = all(type(step) in scalers for step in steps)
    apart = all(
        type(step) in scalers + spreaders or (estimators.takes_categories(step) and not is_users(type(step).__module__))
        for step in steps
    )
    features = []
    for name in names:
        own = [column for column in columns if name == column or name.startswith(f"{column}_")] if apart else []
        sources = (max(own, key=len),) if own else tuple(columns)
        shown = f"{columns[0]}: {name}" if len(columns) == 1 and columns[0] not in name else name
        features.append(Feature(shown, sources, keeps_order=rising and name in columns))
    return features
