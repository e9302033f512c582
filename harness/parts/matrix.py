"""Encoded features, kept apart by sort so that each model takes them in its own best form."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from harness.core import limits
from harness.core.errors import UserError
from harness.parts.part import State

LARGEST = 1e30  # keeps squares of differences finite in float64, and values finite in float32
FAR_FROM_ZERO = 1000  # spreads; float32 has 16,000 steps left within one


@dataclass(frozen=True)
class Feature:
    """What one encoded column is.

    Attributes:
        name: What messages and settings by column call it.
        sources: The candidate's columns that it is made from.
        keeps_order: Whether it never falls as its one source rises, so that a monotone constraint can follow it.
        origin: If it is its source itself, the number that has been subtracted from it. Otherwise None.
    """

    name: str
    sources: tuple[str, ...]
    keeps_order: bool = False
    origin: float | None = None

    def numbered(self, count: int) -> list["Feature"]:
        """This feature spread over several columns, named `name[0]`, `name[1]` and so on. They don't keep order.

        Args:
            count: How many columns. With 1, the feature stays as it is.
        """
        return [self] if count == 1 else [Feature(f"{self.name}[{place}]", self.sources) for place in range(count)]


Naming = Callable[[], list[Feature]]  # called only on need: a wide matrix has more names than are worth making


@dataclass(frozen=True)
class Matrix:
    """Encoded rows, in three sorts of column. `table` gives them as one: numbers, then codes, then sparse blocks.

    Attributes:
        rows: How many rows it has.
        numbers: Columns of float32, with NaN where a value is missing.
        codes: Columns of categories, as int32. Code 0 is a rare or unseen level.
        levels: For each column of `codes`, how many codes it can have, 0 included.
        sparse: CSR blocks, usually one for each source column.
        naming: A function that gives `features`. `named` sets it, and a training matrix has one.
        columns: The candidate's own columns in order, for settings that go by place.
    """

    rows: int
    numbers: list[np.ndarray] = field(default_factory=list)
    codes: list[np.ndarray] = field(default_factory=list)
    levels: list[int] = field(default_factory=list)
    sparse: list[Any] = field(default_factory=list)
    naming: Naming | None = None
    columns: tuple[str, ...] = ()

    def named(self, features: Feature | Sequence[Feature] | Naming) -> "Matrix":
        """A copy that knows what its columns are.

        Args:
            features: A `Feature` for each column of `table`, or a function that gives them when they are needed. A
                single `Feature` is numbered over all the columns.
        """
        if isinstance(features, Feature):
            return replace(self, naming=partial(features.numbered, self.width))
        return replace(self, naming=features if callable(features) else partial(list, features))

    @cached_property
    def features(self) -> list[Feature]:
        """What each column of `table` is."""
        features = self.naming() if self.naming else Feature("x", ()).numbered(self.width)
        if len(features) != self.width:
            raise UserError(f"An encoder names {len(features)} feature(s) for {self.width} column(s). Name each.")
        return features

    @property
    def names(self) -> list[str]:
        """The features' names, made distinct where two encoders gave the same."""
        seen: Counter[str] = Counter()
        names = []
        for feature in self.features:
            seen[feature.name] += 1
            names.append(feature.name if seen[feature.name] == 1 else f"{feature.name} #{seen[feature.name]}")
        return names

    @classmethod
    def join(cls, rows: int, pieces: Sequence["Matrix"]) -> "Matrix":
        """The pieces' columns side by side, each sort with its own.

        Args:
            rows: How many rows each piece has.
            pieces: The matrices to join. There may be none.
        """

        def naming() -> list[Feature]:
            sorts = zip(*(piece.features_by_sort() for piece in pieces))
            return [feature for sort in sorts for of_piece in sort for feature in of_piece]

        sorts = ("numbers", "codes", "levels", "sparse")
        columns: dict[str, Any] = {sort: [item for piece in pieces for item in getattr(piece, sort)] for sort in sorts}
        joined = cls(rows, **columns)
        return joined.named(naming) if any(piece.naming for piece in pieces) else joined

    def features_by_sort(self) -> tuple[list[Feature], list[Feature], list[Feature]]:
        """The features of the numbers, of the codes and of the sparse blocks, as three lists."""
        first_code, first_sparse = len(self.numbers), len(self.numbers) + len(self.codes)
        return self.features[:first_code], self.features[first_code:first_sparse], self.features[first_sparse:]

    @classmethod
    def of(cls, values: Any, origins: np.ndarray | float = 0.0) -> "Matrix":
        """A matrix of numbers from an array, or of one sparse block from a sparse matrix.

        Args:
            values: One column, rows × columns, or a scipy sparse matrix.
            origins: What to subtract before an array is rounded to float32: one number, or one for each column.
        """
        if hasattr(values, "tocsr"):
            from scipy import sparse

            return cls(values.shape[0], sparse=[sparse.csr_matrix(values, dtype=np.float32)])
        table = np.asarray(values, np.float64).reshape(len(values), -1) - origins
        columns = np.ascontiguousarray(as_float32(table).T)
        return cls(len(values), numbers=list(columns))

    def take(self, rows: np.ndarray | None) -> "Matrix":
        """A matrix of some of the rows.

        Args:
            rows: Their numbers, which may repeat. None gives this matrix itself.
        """
        if rows is None:
            return self
        numbers, codes, blocks = ([item[rows] for item in sort] for sort in (self.numbers, self.codes, self.sparse))
        return Matrix(len(rows), numbers, codes, self.levels, blocks, self.naming, self.columns)

    @property
    def width(self) -> int:
        """How many columns `table` has."""
        return len(self.numbers) + len(self.codes) + sum(block.shape[1] for block in self.sparse)

    @property
    def nbytes(self) -> int:
        return 4 * self.rows * (len(self.numbers) + len(self.codes)) + 8 * sum(block.nnz for block in self.sparse)

    @property
    def code_places(self) -> list[int]:
        """Where the codes are among the columns of `table`."""
        return list(range(len(self.numbers), len(self.numbers) + len(self.codes)))

    def table(self, dense: bool = False) -> Any:
        """All as rows × columns of float32: numbers, then codes, then the sparse blocks.

        It is a CSR matrix if there are sparse blocks, and otherwise a column-major array.

        Args:
            dense: Whether to give an array even if there are sparse blocks.
        """
        columns = [*self.numbers, *self.codes]
        if self.sparse and not dense:
            from scipy import sparse

            head = [sparse.csr_matrix(Matrix(self.rows, columns).table())] if columns else []
            return sparse.hstack([*head, *self.sparse], format="csr", dtype=np.float32)
        limits.check_memory("This model takes a dense table, which", self.rows, self.width)
        table = np.empty((self.rows, self.width), np.float32, order="F")
        for place, column in enumerate(columns):
            table[:, place] = column
        place = len(columns)
        for block in self.sparse:
            table[:, place : place + block.shape[1]] = block.toarray()
            place += block.shape[1]
        return table


def origin_of(values: np.ndarray) -> float:
    """The median of values that lie so far from zero that float32 would blur them, as 1.7e9 ± 2; else 0."""
    if values.dtype != np.float64:
        return 0.0
    sample = values[:: max(len(values) // 5000, 1)]
    sample = np.sort(sample[~np.isnan(sample)])
    if not len(sample):
        return 0.0
    tenth = len(sample) // 10
    spread = (sample[-1 - tenth] - sample[tenth]) or (sample[-1] - sample[0])
    middle = float(sample[len(sample) // 2])
    return middle if abs(middle) > FAR_FROM_ZERO * spread else 0.0


def as_float32(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.float32 else np.clip(values, -LARGEST, LARGEST).astype(np.float32)


def one_hot(codes: np.ndarray, width: int) -> Any:
    from scipy import sparse

    rows = len(codes)
    return sparse.csr_matrix((np.ones(rows, np.float32), codes, np.arange(rows + 1, dtype=np.int32)), (rows, width))


def quantile_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Upper edges of about equal bins, or each value its own where there are no more than `bins`."""
    present = np.sort(values[~np.isnan(values)])
    distinct = present[np.flatnonzero(np.diff(present))]
    return distinct if len(distinct) < bins else np.unique(present[np.arange(1, bins) * len(present) // bins])


def binned(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Codes from 1, with 0 for a missing value: `len(edges) + 2` in all."""
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1).astype(np.int32)


def fit_scaling(matrix: Matrix, standardize: bool = True) -> State:
    """What `scaled` needs, learnt from training rows, for models that take only finite numbers on one scale.

    Args:
        matrix: The training rows.
        standardize: Whether `scaled` is to standardize the numbers, as well as fill their gaps.
    """
    centres, spreads, gaps = [], [], []
    for column in matrix.numbers:
        present = column[~np.isnan(column)]
        centres.append(present.mean(dtype=np.float64) if len(present) else 0.0)
        spreads.append((present.std(dtype=np.float64) if len(present) else 0.0) or np.inf)
        gaps.append(len(present) < len(column))
    return {"centres": np.array(centres), "spreads": np.array(spreads), "gaps": gaps, "standardize": standardize}


def scaled(matrix: Matrix, state: State) -> Matrix:
    """A copy with no missing values, and without the features' names.

    A missing number becomes the training mean, and a column that had gaps in training is followed by a 0/1 column that
    marks them. Standardized numbers are clipped at ±10. Gaps in sparse blocks become 0, and codes stay as they are.

    Args:
        matrix: Any rows, in the columns that the training rows had.
        state: What `fit_scaling` gave.
    """
    numbers: list[np.ndarray] = []
    for column, centre, spread, gaps in zip(matrix.numbers, state["centres"], state["spreads"], state["gaps"]):
        missing = np.isnan(column)
        values = np.where(missing, np.float32(centre), column)
        if state["standardize"]:  # clipped, so that one wild value can't decide a prediction
            values = np.clip((values - np.float32(centre)) / np.float32(spread), -10, 10)
        numbers += [values, missing.astype(np.float32)] if gaps else [values]
    blocks = [block.copy() if np.isnan(block.data).any() else block for block in matrix.sparse]
    for block in blocks:
        block.data[np.isnan(block.data)] = 0
    return Matrix(matrix.rows, numbers, matrix.codes, matrix.levels, blocks)


def without_codes(matrix: Matrix, most: int | None = None) -> Matrix:
    """A copy with each column of codes as a sparse one-hot block.

    Args:
        matrix: Any rows.
        most: The most columns for one category; no limit by default. Higher codes, which `Native` gives to rarer
            levels, share the column of code 0.
    """
    blocks = []
    for codes, levels in zip(matrix.codes, matrix.levels):
        limit = most or levels
        kept = np.where(codes < limit, codes, 0)
        blocks.append(one_hot(kept, min(levels, limit)))

    def naming() -> list[Feature]:
        numbers, codes, sparse = matrix.features_by_sort()
        return [
            *numbers,
            *(one for code, block in zip(codes, blocks) for one in code.numbered(block.shape[1])),
            *sparse,
        ]

    return Matrix(matrix.rows, matrix.numbers, sparse=[*blocks, *matrix.sparse], naming=naming, columns=matrix.columns)
