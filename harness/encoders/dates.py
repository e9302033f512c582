"""Dates as numbers, for the encoders and models that take no dates."""

import numpy as np
import pandas as pd

_PARTS = {"month": "month", "weekday": "day_of_week", "hour": "hour"}


def dates_in(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]


def with_dates_as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Each date counts days, and has its month, weekday and hour beside it, named as in `sold.month`."""
    made = {}
    for name in dates_in(frame):
        made[name] = (frame[name] - pd.Timestamp("2000-01-01")) / pd.Timedelta(days=1)
        for part, attribute in _PARTS.items():
            made[f"{name}.{part}"] = getattr(frame[name].dt, attribute).astype(np.float32)
    if not made:
        return frame
    return pd.DataFrame(dict(frame.items()) | made, copy=False)


def date_sources(frame: pd.DataFrame) -> dict[str, str]:
    """For each number that `with_dates_as_numbers` makes, the date that it comes from."""
    return {made: name for name in dates_in(frame) for made in (name, *(f"{name}.{part}" for part in _PARTS))}
