"""A schema: each column's kind, levels and spelling, learnt from the training table and stored with a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from harness.tables.cells import (
    CATEGORY,
    DATE,
    MISSING,
    NUMBER,
    TEXT,
    WORDS,
    as_code,
    as_text,
    distinct,
    places_in,
    without_point_zero,
)
from harness.tables.spellings import NO_NUMBER, date_readings, look_like_dates, number_readings, plain_numbers

FEW = 20  # a column with no more distinct numbers than this does as well as a category
MANY_TEXTS, SENTENCE_WORDS = 30, 2.5  # a first name and a surname are no sentence
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|\s\pP*\pL"  # some scripts have no spaces


@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read. `stored` is its plain form, which `Column(**stored)` takes back."""

    name: str
    kind: str
    missing: tuple[str, ...] = ()  # the user's own codes
    spelling: str | None = None  # the decimal mark, or the order of day and month
    style: str | None = None  # the delimiter, or the mark inside dates, that this spelling came with
    levels: pa.Array | None = None  # a category's texts in training
    last_year: int = 2068  # the latest that a two-digit year can be
    merges: bool = False  # format 1 took 1, 01 and 1.0 for one level
    profile: dict[str, Any] | None = None  # what its training values looked like

    @property
    def stored(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def level_keys(self) -> pd.Series:
        """Each level's `loose` spelling."""
        return loose(pd.Series(self.levels, dtype="str"))

    @cached_property
    def has_lookalike(self) -> np.ndarray:
        """A mask of the levels that share their loose spelling with another, as 1 and 01 do."""
        return self.level_keys.duplicated(keep=False).to_numpy()

    def categories(self, cells: pd.Series, no_value: tuple[str, ...] = MISSING) -> pd.Categorical:
        """The cells' own texts. One that training didn't have becomes a known level if exactly one fits it."""
        places, values = distinct(cells)
        text = as_text(values)
        new = np.ones(len(text), bool) if self.levels is None else places_in(text, self.levels) < 0
        if new.any():
            text = self._without_missing(text, () if types.is_integer_dtype(values) else no_value)
        if new.any() and self.levels is not None:
            fitting = places_in(loose(text[new]), self.level_keys)
            fits_one = ~np.append(self.has_lookalike, True)[fitting]
            text.iloc[np.flatnonzero(new)[fits_one]] = self.levels.take(fitting[fits_one]).to_pylist()
        codes, levels = pd.factorize(text, sort=True)
        return pd.Categorical.from_codes(np.append(codes, -1)[places], pd.Index(levels, "str"), validate=False)

    def _without_missing(self, text: pd.Series, no_value: tuple[str, ...]) -> pd.Series:
        text = text.mask(text.isin(no_value))
        text = as_code(text) if self.merges else text
        if not self.missing:
            return text
        comparable = as_code if self.merges else without_point_zero
        return text.mask(comparable(text).isin(comparable(pd.Series(self.missing, dtype="str"))))


def loose(text: pd.Series) -> pd.Series:
    """What is left of a code or a word once another program has read and saved it."""
    if text.str.fullmatch(r"0|-?[1-9]\d*").all():
        return text
    text = text.str.replace("\u00a0", " ")
    key = as_code(text).mask(text.str.fullmatch(r"[1-9]\d{0,2},\d{3}"), text)  # 1,000 isn't 1
    exponents = text.str.fullmatch(r"\d{1,9}[eE]\d").to_numpy(bool)
    key[exponents] = as_text(text[exponents].astype(np.float64))
    return key.mask(key.str.match(WORDS), key.str.lower())


def kind_of(cells: pd.Series, missing: tuple[str, ...] = (), has_types: bool = True) -> str | None:
    """A column's kind, or None for lists and other nested values. `has_types` is false for CSV and Excel.

    Stray words don't make a category of many numbers or dates: reading them then names the cells.
    """
    if types.is_datetime64_any_dtype(cells):
        return DATE
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return CATEGORY
    if types.is_complex_dtype(cells) or (cells.dtype == object and not all(map(_is_one_value, cells))):
        return None
    has_long_integers = types.is_integer_dtype(cells) and cells.dtype.itemsize == 8 and (cells.abs() >= 10**15).any()
    if (types.is_numeric_dtype(cells) and not has_long_integers) or types.is_timedelta64_dtype(cells):
        return NUMBER
    is_text = isinstance(cells.dtype, pd.StringDtype)
    if is_text and _are_measurements(cells):
        return NUMBER
    text = as_text(distinct(cells)[1])
    text = text[~text.isin(MISSING + missing)]
    if not len(text):
        return NUMBER
    if look_like_dates(text.head(1000)).mean() > 0.9:
        return DATE if pd.notna(date_readings(text.head(1000)).either).any() else CATEGORY
    if text.str.fullmatch(r"-?\d+").all():
        # Digits are codes where a typed source has them as text, a zero leads, or too long a number repeats.
        repeats_long_ones = text.str.len().max() > 15 and len(text) < cells.count() / 2
        return CATEGORY if (is_text and has_types) or text.str.match(r"0\d").any() or repeats_long_ones else NUMBER
    return NUMBER if _are_numbers(text[~text.isin(NO_NUMBER)]) else CATEGORY


def feature_kind(cells: pd.Series, missing: tuple[str, ...] = (), has_types: bool = True) -> str | None:
    """As `kind_of`, but sentences are text: several words in a cell, in many cells that differ."""
    kind = kind_of(cells, missing, has_types)
    if kind != CATEGORY:
        return kind
    sample = cells.iloc[:: len(cells) // 5000 + 1].dropna()
    texts = as_text(distinct(sample)[1])
    if len(texts) <= max(MANY_TEXTS, 0.2 * len(sample)):
        return CATEGORY
    words = pc.count_substring_regex(pa.array(" " + texts.head(500)), _WORD).to_numpy()
    return TEXT if words.mean() >= SENTENCE_WORDS else CATEGORY


def _is_one_value(cell: Any) -> bool:
    return not isinstance(cell, list | tuple | set | dict | np.ndarray)


def _are_measurements(text: pd.Series) -> bool:
    """The quick answer for the commonest long column: many different fractions, as a program writes them."""
    top = text.iloc[:1000]
    return (
        top[top.str.contains(r"\.\d*[1-9]", na=False)].nunique() > FEW and plain_numbers(text, pa.float64()) is not None
    )


def _are_numbers(text: pd.Series) -> bool:
    """For distinct texts. Codes such as 01067 or 12E3, and versions such as 3.1 beside 3.10, are no numbers."""
    if text.str.fullmatch(r"0\d+|\d\d+E\d+").any() and not text.str.contains("[.,]").any():
        return False
    if pd.isna(number_readings(text.head(200)).either).sum() > 150:
        return False
    is_number = pd.notna(number_readings(text).either)
    strays = text[~is_number]
    if len(strays):
        codes = strays.str.contains(r"\d").sum()  # such as V57 among diagnoses
        return FEW < is_number.sum() > 2 * len(strays) and codes <= max(4, len(text) / 100)
    fractions = text[text.str.fullmatch(r"\d+\.\d*[1-9]0*")]
    return len(text) > FEW or as_code(fractions).is_unique
