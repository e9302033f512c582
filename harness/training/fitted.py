"""One fit as it is stored, and how it predicts. Validation rows and new rows take the same path."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.target import Task
from harness.encoders.pipeline import encode
from harness.models.base import Model, Predict
from harness.parts.matrix import Matrix
from harness.parts.part import State
from harness.recipes.candidate import Candidate


def model_task(task: Task, present: list[int]) -> Task:
    """The task that a model sees: only the classes in its rows, and log errors as plain ones."""
    if task.kind == "regression":
        return replace(task, loss="squared") if task.loss == "squared_log" else task
    return Task("binary" if len(present) <= 2 else "multiclass", tuple(task.classes[label] for label in present))


def load_fit(model: Model, state: State | None, fit: State, task: Task, threads: int) -> Predict:
    """Predicts on the true scale, per unit of exposure, with a column for every class."""
    present, factors = fit["classes"], np.array(fit["factors"])
    origin, unit = fit.get("origin", 0.0), fit.get("unit", 1.0)
    own_task = model_task(task, present)
    predict = None if state is None else model.load(state, own_task, threads)

    def on_true_scale(features: Any) -> np.ndarray:
        rows = features.rows if isinstance(features, Matrix) else len(features)
        values = _checked(model, predict(features), rows, own_task) if predict else np.ones((rows, 1))
        values = values if (origin, unit) == (0, 1) else values * unit + origin
        if task.loss == "squared_log":
            return task.loss_function.inverse(values)
        if task.kind == "regression":
            return np.maximum(values, task.floor) if task.floor else values
        if task.kind == "binary" and len(present) == 2:
            ratio = factors[1] / factors[0]
            return values if ratio == 1 else values / (values + (1 - values) * ratio)
        shares = np.zeros((len(values), len(task.classes)))
        shares[:, present] = (np.hstack([1 - values, values]) if len(present) == 2 else values) / factors
        return (shares / shares.sum(axis=1, keepdims=True))[:, -task.outputs :]

    return on_true_scale


def _checked(model: Model, predicted: Any, rows: int, task: Task) -> np.ndarray:
    """A model's output as rows × outputs. Nothing outside the task's range gets past here."""
    values = np.asarray(predicted, np.float64)
    values = values[:, None] if values.ndim == 1 else values
    if values.shape != (rows, task.outputs) or not np.isfinite(values).all():
        raise ValueError(
            f"{model.label} predicted NaN, infinity or the wrong shape: {values.shape} for {(rows, task.outputs)}."
        )
    if task.kind == "regression" or not rows:
        return values
    low, high = values.min(), values.max()
    if low < -1e-6 or high > 1 + 1e-6 or (task.outputs > 1 and not values.any(axis=1).all()):
        raise UserError(f"{model.label} predicted from {low:.4g} to {high:.4g}, where probabilities are wanted.")
    return values if low >= 0 and high <= 1 else values.clip(0, 1)


def encoded(candidate: Candidate, encoding: State, frame: pd.DataFrame) -> Any:
    """Rows in the form that a fold's model takes: a `Matrix`, or the frame itself."""
    return frame if encoding["states"] is None else encode(candidate.encoders, encoding["states"], frame)
