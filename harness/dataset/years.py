"""Two-digit years in a training column: which century they are in."""

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.tables.cells import as_text, distinct
from harness.tables.schema import Column
from harness.tables.spellings import SHORT_YEAR


def last_year_of(cells: pd.Series) -> int:
    """The latest year that two digits can mean. The century turns in the longest gap, so 45 to 98 stay together."""
    if cells.dtype.kind == "M":
        return Column.last_year
    text = as_text(distinct(cells)[1])
    pieces = text[text.str.match(SHORT_YEAR)].str.extract(SHORT_YEAR)
    if not len(pieces):
        return Column.last_year
    years = np.unique(pieces[1].astype(int))
    leading = np.unique(pieces[0].str.extract(r"^(\d+)")[0].astype(int))
    if len(years) >= 25 and years[0] >= 1 and years[-1] <= 31 and len(leading) <= 15 and leading[-1] > 12:
        raise UserError(
            f"In column {cells.name!r}, dates such as {text[pieces.index[0]]!r} could begin with the day or with the "
            "year. Save them with four-digit years."
        )
    gaps = np.diff(years, append=years[0] + 100)
    start, length = int(years[gaps.argmax()]), int(gaps.max())
    if (Column.last_year - start) % 100 < length:  # the usual turn is in that gap
        return Column.last_year
    return Column.last_year - (Column.last_year - start - length // 2) % 100
