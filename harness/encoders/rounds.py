"""`Discover`'s choice of features, round by round."""

import numpy as np
import pandas as pd

from harness.encoders.formulas import Formula, is_arithmetic, is_target, sources_of
from harness.encoders.proposals import Proposals, upright
from harness.encoders.scouting import Scout
from harness.encoders.screening import cells_of

USEFUL = 3.0  # standard errors, for a feature to be kept; a few useless ones pass, and cost a model little
CLEAR = 7.0  # and for it to be named; the best of a thousand useless ones seldom passes
MOST_SHORT_CUTS = 8


class Rounds:
    """Holds what has been found so far. `outputs` is how many columns a target encoding takes."""

    def __init__(self, scout: Scout, proposals: Proposals, outputs: int) -> None:
        self._scout, self._proposals, self._calculator = scout, proposals, proposals.calculator
        self._outputs, self._labels = outputs, scout.screen_of_labels()
        self._found: dict[Formula, float] = {}
        self._bins: dict[Formula, np.ndarray] = {}

    def run(self, rounds: int, room: int) -> dict[Formula, float]:
        """Formulas that fill at most `room` columns, each with its strength."""
        offered, seen = self._proposals.first(), set()
        for rounds_left in range(rounds, 0, -1):
            new = [formula for formula in dict.fromkeys(offered) if formula and formula not in seen]
            seen.update(new)
            share = room if rounds_left == 1 else -(-room * 3 // 5)
            best = self._short_cuts(new, share)
            best |= self._explaining(new, share - len(best), besides=best)
            best = {upright(formula, self._calculator): strength for formula, strength in best.items()}
            self._found |= best
            self._bins = {}
            room -= sum(map(self._width, best))
            if rounds_left == 1 or room <= 0 or max(best.values(), default=0) < CLEAR:
                break
            self._scout.learn([column for formula in best for column in self._for_scout(formula)])
            offered = self._proposals.built_on(list(best))
        return self._found

    def _width(self, formula: Formula) -> int:
        return self._outputs if is_target(formula) else 1

    def _cells(self, formula: Formula) -> np.ndarray:
        if is_target(formula):
            return cells_of(formula, self._calculator)
        if formula not in self._bins:
            self._bins[formula] = cells_of(formula, self._calculator)
        return self._bins[formula]

    def _short_cuts(self, offered: list[Formula], room: int) -> dict[Formula, float]:
        """Formulas that tell the labels better than any of their parts, if a booster that starts with them does better.

        Trees follow a smooth function of a ratio in steps. They err to both sides of it, so its bins hardly show that.
        """
        parts = [*self._proposals.numbers, *filter(is_arithmetic, self._found)]
        of_parts = [(set(sources_of(part)), self._labels.strength(self._cells(part))) for part in parts]
        telling = {}
        for formula in filter(is_arithmetic, offered):
            sources = set(sources_of(formula))
            of_best_part = max((strength for own, strength in of_parts if own <= sources), default=0)
            strength = self._labels.strength(self._cells(formula))
            if strength > max(1.15 * of_best_part, CLEAR):
                telling[formula] = strength
        tried = sorted(telling, key=lambda formula: -telling[formula])[: min(MOST_SHORT_CUTS, room)]
        if not tried:
            return {}
        lead, shares = self._scout.try_afresh([self._calculator.column(formula) for formula in tried])
        if lead <= USEFUL:
            return {}
        # Squared, the lead is on about the scale of a screen's strength. The formulas share it as they share the gain.
        ranked = sorted(zip(tried, shares / (shares.max() or 1.0)), key=lambda pair: -pair[1])
        return {formula: float(0.6 * lead**2 * share) for formula, share in ranked if share > 0.3}

    def _explaining(self, offered: list[Formula], room: int, besides: dict[Formula, float]) -> dict[Formula, float]:
        """The formulas that explain most of the residuals. Each must explain what those before it don't.

        `besides` come first and take no room. One of them is given again if it is stronger here than it was.
        """
        screen, best = self._scout.screen(), {}
        for formula in besides:
            if (strength := screen.strength(self._cells(formula))) > besides[formula]:
                best[formula] = strength
            screen.explain(self._cells(formula))
        strengths = {formula: screen.strength(self._cells(formula)) for formula in offered if formula not in besides}
        for formula in sorted(strengths, key=lambda formula: -strengths[formula]):
            if strengths[formula] < USEFUL or room <= 0:
                break
            cells = self._cells(formula)
            strength = screen.strength(cells)
            if strength >= USEFUL and self._width(formula) <= room:
                best[formula] = strength
                room -= self._width(formula)
                screen.explain(cells)
        return best

    def _for_scout(self, formula: Formula) -> list[np.ndarray]:
        if is_target(formula):
            return self._scout.encoded(pd.Series(self._calculator.codes(formula[1])))
        return [self._calculator.column(formula)]
