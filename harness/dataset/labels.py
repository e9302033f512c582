"""Labels: which task they pose, and each row's class number."""

import numpy as np
import pandas as pd
from pandas.api import types

from harness.core import limits
from harness.core.errors import UserError, examples, unknown
from harness.parts.labels import class_numbers
from harness.tables.cells import CATEGORY, MISSING, NUMBER, as_code, without_point_zero
from harness.tables.schema import Column, kind_of

MOST_INFERRED_CLASSES = 20  # whole numbers with more distinct values than this are amounts
_POSITIVE_WORDS = ("yes", "y", "true", "t", "positive", "pos")
_NO_LABEL = tuple(text for text in MISSING if text != "None")  # "None" is a common class


def require_filled(missing: np.ndarray, column: pd.Series, what: str) -> None:
    if missing.any():
        raise UserError(
            f"{missing.sum():,} row(s) have no {what} in {column.name!r}, first data row "
            f"{column.index[missing.argmax()] + 1:,}. Fill them in or remove them."
        )


def _levels(column: pd.Series, merges: bool = False) -> pd.Categorical:
    levels = Column(str(column.name), CATEGORY, merges=merges).categories(column, _NO_LABEL)
    require_filled(levels.codes < 0, column, "label")
    return levels


def _class_counts(column: pd.Series) -> pd.Series:
    """Rows of each class, under its commonest spelling. Letter case, and 0 beside 0.0, make no new class."""
    counts = pd.Series(_levels(column)).value_counts()
    written = pd.Series(counts.index, dtype="str")
    names = without_point_zero(written)
    classes = written.str.casefold().nunique()
    if classes > 2 and set(as_code(names)) == {"0", "1"} and not names.str.fullmatch(r"0\d+").any():
        names = as_code(names)
    elif names.str.casefold().nunique() < classes:
        names = written
    by_class = pd.DataFrame({"name": names, "rows": counts.to_numpy()}).groupby(names.str.casefold())
    return pd.Series(by_class["rows"].sum().to_numpy(), by_class["name"].first().tolist())


def infer_kind(column: pd.Series, has_types: bool) -> str:
    """The task that these labels pose: binary, multiclass or regression."""
    is_number = kind_of(column, (), has_types) == NUMBER
    if is_number and types.is_numeric_dtype(column) and column.nunique() > MOST_INFERRED_CLASSES:
        return "regression"
    classes = _class_counts(column).index
    if len(classes) <= 2:
        return "binary"
    few_whole_numbers = len(classes) <= MOST_INFERRED_CLASSES and classes.str.fullmatch(r"-?\d+").all()
    return "regression" if is_number and not few_whole_numbers else "multiclass"


def find_classes(column: pd.Series, kind: str, positive: str | None) -> tuple[str, ...]:
    """The classes in their commonest spellings: sorted, or negative then positive."""
    counts = _class_counts(column)
    limits.check("classes", len(counts))
    values = pd.to_numeric(pd.Series(counts.index, counts.index), errors="coerce")
    are_numbers = values.notna().all()
    classes = list(values.sort_values(kind="stable").index if are_numbers else counts.index)
    if len(classes) < 2:
        raise UserError(f"Every row of {column.name!r} is {classes[0]!r}. A model needs at least two classes.")
    if kind == "multiclass":
        if len(classes) == 2 or positive is not None:
            raise UserError(
                f"{column.name!r} has {len(classes)} classes. Two are --task binary, and only that has a --positive."
            )
        if are_numbers and (values % 1 != 0).any() and len(classes) > MOST_INFERRED_CLASSES:
            raise UserError(f"{column.name!r} is continuous, with {len(classes)} values. Use --task regression.")
        return tuple(classes)
    if len(classes) > 2:
        raise UserError(
            f"A binary target has two classes, but {column.name!r} has {len(classes)}: {examples(classes, 6)}. "
            "Mend the labels, or use --task multiclass or regression."
        )
    if positive is not None:
        place = class_numbers([positive.strip()], classes)[0]
        if place < 0:
            raise unknown(f"class of {column.name!r} named", positive, classes)
        chosen = classes[place]
    elif are_numbers:
        chosen = classes[1]
    else:
        rarer = min(reversed(classes), key=counts.get)
        chosen = next((name for name in classes if name.casefold() in _POSITIVE_WORDS), rarer)
    return next(name for name in classes if name != chosen), chosen


def read_classes(column: pd.Series, classes: tuple[str, ...], merges: bool = False) -> np.ndarray:
    """Each row's class number."""
    levels = _levels(column, merges)
    places = class_numbers(levels.categories, classes)
    if (places < 0).any():
        raise UserError(
            f"{column.name!r} has labels that the workspace doesn't: {examples(levels.categories[places < 0])}. "
            f"Its classes are {examples(classes, 6)}."
        )
    return places.astype(np.int8)[levels.codes]
