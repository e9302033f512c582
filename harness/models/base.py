"""The protocol that every model follows."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from harness.core.errors import UserError, unknown
from harness.core.target import Target, Task
from harness.parts.matrix import Matrix
from harness.parts.part import Context, Part, State

Predict = Callable[[Any], np.ndarray]  # features → rows × outputs, as probabilities or amounts
Rows = tuple[Matrix, Target]
MOST_ROUNDS, FASTEST_RATE = 3000, 0.3


class Model(Part):
    """Sees every class of its task, weights that are positive and average 1, and no exposure."""

    takes_weights: ClassVar[bool] = True
    min_count: ClassVar[int] = 2  # rarer levels of a category share the code of unseen ones

    def fit(self, features: Matrix, target: Target, context: Context) -> State:
        raise NotImplementedError

    def load(self, state: State, task: Task, threads: int) -> Predict:
        raise NotImplementedError

    @property
    def needs_pilot(self) -> bool:
        """Whether a setting is left to be chosen, once for all folds, on an inner split."""
        return False

    def pilot(self, training: Rows, validation: Rows, context: Context) -> dict[str, float]:
        raise NotImplementedError

    def can_weigh(self) -> bool:
        return self.takes_weights

    def takes_raw_columns(self) -> bool:
        return False


class Booster(Model):
    """Without `n_estimators`, a pilot fit chooses the number of rounds by early stopping."""

    passes_on = True
    LIBRARY_RATE: ClassVar[float]  # the pilot's learning rate under `library_defaults`
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ()

    n_estimators: int | None = None
    max_rounds: int | None = None  # a pilot that would need more tries again at a higher learning rate
    library_defaults: bool = False  # the library's own settings in place of ours

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            **{"n_estimators" if name in self.ROUNDS_ALIASES else name: value for name, value in settings.items()}
        )

    @property
    def needs_pilot(self) -> bool:
        return self.n_estimators is None

    def parameters(self, rows: int, task: Task, context: Context) -> dict[str, Any]:
        """In the library's own terms."""
        raise NotImplementedError

    def best_round(self, training: Rows, validation: Rows, context: Context, wait: int) -> int:
        raise NotImplementedError

    def pilot(self, training: Rows, validation: Rows, context: Context) -> dict[str, float]:
        """The rate goes with the count: left to itself, CatBoost would derive another from the rounds."""
        rate = self.parameters(training[0].rows, training[1].task, context).get("learning_rate", self.LIBRARY_RATE)
        most = self.max_rounds or MOST_ROUNDS
        trial = self.replace(learning_rate=rate, n_estimators=most)
        rounds = trial.best_round(training, validation, context, patience(rate))
        if self.max_rounds and rounds > 0.95 * most and 1.5 * rate < FASTEST_RATE:
            return self.replace(learning_rate=min(4 * rate, FASTEST_RATE)).pilot(training, validation, context)
        return {"n_estimators": rounds, "learning_rate": rate}

    def check_names(self, known: Iterable[str]) -> None:
        """The libraries would train on with a misspelt name."""
        known = set(known) | self._declared()
        for name in self.extra:
            if name not in known:
                raise unknown(f"parameter of {self.label} named", name, known)
            if name.startswith(("early_stopping", "od_", "n_iter_no_change", "use_best_model")):
                raise UserError(f"Leave {name} out: without n_estimators, rounds are chosen on an inner split.")


def patience(learning_rate: float) -> int:
    return int(np.clip(2 / learning_rate, 15, 150))


def default_rate(rows: int) -> float:
    """Large tables bear larger steps, and need them to finish in few rounds."""
    return 0.04 if rows < 20_000 else 0.06 if rows < 200_000 else 0.1


def as_outputs(predicted: Any) -> np.ndarray:
    predicted = np.asarray(predicted)
    return predicted.reshape(len(predicted), -1)
