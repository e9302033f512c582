"""Giving a table's cells their values by a schema, in one spelling for the whole table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from harness.core.errors import UserError
from harness.tables.cells import CATEGORY, DATE, MISSING, NUMBER, TEXT, as_text, distinct
from harness.tables.reading import Reading, Table, column_of, find_column
from harness.tables.schema import Column
from harness.tables.spellings import (
    DAY_FIRST,
    MONTH_FIRST,
    NO_NUMBER,
    Readings,
    date_readings,
    number_readings,
    plain_numbers,
)

_FIT_FLOAT32 = (np.dtype(bool), np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16))
_CUSTOMS = {(NUMBER, ","): ".", (DATE, "."): DAY_FIRST}  # the spelling that goes with a delimiter, or a date's mark
_WRITTEN = {".": "with decimal points", ",": "with decimal commas", DAY_FIRST: "day first", MONTH_FIRST: "month first"}
_DOUBTS = {
    NUMBER: "could have a decimal or a thousands mark. Say which mark is the decimal one with --decimal, or `decimal`",
    DATE: "could be day/month or month/day. Say which with --day-first or --month-first, or `day_first`",
}


class Reader:
    """Types the chunks of one table.

    A text such as 1,234 or 01/02/2024 is read by the first of these that settles it: what its column proves
    anywhere in the table; `told`; what the other `columns` prove; its stored spelling; custom; and the table's
    own settings. With `rows_alone`, nothing that another row proves counts.
    """

    def __init__(
        self, table: Table, columns: Iterable[Column] = (), told: Reading | None = None, rows_alone: bool = False
    ) -> None:
        self.table, self._told, self._rows_alone = table, told or Reading(), rows_alone
        self._columns: dict[tuple[str, str], Column] = {}
        self.expect(columns)
        self.misgivings: list[str] = []  # with `rows_alone`: where other rows speak against the stored spelling
        self._surveyed: set[tuple[str, str]] = set()
        self._proven: dict[tuple[str, str], str] = {}
        self._in_doubt: dict[tuple[str, str], tuple[str, str]] = {}  # the mark, and how such texts were read

    def expect(self, columns: Iterable[Column]) -> None:
        """Lets what these columns prove count for the others."""
        self._columns = {_key(column): column for column in columns if column.kind in (NUMBER, DATE)} | self._columns

    def frame(self, chunk: pd.DataFrame, columns: Iterable[Column]) -> pd.DataFrame:
        """The columns, typed and in that order."""
        typed = {column.name: self.read(chunk, column) for column in columns}
        return pd.DataFrame(typed, pd.RangeIndex(len(chunk)), copy=False)

    def read(self, chunk: pd.DataFrame, column: Column) -> Any:
        """One column as an array. Numbers are float32 where that loses nothing, and NaN where infinite."""
        cells = column_of(chunk, column.name)
        if column.kind == CATEGORY:
            return column.categories(cells)
        if column.kind == TEXT:
            return column.categories(cells).as_ordered()
        if column.kind == DATE:
            dates = self._values(cells, column)
            placeholders = date_readings(pd.Series(column.missing, dtype="str")).either if column.missing else dates[:0]
            return np.where(np.isin(dates, placeholders), np.array("NaT", dates.dtype), dates)
        if cells.dtype in _FIT_FLOAT32 and not column.missing:
            return cells.to_numpy(np.float32)
        values = self._values(cells, column)
        codes = pd.to_numeric(pd.Series(column.missing), errors="coerce") if column.missing else []
        if (is_missing := np.isinf(values) | np.isin(values, codes)).any():
            values = np.where(is_missing, np.nan, values)
        with np.errstate(over="ignore"):
            compact = values.astype(np.float32)
        return compact if ((compact == values) | np.isnan(values)).all() else values

    def with_spelling(self, column: Column) -> Column:
        """The column with the spelling that it had here, once the whole table has been read."""
        mark, spelling = self._in_doubt.get(_key(column), (None, self._proven.get(_key(column))))
        style = self.table.delimiter if column.kind == NUMBER else mark
        spelling = spelling or _setting(self._told, column.kind) or self._proven_elsewhere(column)
        return replace(column, spelling=spelling or _CUSTOMS.get((column.kind, str(style))), style=style)

    def _values(self, cells: pd.Series, column: Column) -> np.ndarray:
        values = _typed_values(cells, column.kind)
        if values is None and column.kind == NUMBER and isinstance(cells.dtype, pd.StringDtype):
            values = self._plain_numbers(cells, column)
        if values is not None:
            return values
        places, different = distinct(cells)
        text, objects = _texts_and_objects(different, column)
        values = np.full(len(different) + 1, np.nan).astype(float if column.kind == NUMBER else "datetime64[us]")
        values[text.index] = self._text_values(text, column)
        values[objects.index] = _object_values(objects, column.kind)
        filled = np.r_[text.index, objects.index].astype(int)
        if len(unusable := filled[pd.isna(values[filled])]):
            raise self._refusal(cells[np.isin(places, unusable)], column)
        return values[places]

    def _plain_numbers(self, cells: pd.Series, column: Column) -> np.ndarray | None:
        if (whole := plain_numbers(cells, pa.int64())) is not None:
            return whole
        values = plain_numbers(cells, pa.float64())
        if values is not None and not self._rows_alone:
            self._look_for_proof(cells.iloc[:100], column)
        return values if self._proven.get(_key(column)) == "." else None

    def _look_for_proof(self, cells: pd.Series, column: Column) -> None:
        if _key(column) not in self._proven and _typed_values(cells.iloc[:0], column.kind) is None:
            text = _texts_and_objects(distinct(cells)[1], column)[0]
            if proof := _readings(text, column).proof:
                self._proven[_key(column)] = proof

    def _text_values(self, text: pd.Series, column: Column) -> np.ndarray:
        key, readings = _key(column), _readings(text, column)
        in_doubt = readings.in_doubt
        if not self._rows_alone and key not in self._proven:
            if readings.proof:
                self._proven[key] = readings.proof
            elif in_doubt.any():
                self._survey(column)
        values = readings.values[self._proven[key]] if key in self._proven else readings.either
        marks = text[in_doubt].str.replace(r"^.*?\d([-/.,]).*", r"\1", regex=True).to_numpy()
        for mark in set(marks):
            these = np.flatnonzero(in_doubt)[marks == mark]
            spelling = self._proven.get(key) or self._assumed(column, mark)
            if spelling is None:
                raise UserError(
                    f"In column {column.name!r}, {text.iloc[these[0]]!r} {_DOUBTS[column.kind]} in harness.toml."
                )
            values[these] = readings.values[spelling][these]
            self._in_doubt[key] = mark, spelling
            if self._rows_alone and readings.proof not in (None, spelling):
                self.misgivings.append(
                    f"In {column.name!r}, texts such as {text.iloc[these[0]]!r} were read {_WRITTEN[spelling]}, "
                    f"though others are written {_WRITTEN[readings.proof]}."
                )
        return values

    def _survey(self, asking: Column) -> None:
        """Goes through the whole table, once, for what its columns prove."""
        self.expect([asking])
        waiting = [column for key, column in self._columns.items() if key not in self._surveyed]
        self._surveyed.update(self._columns)
        for chunk in self.table.chunks() if waiting else ():
            for column in waiting:
                if name := find_column(column.name, chunk):
                    self._look_for_proof(chunk[name], column)

    def _proven_elsewhere(self, column: Column) -> str | None:
        """The one spelling that the other columns prove, unless they are all spelt as they were in training."""
        proven = {key: spelling for key, spelling in self._proven.items() if key[1] == column.kind}
        as_trained = all(key in self._columns and self._columns[key].spelling == proven[key] for key in proven)
        if len(set(proven.values())) != 1 or (column.spelling and as_trained):
            return None
        return next(iter(proven.values()))

    def _assumed(self, column: Column, mark: str) -> str | None:
        """The spelling of a column that proves none itself; `mark` is the sign that leaves a text in doubt."""
        style = self.table.delimiter if column.kind == NUMBER else mark
        custom = _CUSTOMS.get((column.kind, str(style)))
        as_trained = style in (None, column.style) or (column.style is None and custom is None)
        if column.kind == DATE and custom and not as_trained:
            return custom
        spelling = _setting(self._told, column.kind) or self._proven_elsewhere(column)
        if spelling is None and as_trained:
            spelling = column.spelling
        # Semicolons usually come with decimal commas, so they leave even 1.234 in doubt.
        if spelling is None and mark == (custom or column.spelling or ".") and (mark, style) != (".", ";"):
            spelling = mark
        return spelling or _setting(self.table.reading, column.kind)

    def _refusal(self, cells: pd.Series, column: Column) -> UserError:
        named = [f"{str(cell)!r} in data row {row + 1:,}" for row, cell in cells.drop_duplicates().head(4).items()]
        proven = self._proven.get(_key(column))
        rest = f" The others are written {_WRITTEN[proven]}." if proven else ""
        return UserError(
            f"Column {column.name!r} holds {column.kind}s, but also {', '.join(named)}.{rest} Mend or empty those "
            "cells; or before training, declare them with --missing VALUE or the column with --categorical NAME."
        )


def _key(column: Column) -> tuple[str, str]:
    return column.name, column.kind


def _readings(text: pd.Series, column: Column) -> Readings:
    return number_readings(text) if column.kind == NUMBER else date_readings(text, column.last_year)


def _setting(reading: Reading, kind: str) -> str | None:
    return reading.decimal if kind == NUMBER else {True: DAY_FIRST, False: MONTH_FIRST, None: None}[reading.day_first]


def _texts_and_objects(values: pd.Series, column: Column) -> tuple[pd.Series, pd.Series]:
    """The values that aren't codes for missing, in two parts: Excel and JSON mix text with typed values."""
    text = as_text(values)
    is_filled = ~text.isin(MISSING + column.missing + NO_NUMBER).to_numpy()
    if values.dtype == object:
        is_text = np.array([isinstance(value, str) for value in values], bool)
    else:
        is_text = np.full(len(values), isinstance(values.dtype, pd.StringDtype))
    is_text |= column.kind == DATE and text.str.fullmatch(r"\d{8}").to_numpy(bool)  # 20220406, read as a number
    return text[is_filled & is_text], values[is_filled & ~is_text].astype(object)


def _typed_values(cells: pd.Series, kind: str) -> np.ndarray | None:
    """The values of a column whose dtype is of that kind; None for any other."""
    if kind == DATE:
        return cells.to_numpy("datetime64[us]") if types.is_datetime64_any_dtype(cells) else None
    if types.is_timedelta64_dtype(cells):
        return cells.dt.total_seconds().to_numpy()
    return cells.to_numpy(np.float64, na_value=np.nan) if types.is_numeric_dtype(cells) else None


def _object_values(objects: pd.Series, kind: str) -> np.ndarray:
    """Python's own numbers or dates. Anything else is NaN or NaT."""
    if kind == NUMBER:
        return pd.to_numeric(objects, errors="coerce").to_numpy(np.float64)
    dates = [value if hasattr(value, "year") else None for value in objects]
    return pd.to_datetime(dates, errors="coerce", utc=True).to_numpy("datetime64[us]")
