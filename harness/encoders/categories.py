"""Encodings of categories that need no labels."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from harness.core.target import Labels
from harness.encoders.base import ColumnEncoder, Encoder, is_number
from harness.encoders.levels import distinct, fit_levels, level_codes, level_names
from harness.parts.matrix import Feature, Matrix, as_float32, one_hot
from harness.parts.part import Context, State


class Native(ColumnEncoder):
    """Numbers as they are, and categories as categories, for the model to treat in its own way.

    It takes all columns by default.

    Args:
        min_count: Levels with fewer training rows share the code of unseen ones.
        numbers_as_categories: Whether to make a category of each number column too, with a level for each value.
    """

    DEFAULT_KIND = "all"

    min_count: int = 1
    numbers_as_categories: bool = False

    def fit_column(self, column: pd.Series) -> Any:
        return None if is_number(column) and not self.numbers_as_categories else fit_levels(column, self.min_count)

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        if fitted is None:
            return Matrix(len(column), [as_float32(column.to_numpy())])
        return Matrix(len(column), codes=[level_codes(fitted, column)], levels=[len(fitted["counts"]) + 1])

    def features(self, fitted: Any, name: str, width: int) -> list[Feature]:
        return [Feature(name, (name,), keeps_order=True, origin=0.0) if fitted is None else Feature(name, (name,))]


class OneHot(ColumnEncoder):
    """A sparse 0/1 column for each level. Rare and unseen levels share one.

    It takes the categories by default.

    Args:
        min_count: Levels with fewer training rows count as rare.
        max_levels: Only this many of the commonest levels get a column of their own. No limit by default.
    """

    min_count: int = 2
    max_levels: int | None = None

    def fit_column(self, column: pd.Series) -> Any:
        return fit_levels(column, self.min_count, self.max_levels)

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        return Matrix(len(column), sparse=[one_hot(level_codes(fitted, column), len(fitted["counts"]) + 1)])

    def features(self, fitted: Any, name: str, width: int) -> list[Feature]:
        return [Feature(f"{name}={level}", (name,)) for level in ("(other)", *level_names(fitted))]


class Ordinal(ColumnEncoder):
    """A level's place in alphabetical order, from 1; 0 if it is unseen.

    It takes the categories by default.
    """

    def fit_column(self, column: pd.Series) -> Any:
        return fit_levels(column, by_frequency=False)

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        return Matrix(len(column), [level_codes(fitted, column).astype(np.float32)])


class Count(ColumnEncoder):
    """How many training rows have the level. An unseen one counts 1, as a training row that is alone does.

    It takes the categories by default.

    Args:
        min_levels: A column with fewer levels becomes plain codes, since the counts of two values say nothing more.
        log: Whether to give the count's logarithm.
    """

    min_levels: int = 3
    log: bool = False

    def fit_column(self, column: pd.Series) -> Any:
        return fit_levels(column)

    def encode_column(self, fitted: Any, column: pd.Series) -> Matrix:
        codes = level_codes(fitted, column)
        if len(fitted["counts"]) < self.min_levels:
            return Matrix(len(column), [codes.astype(np.float32)])
        counts = np.insert(fitted["counts"], 0, 1).astype(np.float32)
        return Matrix(len(column), [(np.log(counts) if self.log else counts)[codes]])


class Hashing(Encoder):
    """Hashes `column=level` into sparse buckets, with no alternating sign, and scales each by its largest value.

    It takes the categories by default.

    Args:
        buckets: How many buckets the columns share. Those that no training row falls into are left out.
    """

    libraries = ("scikit-learn",)

    buckets: int = 2**15

    def _counts(self, frame: pd.DataFrame) -> Any:
        from scipy import sparse
        from sklearn.feature_extraction import FeatureHasher

        hasher = FeatureHasher(self.buckets, input_type="string", alternate_sign=False)
        found = np.empty(frame.shape, np.int32)
        for place, name in enumerate(frame):
            rows, values = distinct(frame[name])  # each level is hashed once, not once a row
            found[:, place] = hasher.transform([f"{name}={value}"] for value in values.tolist()).indices[rows]
        starts = np.arange(len(frame) + 1) * frame.shape[1]
        counts = sparse.csr_matrix((np.ones(found.size, np.float32), found.ravel(), starts), (len(frame), self.buckets))
        counts.sum_duplicates()
        return counts

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        from sklearn.preprocessing import MaxAbsScaler

        counts = self._counts(frame)
        largest = MaxAbsScaler().fit(counts).max_abs_
        # Buckets that training left empty can't be learnt from, and would only widen a dense table.
        state = {"used": np.flatnonzero(largest), "largest": largest[largest > 0].astype(np.float32)}
        return state, self._scale(state, counts).named(partial(self._features, state, frame))

    def _features(self, state: State, frame: pd.DataFrame) -> list[Feature]:
        """A bucket is made from the columns that have a level in it."""
        sources: dict[int, list[str]] = {bucket: [] for bucket in state["used"].tolist()}
        for name in frame:
            for bucket in np.unique(self._counts(frame[[name]].drop_duplicates()).indices).tolist():
                sources[bucket].append(name)
        return [Feature(f"hash({', '.join(names)})[{bucket}]", tuple(names)) for bucket, names in sources.items()]

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        return self._scale(state, self._counts(frame))

    def _scale(self, state: State, counts: Any) -> Matrix:
        counts = counts[:, state["used"]]
        counts.data /= state["largest"][counts.indices]
        return Matrix.of(counts)
