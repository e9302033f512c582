"""A user's own function of the table."""

import traceback
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from harness.core.errors import CandidateFailed, UserError, examples
from harness.core.modules import described
from harness.tables.cells import CATEGORY, TEXT, plain, typed_kinds
from harness.tables.reading import Table
from harness.tables.schema import Column, feature_kind
from harness.tables.values import Reader
from harness.training.outside import differing

Function = Callable[[pd.DataFrame], pd.DataFrame]


def apply_function(
    function: Function, frame: pd.DataFrame, kinds: Mapping[str, str] | None = None, merges: bool = False
) -> pd.DataFrame:
    """Its result, typed. `kinds` are those that it gave in training; `merges` is for a member of format 1."""
    made = function(plain(frame))
    if not isinstance(made, pd.DataFrame) or not made.index.equals(pd.RangeIndex(len(frame))):
        raise UserError("A features function must return a DataFrame with the same rows, in the same order.")
    table = Table(made.reset_index(drop=True))
    kinds = kinds or _kinds_made(table.frame, typed_kinds(frame))
    columns = [Column(name, kind, merges=merges) for name, kind in kinds.items()]
    return Reader(table, rows_alone=True).frame(table.frame, columns)


def names_made_by(function: Function, frame: pd.DataFrame) -> list[str]:
    """The columns that it gives, from trying it on the first rows."""
    try:
        return list(function(plain(frame[:200])))
    except Exception as error:
        raise CandidateFailed(described(error), traceback.format_exc()) from error


def _kinds_made(made: pd.DataFrame, given: Mapping[str, str]) -> dict[str, str]:
    kinds = {}
    for name, cells in made.items():
        stays_the_same = given.get(name) in (CATEGORY, TEXT) and isinstance(cells.dtype, pd.StringDtype)
        kind = given[name] if stays_the_same else feature_kind(cells)
        if kind is None:
            raise UserError(f"The features function puts lists or other nested values in {name!r}. Give one a cell.")
        kinds[name] = kind
    return kinds


def require_row_by_row(function: Function, frame: pd.DataFrame, whole: pd.DataFrame, merges: bool) -> None:
    """Refuses a function whose value for a row depends on the other rows: new rows would get other features."""
    kinds = typed_kinds(whole)
    rng = np.random.default_rng(0)
    gaps = frame.isna()
    with_gaps = np.unique(gaps.loc[:, gaps.any()].idxmax().to_numpy(int))  # filling by the mean shows only there
    samples = [
        np.append(rng.permutation(len(frame))[: min(len(frame) // 3, 200)], with_gaps),
        rng.integers(len(frame), size=1),
    ]
    for rows in samples:
        try:
            changed = differing(apply_function(function, frame.take(rows), kinds, merges), whole.take(rows))
            how = f"gives other values of {examples(changed)}" if changed else ""
        except Exception as error:
            how = f"fails ({error})"
        if how:
            raise UserError(
                f"The features function depends on the other rows: on {len(rows)} row(s) alone it {how}. Whatever "
                "is learnt from the table, as by pd.qcut, a mean or a rank, belongs in a fitted transformer in "
                "`encoders`, such as encoders.Bins() or any of scikit-learn's."
            )


def require_filled(made: pd.DataFrame, given: pd.DataFrame) -> None:
    """Refuses a column that the function leaves without a single value, as a map with the wrong keys does."""
    empty = [name for name in made if made[name].isna().all() and (name not in given or given[name].notna().any())]
    if empty:
        raise UserError(
            f"The features function leaves {examples(empty)} missing in every row. It gets categories as text, so a "
            'map needs keys such as "1", not 1. Mend the column, or drop it.'
        )
