"""Resamplers are plans: which training rows each fit gets, and with what weights."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from harness.core.errors import UserError
from harness.parts.part import Part

__all__ = ["Bag", "ClassWeights", "Downsample", "Resampler", "Sandwich", "Upsample"]


@dataclass(frozen=True)
class Bag:
    """The rows and weights of one fit.

    Attributes:
        rows: Places among the fold's training rows, which may repeat. None is every row once.
        weights: A positive weight for each of the bag's rows, which multiplies the table's own. A model that takes no
            weights gets repeated rows instead.
    """

    rows: np.ndarray | None = None
    weights: np.ndarray | None = None


class Resampler(Part):
    """The base of every resampler. A subclass writes `plan`, and the shift that this gives probabilities is undone."""

    tasks: ClassVar[tuple[str, ...]] = ("binary", "multiclass")

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        """A `Bag` for each fit of one fold. The fits' predictions are averaged.

        Args:
            y: The class number of each of the fold's training rows.
            rng: The only source of randomness to use, since a plan is made more than once and must come out the same.
        """
        raise NotImplementedError


class _ToRatio(Resampler):
    """A resampler that brings the classes' sizes to a ratio.

    Args:
        ratio: The wanted size of a rarer class over that of the largest one; 1 is balanced.
    """

    ratio: float = 1.0

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if not isinstance(self.ratio, int | float) or self.ratio <= 0:
            raise UserError(f"{self.label}'s ratio must be a number above 0, not {self.ratio!r}. 1 is balanced.")

    def _growth(self, y: np.ndarray) -> np.ndarray:
        """By what factor each class must grow. The largest one stays, and none shrinks."""
        counts = np.bincount(y)
        growth = np.maximum(self.ratio * counts.max() / np.maximum(counts, 1), 1)
        growth[counts.argmax()] = 1
        return growth


class ClassWeights(_ToRatio):
    """One fit, in which the rarer classes weigh more. A model that takes no weights gets repeated rows."""

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        return [Bag(weights=self._growth(y)[y])]


class Upsample(_ToRatio):
    """One fit, in which the rarer classes' rows are repeated."""

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        return [Bag(repeated(self._growth(y)[y], rng))]


class Downsample(_ToRatio):
    """Keeps all of the rarest class, and a sample of the others. A `ratio` above 1 counts as 1.

    Args:
        bags: How many fits to average, each on a new sample.
    """

    bags: int = 1

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self.bags < 1:
            raise UserError(f"bags counts the fits to average, so it is at least 1, not {self.bags}.")

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        classes = [np.flatnonzero(y == label) for label in np.unique(y)]
        size = max(round(min(map(len, classes)) / min(self.ratio, 1)), 1)
        bags = []
        for _ in range(self.bags):
            samples = [rng.permutation(rows)[:size] for rows in classes]
            bags.append(Bag(np.sort(np.concatenate(samples))))
        return bags


class Sandwich(Resampler):
    """Cuts the majority into equal, disjoint parts, and fits each with the whole minority. Binary tasks only.

    Args:
        max_parts: The most parts. Up to that, there are as many as make each about the minority's size.
    """

    tasks = ("binary",)

    max_parts: int = 32

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        minority, majority = sorted((np.flatnonzero(y == 1), np.flatnonzero(y == 0)), key=len)
        parts = int(np.clip(round(len(majority) / max(len(minority), 1)), 1, self.max_parts))
        return [Bag(np.sort(np.append(part, minority))) for part in np.array_split(rng.permutation(majority), parts)]


def repeated(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, each as often as `times` says; a fraction is the chance of one more."""
    return np.repeat(np.arange(len(times)), (times + rng.random(len(times))).astype(np.int64))
