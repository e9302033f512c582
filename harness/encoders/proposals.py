"""Which derived features are worth a look, given the columns that matter most and the features found so far."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from harness.encoders.base import is_number
from harness.encoders.formulas import Calculator, Formula, combined, inverted, is_arithmetic, sources_of

MOST_NUMBERS, MOST_KEYS, MOST_PARENTS = 18, 10, 5
FEW_VALUES = 16  # a number with no more is crossed as it is, and one with more by its bins
ALIKE_SCALE = 20  # beyond this ratio of spreads, a sum is little else than its larger term


class Proposals:
    """`ranked` has the columns, most important first. `dates` gives the date that a column is made from."""

    def __init__(self, calculator: Calculator, ranked: Sequence[str], dates: Mapping[str, str]) -> None:
        self.calculator, frame = calculator, calculator.frame
        self._dates = [name for name in ranked if dates.get(name) == name][:MOST_KEYS]
        leading = [name for name in ranked if dates.get(name) != name][: 4 * MOST_NUMBERS]
        self._distinct = {name: frame[name].nunique() for name in leading}
        varied = [name for name in leading if self._distinct[name] > 1]
        amounts = [name for name in varied if is_number(frame[name]) and name not in dates]
        self.numbers = [name for name in amounts if self._distinct[name] > 2][:MOST_NUMBERS]
        repeating = [name for name in varied if self._distinct[name] < len(frame) / 3]
        self._repeating = repeating[: 2 * MOST_KEYS]
        self._groups = [name for name in repeating if self._distinct[name] > 2][: MOST_KEYS // 2]
        self._keys = [self._as_key(name) for name in varied if name in repeating or name in self.numbers][:MOST_KEYS]
        self._spreads: dict[Formula, float] = {}

    def _as_key(self, name: str) -> Formula:
        has_many_values = is_number(self.calculator.frame[name]) and self._distinct[name] > FEW_VALUES
        return ("bins", name) if has_many_values else name

    def first(self) -> list[Formula]:
        """Features of one column or two."""
        found = [formula for pair in combinations(self.numbers, 2) for formula in self.arithmetic(*pair)]
        found += [combined("sum", one, other, -1) for one, other in combinations(self._dates, 2)]
        for name, group in product(self.numbers[:6], self._groups):
            if name != group:
                found += self._within(name, group)
        keys: list[Formula] = [name for name in self._repeating if self._distinct[name] > FEW_VALUES]
        # Trees find for themselves what the bins of two numbers say together.
        keys += [_cross(*pair) for pair in combinations(self._keys, 2) if any(isinstance(key, str) for key in pair)]
        keys += [_cross(*pair) for pair in combinations(self._groups, 2)]
        for name in self.numbers[:MOST_KEYS]:
            digits, roundings = self._by_place(name)
            found += digits
            keys += roundings
        return found + [(statistic, key) for key in keys for statistic in ("target", "count")]

    def built_on(self, parents: Sequence[Formula]) -> list[Formula]:
        """The best features of the last round, each joined with one more column or with another of them."""
        keys = [parent[1] for parent in parents if parent[0] in ("target", "count")]
        pairs = [key for key in dict.fromkeys(keys) if key[0] == "cross" and len(key) == 3][:MOST_PARENTS]
        amounts = [parent for parent in parents if is_arithmetic(parent)][:MOST_PARENTS]
        found: list[Formula] = []
        for pair in [*product(amounts, self.numbers[:12]), *combinations(amounts, 2)]:
            found += self.arithmetic(*pair)
        for amount, group in product(amounts[:2], self._groups):
            found += self._within(amount, group)
        for pair, key in product(pairs, self._keys):
            if sources_of(key)[0] not in sources_of(pair):
                found += [(statistic, _cross(*pair[1:], key)) for statistic in ("target", "count")]
        return found

    def arithmetic(self, left: Formula, right: Formula) -> list[Formula]:
        """Their product and ratio and, if their scales are alike, their sum and difference."""
        smaller, larger = sorted([self._spread(left), self._spread(right)])
        operations = ("product", "sum") if larger < ALIKE_SCALE * smaller else ("product",)
        made = [combined(operation, left, right, sign) for operation in operations for sign in (-1, 1)]
        return [formula for formula in made if formula]

    def _spread(self, formula: Formula) -> float:
        if formula not in self._spreads:
            values = self.calculator.values(formula)[:2000]
            values = np.sort(values[np.isfinite(values)])
            tail = len(values) // 50
            self._spreads[formula] = float(values[-1 - tail] - values[tail]) if len(values) else 0.0
        return self._spreads[formula]

    def _within(self, measured: Formula, group: str) -> Iterator[Formula]:
        mean = ("mean", measured, group)
        yield from (mean, ("spread", measured, group))
        yield from (combined(operation, measured, mean, -1) for operation in ("sum", "product"))

    def _by_place(self, name: str) -> tuple[list[Formula], list[Formula]]:
        """A number's last digits, if it is written with few decimals; and its roundings, as keys."""
        if self._distinct[name] <= FEW_VALUES or not self._spread(name):
            return [], []
        highest = int(np.floor(np.log10(self._spread(name))))
        roundings = [("round", name, place) for place in (highest - 1, highest - 2)]
        values = self.calculator.values(name)[:2000]
        values = values[np.abs(values) < 1e15]
        lowest = next((place for place in range(0, -4, -1) if _are_whole(values / 10.0**place)), highest)
        digits: list[Formula] = [("digit", name, place) for place in range(lowest, min(lowest + 3, highest))]
        return digits + ([("fraction", name)] if lowest < 0 < highest else []), roundings


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=2e-7, atol=0))  # float32 is this exact


def _cross(*keys: Formula) -> Formula:
    return "cross", *sorted(keys, key=sources_of)


def upright(formula: Formula, calculator: Calculator) -> Formula:
    """A difference or a ratio the way round that a person would write it: `end - start`, and `debt / income`."""
    if not is_arithmetic(formula) or sum(factor for _, factor in formula[1]):
        return formula
    if not all(isinstance(term, str) or is_arithmetic(term) for term, _ in formula[1]):  # a group's mean comes last
        return formula
    values, other = calculator.values(formula), inverted(formula)
    present = max(int(np.count_nonzero(~np.isnan(values))), 1)
    if formula[0] == "sum":
        return other if np.count_nonzero(values < 0) > 0.7 * present else formula
    by_zero, other_by_zero = np.isinf(values).mean(), (values == 0).mean()
    if abs(by_zero - other_by_zero) > 0.005:
        return other if by_zero > other_by_zero else formula
    return other if np.count_nonzero(np.abs(values) > 1) > 0.7 * present else formula
