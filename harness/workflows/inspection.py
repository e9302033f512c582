"""What is suspicious in a training table."""

import re

import numpy as np
import pandas as pd

from harness.core.metrics import gini
from harness.core.target import Target

_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|key|index|row_?n\w*))$|(?i:^id[_ ])|[a-z]I[dD]$|^ID")
SAMPLE = 50_000


def suspicious(frame: pd.DataFrame, target: Target, time: str | None) -> tuple[dict[str, str], list[str]]:
    """Columns that would leak, each with the reason, and notes on the others."""
    leaks, notes = {}, []
    step = max(len(frame) // SAMPLE, 1)
    sample, labels = frame[::step], target.take(slice(None, None, step))
    for name in frame:
        column = sample[name]
        distinct = column.nunique(dropna=False)
        if distinct <= 1 and frame[name].nunique(dropna=False) <= 1:
            notes.append(f"{name!r} is {'empty' if column.isna().all() else 'constant'}.")
        elif _copies(column, labels) and _copies(frame[name], target):
            leaks[name] = "it copies the target"
        elif distinct == len(column) > 20 and name != time and frame[name].is_unique and _is_row_id(frame[name]):
            leaks[name] = "it looks like a row id (to keep it in the output, use --id)"
        elif distinct == len(column) > 20 and column.dtype == "category":
            notes.append(f"{name!r} has another text in every row: if it is an id, use --id.")
        elif _orders_perfectly(column, labels):
            notes.append(
                f"{name!r} alone predicts the target almost perfectly. If it is known only afterwards, --drop it."
            )
    if target.task.kind == "multiclass":
        counts = np.bincount(target.y, minlength=target.task.outputs)
        notes += [
            f"Class {label!r} has only {count} row(s)."
            for label, count in zip(target.task.classes, counts)
            if count < 5
        ]
    return leaks, notes


def _orders_perfectly(column: pd.Series, target: Target) -> bool:
    if column.dtype.kind != "f" or target.task.kind == "multiclass" or column.isna().any():
        return False
    return abs(gini(Target(target.task, target.y), column.to_numpy()[:, None])[0]) > 0.999


def _copies(column: pd.Series, target: Target) -> bool:
    if target.task.kind == "regression":
        return column.dtype.kind == "f" and column.notna().all() and abs(np.corrcoef(column, target.y)[0, 1]) > 1 - 1e-9
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return len(values) == len(np.unique(target.y)) == len(np.unique(codes.astype(np.int64) * 128 + target.y))


def _is_row_id(column: pd.Series) -> bool:
    """For a column in which every row differs."""
    if column.dtype == "category":
        return bool(_ID_NAME.search(str(column.name)))
    if column.dtype.kind != "f" or (column % 1 != 0).any():
        return False
    consecutive = column.max() - column.min() < 2 * len(column)
    return bool(_ID_NAME.search(str(column.name))) or consecutive or column.is_monotonic_increasing
