"""One fit as it is stored, and how it predicts. Validation rows and new rows take the same path."""

from dataclasses import replace
from typing import Any

import numpy as np

from harness.core.target import Task
from harness.models.base import Model, Predict
from harness.parts.part import State


def model_task(task: Task, present: list[int]) -> Task:
    """The task that a model sees: only the classes in its rows, and log errors as plain ones."""
    if task.kind == "regression":
        return replace(task, loss="squared") if task.loss == "squared_log" else task
    return Task("binary" if len(present) <= 2 else "multiclass", tuple(task.classes[label] for label in present))


def load_fit(model: Model, state: State | None, fit: State, task: Task, threads: int) -> Predict:
    """Predicts on the true scale, per unit of exposure, with a column for every class."""
    present, factors, origin = fit["classes"], np.array(fit["factors"]), fit.get("origin")
    predict = state and model.load(state, model_task(task, present), threads)

    def on_true_scale(features: Any) -> np.ndarray:
        rows = getattr(features, "rows", None) if not hasattr(features, "columns") else len(features)
        values = np.asarray(predict(features), np.float64) if predict else np.ones((rows or 0, 1))
        values = values + origin if origin else values
        if task.loss == "squared_log":
            return task.family.inverse(values)
        if task.kind == "regression":
            return np.maximum(values, task.floor) if task.floor else values
        if task.kind == "binary" and len(present) == 2:
            ratio = factors[1] / factors[0]
            return values if ratio == 1 else values / (values + (1 - values) * ratio)
        shares = np.zeros((len(values), len(task.classes)))
        shares[:, present] = (np.hstack([1 - values, values]) if len(present) == 2 else values) / factors
        return (shares / shares.sum(axis=1, keepdims=True))[:, -task.outputs :]

    return on_true_scale
