"""Numbers by their rank among the training rows."""

import numpy as np
import pandas as pd

from harness.parts.part import State


def fit_ranks(values: np.ndarray) -> State:
    """Up to 1,000 of the values, each with the share of rows below its middle."""
    present = np.sort(values[~np.isnan(values)])
    if not len(present):
        return {"values": np.zeros(1), "shares": np.full(1, 0.5), "gaps": True}
    marks = np.unique(present[np.linspace(0, len(present) - 1, 1000).astype(int)])
    middles = (np.searchsorted(present, marks) + np.searchsorted(present, marks, "right")) / 2
    return {"values": marks.astype(float), "shares": middles / len(present), "gaps": len(present) < len(values)}


def distinct_shares(ranks: State, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct values (-1 if missing), and those values' shares."""
    places, distinct = pd.factorize(values)
    return places, np.interp(distinct, ranks["values"], ranks["shares"])


def normal_scores(ranks: State, values: np.ndarray) -> np.ndarray:
    """Ranks mapped to a standard normal. A two-valued column and missing values stay as they are."""
    from scipy.special import ndtri

    if len(ranks["values"]) <= 2:
        return values
    places, shares = distinct_shares(ranks, values)
    return np.append(ndtri(shares), np.nan).astype(np.float32)[places]
