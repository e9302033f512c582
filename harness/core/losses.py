"""Losses: the link on which predictions are combined, and the loss that fits their weights.

Arrays here are (..., outputs, rows), because numpy reduces fastest along a long last axis.
"""

from dataclasses import dataclass

import numpy as np

CLIP = 1e-6  # probabilities are kept this far from 0 and 1


@dataclass(frozen=True)
class Loss:
    """Squared error on the values themselves. The other losses override what differs."""

    floor: float = 0.0
    power: float = 1.5

    def link(self, values: np.ndarray) -> np.ndarray:
        return values

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def response(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float, float]:
        """Labels on a unit scale, with the shift and scale that take a fit back to the link."""
        linked = self.link(y)
        centre = float(np.average(linked, weights=weight))
        spread = float(np.sqrt(np.average((linked - centre) ** 2, weights=weight))) or 1.0
        return ((linked - centre) / spread)[None], centre, spread

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (eta - y) ** 2 / 2

    def slope(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return eta - y

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones_like(eta)


class SquaredLog(Loss):
    def link(self, values: np.ndarray) -> np.ndarray:
        return np.log1p(np.maximum(values, 0))

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return np.expm1(np.maximum(eta, 0))


class Absolute(Loss):
    """Absolute error, rounded at the corner so that Newton's method applies."""

    CORNER = 0.01

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sqrt((eta - y) ** 2 + self.CORNER**2)

    def slope(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (eta - y) / self.value(eta, y)

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.CORNER**2 / self.value(eta, y) ** 3


class Poisson(Loss):
    def link(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, self.floor))

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(eta, 60))

    def response(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float, float]:
        mean = float(np.average(y, weights=weight)) or 1.0
        return (y / mean)[None], float(np.log(mean)), 1.0

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.inverse(eta) - y * eta

    def slope(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.inverse(eta) - y

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.inverse(eta)


class Tweedie(Poisson):
    def _terms(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.inverse((2 - self.power) * eta), y * self.inverse((1 - self.power) * eta)

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        rising, falling = self._terms(eta, y)
        return rising / (2 - self.power) + falling / (self.power - 1)

    def slope(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        rising, falling = self._terms(eta, y)
        return rising - falling

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        rising, falling = self._terms(eta, y)
        return (2 - self.power) * rising + (self.power - 1) * falling


class Binomial(Loss):
    def link(self, values: np.ndarray) -> np.ndarray:
        clipped = np.clip(values, CLIP, 1 - CLIP)
        return np.log(clipped / (1 - clipped))

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        odds_against = np.negative(eta)
        with np.errstate(over="ignore"):
            np.exp(odds_against, out=odds_against)
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)

    def response(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float, float]:
        return y[None], 0.0, 1.0

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta

    def slope(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        residual = self.inverse(eta)
        residual -= y
        return residual

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        probability = self.inverse(eta)
        return probability * (1 - probability)


class Multinomial(Binomial):
    def link(self, values: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(values, CLIP))
        return logs - logs.mean(axis=-2, keepdims=True)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        odds = np.exp(eta - eta.max(axis=-2, keepdims=True))
        odds /= odds.sum(axis=-2, keepdims=True)
        return odds

    def response(self, y: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, float, float]:
        """Takes labels that are already one row per class."""
        return y, 0.0, 1.0

    def value(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -y * np.log(np.maximum(self.inverse(eta), 1e-30))

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The diagonal part. The classes' coupling, −p·pᵀ, is left to the caller."""
        return self.inverse(eta)


LOSSES: dict[str, type[Loss]] = {
    "squared": Loss,
    "squared_log": SquaredLog,
    "absolute": Absolute,
    "poisson": Poisson,
    "tweedie": Tweedie,
    "binary": Binomial,
    "multiclass": Multinomial,
}
