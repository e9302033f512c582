"""A column's levels, as every categorical encoder sees them. Numbers count as levels too."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.parts.part import State
from harness.tables.cells import WORDS

_MISSING = pa.array(["\x00"], pa.large_string())  # sorts first, and is in no real level


def distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray | pa.Array]:
    """Each row's place among sorted values. Missing is a value of its own."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        texts = pa.array(column.array.categories.array, pa.large_string())
        texts = pa.concat_arrays([_MISSING, *getattr(texts, "chunks", [texts])])
        return _words_folded(column.array.codes.astype(np.intp) + 1, texts)
    values = column.to_numpy()
    if values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.float64), nan=-np.inf) + 0.0
    return pd.factorize(values, sort=True)


def _words_folded(places: np.ndarray, texts: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Oslo and OSLO are one level. Codes such as aB3, in which case may matter, are left alone."""
    lower = pc.utf8_lower(texts)
    if lower.equals(texts):
        return places, texts
    folded = pc.if_else(pc.match_substring_regex(texts, WORDS), lower, texts)
    values = pc.unique(folded).sort()
    return pc.index_in(folded, value_set=values).to_numpy()[places], values


def fit_levels(column: pd.Series, min_count: int = 1, most: int | None = None, by_frequency: bool = True) -> State:
    """Levels seen at least `min_count` times, the commonest first or else in alphabetical order."""
    places, values = distinct(column)
    counts = np.bincount(places, minlength=len(values))
    commonest_first = np.argsort(-counts, kind="stable")
    frequent = np.count_nonzero(counts >= max(min_count, 1))
    kept = commonest_first[: min(frequent, most or len(counts))]
    if not by_frequency:
        kept = np.sort(kept)
    return {"values": _single_if_distinct(values).take(kept), "counts": counts[kept].astype(np.int32)}


def level_names(levels: State) -> list[str]:
    """The levels that have the codes 1, 2, …, as text."""
    return [_level_name(value) for value in levels["values"].tolist()]


def _level_name(value: object) -> str:
    if value in ("\x00", -np.inf):
        return "(missing)"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _single_if_distinct(values: np.ndarray | pa.Array) -> np.ndarray | pa.Array:
    """Sorted numbers as float32, unless that merges two: 0.1 is then one level from CSV and from any Parquet."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return values
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if (single[1:] > single[:-1]).all() else values


def level_codes(levels: State, column: pd.Series) -> np.ndarray:
    """Codes from 1, and 0 for a level that wasn't kept."""
    known = levels["values"]
    if isinstance(known, np.ndarray):
        values = column.to_numpy()
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                values = (np.nan_to_num(values.astype(np.float64), nan=-np.inf) + 0.0).astype(known.dtype)
        return pc.index_in(values, value_set=pa.array(known)).fill_null(-1).to_numpy() + np.int32(1)
    places, texts = distinct(column)
    return (pc.index_in(texts, value_set=known).fill_null(-1).to_numpy() + np.int32(1))[places]
