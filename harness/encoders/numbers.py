"""Encodings of numbers. What is kept is quantiles and knots, as plain arrays."""

from typing import Any

import numpy as np
import pandas as pd

from harness.encoders.base import ColumnEncoder, number_values
from harness.parts.matrix import Matrix, binned, one_hot, quantile_edges
from harness.parts.ranks import distinct_shares, fit_ranks, normal_scores
from harness.tables.cells import NUMBER


class _ByRank(ColumnEncoder):
    DEFAULT_KIND = NUMBER
    libraries = ("scipy",)

    def fit_column(self, column: pd.Series) -> Any:
        return fit_ranks(number_values(column, self))


class RankGauss(_ByRank):
    """Ranks mapped to a standard normal. Two-valued columns and missing values stay as they are.

    It takes the numbers by default, and refuses categories.
    """

    keeps_order = True

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        return Matrix(len(column), [normal_scores(fitted, number_values(column, self))])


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
        places, shares = distinct_shares(fitted, number_values(column, self))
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
