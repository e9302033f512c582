"""Derived features as formulas: what they are called, what they read, and their values.

A formula is plain data, so that a stored one outlives any class of ours. It is a column's name, or one of:

    ("sum", terms), ("product", terms)   each term is a formula with its factor, or with its power
    ("digit", column, place)             the digit that counts 10 ** place
    ("fraction", column)                 what follows the decimal mark
    ("round", column, place)             the nearest multiple of 10 ** place
    ("bins", column)                     its quantile bin
    ("cross", key, key, …)               each combination of the keys' values
    ("mean", formula, key), ("spread", formula, key), ("count", key), ("target", key)

A key is a formula whose values are taken as levels.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from harness.encoders.levels import fit_levels, level_codes
from harness.parts.matrix import as_float32, binned, origin_of, quantile_edges

Formula = Any
KEY_BINS = 10
_LIKE_A_FORMULA = re.compile(r" (?:[-+*/×]|by) |[()]")


def combined(operation: str, left: Formula, right: Formula, sign: int) -> Formula:
    """The sum or product of two formulas; with a `sign` of -1, their difference or ratio.

    It has one form whatever the order in which it was built, so that folds can agree on it. None if terms cancel.
    """
    factors: Counter[Formula] = Counter()
    for formula, outer in ((left, 1), (right, sign)):
        is_alike = not isinstance(formula, str) and formula[0] == operation
        for term, factor in formula[1] if is_alike else [(formula, 1)]:
            factors[term] += outer * factor
    if 0 in factors.values() or len(factors) < 2:
        return None
    terms = tuple(sorted(factors.items(), key=lambda item: (not isinstance(item[0], str), name_of(item[0]))))
    leads_with_minus = (factors.total(), terms[0][1]) < (0, 0)
    return inverted((operation, terms)) if leads_with_minus else (operation, terms)


def inverted(formula: Formula) -> Formula:
    """A sum's negative, or a product's reciprocal."""
    operation, terms = formula
    return operation, tuple((term, -factor) for term, factor in terms)


def name_of(formula: Formula) -> str:
    """As a person would write it, such as `debt / income`. A column whose name reads as a formula is quoted."""
    match formula:
        case ("sum", terms):
            added, taken = _by_sign(terms)
            return " - ".join([" + ".join(added), *taken])
        case ("product", terms):
            above, below = _by_sign(terms)
            return " / ".join([" * ".join(above), *below])
        case ("digit" | "round" as operation, column, place):
            return f"{operation}({name_of(column)}, {10.0**place:g})"
        case ("cross", *keys):
            return " × ".join(map(name_of, keys))
        case ("mean" | "spread" as operation, measured, key):
            return f"{operation}({name_of(measured)} by {name_of(key)})"
        case (operation, inner):
            return f"{operation}({name_of(inner)})"
    return f"`{formula}`" if _LIKE_A_FORMULA.search(formula) else formula


def _by_sign(terms: tuple[tuple[Formula, int], ...]) -> tuple[list[str], list[str]]:
    """The names of the terms with a positive factor, and of the others. Each stands as often as it counts."""
    positive: list[str] = []
    negative: list[str] = []
    for term, factor in terms:
        name = f"({name_of(term)})" if is_arithmetic(term) else name_of(term)
        (positive if factor > 0 else negative).extend([name] * abs(factor))
    return positive, negative


def is_arithmetic(formula: Formula) -> bool:
    return not isinstance(formula, str) and formula[0] in ("sum", "product")


def is_target(formula: Formula) -> bool:
    return not isinstance(formula, str) and formula[0] == "target"


def sources_of(formula: Formula) -> tuple[str, ...]:
    """The columns that it reads."""
    if isinstance(formula, str):
        return (formula,)
    if is_arithmetic(formula):
        inner = [term for term, _ in formula[1]]
    else:
        inner = [part for part in formula[1:] if not isinstance(part, int)]
    return tuple(dict.fromkeys(name for part in inner for name in sources_of(part)))


class Calculator:
    """Works out formulas on some rows, all but ("target", key), which needs labels.

    Levels, bins and statistics are taken from `learnt`. Those that it lacks are learnt from these rows and put there,
    so the training rows come first. Without `learnt`, nothing is kept for other rows, which is quicker.
    """

    def __init__(self, frame: pd.DataFrame, learnt: dict[Any, Any] | None = None) -> None:
        self.frame, self._learnt = frame, learnt
        self._columns: dict[str, np.ndarray] = {}
        self._codes: dict[Formula, np.ndarray] = {}

    def _once(self, key: Any, learn: Callable[[], Any]) -> Any:
        if self._learnt is None:
            return learn()
        if key not in self._learnt:
            self._learnt[key] = learn()
        return self._learnt[key]

    def column(self, formula: Formula) -> np.ndarray:
        """Its values as a model gets them: float32, and missing where they aren't finite."""
        values = self.values(formula)
        values = np.where(np.isfinite(values), values, np.nan)
        return as_float32(values - self._once(("origin", formula), lambda: origin_of(values)))

    def values(self, formula: Formula) -> np.ndarray:
        """As float64. A division by zero gives infinity."""
        if isinstance(formula, str):
            if formula not in self._columns:
                self._columns[formula] = self.frame[formula].to_numpy(np.float64)
            return self._columns[formula]
        with np.errstate(all="ignore"):
            return self._derived(formula)

    def _derived(self, formula: Formula) -> np.ndarray:
        match formula:
            case ("sum", terms):
                return self._folded(terms, np.add, np.subtract)
            case ("product", terms):
                return self._folded(terms, np.multiply, np.divide)
            case ("digit", column, place):
                return np.floor(np.abs(self._in_units(column, place))) % 10
            case ("fraction", column):
                return np.round(np.abs(self._in_units(column, 0)) % 1, 3)
            case ("round", column, place):
                return np.floor(self._in_units(column, place) + 0.5) * 10.0**place
            case ("bins", column):
                values = self.values(column)
                return binned(values, self._once(formula, lambda: quantile_edges(values, KEY_BINS))).astype(np.float64)
            case ("count", key):
                codes = self.codes(key)
                return self._once(formula, lambda: np.maximum(np.bincount(codes), 1.0))[codes]
            case ("mean" | "spread" as statistic, measured, key):
                codes = self.codes(key)
                return self._once(formula, lambda: _within_levels(statistic, self.values(measured), codes))[codes]
        raise ValueError(f"{formula!r} has no values of its own.")

    def _folded(self, terms: tuple[tuple[Formula, int], ...], up: np.ufunc, down: np.ufunc) -> np.ndarray:
        result = up.identity
        for term, factor in terms:
            values = self.values(term)
            for _ in range(abs(factor)):
                result = (up if factor > 0 else down)(result, values)
        return np.asarray(result)

    def _in_units(self, column: str, place: int) -> np.ndarray:
        """Rounded, since 0.29 is 28.999… hundredths in binary."""
        return np.round(self.values(column) / 10.0**place, 3)

    def cells(self, key: Formula) -> pd.Series:
        """A column in which each of the key's levels is one value."""
        if isinstance(key, str):
            return self.frame[key].reset_index(drop=True)
        if key[0] != "cross":
            return pd.Series(self.values(key))
        crossed = np.zeros(len(self.frame), np.int64)
        for part in key[1:]:
            crossed = (crossed << 21) + self.codes(part)  # three keys of two million levels fit
        return pd.Series(crossed)

    def codes(self, key: Formula) -> np.ndarray:
        """The key's levels, numbered from 1. One that the training rows lacked is 0."""
        if key in self._codes:
            return self._codes[key]
        cells = self.cells(key)
        if self._learnt is None:
            codes = pd.factorize(cells, use_na_sentinel=False)[0] + 1
        else:
            codes = level_codes(self._once(("levels", key), lambda: fit_levels(cells)), cells)
        if isinstance(key, str) or key[0] != "cross":  # crosses are too many to keep
            self._codes[key] = codes
        return codes


def _within_levels(statistic: str, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean or standard deviation for each code. All rows together count as one more row of every level."""
    is_present = np.isfinite(values)
    present, places, width = values[is_present], codes[is_present], int(codes.max()) + 1
    if not len(present):
        return np.full(width, np.nan)
    rows = np.bincount(places, minlength=width) + 1
    means = (np.bincount(places, present, width) + present.mean()) / rows
    if statistic == "mean":
        return means
    squares = np.square(present - means[places])
    return np.sqrt((np.bincount(places, squares, width) + squares.mean()) / rows)
