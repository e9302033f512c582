"""What each column looked like in training, and which new rows don't look like that."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from harness.core.errors import UserError
from harness.core.folds import Folds
from harness.tables.cells import CATEGORY, NUMBER, TEXT, WORDS, places_in
from harness.tables.reading import Table
from harness.tables.schema import Column, loose

CODES = (-1, -9, -99, -999, -9999, -99999, -999999, 99, 999, 9999, 99999, 999999, 9999999, 99999999)
RARELY_UNSEEN = 0.05  # in a column with more unseen levels than this, one more marks no row
RARELY_OUTSIDE = 0.1  # of the rows may be a little outside the range, as in a small table or one that drifts
_CODE_PAGES = (
    *("utf-8", "iso-8859-2", "cp1250", "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("iso-8859-15", "mac-roman", "cp850", "cp852", "cp932", "gbk", "cp949", "big5"),
)
_WHAT = {
    "missing": "no value, where training had none missing",
    "far": "a value far outside the training range",
    "outside": "a value outside the training range",
    "zone": "a time with no zone, which is taken as UTC, where training had another zone",
    "percent": "a percent sign that divides it by 100, where training had such values undivided",
    "merged": "a number where training had several codes that it could be, such as 1 and 01; read it as text",
    "unseen": "a level that training didn't have",
}


def profile_of(values: pd.Series, folds: Folds, is_time: bool) -> dict[str, Any]:
    """Plain facts about one typed training column, for `Watch` to hold new rows against."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.array.codes
        unseen = _unseen_in_validation(codes, folds)
        return {"gaps": bool((codes < 0).any()), "unseen": unseen}
    numbers = as_floats(values.to_numpy())
    gaps = np.isnan(numbers)
    present = numbers[~gaps] if gaps.any() else numbers
    if not len(present):
        return {"gaps": True, "low": -np.inf, "middle": 0.0, "high": np.inf}
    middle = float(np.median(present[:: max(len(present) // 10_000, 1)]))
    high = np.inf if is_time else float(present.max())  # new rows are meant to be later
    return {"gaps": bool(gaps.any()), "low": float(present.min()), "middle": middle, "high": high}


def zone_of(cells: pd.Series) -> str:
    """The offset from UTC that a date column's first cell names, such as "+09:00"; empty if it names none."""
    first = cells.dropna().head(1).astype("str").str.extract(r"\d:\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d(?::?\d\d)?)$")[0]
    return "".join(first.dropna())


def _unseen_in_validation(codes: np.ndarray, folds: Folds) -> float:
    """The share of validation rows whose level their fold's training rows lack; never quite 0."""
    width = int(codes.max()) + 2
    cells = (folds.of_row.astype(np.intp) + 1) * width + codes + 1  # block 0 is the rows too early to be validated
    counts = np.bincount(cells, minlength=(len(folds) + 1) * width).reshape(-1, width)[:, 1:]
    in_training = (np.cumsum(counts, axis=0) if folds.by_time else counts.sum(axis=0)) - counts
    return float((counts[1:][in_training[1:] == 0].sum() + 0.1) / np.count_nonzero(folds.of_row >= 0))


def as_floats(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and dates as seconds since 1970."""
    return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s") if values.dtype.kind == "M" else values


class Watch:
    """Counts, over the chunks of one table, the cells that are unlike those of training."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._rows: Counter[Column] = Counter()
        self._counts: Counter[tuple[Column, str]] = Counter()
        self._first: dict[tuple[Column, str], str] = {}

    def look(self, column: Column, cells: pd.Series, values: Any) -> np.ndarray:
        """A mask of the rows that are unfamiliar by themselves. `values` are the `cells`, typed."""
        flagged = np.zeros(len(cells), bool)
        if column.profile is None:
            return flagged
        found = {}  # new texts are to be expected
        if column.kind == CATEGORY:
            found = self._odd_levels(column, cells, values)
        elif column.kind != TEXT:
            found = _odd_values(column, cells, values)
        if not column.profile["gaps"]:
            found["missing"] = pd.isna(values)
        self._rows[column] += len(cells)
        for what, rows in found.items():
            if rows.any():
                self._counts[column, what] += int(rows.sum())
                shown = "" if what == "missing" else f", {str(cells.iloc[rows.argmax()])[:40]!r}"
                self._first.setdefault((column, what), f"data row {cells.index[rows.argmax()] + 1:,}{shown}")
                if what != "outside" and (what != "unseen" or column.profile["unseen"] < RARELY_UNSEEN):
                    flagged |= rows
        return flagged

    def _odd_levels(self, column: Column, cells: pd.Series, values: pd.Categorical) -> dict[str, np.ndarray]:
        levels = pd.Series(values.categories)
        places = places_in(levels, column.levels)
        by_level = {"unseen": places < 0} if (places < 0).any() else {}
        if by_level:  # encoders take any case of a word for the word
            new = levels[places < 0]
            words = new[new.str.match(WORDS)]
            if len(words):
                by_level["unseen"][words.index] = places_in(loose(words), column.level_keys) < 0
            self._require_same_encoding(column, new[~new.str.isascii()].head(200).tolist())
        if types.is_numeric_dtype(cells) and column.has_lookalike.any():
            by_level["merged"] = places_in(loose(levels), column.level_keys[column.has_lookalike]) >= 0
        return {what: np.append(mask, False)[values.codes] for what, mask in by_level.items()}

    def _require_same_encoding(self, column: Column, unseen: list[str]) -> None:
        """Refuses levels that are known ones with their bytes misread, here or in training."""
        guessed_here = self.table.encoding == "cp1252" and not self.table.reading.encoding
        guessed_then = bool(column.profile and column.profile["guessed_encoding"])
        if not unseen or guessed_here == guessed_then:
            return

        def recoded(page: str) -> pd.Series:
            saved, read = ("cp1252", page) if guessed_here else (page, "cp1252")
            return pd.Series([text.encode(saved, "replace").decode(read, "replace") for text in unseen], dtype="str")

        fits = {
            page: (places_in(recoded(page), column.levels) >= 0) & ~recoded(page).str.isascii().to_numpy()
            for page in _CODE_PAGES
        }
        page = max(fits, key=lambda page: fits[page].sum())
        if fits[page].any():
            here, then = unseen[fits[page].argmax()], recoded(page)[fits[page].argmax()]
            file = self.table.label if guessed_here else "The training table"
            way_out = (
                f"Add --encoding {page}"
                if guessed_here
                else f"Run `harness init` with --encoding {page}, and vet again"
            )
            if page == "utf-8":
                way_out = "Some of its bytes aren't, so save it again"
            raise UserError(
                f"{file} was read as Windows-1252, but its encoding seems to be {page}: {column.name!r} has {here!r} "
                f"where training had {then!r}. {way_out}."
            )

    def findings(self) -> list[str]:
        """One sentence for each column and kind of difference, with its count."""
        sentences = []
        for (column, what), count in self._counts.items():
            rows, profile = self._rows[column], column.profile or {}
            if what == "unseen" and not _many_more(count, rows, profile["unseen"]):
                continue
            if what == "outside" and not _many_more(count, rows, RARELY_OUTSIDE):
                continue
            usual = ""
            if what == "unseen":
                usual = f", against {profile['unseen']:.1%} in validation"
            elif what in ("far", "outside"):
                usual = f", {_shown(profile['low'], column)} to {_shown(profile['high'], column)}"
            first = self._first[column, what]
            sentences.append(
                f"In {column.name!r}, {count:,} of {rows:,} row(s) have {_WHAT[what]}{usual} (first: {first})."
            )
        return list(dict.fromkeys(sentences))


def _odd_values(column: Column, cells: pd.Series, values: np.ndarray) -> dict[str, np.ndarray]:
    """Far is as far again beyond an end of the range as that end is from the median, or a code such as -999."""
    assert column.profile is not None
    low, middle, high = (column.profile[name] for name in ("low", "middle", "high"))
    numbers, found = as_floats(values), {}
    if (outside := (numbers < np.float64(low)) | (numbers > np.float64(high))).any():
        least_margin = max((high - low) / 10 if np.isfinite(high) else 0, 1e-6 * abs(low))
        too_low = numbers < low - max(middle - low, least_margin)
        too_high = numbers > high + max(high - middle, least_margin)
        is_code = np.isin(numbers, CODES) & (np.abs(numbers - np.clip(numbers, low, high)) >= 0.1 * np.abs(numbers))
        found["far"] = too_low | too_high | (outside & is_code)
        if column.kind == NUMBER:  # later dates are to be expected
            found["outside"] = outside & ~found["far"]
    if column.profile.get("zone", "").strip("+0:ZUTC") and not zone_of(cells):
        found["zone"] = ~np.isnan(numbers)
    if column.kind == NUMBER and middle > 1 and not types.is_numeric_dtype(cells):
        fits_undivided = (100 * numbers >= low) & (100 * numbers <= high) & (numbers < middle / 10) & (numbers > 0)
        if fits_undivided.any():
            fits_undivided[fits_undivided] = cells[fits_undivided].astype("str").str.rstrip().str.endswith("%")
            found["percent"] = fits_undivided
    return found


def _many_more(count: int, rows: int, usual_share: float) -> bool:
    """Twice the usual share, or halfway from it to all the rows, and not by chance."""
    if count / rows <= min(2 * usual_share, (1 + usual_share) / 2) + 0.01:
        return False
    from scipy.special import bdtrc

    return bool(bdtrc(count - 1, rows, min(usual_share, 1.0)) < 0.002)


def _shown(value: float, column: Column) -> str:
    if column.kind == NUMBER or not np.isfinite(value):
        return f"{value:.10g}" if abs(value) >= 1e6 else f"{value:g}"
    return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")
