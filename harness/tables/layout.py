"""Where the table is in a CSV file or a sheet: below titles, without empty rows, repeated headers or totals."""

import re
import statistics
import warnings

import numpy as np
import pandas as pd

from harness.tables.cells import MISSING, as_text
from harness.tables.spellings import number_readings

TOP_ROWS = 60  # the header is among these
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_STATISTIC = re.compile(r"(average|avg|mean|median|min|minimum|max|maximum|count|mittelwert)\s*:?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|totale|sum|summe|gesamt\w*|somme|suma|totaal)\s*:?", re.IGNORECASE)


def find_header(rows: list[list[str]], header: bool | None) -> tuple[int, list[str]]:
    """How many rows come before the data, and the column names: 0, 1, … where there is no header."""
    filled = {place: [cell.strip() for cell in row] for place, row in enumerate(rows) if "".join(row).strip()}
    if not filled:
        raise ValueError("it is empty")
    width = statistics.mode(len(row) for row in reversed(filled.values()))
    table = {place: row for place, row in filled.items() if len(row) == width}
    has_cell = np.array(list(table.values()), object) != ""
    has_cell = has_cell[:, has_cell.any(axis=0)]
    # A title is narrower. A header names every column but a leading index, or in a wide table most of them.
    is_wide = has_cell.mean(axis=1) > 0.5 if has_cell.shape[1] > 4 else has_cell[:, 1:].all(axis=1)
    first_wide = list(table)[is_wide.argmax()]
    below = [row for place, row in table.items() if place > first_wide]
    above = max((place for place in filled if place < min(table)), default=None)
    if (
        header is not False
        and above is not None
        and _is_data(table[min(table)], below)
        and len(filled[above]) == width - 1 > 1
        and _has_spare_column(table)
    ):
        # The rows end in a separator, or begin with a name as R writes them.
        return above + 1, [*rows[above], ""] if not any(row[-1] for row in table.values()) else ["", *rows[above]]
    may_be_names = [place for place, row in table.items() if place <= first_wide and not _is_data(row, below)]
    if header is False or (header is None and not may_be_names and min(filled) in table):
        return min(table), [str(number) for number in range(width)]
    place = max(may_be_names, default=first_wide)
    one_short = any(len(row) >= width - 1 > 2 and all(row) for above, row in filled.items() if above < place)
    if (header is None and not may_be_names) or (one_short and header is None):
        raise ValueError(
            f"its header has another number of cells than the {width} of its rows. If the separator was misread, "
            "give --delimiter; if that line is a title, give --header or --no-header"
        )
    return place + 1, rows[place]


def _has_spare_column(table: dict[int, list[str]]) -> bool:
    return not any(row[-1] for row in table.values()) or len({row[0] for row in table.values()}) == len(table)


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row holds numbers, and only such texts as the rows below it do."""
    columns = [{other[place] for other in below} for place in range(len(row))]
    numbers = [float(cell.replace(",", ".")) for cell in row if _NUMBER.fullmatch(cell)]
    recurs = [cell in column or cell in MISSING for cell, column in zip(row, columns)]
    if [cell for cell in row if cell] == [str(number) for number in range(len(numbers))]:
        return False  # pandas' own names
    is_ladder = len(numbers) > 2 and np.ptp(np.diff(numbers)) < 1e-9 and numbers[0] != numbers[1]
    if is_ladder and (len(numbers) > 4 or min(numbers) >= 100) and not all(recurs):
        return False  # years or wavelengths
    shapes = [{re.sub(r"\d+", "0", other) for other in column} for column in columns]  # r17 is like r4
    fits = (
        seen or _NUMBER.fullmatch(cell) or re.sub(r"\d+", "0", cell) in like
        for cell, seen, like in zip(row, recurs, shapes)
    )
    return bool(numbers) and all(fits)


def without_filler(frame: pd.DataFrame) -> pd.DataFrame:
    """Without empty rows, and without the headers that joining files leaves behind."""
    names = np.array([name.strip() for name in frame.columns], object)
    first = as_text(frame.iloc[:, 0])
    suspects = frame[first.isna() | first.isin(["", names[0]])]
    if not len(suspects):
        return frame
    cells = suspects.apply(as_text).fillna("").to_numpy()
    repeats_header = (cells == names).all(axis=1) & (not all(map(_NUMBER.fullmatch, filter(None, names))))
    return frame.drop(suspects.index[(cells == "").all(axis=1) | repeats_header])


def without_totals(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    """Without a last row that adds up the others, and statistics below it. One that only looks like it is refused."""
    for extra in range(1, min(len(frame) - 2, 6)):
        if not _STATISTIC.fullmatch(next((cell for cell in frame.iloc[-extra] if isinstance(cell, str)), "")):
            break
        if len(shorter := without_totals(frame[:-extra], label)) < len(frame) - extra:
            return shorter
    last = as_text(frame.iloc[-1].astype(object)).fillna("").tolist() if len(frame) > 2 else ["no totals"]
    word = next(filter(None, last), "")
    is_named = bool(_TOTAL.fullmatch(word)) and (as_text(frame.iloc[:, last.index(word)]) == word).sum() == 1
    if not is_named and last[0]:
        return frame
    sums = sum(_ends_in_its_sum(frame.iloc[:, place]) for place, cell in enumerate(last) if cell)
    if sums + is_named >= 2:
        warnings.warn(f"The last row of {label} holds totals, and is left out.", stacklevel=2)
        return frame[:-1]
    if is_named and last.count("") > len(last) / 4:
        raise ValueError(f"its last row, {word!r}, looks like totals. Remove it or, if it is data, move it up")
    return frame


def _ends_in_its_sum(column: pd.Series) -> bool:
    readings = number_readings(as_text(column).dropna()).values.values()
    return any(
        np.count_nonzero(np.nan_to_num(values)) > 2 and np.isclose(np.nansum(values[:-1]), values[-1], 1e-4)
        for values in readings
    )
