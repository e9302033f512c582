"""The protocol that every model follows."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from harness.core.target import Labels, Task
from harness.parts.matrix import Matrix, origin_of
from harness.parts.part import Context, Part, State

Predict = Callable[[Any], np.ndarray]  # features → rows × outputs, as probabilities or amounts
Examples = tuple[Matrix, Labels]


class Model(Part):
    """The base of every model. A subclass writes `fit` and `load`.

    Its settings are its annotated class attributes, given as keywords. `fit` sees every class of its task, weights that
    are positive and average 1, and no exposure.

    Attributes:
        takes_weights: Whether `fit` uses `target.weight`.
        min_count: In a category that no encoder replaces, levels with fewer training rows share the code of unseen
            ones.
    """

    takes_weights: ClassVar[bool] = True
    min_count: ClassVar[int] = 2

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        """Fits on one fold's training rows, and returns all that `load` needs as a dictionary that can be pickled.

        Args:
            features: The encoded rows, after any resampling.
            target: Those rows' labels, with their weights, groups and times.
            context: The fit's seed, random generator and threads.
        """
        raise NotImplementedError

    def load(self, state: State, task: Task, threads: int) -> Predict:
        """A function that predicts from a `Matrix`, as rows × `task.outputs`.

        It gives amounts, the positive class's probability, or a probability for each class. It may run in another
        process than `fit` did.

        Args:
            state: What `fit` gave.
            task: The task that `fit` saw.
            threads: How many threads predicting may use.
        """
        raise NotImplementedError

    def label_scale(self, target: Labels) -> tuple[float, float]:
        """The origin and unit to measure amounts in before a fit: 0 and 1, unless they are too extreme for float32.

        Predictions are put back on the table's scale afterwards.

        Args:
            target: The training rows' labels.
        """
        if target.task.loss not in ("squared", "absolute"):
            return 0.0, 1.0
        spread = float(target.y.std()) or 1.0
        # A power of two changes no digit. XGBoost makes no split whose gain is under 1e-6.
        unit = 1.0 if 0.05 < spread < 1e9 else 2.0 ** round(np.log2(spread))
        return origin_of(target.y), unit

    @property
    def needs_pilot(self) -> bool:
        """Whether a setting is left to be chosen, once for all folds, on an inner split."""
        return False

    def pilot(self, training: Examples, validation: Examples, context: Context) -> dict[str, float]:
        """Chooses settings on an inner split, and returns their values by name. It is called only if `needs_pilot`.

        The values must be positive numbers: where there are several pilots, the folds get their geometric mean.

        Args:
            training: The `Matrix` and `Labels` to fit on.
            validation: The `Matrix` and `Labels` to score on.
            context: The fit's seed, random generator and threads.
        """
        raise NotImplementedError

    def starts_from_scores(self, task: Task) -> bool:
        """Whether `fit` learns on top of `target.start`, for classes. What it loads then predicts without those.

        Args:
            task: What is predicted.
        """
        return False

    def takes_negative_labels(self) -> bool:
        """Whether it can fit amounts below zero, as residuals are."""
        return True

    def can_weigh(self) -> bool:
        """Whether row weights have an effect. Override it where that depends on the settings."""
        return self.takes_weights

    def takes_raw_columns(self) -> bool:
        """Whether it is to get the DataFrame in place of a `Matrix`, in a candidate that has no encoders."""
        return False


def as_outputs(predicted: Any) -> np.ndarray:
    predicted = np.asarray(predicted)
    return predicted.reshape(len(predicted), -1)
