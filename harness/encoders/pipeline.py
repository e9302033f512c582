"""Several encoders side by side, with the columns that none replaces passed on as they are."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.target import Labels
from harness.encoders.base import Encoder
from harness.encoders.categories import Native
from harness.encoders.dates import date_sources, with_dates_as_numbers
from harness.parts.matrix import Feature, Matrix, origin_of
from harness.parts.part import Context, State, own_copy


def fit_encoders(
    encoders: Sequence[Encoder], frame: pd.DataFrame, target: Labels, context: Context, min_count: int
) -> tuple[list[State], Matrix]:
    """Each encoder's state, with last that of the columns that none replaces; and the rows, with named features."""
    numeric = with_dates_as_numbers(frame)
    chosen = [encoder.choose(frame if encoder.takes_dates else numeric) for encoder in encoders]
    replaced = {name for encoder, names in zip(encoders, chosen) if encoder.replaces for name in names}
    chosen.append([name for name in numeric if name not in replaced])
    origins = {name: origin_of(cells.to_numpy()) for name, cells in numeric.items() if cells.dtype == np.float64}
    date_of = date_sources(frame)
    states, pieces = [], []
    for encoder, names in zip([*encoders, Native(min_count=min_count)], chosen):
        moved = {} if encoder.sees_own_values else {name: origins[name] for name in names if origins.get(name)}
        fitted = {"columns": names, "origins": moved, "dates": encoder.takes_dates}
        state: State = {}
        matrix = Matrix(len(frame))
        if names:
            state, matrix = encoder.fit(_inputs(frame, numeric, fitted), own_copy(encoder, target), context)
        _require_matrix(encoder, matrix, len(frame))
        matrix = matrix if matrix.naming else matrix.named(Feature(encoder.label.lower(), tuple(names)))
        states.append(fitted | {"state": state})
        pieces.append(matrix.named(partial(_traced, matrix, moved, date_of)))
    return states, replace(Matrix.join(len(frame), pieces), columns=tuple(frame))


def encode(encoders: Sequence[Encoder], states: list[State], frame: pd.DataFrame) -> Matrix:
    numeric, pieces = with_dates_as_numbers(frame), []
    for encoder, fitted in zip([*encoders, Native()], states):
        if fitted["columns"]:
            pieces.append(encoder.transform(fitted["state"], _inputs(frame, numeric, fitted)))
            _require_matrix(encoder, pieces[-1], len(frame))
    return Matrix.join(len(frame), pieces)


def findings(encoders: Sequence[Encoder], states: list[State]) -> dict[str, float]:
    """What the encoders found for themselves in one fold; see `Encoder.findings`."""
    found: dict[str, float] = {}
    for encoder, fitted in zip(encoders, states):
        if fitted["columns"]:
            found |= encoder.findings(fitted["state"])
    return found


def _inputs(frame: pd.DataFrame, numeric: pd.DataFrame, fitted: State) -> pd.DataFrame:
    """An encoder's columns, with those far from zero measured from their origin, so that float32 holds them."""
    inputs = (frame if fitted.get("dates") else numeric)[fitted["columns"]]
    for name, origin in fitted.get("origins", {}).items():
        inputs[name] = inputs[name].astype(np.float64) - origin
    return inputs


def _require_matrix(encoder: Encoder, matrix: Any, rows: int) -> None:
    if not isinstance(matrix, Matrix):
        raise UserError(
            f"{encoder.label} gives a {type(matrix).__name__}. Wrap it: harness.extending.Matrix.of(values)."
        )
    for column in (*matrix.numbers, *matrix.codes, *matrix.sparse):
        if column.shape[0] != rows:
            raise UserError(
                f"{encoder.label} made {column.shape[0]:,} row(s) of {rows:,}. An encoder gives one for each."
            )


def _traced(matrix: Matrix, origins: dict[str, float], date_of: dict[str, str]) -> list[Feature]:
    """An encoder's features, traced back through what was done to its columns before it saw them."""
    features = []
    for feature in matrix.features:
        if any(name in date_of for name in feature.sources):
            sources = tuple(dict.fromkeys(date_of.get(name, name) for name in feature.sources))
            feature = Feature(feature.name, sources, feature.keeps_order and sources == feature.sources)
        elif feature.origin is not None:
            feature = replace(feature, origin=origins.get(feature.sources[0], 0.0))
        features.append(feature)
    return features
