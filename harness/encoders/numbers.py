"""Encodings of numbers. What is kept is quantiles and knots, as plain arrays."""

from typing import Any

import numpy as np
import pandas as pd

from harness.encoders.base import ColumnEncoder, number_values
from harness.parts.matrix import Matrix, binned, one_hot, quantile_edges
from harness.tables.cells import NUMBER


class _ByRank(ColumnEncoder):
    DEFAULT_KIND = NUMBER
    libraries = ("scipy",)

    def fit_column(self, column: pd.Series) -> Any:
        # Up to 1,000 of the column's values, each with the share of rows below its middle.
        values = number_values(column, self)
        present = np.sort(values[~np.isnan(values)])
        if not len(present):
            return {"values": np.zeros(1), "shares": np.full(1, 0.5), "gaps": True}
        marks = np.unique(present[np.linspace(0, len(present) - 1, 1000).astype(int)])
        middles = (np.searchsorted(present, marks) + np.searchsorted(present, marks, "right")) / 2
        return {"values": marks.astype(float), "shares": middles / len(present), "gaps": len(present) < len(values)}

    def _distinct_shares(self, fitted: Any, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the distinct values (-1 if missing), and those values' shares."""
        places, values = pd.factorize(number_values(column, self))
        return places, np.interp(values, fitted["values"], fitted["shares"])


class RankGauss(_ByRank):
    """Ranks mapped to a standard normal. Two-valued columns and missing values stay as they are.

    It takes the numbers by default, and refuses categories.
    """

    keeps_order = True

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        from scipy.special import ndtri

        if len(fitted["values"]) <= 2:
            return Matrix(len(column), [number_values(column, self)])
        places, shares = self._distinct_shares(fitted, column)
        return Matrix(len(column), [np.append(ndtri(shares), np.nan).astype(np.float32)[places]])


class Splines(_ByRank):
    """A sparse B-spline basis on each number's rank, so that knots lie where the rows do.

    Two-valued columns stay as they are. A missing value counts as the middle rank, and is marked in a 0/1 column if
    training had gaps. It takes the numbers by default, and refuses categories.

    Args:
        knots: How many knots, evenly spaced from the lowest rank to the highest. At least 2.
        degree: The degree of the pieces: 1 is linear, 2 quadratic and 3 cubic.
    """

    knots: int = 5
    degree: int = 2

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        from scipy import sparse
        from scipy.interpolate import BSpline

        if len(fitted["values"]) <= 2:
            return Matrix(len(column), [number_values(column, self)])
        places, shares = self._distinct_shares(fitted, column)
        knots = np.arange(-self.degree, self.knots + self.degree) / (self.knots - 1)
        basis = BSpline.design_matrix(np.append(shares, 0.5), knots, self.degree)  # the last row is for missing
        block = sparse.csr_matrix(basis, dtype=np.float32)[places]
        return Matrix(len(column), [(places < 0).astype(np.float32)] if fitted["gaps"] else [], sparse=[block])


class Bins(ColumnEncoder):
    """Quantile bins, one-hot and sparse. Missing has a bin of its own.

    It takes the numbers by default, and refuses categories.

    Args:
        bins: The most bins, of about equal size. A column with no more values than this gets a bin for each.
    """

    DEFAULT_KIND = NUMBER

    bins: int = 10

    def fit_column(self, column: pd.Series) -> Any:
        return quantile_edges(number_values(column, self), self.bins)

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        return Matrix(len(column), sparse=[one_hot(binned(number_values(column, self), fitted), len(fitted) + 2)])
