"""Any scikit-learn transformer as an encoder."""

from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.folds import split_rows
from harness.core.target import Target
from harness.encoders.base import Encoder
from harness.models.sklearn import seeded, with_settings
from harness.parts.matrix import Matrix, origin_of
from harness.parts.part import Context, State
from harness.tables.cells import CATEGORY, NUMBER, plain


class Transformer(Encoder):
    """A candidate wraps a bare transformer in this by itself. It gets its columns as a DataFrame.

    Unless `columns` or `kind` says otherwise, those are the categories for a class named `…Encoder`, every
    column for a `ColumnTransformer`, and the numbers for the rest.
    """

    libraries = ("scikit-learn",)
    sees_own_values = True

    transformer: Any = None

    def __init__(self, transformer: Any, columns: Any = None, **settings: Any) -> None:
        if not hasattr(transformer, "transform") or isinstance(transformer, type):
            raise UserError(f"An encoder is one of harness.encoders or a transformer, not {transformer!r}.")
        name = type(transformer).__name__
        if columns is None:
            settings.setdefault(
                "kind", CATEGORY if name.endswith("Encoder") else "all" if name == "ColumnTransformer" else NUMBER
            )
        super().__init__(columns, transformer=transformer, **settings)

    @property
    def label(self) -> str:
        return type(self.transformer).__name__

    def replace(self, **settings: Any) -> "Transformer":
        own = {name: settings.pop(name) for name in ("columns", "kind") if name in settings}
        return Transformer(**self.given | own | {"transformer": with_settings(self.transformer, settings)})

    def fit(self, frame: pd.DataFrame, target: Target, context: Context) -> tuple[State, Matrix]:
        transformer = seeded(self.transformer, context)
        if self.label == "TargetEncoder":
            if target.time is not None or target.weight is not None:
                raise UserError("scikit-learn's TargetEncoder can't respect time or weights. Use encoders.Target().")
            transformer = with_settings(self.transformer, {"cv": list(split_rows(target, 5, context.seed).split())})
        rows = plain(frame)
        if hasattr(transformer, "fit_transform"):
            made = transformer.fit_transform(rows, target.y)
        else:
            transformer.fit(rows, target.y)
            made = transformer.transform(rows)
        columns = () if hasattr(made, "tocsr") else np.asarray(made, np.float64).reshape(len(made), -1).T
        origins = np.array([origin_of(column) for column in columns])
        return {"transformer": transformer, "origins": origins}, Matrix.of(made, origins)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        return Matrix.of(state["transformer"].transform(plain(frame)), state.get("origins", 0.0))
