"""Matching rows by id."""

import numpy as np
import pandas as pd

from harness.core.errors import UserError, examples
from harness.tables.cells import as_code, as_text, places_in


def id_text(ids: pd.Series) -> pd.Series:
    """Ids as text. Nothing is read as missing or as a number, but 7.0 from a float column is 7."""
    return as_text(ids).fillna("").reset_index(drop=True)


def require_unique(ids: pd.Series, label: str) -> None:
    repeated = ids[ids.duplicated()]
    if len(repeated):
        raise UserError(
            f"{label} repeats {repeated.nunique():,} id(s): {examples(repeated.unique())}. Each row needs its own; "
            "a column that several rows share is a --group."
        )


def align(wanted: pd.Series, found: pd.Series, label: str, needed: np.ndarray | None = None) -> np.ndarray:
    """For each wanted id, its row among the found ones. Ids outside the `needed` mask may be absent: -1."""
    if wanted.equals(found):
        return np.arange(len(wanted))
    places = places_in(wanted, found)
    if (places < 0).any() and (loose := as_code(wanted)).is_unique:
        places = places_in(loose, as_code(found))  # some reader on the way took 00123 for 123
    absent = places < 0 if needed is None else (places < 0) & needed
    extra = np.ones(len(found), bool)
    extra[places[places >= 0]] = False
    if extra.any():
        require_unique(found, label)
    faults = [
        f"{verb} {mask.sum():,} id(s){more}: {examples(ids[mask])}"
        for verb, more, ids, mask in (("lacks", "", wanted, absent), ("has", " that don't belong", found, extra))
        if mask.any()
    ]
    if faults:
        raise UserError(f"{label} {', and '.join(faults)}. It needs exactly one row for each id of the table.")
    return places
