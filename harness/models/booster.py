"""What LightGBM, XGBoost and CatBoost share: aliases, objectives, and the pilot that chooses the rounds."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from harness.core.errors import UserError, unknown
from harness.core.target import Labels, Task
from harness.models.base import Examples, Model
from harness.models.objectives import Objective, objective_named
from harness.parts.matrix import Matrix
from harness.parts.part import Context

MOST_ROUNDS, FASTEST_RATE = 3000, 0.3
COLUMN_SHARE = 0.6
STOPS_EARLY = "without n_estimators, rounds are chosen on an inner split"


class Booster(Model):
    """Gradient-boosted trees, with any of the library's own parameters.

    Args:
        n_estimators: How many rounds. By default a pilot fit chooses the number, by stopping early on an inner split.
        max_rounds: The most rounds for the pilot. If it is still learning there, it tries again at four times the
            learning rate, up to 0.3. By default it ends at 3,000 rounds, and doesn't try again.
        library_defaults: Whether to use the library's own defaults in place of ours, which follow the table's size.
    """

    passes_on = True
    LIBRARY_RATE: ClassVar[float]  # the pilot's learning rate under `library_defaults`
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ()
    OBJECTIVES: ClassVar[Mapping[str, Objective | None]]
    REFUSED: ClassVar[Mapping[str, str]]  # parameters that could have no effect here, each with the reason
    IN_LABELS_UNIT: ClassVar[tuple[str, ...]]  # parameters whose meaning would change with the labels' unit
    FROM_ZERO: ClassVar[tuple[str, ...]]  # and those whose meaning would change with their origin
    scales_penalties = False  # recipes of format 1 didn't
    fewest_columns = 0  # that a tree gets by default; recipes of format 1 had no such bound

    n_estimators: int | None = None
    max_rounds: int | None = None
    library_defaults: bool = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**_under_main_names(settings, dict.fromkeys(self.ROUNDS_ALIASES, "n_estimators")))
        self.scales_penalties = True
        self.fewest_columns = 3

    def replace(self, **settings: Any) -> Self:
        # A new setting also takes the place of an old one under another of its names.
        may_clash = self.extra.keys() - settings.keys() and settings.keys() - self._declared()
        main_names = dict(self.main_names()) if may_clash else {}
        main_names |= dict.fromkeys([*self.ROUNDS_ALIASES, "n_estimators"], "n_estimators")
        replaced = {main_names.get(name, name) for name in settings}
        kept = {name: value for name, value in self.given.items() if main_names.get(name, name) not in replaced}
        changed = type(self)(**kept | settings)
        changed.keep_defaults_of(self, replaced)
        changed.scales_penalties = self.scales_penalties
        changed.fewest_columns = self.fewest_columns
        return changed

    @property
    def needs_pilot(self) -> bool:
        return self.n_estimators is None

    def main_names(self) -> Mapping[str, str]:
        """For each alias of a parameter, its main name."""
        raise NotImplementedError

    def objective_name(self, task: Task) -> Any:
        """The user's objective, which may be a function, or else the task's.

        Args:
            task: What is predicted.
        """
        raise NotImplementedError

    def parameters(self, features: Matrix, target: Labels, context: Context) -> dict[str, Any]:
        """The parameters of one fit, in the library's own terms.

        Args:
            features: The training rows.
            target: Their labels.
            context: The fit's seed, random generator and threads.
        """
        raise NotImplementedError

    def best_round(self, training: Examples, validation: Examples, context: Context, wait: int) -> int:
        """The number of rounds that scores best, found by stopping early.

        Args:
            training: The `Matrix` and `Labels` to fit on.
            validation: The `Matrix` and `Labels` to score on.
            context: The fit's seed, random generator and threads.
            wait: How many rounds without a better score end the fit.
        """
        raise NotImplementedError

    def users_parameters(self) -> dict[str, Any]:
        """Under their main names. None leaves a parameter unset, as it does in the libraries' estimators."""
        with_values = {name: value for name, value in self.extra.items() if value is not None}
        given = _under_main_names(with_values, self.main_names())
        refused = sorted(given.keys() & self.REFUSED.keys())
        if refused:
            raise UserError(f"Leave {refused[0]} out: {self.REFUSED[refused[0]]}.")
        return given

    def objective(self, task: Task) -> Objective:
        """What the objective's scores mean. One that gives no predictions for the task is refused.

        Args:
            task: What is predicted.
        """
        name = self.objective_name(task)
        return objective_named(name, self.OBJECTIVES, task, self.label)

    def starts_from_scores(self, task: Task) -> bool:
        # Only under the usual objective are the library's raw scores on the task's link scale.
        if task.kind == "regression" or "sigmoid" in self.extra:
            return False
        return self.objective_name(task) == type(self)().objective_name(task)

    def takes_negative_labels(self) -> bool:
        """Not under an objective with a log link, such as Poisson's."""
        return self.objective(Task("squared")).link != "log"

    def _column_share(self, features: Matrix) -> float:
        """The share of the columns that each tree gets by default. With one of two, none could find an interaction."""
        return float(np.clip(self.fewest_columns / max(features.width, 1), COLUMN_SHARE, 1.0))

    def label_scale(self, target: Labels) -> tuple[float, float]:
        # Labels are moved only where neither the objective nor a parameter of the user's would notice.
        objective, given = self.objective(target.task), self.users_parameters().keys()
        origin, unit = super().label_scale(target)
        if given & {*self.FROM_ZERO}:
            return 0.0, 1.0
        if not objective.follows_origin:
            origin = 0.0
        if not objective.follows_unit or given & {*self.IN_LABELS_UNIT}:
            unit = 1.0
        return origin, unit

    def pilot(self, training: Examples, validation: Examples, context: Context) -> dict[str, float]:
        # The rate goes with the count: left to itself, CatBoost would derive another from the rounds.
        rate = self.parameters(*training, context).get("learning_rate", self.LIBRARY_RATE)
        most = self.max_rounds or MOST_ROUNDS
        trial = self.replace(learning_rate=rate, n_estimators=most)
        rounds = trial.best_round(training, validation, context, patience(rate))
        if self.max_rounds and rounds > 0.95 * most and 1.5 * rate < FASTEST_RATE:
            return self.replace(learning_rate=min(4 * rate, FASTEST_RATE)).pilot(training, validation, context)
        return {"n_estimators": rounds, "learning_rate": rate}

    def require_known(self, names: Iterable[str], known: Iterable[str]) -> None:
        """Refuses a misspelt parameter, with which the libraries would train on.

        Args:
            names: The parameters that were given.
            known: Those that the library has.
        """
        known = set(known) | self._declared()
        misspelt = sorted(set(names) - known)
        if misspelt:
            raise unknown(f"parameter of {self.label} named", misspelt[0], known)

    @contextmanager
    def refusals(self, error_class: type[Exception]) -> Iterator[None]:
        """The library's own objection to settings or labels, as a mistake that the user can put right.

        Args:
            error_class: What the library raises.
        """
        try:
            yield
        except error_class as error:
            cause = str(error).strip().partition("\nStack trace")[0]
            raise UserError(f"{self.label} refuses these settings: {cause}") from error


def _under_main_names(settings: Mapping[str, Any], main_names: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in settings.items():
        main = main_names.get(name, name)
        if main in found and repr(found[main]) != repr(value):
            first = next(other for other in settings if main_names.get(other, other) == main)
            raise UserError(f"{first} and {name} are one parameter, with two values. Leave one out.")
        found[main] = value
    return found


def one_name_each(grouped: Mapping[str, Any]) -> dict[str, Any]:
    """A table whose keys list several names, with spaces between, as one with a key for each name."""
    return {name: value for names, value in grouped.items() for name in names.split()}


def threads_for(asked: int | None, context: Context) -> int:
    """A user's thread count is a limit within the fit's share of the cores."""
    return min(asked, context.threads) if asked and asked > 0 else context.threads


def patience(learning_rate: float) -> int:
    return int(np.clip(2 / learning_rate, 15, 150))


def default_rate(rows: int) -> float:
    """Large tables bear larger steps, and need them to finish in few rounds."""
    if rows < 20_000:
        return 0.04
    if rows < 200_000:
        return 0.06
    return 0.1
