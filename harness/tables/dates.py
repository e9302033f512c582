"""Dates in their common spellings. An ambiguous day and month is never guessed."""

import warnings

import numpy as np
import pandas as pd

from harness.core.errors import UserError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d{4}|\d{2})\b(.*)$"
_DATE = (
    r"(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(?:19|20)\d\d-[01]\d|\d{1,2}[-/]\d{1,2}[-/](?:\d\d){1,2}"
    rf"|\d{{1,2}}\. ?\d{{1,2}}\. ?\d{{4}}|\d\d\.\d\d\.\d\d|{_DAY}[-. /]*{_MONTH}[-, /]*(?:\d\d){{1,2}}"
    rf"|{_MONTH} (?:{_DAY},? )?\d{{4}})(?:,?[ t]\d{{1,2}}:\d\d.*)?"
)


def look_like_dates(text: pd.Series) -> np.ndarray:
    return text.str.lower().str.fullmatch(_DATE).to_numpy(bool)


def _pieces(text: pd.Series) -> pd.DataFrame:
    return text[text.str.match(_DAY_AND_MONTH).to_numpy(bool)].str.extract(_DAY_AND_MONTH)


def day_comes_first(text: pd.Series) -> bool | None:
    """What these cells prove about dates such as 01/02/2024, if anything. With dots the day always leads."""
    pieces = _pieces(text)
    if (pieces[0].astype(int) > 12).any():
        return True
    if (pieces[2].astype(int) > 12).any():
        return False
    return True if (pieces[1] == ".").any() else None


def parse_dates(text: pd.Series, name: str, day_first: bool | None) -> tuple[np.ndarray, pd.Series]:
    """The dates in distinct texts, in UTC where they name a zone, and the texts that are none."""
    pieces, proven = _pieces(text), day_comes_first(text)
    day_first = day_first if proven is None else proven
    in_doubt = pieces.index[pieces[0].astype(int) != pieces[2].astype(int)]
    if day_first is None and len(in_doubt):
        raise UserError(
            f"In column {name!r}, {text[in_doubt[0]]!r} could be day/month or month/day. Say which with "
            "--day-first or --month-first at init, or `day_first` in harness.toml."
        )
    day, month = (pieces[0], pieces[2]) if day_first else (pieces[2], pieces[0])
    year = pieces[3].astype(int)
    year = year.where(year > 99, year + np.where(year < 69, 2000, 1900))
    iso = text.where(look_like_dates(text))
    iso[pieces.index] = year.astype("str") + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + pieces[4]
    iso[pieces.index[month.astype(int) > 12]] = None  # the parser would quietly swap them back
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parsed = pd.to_datetime(iso, format="mixed", errors="coerce", utc=True)
    return parsed.dt.tz_localize(None).to_numpy("datetime64[us]"), text[parsed.isna()]
