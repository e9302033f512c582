"""One fit as it is stored, and how it predicts. Validation rows and new rows take the same path."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.target import Task
from harness.encoders.pipeline import encode
from harness.models.base import Model
from harness.parts.matrix import Matrix
from harness.parts.part import State
from harness.recipes.candidate import Candidate
from harness.training.offsets import Offsetting

FitPredict = Callable[[Any, np.ndarray | None], np.ndarray]  # features, and the offset if it has one → rows × outputs
type Inputs = Sequence[np.ndarray] | np.ndarray  # rows × outputs for each of a candidate's `needs`


def model_task(task: Task, present: list[int]) -> Task:
    """The task that a model sees: only the classes in its rows, and log errors as plain ones."""
    if task.kind == "regression":
        return replace(task, loss="squared") if task.loss == "squared_log" else task
    return Task("binary" if len(present) <= 2 else "multiclass", tuple(task.classes[label] for label in present))


def load_fit(model: Model, state: State | None, fit: State, task: Task, threads: int) -> FitPredict:
    """Predicts on the true scale, per unit of exposure, with a column for every class.

    `state` is None for a fit that saw one class only.
    """
    own_task = model_task(task, fit["classes"])
    predict = None if state is None else model.load(state, own_task, threads)
    origin, unit = fit.get("origin", 0.0), fit.get("unit", 1.0)

    def on_true_scale(features: Any, offset: np.ndarray | None) -> np.ndarray:
        rows = features.rows if isinstance(features, Matrix) else len(features)
        values = _checked(model, predict(features), rows, own_task) if predict else np.ones((rows, 1))
        if task.kind != "regression":
            values = _true_probabilities(values, fit["classes"], np.array(fit["factors"]), task)
        elif (origin, unit) != (0, 1):
            values = values * unit + origin
        if offset is not None:
            values = Offsetting(task, fit["level"]).restored(values, offset)
        if task.loss == "squared_log":
            return task.loss_function.inverse(values)
        return np.maximum(values, task.floor) if task.floor else values

    return on_true_scale


def _true_probabilities(values: np.ndarray, present: list[int], factors: np.ndarray, task: Task) -> np.ndarray:
    """Undoes a bag's weighing of the classes, and gives those that it lacked a column too."""
    if task.kind == "binary" and len(present) == 2:
        ratio = factors[1] / factors[0]
        return values if ratio == 1 else values / (values + (1 - values) * ratio)
    if len(present) == 2:
        values = np.hstack([1 - values, values])
    shares = np.zeros((len(values), len(task.classes)))
    shares[:, present] = values / factors
    return (shares / shares.sum(axis=1, keepdims=True))[:, -task.outputs :]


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


def with_inputs(frame: pd.DataFrame, inputs: Inputs, candidate: Candidate, task: Task) -> pd.DataFrame:
    """The candidate's own columns, then one for each output of each of its `inputs`."""
    added = {}
    for name, predicted in zip(candidate.inputs, inputs):
        for output in range(task.outputs):
            of_class = f"[{task.classes[output]}]" if task.outputs > 1 else ""
            added[f"prediction({name}){of_class}"] = np.array(predicted[:, output], task.dtype)
    if taken := added.keys() & set(frame):
        raise UserError(f"The table has a column named {min(taken)!r}, which an input needs. Rename or drop it.")
    return pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1) if added else frame


def offset_among(inputs: Sequence[Any] | np.ndarray, candidate: Candidate) -> Any:
    """Of something for each of the candidate's `needs`, its offset's; None if it has no offset."""
    return None if candidate.offset is None else inputs[candidate.needs.index(candidate.offset)]


def stand_ins(rows: int, candidate: Candidate, task: Task) -> Inputs:
    """Constant inputs, for made-up rows that only show whether users' code has changed."""
    return np.full((len(candidate.needs), rows, task.outputs), 1 / max(task.outputs, 2))
