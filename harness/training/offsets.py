"""Learning what another candidate leaves, with any model. An offset is rows × outputs, per unit of exposure.

| labels | the model is fitted to | and its prediction is |
|---|---|---|
| amounts | the labels less the offset | added to the offset |
| Poisson, Tweedie | their ratio to the offset, under weights that make that exact | multiplied by it |
| classes, for a booster | the labels, starting from the offset's scores | added to those scores |
| two classes, for the rest | the labels, weighted by the offset's error | added to its logit |

The last is local case-control weighting (Fithian and Hastie, 2014): it divides each row's odds by the offset's.
"""

from dataclasses import dataclass, replace

import numpy as np

from harness.core.losses import CLIP
from harness.core.target import Labels, Task


@dataclass(frozen=True)
class Offsetting:
    """How one fit takes an offset."""

    task: Task  # the workspace's
    level: float  # the offset's mean in training, which keeps ratios in the labels' unit
    by_scores: bool = False  # whether the model starts from scores
    factors: np.ndarray | None = None  # then, by how much the bag weighs each class

    @property
    def _multiplies(self) -> bool:
        return self.task.loss in ("poisson", "tweedie")

    def _relative(self, offset: np.ndarray) -> np.ndarray:
        return np.maximum(offset, self.task.floor) / self.level

    def remainder(self, target: Labels, offset: np.ndarray) -> Labels:
        """What the model is fitted to. `target` holds only the classes that the fit has, and logs for log errors."""
        offset = offset.astype(np.float64)
        if self.by_scores:
            return replace(target, start=self._scores(offset))
        if self._multiplies:
            relative = self._relative(offset[:, 0])
            power = 1 if self.task.loss == "poisson" else self.task.power
            return _reweighted(replace(target, y=target.y / relative), relative ** (2 - power))
        if self.task.kind == "regression":
            return replace(target, y=target.y - self.task.loss_function.link(offset[:, 0]))
        return _reweighted(target, np.maximum(np.abs(target.y - offset[:, 0]), CLIP))

    def _scores(self, offset: np.ndarray) -> np.ndarray:
        """The offset as the bag would have it, for the classes that the bag has."""
        assert self.factors is not None
        shares = np.hstack([1 - offset, offset]) if self.task.kind == "binary" else offset
        present = np.flatnonzero(self.factors)
        logs = np.log(np.maximum(shares[:, present], CLIP) * self.factors[present])
        return logs[:, 1] - logs[:, 0] if len(present) == 2 else logs

    def restored(self, predicted: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """A model's prediction of the remainder, with the offset put back. Log errors stay logarithms."""
        loss, offset = self.task.loss_function, offset.astype(np.float64)
        if self._multiplies:
            return predicted * self._relative(offset)
        if self.task.kind == "regression":
            return predicted + loss.link(offset)
        return loss.inverse(loss.link(predicted.T) + loss.link(offset.T)).T


def _reweighted(target: Labels, factor: np.ndarray) -> Labels:
    weight = factor if target.weight is None else factor * target.weight
    return replace(target, weight=weight / weight.mean())
