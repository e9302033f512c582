"""Crosses of columns: each combination of levels is a level of a new category."""

import ast
from collections.abc import Sequence
from itertools import combinations
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.target import Labels
from harness.encoders.base import Encoder, is_number, number_values
from harness.encoders.levels import fit_levels, level_codes
from harness.encoders.target import Target, between_levels
from harness.parts.matrix import Feature, Matrix, binned, quantile_edges
from harness.parts.part import Context, State


class Crosses(Encoder):
    """Adds crosses of columns, in which each combination of levels is a level. The columns themselves stay.

    It takes all columns but text by default.

    Args:
        then: The encoder of the crosses, or a list of them. Each gets every cross, whatever its own `columns` and
            `kind`.
        order: The most columns in one cross: 2 gives pairs, and 3 gives pairs and triples.
        max_crosses: The most crosses. Where there would be more, only the columns that say most about the training
            labels are crossed.
        bins: How many quantile bins a number is cut into before it is crossed.
    """

    DEFAULT_KIND = "all"
    replaces = False
    skips_text = True

    then: Encoder | Sequence[Encoder] = Target()
    order: int = 2
    max_crosses: int = 36
    bins: int = 8

    @property
    def encoders(self) -> Sequence[Encoder]:
        return [self.then] if isinstance(self.then, Encoder) else self.then

    def _codes(self, fitted: Any, column: pd.Series) -> tuple[np.ndarray, int]:
        if isinstance(fitted, np.ndarray):
            return binned(number_values(column, self), fitted), len(fitted) + 2
        return level_codes(fitted, column), len(fitted["counts"]) + 1

    def _strength(self, fitted: Any, column: pd.Series, target: Labels) -> float:
        codes = self._codes(fitted, column)[0]
        mass, strength = np.bincount(codes, target.weight), 0.0
        for y in target.indicators().astype(np.float64):
            centred = y - np.average(y, weights=target.weight)
            excess = np.bincount(codes, centred if target.weight is None else centred * target.weight)
            strength += between_levels(mass, excess, float(y.var()))
        return strength / np.count_nonzero(mass) ** 0.25  # many small levels are hard to learn from once crossed

    def _cross(self, state: State, frame: pd.DataFrame) -> pd.DataFrame:
        coded = {name: self._codes(fitted, frame[name]) for name, fitted in state["columns"].items()}
        groups = [names for size in range(2, self.order + 1) for names in combinations(coded, size)]
        limits.check_memory("Crossing columns", len(frame), len(groups), 8)
        crossed = {}
        for names in groups:
            if prod(coded[name][1] for name in names) < 2**63:
                codes, sizes = zip(*(coded[name] for name in names))
                crossed[repr(names)] = np.ravel_multi_index(codes, sizes)
        return pd.DataFrame(crossed, index=frame.index, copy=False)

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        fitted = {
            name: quantile_edges(number_values(column, self), self.bins) if is_number(column) else fit_levels(column)
            for name, column in frame.items()
        }
        count = len(fitted)
        while sum(comb(count, size) for size in range(2, self.order + 1)) > self.max_crosses:
            count -= 1
        if count < len(fitted):
            ranked = sorted(fitted, key=lambda name: -self._strength(fitted[name], frame[name], target))
            fitted = {name: fitted[name] for name in ranked[:count]}
        state: State = {"columns": fitted, "then": []}
        crossed = self._cross(state, frame)
        pieces = []
        if crossed.shape[1]:
            for encoder in self.encoders:
                inner, matrix = encoder.fit(crossed, target, context)
                state["then"].append(inner)
                pieces.append(matrix)
        matrix, unnamed = Matrix.join(len(frame), pieces), tuple(crossed)
        return state, matrix.named(lambda: [_uncrossed(feature, unnamed) for feature in matrix.features])

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        crossed = self._cross(state, frame)
        return Matrix.join(
            len(frame), [one.transform(inner, crossed) for one, inner in zip(self.encoders, state["then"])]
        )


def _uncrossed(feature: Feature, crosses: tuple[str, ...]) -> Feature:
    """An inner encoder's feature in terms of the columns that were crossed."""
    name, sources = feature.name, []
    for cross in feature.sources or crosses:
        columns = ast.literal_eval(cross)
        name = name.replace(cross, " × ".join(columns))
        sources += columns
    return Feature(name, tuple(dict.fromkeys(sources)))
