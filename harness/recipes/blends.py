"""Recipes that are sums of other candidates' predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.errors import UserError
from harness.recipes.base import Recipe


@dataclass(frozen=True)
class Blend(Recipe):
    """A fixed-weight sum of other candidates' predictions, clipped into the valid range. Nothing is trained again.

    Args:
        weights: Each candidate's name, with its weight. Weights may be negative, and needn't add up to 1.
        name: What it is recorded under. By default its file's name, or "blend".
    """

    weights: Mapping[str, float]
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping) or not self.weights:
            raise UserError('A blend takes names and weights, as in Blend({"lightgbm_base": 0.5, "rgf": 0.5}).')

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the candidates that it adds up."""
        return tuple(self.weights)


@dataclass(frozen=True)
class Neutralized(Recipe):
    """A candidate less a share of its linear part.

    Args:
        base: The candidate's name.
        subtract: The name of a candidate that stands for the linear part.
        columns: Without `subtract`, the linear part is the least-squares projection of `base` onto these columns,
            given as names or globs. It is fitted inside each fold.
        strength: The share that is removed. By default it is chosen on held-out environments.
        name: What it is recorded under. By default its file's name, or "neutralized".
    """

    base: str
    subtract: str | None = None
    columns: Sequence[str] = ("*",)
    strength: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.subtract == self.base:
            raise UserError(f"Subtracting {self.base} from itself only scales it. Name another candidate.")

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the base, and of what is subtracted."""
        return (self.base, self.subtract) if self.subtract else (self.base,)
