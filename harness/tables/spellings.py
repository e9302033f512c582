"""Numbers and dates as people write them. Each text is read in both spellings; nothing is chosen here."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

DAY_FIRST, MONTH_FIRST = "day first", "month first"
NO_NUMBER = ("?", "-", "–", "—", "--", ".", "#VALUE!", "#DIV/0!", "#NUM!")

_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:T\d{2,3})*T\d{3})(?:D\d*)?|D\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
_ASCII = str.maketrans("−－．，０１２３４５６７８９", "--.,0123456789")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d{4})\b(.*)$"
SHORT_YEAR = rf"(?i)^(\d{{1,2}}[-/. ]+\d{{1,2}}[-/. ]+|{_DAY}[-. /]*{_MONTH}[-, /]*)(\d\d)($|[ ,tT:].*)"
_DATE = (
    r"(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(?:19|20)\d\d-[01]\d|\d{1,2}[-/]\d{1,2}[-/](?:\d\d){1,2}"
    rf"|\d{{1,2}}\. ?\d{{1,2}}\. ?\d{{4}}|\d\d\.\d\d\.\d\d|{_DAY}[-. /]*{_MONTH}[-, /]*(?:\d\d){{1,2}}"
    rf"|{_MONTH} (?:{_DAY},? )?\d{{4}})(?:,?[ t:]\d{{1,2}}:\d\d.*)?"
)


@dataclass(frozen=True)
class Readings:
    """What some texts mean in each of two spellings. NaN or NaT marks a text that a spelling can't have."""

    values: dict[str, np.ndarray]

    @property
    def either(self) -> np.ndarray:
        """Each text's value in the first spelling that it fits."""
        first, second = self.values.values()
        return np.where(pd.isna(first), second, first)

    @property
    def in_doubt(self) -> np.ndarray:
        """A mask of the texts that have two different values, such as 1,234 and 01/02/2024."""
        first, second = self.values.values()
        return pd.notna(first) & pd.notna(second) & (first != second)

    @property
    def proof(self) -> str | None:
        """The spelling that some texts fit alone; if both have such texts, the one with more."""
        fits = {spelling: pd.notna(values) for spelling, values in self.values.items()}
        if np.array_equal(*fits.values()):
            return None
        return max(fits, key=lambda spelling: fits[spelling].sum())


def plain_numbers(text: pd.Series, dtype: pa.DataType) -> np.ndarray | None:
    """The quick way, for text as programs write it; None for any other."""
    try:
        cells = pa.array(text)
        cells[:100].cast(dtype)  # failing on the whole column is slow
        return cells.cast(dtype).to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    except pa.ArrowInvalid:
        return None


def number_readings(text: pd.Series) -> Readings:
    """With a decimal point and with a decimal comma. Currency signs are dropped, and durations become seconds."""
    bare = text if text.str.isascii().all() else text.str.translate(_ASCII)
    bare = bare.str.lower().str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    for _ in range(2):  # matches can't overlap
        bare = bare.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2", regex=True)
    bare = bare.str.replace("[ \u00a0]?(?:[$€£¥%]|\\b(?:chf|eur|usd|gbp)\\b)[ \u00a0]?", "", regex=True)
    bare = bare.str.replace(r"^([\d.,]*\d)-$", r"-\1", regex=True).replace({"true": "1", "false": "0"})
    is_duration = text.str.fullmatch(r"-?\d+ days( \+?[\d:.]+)?").to_numpy(bool)
    divisor = np.where(text.str.endswith("%"), 100, 1)
    readings = {}
    for decimal, thousands in (".,", ",."):
        fits = bare.str.fullmatch(_NUMBER.replace("D", f"[{decimal}]").replace("T", f"[{thousands}]")).to_numpy(bool)
        values = np.full(len(text), np.nan)
        values[fits] = bare[fits].str.replace(thousands, "").str.replace(decimal, ".").astype(np.float64)
        values[is_duration] = pd.to_timedelta(text[is_duration], errors="coerce").dt.total_seconds()
        readings[decimal] = values / divisor
    return Readings(readings)


def date_readings(text: pd.Series, last_year: int = 2068) -> Readings:
    """With the day first and with the month first, in UTC where a text names its zone.

    A two-digit year lies in the hundred years up to `last_year`.
    """
    text = text.reset_index(drop=True).str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    if (is_short := text.str.match(SHORT_YEAR)).any():
        before, year, after = (piece for _, piece in text[is_short].str.extract(SHORT_YEAR).items())
        text[is_short] = before + (last_year - (last_year - year.astype(int)) % 100).astype("str") + after
    text = text.str.replace(r"([a-zA-Z]\d{4}):", r"\1 ", regex=True)  # SAS writes 06APR2022:10:30:00
    has_order = text.str.match(_DAY_AND_MONTH).to_numpy(bool)
    dates = _parsed(text.where(look_like_dates(text) & ~has_order))
    first, _, second, year, clock = (piece for _, piece in text[has_order].str.extract(_DAY_AND_MONTH).items())
    readings = {}
    for spelling, day, month in ((DAY_FIRST, first, second), (MONTH_FIRST, second, first)):
        iso = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock
        readings[spelling] = dates.copy()
        readings[spelling][has_order] = _parsed(iso.where(month.astype(int) <= 12))  # else the parser swaps them back
    return Readings(readings)


def look_like_dates(text: pd.Series) -> np.ndarray:
    return text.str.lower().str.fullmatch(_DATE).to_numpy(bool)


def _parsed(text: pd.Series) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(text, format="mixed", errors="coerce", utc=True).to_numpy("datetime64[us]", copy=True)
