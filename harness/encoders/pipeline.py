"""Several encoders side by side, with the columns that none replaces passed on as they are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.core.target import Target
from harness.encoders.base import Encoder
from harness.encoders.categories import Native
from harness.parts.matrix import Matrix, origin_of
from harness.parts.part import Context, State


def with_dates_as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    dates = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
    if not dates:
        return frame
    parts = {}
    for name in dates:
        moment = frame[name].dt
        parts[name] = (frame[name] - pd.Timestamp("2000-01-01")) / pd.Timedelta(days=1)
        for part, values in {"month": moment.month, "weekday": moment.day_of_week, "hour": moment.hour}.items():
            parts[f"{name}.{part}"] = values.astype(np.float32)
    return frame.assign(**parts)


def fit_encoders(
    encoders: Sequence[Encoder], frame: pd.DataFrame, target: Target, context: Context, min_count: int
) -> tuple[list[State], Matrix]:
    frame = with_dates_as_numbers(frame)
    chosen = [encoder.choose(frame) for encoder in encoders]
    replaced = {name for encoder, names in zip(encoders, chosen) if encoder.replaces for name in names}
    chosen.append([name for name in frame if name not in replaced])
    origins = {name: origin_of(cells.to_numpy()) for name, cells in frame.items() if cells.dtype == np.float64}
    states, pieces = [], []
    for encoder, names in zip([*encoders, Native(min_count=min_count)], chosen):
        moved = {} if encoder.sees_own_values else {name: origins[name] for name in names if origins.get(name)}
        fitted = {"columns": names, "origins": moved}
        state, matrix = encoder.fit(_inputs(frame, fitted), target, context) if names else ({}, Matrix(len(frame)))
        states.append(fitted | {"state": state})
        pieces.append(matrix)
    return states, Matrix.join(len(frame), pieces)


def encode(encoders: Sequence[Encoder], states: list[State], frame: pd.DataFrame) -> Matrix:
    frame = with_dates_as_numbers(frame)
    pieces = [
        encoder.transform(fitted["state"], _inputs(frame, fitted))
        for encoder, fitted in zip([*encoders, Native()], states)
        if fitted["columns"]
    ]
    return Matrix.join(len(frame), pieces)


def _inputs(frame: pd.DataFrame, fitted: State) -> pd.DataFrame:
    """An encoder's columns, with those far from zero measured from their origin, so that float32 holds them."""
    inputs = frame[fitted["columns"]]
    for name, origin in fitted.get("origins", {}).items():
        inputs[name] = inputs[name].astype(np.float64) - origin
    return inputs
