"""Cells as values or as text, whichever library or dtype they came in."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from harness.core.errors import UserError

NUMBER, CATEGORY, DATE, TEXT = KINDS = ("number", "category", "date", "text")
# What pandas reads as missing, so that a file and its DataFrame agree.
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "NULL", "null", "None", "<NA>", "#N/A", "#NA", "NaT")
WORDS = r"^\pL[\pL .,_/&'-]+$"  # unlike codes such as aB3, these mean the same in any letter case
_WIDE_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def from_arrow(cells: Any) -> pd.Series:
    """An Arrow array as a Series. Long integers stay exact beside nulls."""
    return cells.to_pandas(types_mapper=_WIDE_INTEGERS.get if cells.null_count else None, date_as_object=False)


def usual(column: pd.Series) -> pd.Series:
    """The same values in one of pandas' everyday dtypes. Mixed and nested values stay objects."""
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return usual(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return column.astype("str")
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex):
        return column.cat.rename_categories(str)
    if isinstance(dtype, pd.ArrowDtype) or types.is_object_dtype(dtype):
        with suppress(pa.ArrowException, OverflowError):
            return from_arrow(pa.array(column, from_pandas=True)).set_axis(column.index)
    return column


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's place among the column's distinct values, or -1 where it has none; and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat
        return used.codes.to_numpy(), usual(pd.Series(used.categories))
    try:
        places, values = pd.factorize(column)
    except TypeError as error:
        raise UserError(f"Column {column.name!r} holds lists or other nested values. Give one value a cell.") from error
    return places, pd.Series(values)


def places_in(text: pd.Series, known: Any) -> np.ndarray:
    """Each text's first place among the known ones, or -1."""
    found = pc.index_in(pa.array(text, pa.large_string()), pa.array(known, pa.large_string()), skip_nulls=True)
    return found.fill_null(-1).to_numpy()


def as_text(values: pd.Series) -> pd.Series:
    """Text trimmed, and other values as they would be written: 7.0 is "7", and midnight has no time."""
    if types.is_integer_dtype(values):
        return pd.Series(pa.array(values).cast(pa.large_string()), values.index, "str")
    if types.is_datetime64_any_dtype(values):  # pandas would choose one format for all of them
        return values.map(str, na_action="ignore").astype("str").str.removesuffix(" 00:00:00")
    text = values.astype("str")
    if types.is_float_dtype(values):
        return text.str.removesuffix(".0")
    if types.is_object_dtype(values):
        text = text.mask(np.array([isinstance(value, float) for value in values], bool), text.str.removesuffix(".0"))
    text = text.str.strip()
    return text if text.str.isascii().all() else text.str.normalize("NFC")  # macOS writes é as two characters


def as_code(text: pd.Series) -> pd.Series:
    """One spelling for the codes that a reader may take for one number: 1, 1.0, 01 and True are all "1"."""
    if not text.str.fullmatch(r"(?i)[-+]*(0\d.*|\d+[.,]\d*)|\+.*|true|false").any():
        return text
    numeric = text.str.fullmatch(r"\+?-?\d+([.,]\d*)?").to_numpy(bool)
    digits = text[numeric].str.replace(r"^\+?(-?)0*(\d)", r"\1\2", regex=True)
    digits = digits.str.replace(r"[.,]0*$", "", regex=True).str.replace(r"[.,](\d*[1-9])0*$", r".\1", regex=True)
    lower = text.str.lower()
    return text.mask(numeric, digits).mask(lower == "true", "1").mask(lower == "false", "0")


def without_point_zero(text: pd.Series) -> pd.Series:
    """Undoes what a float column does to whole numbers: "7.0" is "7"."""
    return text.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)


def typed_kinds(frame: pd.DataFrame) -> dict[str, str]:
    """The kind of each column of a frame that a schema has typed.

    Text is held as a pandas category, so that whatever takes categories can take it. Its `ordered` flag, which nothing
    else uses, tells it apart.
    """
    by_letter = {"f": NUMBER, "M": DATE}
    return {
        name: TEXT if getattr(dtype, "ordered", False) else by_letter.get(dtype.kind, CATEGORY)
        for name, dtype in frame.dtypes.items()
    }


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed frame as users' own code gets it: float64, text and datetimes."""
    dtypes = {NUMBER: "float64", CATEGORY: "str", TEXT: "str", DATE: "datetime64[us]"}
    return frame.astype({name: dtypes[kind] for name, kind in typed_kinds(frame).items()}).reset_index(drop=True)
