"""The protocol that every encoder follows, and the choice of its columns."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.errors import UserError, unknown
from harness.core.target import Target
from harness.parts.matrix import Matrix, as_float32
from harness.parts.part import Context, Part, State
from harness.tables.cells import CATEGORY, NUMBER, typed_kinds


def matching(names: Iterable[str], patterns: str | Sequence[str]) -> list[str]:
    """The names that a pattern gives exactly or as a glob. A plain name that matches nothing is a mistake."""
    names = list(names)
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found and not any(sign in pattern for sign in "*?"):
            raise unknown("column", pattern, names)
        chosen.update(found)
    return [name for name in names if name in chosen]


class Encoder(Part):
    """Fitted on a fold's training rows, before any resampling. Dates arrive as several number columns."""

    DEFAULT_KIND: ClassVar[str] = CATEGORY
    replaces: ClassVar[bool] = True  # whether its columns reach the model only through encoders

    columns: str | Sequence[str] | None = None
    kind: str | None = None  # "number", "category" or "all"

    def __init__(self, columns: str | Sequence[str] | None = None, **settings: Any) -> None:
        super().__init__(**({} if columns is None else {"columns": columns}), **settings)
        if self.kind not in (None, NUMBER, CATEGORY, "all"):
            raise unknown("kind of column", str(self.kind), [NUMBER, CATEGORY, "all"])

    def choose(self, frame: pd.DataFrame) -> list[str]:
        kinds = typed_kinds(frame)
        kind = self.kind or (self.DEFAULT_KIND if self.columns is None else "all")
        names = frame.columns if self.columns is None else matching(frame.columns, self.columns)
        return [name for name in names if kind in ("all", kinds[name])]

    def fit(self, frame: pd.DataFrame, target: Target, context: Context) -> tuple[State, Matrix]:
        """The fitted state, and the training rows encoded without their own labels."""
        raise NotImplementedError

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        raise NotImplementedError


class ColumnEncoder(Encoder):
    """An encoder that needs no labels and takes each column by itself."""

    def fit_column(self, column: pd.Series) -> Any:
        raise NotImplementedError

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        raise NotImplementedError

    def fit(self, frame: pd.DataFrame, target: Target, context: Context) -> tuple[State, Matrix]:
        state = {name: self.fit_column(frame[name]) for name in frame}
        return state, self.transform(state, frame)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        return Matrix.join(len(frame), [self.encode_column(state[name], frame[name]) for name in frame])


def is_number(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "f")


def number_values(column: pd.Series, encoder: Encoder) -> np.ndarray:
    if not is_number(column):
        raise UserError(f'{encoder.label} takes numbers, but {column.name!r} is a category. Add kind="number".')
    return as_float32(column.to_numpy())
