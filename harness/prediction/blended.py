"""A fixed-weight sum of other candidates, as a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from harness.core.files import hash_of
from harness.core.losses import CLIP
from harness.core.predictions import Predictions
from harness.core.results import Attempt
from harness.core.target import Task, times_exposure
from harness.prediction.node import Applicant, Batch, Node, weighted_sum
from harness.recipes.base import Recipe
from harness.recipes.blends import Blend
from harness.training.nesting import Split

if TYPE_CHECKING:
    from harness.session.workshop import Workshop


@dataclass(frozen=True, eq=False, kw_only=True)
class Blended(Node):
    kind = "blend"
    recipe_type: ClassVar[type[Recipe]] = Blend

    weights: list[float]

    def predict(self, batch: Batch) -> np.ndarray:
        return in_range(weighted_sum(self.weights, batch.inputs), self.task)

    @classmethod
    def build(cls, recipe: Blend, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        weights = [float(weight) for weight in recipe.weights.values()]
        return cls(task=workshop.task, inputs=tuple(inputs), weights=weights).applicant(workshop)

    def renew(self, inputs: Sequence[Node], workshop: "Workshop") -> Applicant:
        return type(self)(task=self.task, inputs=tuple(inputs), weights=self.weights).applicant(workshop)

    def replay(self, splits: Sequence[Split], workshop: "Workshop") -> list[np.ndarray]:
        by_input = [one.replay(splits, workshop) for one in self.inputs]
        return [in_range(weighted_sum(self.weights, of_split), self.task) for of_split in zip(*by_input)]

    def applicant(self, workshop: "Workshop", less: np.ndarray | float = 0.0) -> Applicant:
        """With the sum of its inputs' OOF predictions, `less` something, as its own."""
        total = weighted_sum(self.weights, [workshop.rates(one) for one in self.inputs]) - less
        touched = (np.abs(_clipped(total, self.task) - total) > 0).any(axis=1).sum()
        oof = times_exposure(in_range(total, self.task), workshop.data.target.exposure).astype(self.task.dtype)
        weighted = list(zip(self.inputs, self.weights))
        attempt = Attempt(
            "",
            hash_of([(one.attempt.key, weight) for one, weight in weighted], oof),
            family=self.recipe_type.__name__,
            tries=max(one.attempt.tries for one in self.inputs),
            notes=[f"Clipping into the valid range touched {touched:,} row(s)."],
        )
        predictions = Predictions(oof, all(one.attempt.calibrated for one in self.inputs))
        params = {f"weight.{one.name}": weight for one, weight in weighted}
        return Applicant(attempt, self.itself, predictions, params=params)


def _clipped(values: np.ndarray, task: Task) -> np.ndarray:
    if task.kind == "regression":
        return np.maximum(values, task.floor) if task.floor else values
    return np.where((values <= 0) | (values >= 1), np.clip(values, CLIP, 1 - CLIP), values)


def in_range(values: np.ndarray, task: Task) -> np.ndarray:
    """The nearest valid predictions."""
    clipped = _clipped(values, task)
    return clipped / clipped.sum(axis=1, keepdims=True) if task.outputs > 1 else clipped
