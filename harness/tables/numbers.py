"""Numbers as people write them: decimal commas, thousands marks, currency and percent signs."""

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.errors import UserError

_WHOLE = r"\d+|[1-9]\d{0,2}(?:%s\d{2,3})*%s\d{3}"
_WRITTEN_WITH = {
    ".": r"[-+]?(?:(?:%s)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?" % (_WHOLE % (",", ",")),
    ",": r"[-+]?(?:(?:%s)(?:,\d*)?|,\d+)(?:e[-+]?\d+)?" % (_WHOLE % (r"\.", r"\.")),
}
_WORDS = {"true": "1", "false": "0", "inf": "", "-inf": "", "+inf": "", "infinity": "", "-infinity": ""}
_NO_NUMBER = ("?", "-", "–", "—", "--", ".", "#value!", "#div/0!", "#num!")


def _bare(text: pd.Series) -> pd.Series:
    """Without the signs and spaces that don't bear on which mark is the decimal one."""
    text = text.str.lower().str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2", regex=True)
    text = text.str.replace("(\\d)[ \u00a0\u202f'’](\\d{3})", r"\1\2", regex=True)  # matches can't overlap
    text = text.str.replace("[ \u00a0]?[$€£¥%][ \u00a0]?", "", regex=True)
    return text.str.replace(r"^([\d.,]*\d)-$", r"-\1", regex=True).replace(_WORDS)


def _readings(bare: pd.Series) -> dict[str, np.ndarray]:
    return {mark: bare.str.fullmatch(pattern).to_numpy(bool) for mark, pattern in _WRITTEN_WITH.items()}


def _evident_mark(readable: dict[str, np.ndarray]) -> str | None:
    points, commas = (readable["."] & ~readable[","]).sum(), (readable[","] & ~readable["."]).sum()
    return None if points == commas else "." if points > commas else ","


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that these cells prove, if they prove one."""
    return _evident_mark(_readings(_bare(text)))


def plain_numbers(text: pd.Series) -> np.ndarray | None:
    """The quick way, for a column written as programs write it."""
    try:
        cells = pa.array(text)
        cells[:100].cast(pa.float64())  # failing on the whole column is slow
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pd.Series, name: str, mark: str | None, either: bool) -> tuple[np.ndarray, pd.Series]:
    """The numbers in distinct texts, and the texts that are none.

    `mark` settles cells such as 1,234 where the column doesn't. `either` says that 1.234 is in doubt too.
    """
    bare = _bare(text)
    readable = _readings(bare)
    mark = _evident_mark(readable) or mark
    if mark is None:
        in_doubt = text[readable["."] & bare.str.contains("[,.]" if either else ",").to_numpy(bool)]
        if len(in_doubt) and readable["."].mean() > 0.5:
            raise UserError(
                f"In column {name!r}, {in_doubt.iloc[0]!r} could have a decimal or a thousands mark. "
                "Say which mark is the decimal one with --decimal at init, or `decimal` in harness.toml."
            )
        mark = "."
    values = np.full(len(text), np.nan)
    digits = bare[readable[mark]].str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    values[readable[mark]] = digits.astype(np.float64)
    values[text.str.endswith("%").to_numpy(bool)] /= 100
    return values, text[~readable[mark] & ~bare.isin(["", *_NO_NUMBER]).to_numpy(bool)]
