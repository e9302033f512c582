"""Encodings that a network learns, for any other model to use."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.core.folds import split_rows
from harness.core.target import Labels
from harness.encoders.base import Encoder, is_number
from harness.encoders.categories import Native
from harness.encoders.numbers import RankGauss
from harness.parts.autoencoding import Denoising, activations
from harness.parts.matrix import Feature, Matrix
from harness.parts.networks import Embedding
from harness.parts.part import Context, State

_NATIVE, _RANK_GAUSS = Native(min_count=3), RankGauss()


class Embeddings(Embedding, Encoder):
    """Replaces categories by an embedding network's vectors. Numbers inform the network and pass through.

    Vectors learnt on a row's own label would leak it. So the network is trained once, and the vectors are then learnt
    again on each inner split under its frozen layers, which keeps them in one space. It takes all columns by default.

    Args:
        folds: How many inner splits. New rows get the mean of their vectors.
    """

    DEFAULT_KIND = "all"

    folds: int = 3

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        native, matrix = _NATIVE.fit(frame, target, context)
        if not matrix.codes:
            return {"native": native, "tables": []}, matrix
        head = self.network.fit(matrix, target, context)
        inner = split_rows(target, self.folds, context.seed)
        tables = head["weights"][: len(matrix.codes)]
        vectors = [np.zeros((table.shape[1], matrix.rows), np.float32) for table in tables]
        means = [np.zeros_like(table) for table in tables]
        brief = replace(self.network, epochs=max(self.epochs // 3, 1))
        for rows, held in inner.split():
            learnt = brief.fit(matrix.take(rows), target.take(rows), context, head)["weights"]
            for table, codes, vector, mean in zip(learnt, matrix.codes, vectors, means):
                vector[:, held] = table[codes[held]].T
                mean += table / len(inner)
        numbers, categories, _ = matrix.features_by_sort()
        for code, vector in zip(categories, vectors):
            numbers += Feature(f"embedding({code.name})", code.sources).numbered(len(vector))
        return {"native": native, "tables": means}, _beside(matrix, vectors).named(numbers)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        matrix = _NATIVE.transform(state["native"], frame)
        return _beside(matrix, [table.T[:, codes] for table, codes in zip(state["tables"], matrix.codes)])


def _beside(matrix: Matrix, vectors: list[np.ndarray]) -> Matrix:
    return Matrix(matrix.rows, [*matrix.numbers, *(np.ascontiguousarray(row) for block in vectors for row in block)])


class Autoencoder(Denoising, Encoder):
    """The hidden activations of a denoising autoencoder on rank-gauss numbers and one-hot categories.

    It gives `layers` × `units` columns, and takes all columns by default.
    """

    DEFAULT_KIND = "all"

    def _inputs(self, state: State, frame: pd.DataFrame) -> Matrix:
        pieces = [_preparer(column).encode_column(state["columns"][name], column) for name, column in frame.items()]
        return Matrix.join(len(frame), pieces)

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        state: State = {"columns": {name: _preparer(column).fit_column(column) for name, column in frame.items()}}
        inputs = self._inputs(state, frame)
        state["denoiser"] = self.fit_denoiser(inputs, context)
        return state, activations(state["denoiser"], inputs)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        return activations(state["denoiser"], self._inputs(state, frame))


def _preparer(column: pd.Series) -> RankGauss | Native:
    return _RANK_GAUSS if is_number(column) else _NATIVE
