"""Folds: which rows train and which validate, outside and inside a fit."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core.errors import UserError
from harness.core.target import Labels

TOO_EARLY = -1  # the first block of time: it trains, and nothing can predict it
HOLDOUT = -2


@dataclass(frozen=True)
class Folds:
    """Each row's validation fold. It is also a scikit-learn splitter."""

    of_row: np.ndarray
    by_time: bool = False

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    def training(self, fold: int) -> np.ndarray:
        """`len(folds)` names the fit on all rows."""
        allowed = self.of_row < fold if self.by_time else self.of_row != fold
        return np.flatnonzero(allowed & (self.of_row != HOLDOUT))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.of_row == fold)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, ...]]:
        if X is not None and np.shape(X)[0] != len(self.of_row):
            raise UserError(
                f"These folds are for {len(self.of_row):,} rows, not {np.shape(X)[0]:,}. "
                "Pass the whole training table, in its own order."
            )
        return ((self.training(fold), self.validation(fold)) for fold in range(len(self)))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self)


def time_blocks(time: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` blocks of about equal size, numbered from 0. Equal times share a block."""
    ordered = np.sort(time)
    starts = np.unique(ordered[np.arange(1, count) * len(time) // count])
    return np.searchsorted(starts[starts > ordered[0]], time, side="right")


def _deal(strata: tuple[np.ndarray, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    """Deals items that are sorted by stratum into `count` piles, each round in a random order."""
    items = len(strata[0])
    shuffled = rng.permutation(items)
    order = shuffled[np.lexsort([stratum[shuffled] for stratum in strata])]
    rounds = rng.permuted(np.tile(np.arange(count), (-(-items // count), 1)), axis=1)
    piles = np.empty(items, np.int16)
    piles[order] = rounds.reshape(-1)[:items]
    return piles


def split_rows(target: Labels, count: int, seed: int) -> Folds:
    """Folds that respect time or groups. Every inner split comes from here.

    Without time, the labels are balanced across the folds. With it, each fold trains on earlier rows alone, and the
    first block of time is never validated. The result's `split()` yields each fold's training and validation row
    numbers, and its `of_row` has each row's fold, or -1 in that first block.

    Args:
        target: The labels of the rows to split, with their groups and times.
        count: How many folds. There may be fewer if groups or distinct times are few.
        seed: Decides how rows or groups are dealt. Folds in time don't use it.
    """
    if target.time is not None:
        return Folds((time_blocks(target.time, count + 1) - 1).astype(np.int16), by_time=True)
    rng = np.random.default_rng(seed)
    if target.group is None:
        return Folds(_deal((target.y,), count, rng))
    _, group, sizes = np.unique(target.group, return_inverse=True, return_counts=True)
    return Folds(_deal((sizes, np.bincount(group, target.y) / sizes), count, rng)[group])


def outer_folds(target: Labels, count: int, seed: int) -> Folds:
    """Plain rows get scikit-learn's folds, so that outside code can make the same ones."""
    if target.time is not None or target.group is not None:
        return split_rows(target, count, seed)
    from sklearn.model_selection import KFold, StratifiedKFold

    splitter = KFold if target.task.kind == "regression" else StratifiedKFold
    of_row = np.empty(len(target), np.int16)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # init names rare classes itself
        for fold, (_, rows) in enumerate(splitter(count, shuffle=True, random_state=seed).split(of_row, target.y)):
            of_row[rows] = fold
    return Folds(of_row)


def holdout_rows(target: Labels, fraction: float, seed: int) -> np.ndarray:
    """A mask of the sealed rows: the latest ones, or a stratified sample of rows or whole groups."""
    if target.time is not None:
        return target.time >= np.sort(target.time)[min(round(len(target) * (1 - fraction)), len(target) - 1)]
    rng = np.random.default_rng([seed, 1])
    group = np.arange(len(target)) if target.group is None else target.group
    _, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
    order = np.lexsort([rng.random(len(sizes)), np.bincount(group, target.y) / sizes])
    quota = np.floor(np.arange(len(sizes) + 1) * fraction + rng.random())
    sealed = np.empty(len(sizes), bool)
    sealed[order] = np.diff(quota) > 0
    return sealed[group]
