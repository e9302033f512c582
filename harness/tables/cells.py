"""Columns as one of three kinds, with the same value for a cell however its file spelt it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from harness.core.errors import UserError, examples
from harness.tables.dates import day_comes_first, look_like_dates, parse_dates
from harness.tables.numbers import decimal_mark, parse_numbers, plain_numbers
from harness.tables.reading import column_of

NUMBER, CATEGORY, DATE = KINDS = ("number", "category", "date")
# What pandas reads as missing, so that a file and its DataFrame agree.
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "NULL", "null", "None", "<NA>", "#N/A", "#NA", "NaT")

_FIT_FLOAT32 = (np.dtype(bool), np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16))


@dataclass(frozen=True)
class Spelling:
    """How a file writes its cells."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    day_first: bool | None = None
    delimiter: str | None = None  # None for a source that has types of its own

    def of(self, frame: pd.DataFrame) -> "Spelling":
        """What the frame's first rows prove wins over these settings."""
        delimiter = frame.attrs.get("delimiter")
        rows = max(50_000 // max(frame.shape[1], 1), 20)
        texts = [frame[name].head(rows) for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]
        if not texts:
            return replace(self, delimiter=delimiter)
        cells = pd.concat(texts).dropna().drop_duplicates().str.strip().reset_index(drop=True)
        day_first = day_comes_first(cells[look_like_dates(cells)])
        # A comma-separated file that proves nothing has decimal points, whatever the training file had.
        assumed = None if delimiter == "," and not cells.str.contains(r"\d,\d").any() else self.decimal
        decimal = decimal_mark(cells) or assumed
        return Spelling(self.missing, decimal, self.day_first if day_first is None else day_first, delimiter)


def distinct_text(column: pd.Series, missing: tuple[str, ...]) -> tuple[np.ndarray, pd.Series]:
    """Each row's place among the column's distinct, trimmed texts; -1 where it is missing."""
    codes, values = pd.factorize(column)
    text = pd.Series(values).astype("str").str.strip()
    text = text if text.str.isascii().all() else text.str.normalize("NFC")  # macOS writes é as two characters
    return _merge(codes, text.mask(text.isin(missing)))


def _merge(codes: np.ndarray, text: pd.Series, sort: bool = False) -> tuple[np.ndarray, pd.Series]:
    merged, values = pd.factorize(text, sort=sort)
    return np.append(merged, -1)[codes], pd.Series(values, dtype="str")


def as_code(text: pd.Series) -> pd.Series:
    """One spelling for a code that readers may take as a number: 1, 1.0, 01 and True are all "1"."""
    if not text.str.fullmatch(r"(?i)[-+]*(0\d.*|\d+[.,]\d*)|\+.*|true|false").any():
        return text
    numeric = text.str.fullmatch(r"\+?-?\d+([.,]\d*)?").to_numpy(bool)
    digits = text[numeric].str.replace(r"^\+?(-?)0*(\d)", r"\1\2", regex=True)
    digits = digits.str.replace(r"[.,]0*$", "", regex=True).str.replace(r"[.,](\d*[1-9])0*$", r".\1", regex=True)
    lower = text.str.lower()
    return text.mask(numeric, digits).mask(lower == "true", "1").mask(lower == "false", "0")


def categories(column: pd.Series, spelling: Spelling, missing: tuple[str, ...] = MISSING) -> pd.Categorical:
    if types.is_integer_dtype(column):  # already in their one spelling
        codes, values = pd.factorize(column)
        text = pd.Series(pa.array(values).cast(pa.large_string()), dtype="str")
    else:
        codes, text = distinct_text(column, missing)
        text = as_code(text)
    if spelling.missing:
        text = text.mask(text.isin(as_code(pd.Series(spelling.missing, dtype="str"))))
    codes, levels = _merge(codes, text, sort=True)
    return pd.Categorical.from_codes(codes, pd.Index(levels), validate=False)


def _numbers(column: pd.Series, spelling: Spelling) -> tuple[np.ndarray, pd.Series | None]:
    if types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), None
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds().to_numpy(), None
    either = spelling.delimiter == ";"
    if isinstance(column.dtype, pd.StringDtype) and (spelling.decimal or ("" if either else ".")) == ".":
        values = plain_numbers(column)
        if values is not None:
            return values, None
    codes, text = distinct_text(column, MISSING + spelling.missing)
    values, others = parse_numbers(text, str(column.name), spelling.decimal, either)
    return np.append(values, np.nan)[codes], others


def numbers(column: pd.Series, spelling: Spelling) -> np.ndarray:
    """float64, with NaN for what is missing or infinite."""
    values, others = _numbers(column, spelling)
    _refuse(column, others, "numbers")
    declared = pd.to_numeric(pd.Series(spelling.missing), errors="coerce") if spelling.missing else []
    unusable = np.isinf(values) | np.isin(values, declared)
    return np.where(unusable, np.nan, values) if unusable.any() else values


def _dates(column: pd.Series, spelling: Spelling) -> tuple[np.ndarray, pd.Series | None]:
    if types.is_datetime64_any_dtype(column):
        return (column.dt.tz_convert(None) if column.dt.tz else column).to_numpy("datetime64[us]"), None
    codes, text = distinct_text(column, MISSING + spelling.missing)
    values, others = parse_dates(text, str(column.name), spelling.day_first)
    return np.append(values, np.datetime64("NaT"))[codes], others


def dates(column: pd.Series, spelling: Spelling) -> np.ndarray:
    values, others = _dates(column, spelling)
    _refuse(column, others, "dates")
    return values


def _refuse(column: pd.Series, others: pd.Series | None, holds: str) -> None:
    if others is not None and len(others):
        raise UserError(
            f"Column {column.name!r} holds {holds}, but also {examples(others)}. Mend those cells, declare them "
            "with --missing VALUE, or make the column a category with --categorical NAME (both at init)."
        )


def kind_of(column: pd.Series, spelling: Spelling) -> str:
    """A few stray texts don't make a category of numbers or dates: converting then names them."""
    if types.is_datetime64_any_dtype(column):
        return DATE
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return NUMBER
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if spelling.delimiter and plain_numbers(column) is not None:
        return NUMBER
    text = distinct_text(column, MISSING + spelling.missing)[1].rename(column.name)
    if len(text) and look_like_dates(text.head(1000)).mean() > 0.9:
        return DATE if len(parse_dates(text.head(1000), "", True)[1]) < len(text) else CATEGORY
    if spelling.delimiter is None and types.infer_dtype(column) == "string" and text.str.fullmatch(r"-?\d+").all():
        return CATEGORY if len(text) else NUMBER  # digits that a typed source stores as text are codes
    if len(parse_numbers(text.head(200), str(column.name), ".", False)[1]) > 100 and not text.str.contains(",").any():
        return CATEGORY
    strays = len(parse_numbers(text, str(column.name), spelling.decimal, False)[1])
    return NUMBER if strays == 0 or (strays <= 3 and len(text) > 20) else CATEGORY


def conform(frame: pd.DataFrame, kinds: Mapping[str, str], spelling: Spelling) -> pd.DataFrame:
    """The named columns, typed and in that order. Numbers are float32 where that loses nothing."""
    typed: dict[str, np.ndarray | pd.Categorical] = {}
    for name, kind in kinds.items():
        column = column_of(frame, name)
        if kind == NUMBER and not spelling.missing and column.dtype in _FIT_FLOAT32:
            typed[name] = column.to_numpy(np.float32)
        elif kind == NUMBER:
            values = numbers(column, spelling)
            with np.errstate(over="ignore"):
                compact = values.astype(np.float32)
            typed[name] = compact if ((compact == values) | np.isnan(values)).all() else values
        else:
            typed[name] = dates(column, spelling) if kind == DATE else categories(column, spelling)
    return pd.DataFrame(typed, index=pd.RangeIndex(len(frame)), copy=False)


def typed_kinds(frame: pd.DataFrame) -> dict[str, str]:
    """The kinds of a frame that `conform` made."""
    by_letter = {"f": NUMBER, "M": DATE}
    return {name: by_letter.get(dtype.kind, CATEGORY) for name, dtype in frame.dtypes.items()}


def plain(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed frame as users' own code gets it: float64, text and datetimes."""
    dtypes = {NUMBER: "float64", CATEGORY: "str", DATE: "datetime64[us]"}
    return frame.astype({name: dtypes[kind] for name, kind in typed_kinds(frame).items()}).reset_index(drop=True)
