"""What is known of a table, as traits that the portfolio's conditions ask about: at sight, and from residuals."""

import numpy as np

from harness.core.target import Labels, per_exposure
from harness.dataset.training_data import TrainingData
from harness.encoders.base import is_number
from harness.encoders.dates import date_sources, with_dates_as_numbers
from harness.encoders.formulas import Calculator, is_target
from harness.encoders.proposals import Proposals
from harness.encoders.scouting import inner_parts, sampled_rows
from harness.encoders.screening import Screen, cells_of, in_bins
from harness.parts.ranks import fit_ranks, normal_scores
from harness.tables.cells import CATEGORY, TEXT, typed_kinds

MANY_LEVELS, MANY_ROWS, FEW_ROWS = 30, 120_000, 8000
WEAK, STRONG = 0.1, 0.4  # shares of the labels' variance that a first model explains
STRUCTURE = 6.0  # standard errors
ALIKE = 0.06  # correlation between the residuals of nearest neighbours
GROWING = 2.0  # errors in the top third of the predictions, over those in the bottom third
MOST_COLUMNS, MOST_OUTPUTS = 200, 4


def _named(found: dict[str, bool]) -> set[str]:
    return {name if holds else f"no_{name}" for name, holds in found.items()}


def rare_share(target: Labels) -> float:
    """The share of the rows that the rarer of two classes has."""
    return float(min(target.y.mean(), 1 - target.y.mean()))


def traits_at_sight(data: TrainingData) -> set[str]:
    """Each trait is there under its name, or with `no_` before it. Labels count only through their balance."""
    frame, target, kinds = data.frame, data.target, typed_kinds(data.frame)
    levels = [len(frame[name].cat.categories) for name in frame if kinds[name] == CATEGORY]
    many_levels = sum(count > MANY_LEVELS for count in levels)
    found = {
        "many_rows": len(frame) > MANY_ROWS,
        "few_rows": len(frame) < FEW_ROWS,
        "numbers": any(kind not in (CATEGORY, TEXT) for kind in kinds.values()),
        "categories": len(levels) > 0,
        "text": TEXT in kinds.values(),
        "many_levels": many_levels > 0,
        "mostly_many_levels": many_levels > frame.shape[1] / 3,
        "rare_class": target.task.kind == "binary" and rare_share(target) < 0.15,
        "amounts": target.task.kind == "regression",
        "sizes": target.task.loss == "squared" and target.y.min() >= 0,
        "classes": target.task.kind == "multiclass",
    }
    return _named(found)


def traits_of_residuals(data: TrainingData, oof: np.ndarray) -> set[str]:
    """How strong the signal is, and what could explain the rest, given a model's OOF predictions.

    These only steer which candidates are tried. Each of those finds its own features, inside its folds.
    """
    scored = np.flatnonzero(~np.isnan(oof[:, 0]))
    rates = data.target.as_rates()
    labels = rates.take(scored).indicators().astype(np.float64)
    predicted = per_exposure(oof.astype(np.float64), data.target.exposure)[scored].T
    weight = np.ones(len(scored)) if rates.weight is None else rates.weight[scored]
    if rates.task.loss == "squared_log":
        labels, predicted = map(rates.task.loss_function.link, (labels, predicted))
    centred = labels - np.average(labels, axis=1, weights=weight)[:, None]
    explained = 1 - (np.square(labels - predicted) @ weight).sum() / max((np.square(centred) @ weight).sum(), 1e-300)
    found = {"weak_signal": explained < WEAK, "strong_signal": explained > STRONG}
    found["proportional"] = rates.task.kind == "regression" and _errors_grow(labels[0], predicted[0])

    rows = sampled_rows(rates.take(scored), data.frame.shape[1], np.random.default_rng(data.seed))[:10_000]
    residuals = (labels - predicted)[:, rows] * weight[rows]
    outputs = np.argsort(-np.square(residuals).sum(axis=1))[:MOST_OUTPUTS]
    residuals = residuals[outputs] - residuals[outputs].mean(axis=1, keepdims=True)
    if len(rows) < 100 or not residuals.any():
        return _named(found)
    names = [name for name, kind in typed_kinds(data.frame).items() if kind != TEXT][:MOST_COLUMNS]
    frame = data.frame[names].take(scored[rows]).reset_index(drop=True)
    sample = _Sample(Calculator(with_dates_as_numbers(frame)), rates.take(scored[rows]), data.seed)
    ranked = sample.ranked(predicted[outputs][:, rows])
    proposals = Proposals(sample.calculator, ranked[:12], date_sources(frame))
    found |= sample.structure(residuals, ranked, proposals)
    return _named(found | {"local": sample.agrees_with_neighbours(residuals, proposals.numbers[:8])})


def _errors_grow(labels: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether large amounts are missed by much more than small ones, as where effects multiply."""
    low, *_, high = np.array_split(np.abs(labels - predicted)[np.argsort(predicted)], 3)
    return bool(high.sum() > GROWING * low.sum())


class _Sample:
    def __init__(self, calculator: Calculator, target: Labels, seed: int) -> None:
        self.calculator, self._group, self._part = calculator, target.group, inner_parts(target, seed)

    def _screen(self, values: np.ndarray) -> Screen:
        return Screen(values - values.mean(axis=1, keepdims=True), np.ones_like(values), self._part, self._group)

    def _cells(self, name: str) -> np.ndarray:
        if is_number(self.calculator.frame[name]):
            return in_bins(self.calculator.values(name))
        return self.calculator.codes(name)

    def ranked(self, predicted: np.ndarray) -> list[str]:
        """The columns, by how much the predictions follow each."""
        screen = self._screen(predicted)
        return sorted(self.calculator.frame, key=lambda name: -screen.strength(self._cells(name)))

    def structure(self, residuals: np.ndarray, ranked: list[str], proposals: Proposals) -> dict[str, bool]:
        """Whether formulas, and whether target encodings, explain what single columns don't."""
        screen, best = self._screen(residuals), {"derived": 0.0, "crossed": 0.0}
        for name in ranked[:12]:
            screen.explain(self._cells(name))
        for formula in filter(None, proposals.first()):
            sort = "crossed" if is_target(formula) else "derived"
            best[sort] = max(best[sort], screen.strength(cells_of(formula, self.calculator)))
        return {sort: strength > STRUCTURE for sort, strength in best.items()}

    def agrees_with_neighbours(self, residuals: np.ndarray, numbers: list[str]) -> bool:
        """Whether rows that lie close, and are of different groups, err alike."""
        from scipy.spatial import KDTree

        if len(numbers) < 2:
            return False
        columns = [self.calculator.column(name) for name in numbers]
        points = np.nan_to_num(np.column_stack([normal_scores(fit_ranks(column), column) for column in columns]))
        points += np.random.default_rng(0).normal(0, 1e-3, points.shape)  # so that a row is its own nearest
        nearest = KDTree(points).query(points, [2], eps=1.0)[1][:, 0]
        products = (residuals * residuals[:, nearest]).sum(axis=0)
        if self._group is not None:
            products *= self._group != self._group[nearest]
        return bool(products.sum() / np.square(residuals).sum() > max(ALIKE, 4 / np.sqrt(len(points))))
