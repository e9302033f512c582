"""What is predicted: the task, and the labels with everything that travels beside them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from harness.core.losses import LOSSES, Loss

KINDS = ("binary", "multiclass", "regression")


@dataclass(frozen=True)
class Task:
    """What kind of thing is predicted, and the loss that models fit.

    Attributes:
        loss: "binary", "multiclass", or for amounts "squared", "squared_log", "absolute", "poisson" or "tweedie".
        classes: Their names, in the order of their numbers. For a binary task: negative, positive.
        power: Of the Tweedie loss.
        floor: The least prediction, where the link is a logarithm.
    """

    loss: str
    classes: tuple[str, ...] = ()
    power: float = 1.5
    floor: float = 0.0

    @property
    def kind(self) -> str:
        """One of "binary", "multiclass" and "regression"."""
        return self.loss if self.loss in KINDS else "regression"

    @property
    def outputs(self) -> int:
        """How many columns a prediction has: one for each class if there are several, else one."""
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
        """The loss with its link, on which predictions are combined."""
        return LOSSES[self.loss](self.floor, self.power)

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """What predictions are stored as."""
        return np.float64 if self.kind == "regression" else np.float32


@dataclass(frozen=True)
class Labels:
    """The target's values, with all that travels beside them. Each array has one entry a row.

    Attributes:
        task: What they are.
        y: Class numbers, or amounts.
        weight: Row weights.
        exposure: What amounts are proportional to. Parts never see it: they get rates, weighted by it.
        group: Whole numbers from 0.
        time: Whole numbers that keep the order, and the ties.
        environment: Whole numbers from 0.
        start: Scores on the link scale to learn on top of, for a model that `starts_from_scores`.
    """

    task: Task
    y: np.ndarray
    weight: np.ndarray | None = None
    exposure: np.ndarray | None = None
    group: np.ndarray | None = None
    time: np.ndarray | None = None
    environment: np.ndarray | None = None
    start: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def informative_rows(self) -> int:
        """How many are outside the largest class, or have an amount other than zero."""
        if self.task.kind == "regression":
            return int(np.count_nonzero(self.y))
        return len(self) - int(np.bincount(self.y).max())

    def take(self, rows: np.ndarray | slice) -> "Labels":
        """Those of some rows.

        Args:
            rows: Their places, a mask or a slice.
        """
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


def per_exposure(amounts: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
    """Rows × outputs as rates. A row with no exposure gets a rate of 0 for an amount of 0.

    Rates keep 32 bits: multiplying by exposure and dividing again changes the last ones, which would break ties.
    """
    if exposure is None:
        return amounts
    fraction, exponent = np.frexp(amounts / np.maximum(exposure, 1e-300)[:, None])
    return np.ldexp(np.rint(fraction * 2**32), exponent - 32)


def times_exposure(rates: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
    return rates if exposure is None else rates * exposure[:, None]
