"""What is predicted: the task, and the labels with everything that travels beside them."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.core.losses import LOSSES, Loss

KINDS = ("binary", "multiclass", "regression")


@dataclass(frozen=True)
class Task:
    loss: str  # a key of LOSSES
    classes: tuple[str, ...] = ()  # for a binary task: negative, positive
    power: float = 1.5  # of the Tweedie loss
    floor: float = 0.0  # the least prediction, where the link is a logarithm

    @property
    def kind(self) -> str:
        return self.loss if self.loss in KINDS else "regression"

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.loss == "multiclass" else 1

    @property
    def labels(self) -> np.ndarray:
        """The classes as pandas would read them from the table: whole numbers, fractions, booleans or text."""
        if {name.casefold() for name in self.classes} == {"true", "false"}:
            return np.array([name.casefold() == "true" for name in self.classes])
        if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d*[1-9])?", name) for name in self.classes):
            return np.array([float(name) if "." in name else int(name) for name in self.classes])
        return np.array(self.classes, object)

    @property
    def loss_function(self) -> Loss:
        return LOSSES[self.loss](self.floor, self.power)

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float64 if self.kind == "regression" else np.float32


@dataclass(frozen=True)
class Labels:
    task: Task
    y: np.ndarray  # class numbers, or amounts
    weight: np.ndarray | None = None
    exposure: np.ndarray | None = None
    group: np.ndarray | None = None  # whole numbers from 0
    time: np.ndarray | None = None  # whole numbers that keep the order, and the ties
    environment: np.ndarray | None = None  # whole numbers from 0
    start: np.ndarray | None = None  # rows × outputs on the link scale, for a model that `starts_from_scores`

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> "Labels":
        taken: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **taken)

    def as_rates(self) -> "Labels":
        """Amounts per unit of exposure, weighted by it, with weights that average 1.

        Under Poisson loss this equals a log offset, and any model that takes weights can fit it.
        """
        y, weight = self.y, self.weight
        if self.exposure is not None:
            y, weight = y / self.exposure, self.exposure if weight is None else weight * self.exposure
        return replace(self, y=y, weight=None if weight is None else weight / weight.mean(), exposure=None)

    def indicators(self) -> np.ndarray:
        """The labels as outputs × rows: one row per class for multiclass."""
        if self.task.outputs == 1:
            return self.y[None]
        return self.y == np.arange(self.task.outputs)[:, None]

    def response(self) -> tuple[np.ndarray, float, float]:
        """The labels as the loss fits them; see `Loss.response`."""
        labels = self.y if self.task.outputs == 1 else self.indicators()
        response, shift, scale = self.task.loss_function.response(labels, self.weight)
        return response.astype(np.float32), shift, scale


def per_exposure(values: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
    return values if exposure is None else values / exposure[:, None]


def times_exposure(rates: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
    return rates if exposure is None else rates * exposure[:, None]
