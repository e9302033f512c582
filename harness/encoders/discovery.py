"""Encoders that add derived features: those that explain what a quick booster leaves, or a broad random set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.core import limits
from harness.core.errors import UserError
from harness.core.target import Labels
from harness.encoders.base import Encoder, shared
from harness.encoders.dates import date_sources, with_dates_as_numbers
from harness.encoders.formulas import Calculator, Formula, is_arithmetic, is_target, name_of, sources_of
from harness.encoders.proposals import Proposals, upright
from harness.encoders.rounds import CLEAR, Rounds
from harness.encoders.scouting import Scout
from harness.encoders.target import Target
from harness.parts.matrix import Feature, Matrix
from harness.parts.part import Context, State

_TARGET = Target()


class _Deriving(Encoder):
    """What the two share. A subclass chooses the formulas."""

    DEFAULT_KIND = "all"
    replaces = False
    skips_text = True
    sees_own_values = True
    libraries = ("lightgbm",)
    predicts_alone = True

    @property
    def takes_dates(self) -> bool:
        return True

    def _formulas(self, scout: Scout, proposals: Proposals, outputs: int, seed: int) -> dict[Formula, float]:
        """Those to add, each with its strength in standard errors."""
        raise NotImplementedError

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        numeric = with_dates_as_numbers(frame)

        def choose() -> dict[Formula, float]:
            scout = Scout(numeric, target, context)
            proposals = Proposals(Calculator(scout.frame), scout.ranked, date_sources(frame))
            return self._formulas(scout, proposals, target.task.outputs, context.seed)

        state: State = {"formulas": shared(self, frame, target, context, choose), "learnt": {}}
        limits.check_memory(self.label, len(frame), len(state["formulas"]))
        calculator = Calculator(numeric, state["learnt"])
        plain, keys = _by_sort(state)
        state["target"], encoded = _TARGET.fit(_cells(keys, calculator), target, context)
        features = [Feature(name_of(formula), sources_of(formula)) for formula in plain]
        features += [Feature(one.name, sources_of(keys[one.sources[0]])) for one in encoded.features]
        return state, Matrix(len(frame), [*map(calculator.column, plain), *encoded.numbers]).named(features)

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        calculator = Calculator(with_dates_as_numbers(frame), state["learnt"])
        plain, keys = _by_sort(state)
        encoded = _TARGET.transform(state["target"], _cells(keys, calculator))
        return Matrix(len(frame), [*map(calculator.column, plain), *encoded.numbers])


def _by_sort(state: State) -> tuple[list[Formula], dict[str, Formula]]:
    """The formulas that need no labels, and the keys of the target encodings by name."""
    keys = [formula[1] for formula in state["formulas"] if is_target(formula)]
    return [formula for formula in state["formulas"] if not is_target(formula)], {name_of(key): key for key in keys}


def _cells(keys: dict[str, Formula], calculator: Calculator) -> pd.DataFrame:
    cells = {name: calculator.cells(key) for name, key in keys.items()}
    return pd.DataFrame(cells, pd.RangeIndex(len(calculator.frame)))


class Discover(_Deriving):
    """Adds the derived features that explain most of what a quick booster leaves. The columns themselves stay.

    It tries sums, differences, products and ratios; a number's mean and spread within a group, and its distance from
    that mean; target and count encodings of exact values, pairs and triples; digits and roundings; and differences of
    dates. Each round builds on the best of the round before. All of this happens on a sample of one fold's training
    rows. The verdict names the features that most folds find beyond doubt. It takes all columns but text by default.

    Args:
        max_features: The most columns to add. It adds fewer, or none, where the rest explain nothing.
        rounds: How many rounds. The first joins two columns, the second up to four, and so on.
    """

    max_features: int = 36
    rounds: int = 3

    def __init__(self, columns: str | Sequence[str] | None = None, **settings: object) -> None:
        super().__init__(columns, **settings)
        if min(self.max_features, self.rounds) < 1:
            raise UserError("Discover's max_features and rounds are at least 1.")

    def _formulas(self, scout: Scout, proposals: Proposals, outputs: int, seed: int) -> dict[Formula, float]:
        return Rounds(scout, proposals, outputs).run(self.rounds, self.max_features)

    def findings(self, state: State) -> dict[str, float]:
        return {name_of(formula): strength for formula, strength in state["formulas"].items() if strength > CLEAR}


class RandomFormulas(_Deriving):
    """Adds many random sums, differences, products and ratios of two or three numbers, for extra-randomized trees.

    None is screened, so it also offers those that help only deep in a tree. The more important columns are drawn more
    often. The columns themselves stay. It takes all columns but text by default, and combines the numbers among them.

    Args:
        count: How many columns to add. A table with few numbers may give fewer.
    """

    count: int = 100

    def _formulas(self, scout: Scout, proposals: Proposals, outputs: int, seed: int) -> dict[Formula, float]:
        numbers, rng = proposals.numbers, np.random.default_rng(seed)
        if len(numbers) < 2:
            return {}
        chances = 1 / (np.arange(len(numbers)) + 4)
        drawn: dict[Formula, float] = {}
        for _ in range(3 * self.count):
            size = min(int(rng.integers(2, 4)), len(numbers))
            formula, *others = (numbers[at] for at in rng.choice(len(numbers), size, False, chances / chances.sum()))
            for other in others:
                choices = proposals.arithmetic(formula, other)
                formula = choices[rng.integers(len(choices))]
            if is_arithmetic(formula) and len(drawn) < self.count:
                drawn[upright(formula, proposals.calculator)] = 0.0
        return drawn
