"""Labels: which task they pose, and each row's class number or amount."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.errors import UserError, examples, unknown
from harness.tables.cells import MISSING, NUMBER, Spelling, as_code, categories, kind_of, numbers

MOST_INFERRED_CLASSES = 20  # whole numbers with more distinct values than this are amounts
_POSITIVE_WORDS = ("yes", "y", "t", "positive", "pos")
_NO_LABEL = tuple(text for text in MISSING if text != "None")  # "None" is a common class


def _folded(label: str) -> str:
    return str(as_code(pd.Series([label.strip()], dtype="str"))[0]).casefold()


def _levels(column: pd.Series) -> pd.Categorical:
    levels = categories(column, Spelling(), _NO_LABEL)
    require_filled(levels.codes < 0, column, "label")
    return levels


def require_filled(missing: np.ndarray, column: pd.Series, what: str) -> None:
    if missing.any():
        raise UserError(
            f"{missing.sum():,} row(s) have no {what} in {column.name!r}, first data row {missing.argmax() + 1}. "
            "Fill them in or remove them."
        )


def infer_kind(column: pd.Series, spelling: Spelling) -> str:
    levels = _levels(column).categories
    count = levels.str.casefold().nunique()
    if count <= 2:
        return "binary"
    if kind_of(column, spelling) != NUMBER:
        return "multiclass"
    whole = bool(levels.str.fullmatch(r"-?\d+").all())
    return "multiclass" if whole and count <= MOST_INFERRED_CLASSES else "regression"


def find_classes(column: pd.Series, kind: str, positive: str | None) -> tuple[str, ...]:
    """The classes in their commonest spellings: sorted, or negative then positive."""
    counts = pd.Series(_levels(column)).value_counts()
    spellings: dict[str, str] = {}
    for level in counts.index:
        spellings.setdefault(level.casefold(), level)
    limits.check("classes", len(spellings))
    values = pd.to_numeric(pd.Series(list(spellings)), errors="coerce")
    classes = [spellings[key] for key in sorted(spellings, key=None if values.isna().any() else float)]
    if len(classes) < 2:
        raise UserError(f"Every row of {column.name!r} is {classes[0]!r}. A model needs at least two classes.")
    if kind == "multiclass":
        if len(classes) == 2 or positive is not None:
            raise UserError(
                f"{column.name!r} has {len(classes)} classes. Two are --task binary, and only that has a --positive."
            )
        if values.notna().all() and (values % 1 != 0).any() and len(classes) > MOST_INFERRED_CLASSES:
            raise UserError(f"{column.name!r} is continuous, with {len(classes)} values. Use --task regression.")
        return tuple(classes)
    if len(classes) > 2:
        raise UserError(
            f"A binary target has two classes, but {column.name!r} has {len(classes)}: {examples(classes, 6)}. "
            "Mend the labels, or use --task multiclass or regression."
        )
    if positive is not None:
        if _folded(positive) not in spellings:
            raise unknown(f"class of {column.name!r} named", positive, classes)
        chosen = spellings[_folded(positive)]
    elif values.notna().all():
        chosen = classes[1]
    else:
        rarer = min(reversed(classes), key=lambda level: counts[counts.index.str.casefold() == level.casefold()].sum())
        chosen = next((level for level in classes if level.casefold() in _POSITIVE_WORDS), rarer)
    return next(level for level in classes if level != chosen), chosen


def read_labels(column: pd.Series, classes: tuple[str, ...], spelling: Spelling) -> np.ndarray:
    """Class numbers, or amounts where there are no classes."""
    if not classes:
        return amounts(column, spelling, "label")
    levels = _levels(column)
    places = pd.Index([_folded(name) for name in classes]).get_indexer(levels.categories.str.casefold())
    if (places < 0).any():
        raise UserError(
            f"{column.name!r} has labels that the workspace doesn't: {examples(levels.categories[places < 0])}. "
            f"Its classes are {examples(classes, 6)}."
        )
    return places.astype(np.int8)[levels.codes]


def amounts(column: pd.Series, spelling: Spelling, what: str) -> np.ndarray:
    values = numbers(column, replace(spelling, missing=()))
    require_filled(np.isnan(values), column, what)
    return values
