"""The protocol that every encoder follows, and the choice of its columns."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.errors import UserError, unknown
from harness.core.files import hash_of
from harness.core.target import Labels
from harness.parts.matrix import Feature, Matrix, as_float32
from harness.parts.part import Context, Part, State
from harness.tables.cells import CATEGORY, NUMBER, TEXT, typed_kinds


def matching(names: Iterable[str], patterns: str | Sequence[str]) -> list[str]:
    """The names that a pattern gives exactly or as a glob. A plain name that matches nothing is a mistake."""
    names = list(names)
    chosen: set[str] = set()
    if isinstance(patterns, str):
        patterns = [patterns]
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not found and not any(sign in pattern for sign in "*?"):
            raise unknown("column", pattern, names)
        chosen.update(found)
    return [name for name in names if name in chosen]


class Encoder(Part):
    """The base of every encoder. A subclass writes `fit` and `transform`.

    It is fitted on a fold's training rows, before any resampling. Its frame has floats and pandas categories, which
    text is too; dates arrive as several number columns.

    Args:
        columns: The columns to encode, as a name, a glob or a list of them. By default, all that are of its `kind`.
        kind: Takes only columns of this kind: "number", "category", "text" or "all". By default it is "all" if
            `columns` is given, and otherwise the kind that the encoder is meant for.

    Attributes:
        DEFAULT_KIND: The kind that it takes if neither `columns` nor `kind` is given.
        replaces: Whether its columns reach the model only through encoders. Otherwise they also go in as they are.
        skips_text: Whether it leaves text alone, unless `columns` names it.
    """

    DEFAULT_KIND: ClassVar[str] = CATEGORY
    replaces: ClassVar[bool] = True
    skips_text: ClassVar[bool] = False

    columns: str | Sequence[str] | None = None
    kind: str | None = None

    def __init__(self, columns: str | Sequence[str] | None = None, **settings: Any) -> None:
        if columns is not None:
            settings = {"columns": columns} | settings
        super().__init__(**settings)
        if self.kind not in (None, NUMBER, CATEGORY, TEXT, "all"):
            raise unknown("kind of column", str(self.kind), [NUMBER, CATEGORY, TEXT, "all"])

    @property
    def takes_dates(self) -> bool:
        """Whether dates are to reach it as they are."""
        return False

    def choose(self, frame: pd.DataFrame) -> list[str]:
        """The names of the columns that it takes, in the frame's order.

        Args:
            frame: The training rows, with all of the candidate's columns.
        """
        kinds = typed_kinds(frame)
        if self.columns is None:
            names = [name for name in frame if not (self.skips_text and kinds[name] == TEXT)]
            kind = self.kind or self.DEFAULT_KIND
        else:
            names = matching(frame.columns, self.columns)
            kind = self.kind or "all"
        return [name for name in names if kind in ("all", kinds[name])]

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        """The fitted state, and the training rows encoded without their own labels.

        Say what each column is with `Matrix.named`. Otherwise each counts as made from all of the frame's columns.

        Args:
            frame: One fold's training rows, in the columns that it takes.
            target: Those rows' labels, with their weights, groups and times.
            context: The fit's seed, random generator and threads.
        """
        raise NotImplementedError

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        """Encodes other rows, each by itself, into the columns that `fit` gave.

        Args:
            state: The state that `fit` gave.
            frame: The rows, which may have unseen levels and new gaps.
        """
        raise NotImplementedError

    def findings(self, state: State) -> dict[str, float]:
        """The names of features that one fit found for itself, each with its strength. By default there are none.

        A verdict lists those that most folds found, the strongest first.

        Args:
            state: The state that `fit` gave.
        """
        return {}


def shared[Made](
    encoder: Encoder, frame: pd.DataFrame, target: Labels, context: Context, make: Callable[[], Made]
) -> Made:
    """What `make` gives. It is made only once for all candidates with such an encoder on these rows."""
    cells = [column.array.codes if column.dtype == "category" else column.to_numpy() for _, column in frame.items()]
    key = hash_of(type(encoder), encoder.get_params(), list(frame), *cells, *vars(target.take(slice(None))).values())
    return context.once(key, make)


class ColumnEncoder(Encoder):
    """An encoder that needs no labels and takes each column by itself.

    A subclass writes `fit_column` and `encode_column`.

    Attributes:
        keeps_order: Whether it gives one column that never falls as its source rises.
    """

    keeps_order: ClassVar[bool] = False

    def fit_column(self, column: pd.Series) -> Any:
        """What `encode_column` needs, learnt from the training rows.

        Args:
            column: One column of the training rows: floats, or a pandas category.
        """
        raise NotImplementedError

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        """Encodes one column as a `Matrix`, each row by itself.

        Args:
            fitted: What `fit_column` gave for this column.
            column: The training rows' values, or other rows'.
        """
        raise NotImplementedError

    def fit_and_encode(self, column: pd.Series) -> tuple[Any, Matrix]:
        """`fit_column`, then `encode_column`. Write this in place of the first where the two have work in common.

        Args:
            column: One column of the training rows.
        """
        fitted = self.fit_column(column)
        return fitted, self.encode_column(fitted, column)

    def features(self, fitted: Any, name: str, width: int) -> list[Feature]:
        """A `Feature` for each encoded column of one column. By default they are named as in `bins(age)[0]`.

        Args:
            fitted: What `fit_column` gave for this column.
            name: The column's name.
            width: How many columns `encode_column` made of it.
        """
        return Feature(f"{self.label.lower()}({name})", (name,), self.keeps_order).numbered(width)

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        state, named = {}, []
        for name in frame:
            state[name], piece = self.fit_and_encode(frame[name])
            named.append(piece.named(partial(self.features, state[name], name, piece.width)))
        return state, Matrix.join(len(frame), named)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        return Matrix.join(len(frame), [self.encode_column(state[name], frame[name]) for name in frame])


def is_number(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "f")


def number_values(column: pd.Series, encoder: Encoder) -> np.ndarray:
    if not is_number(column):
        raise UserError(f'{encoder.label} takes numbers, but {column.name!r} is a category. Add kind="number".')
    return as_float32(column.to_numpy())
