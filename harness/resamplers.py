"""Resamplers are plans: which training rows each fit gets, and with what weights.

`ratio` is always the wanted size of a rarer class over that of the largest one; 1 is balanced.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from harness.core.errors import UserError
from harness.parts.part import Part

__all__ = ["Bag", "ClassWeights", "Downsample", "Resampler", "Sandwich", "Upsample"]


@dataclass(frozen=True)
class Bag:
    rows: np.ndarray | None = None  # None is every row once
    weights: np.ndarray | None = None


class Resampler(Part):
    """Subclass this for a plan of your own. The shift that it gives probabilities is undone for you."""

    tasks: ClassVar[tuple[str, ...]] = ("binary", "multiclass")

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        raise NotImplementedError


class _ToRatio(Resampler):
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
    """Weighs the rarer classes up."""

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        return [Bag(weights=self._growth(y)[y])]


class Upsample(_ToRatio):
    """Repeats the rarer classes' rows."""

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        return [Bag(repeated(self._growth(y)[y], rng))]


class Downsample(_ToRatio):
    """Keeps all of the rarest class and a sample of the others, afresh for each of `bags` fits."""

    bags: int = 1

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        classes = [np.flatnonzero(y == label) for label in np.unique(y)]
        size = max(round(min(map(len, classes)) / min(self.ratio, 1)), 1)
        return [
            Bag(np.sort(np.concatenate([rng.permutation(rows)[:size] for rows in classes]))) for _ in range(self.bags)
        ]


class Sandwich(Resampler):
    """Cuts the majority into as many equal, disjoint parts as the class ratio; each meets the whole minority."""

    tasks = ("binary",)

    max_parts: int = 32

    def plan(self, y: np.ndarray, rng: np.random.Generator) -> list[Bag]:
        minority, majority = sorted((np.flatnonzero(y == 1), np.flatnonzero(y == 0)), key=len)
        parts = int(np.clip(round(len(majority) / max(len(minority), 1)), 1, self.max_parts))
        return [Bag(np.sort(np.append(part, minority))) for part in np.array_split(rng.permutation(majority), parts)]


def repeated(times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, each as often as `times` says; a fraction is the chance of one more."""
    return np.repeat(np.arange(len(times)), (times + rng.random(len(times))).astype(np.int64))
