"""Rows that copy other rows. A model that has seen one copy knows the next one's label, and new rows have none."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from harness.core.target import Labels

MOST_SHARE = 0.05  # of the rows, beyond chance
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Copies:
    count: int  # rows that repeat an earlier one, label included
    groups: np.ndarray  # rows with the same features share a number, and so do the user's groups that they join


def find_copies(features: pd.DataFrame, target: Labels) -> Copies | None:
    """None unless copies are more than `MOST_SHARE` of the rows beyond what chance gives a table this narrow."""
    rows = len(target)
    columns = [_bits(cells) for _, cells in features.items() if not _names_each_row(cells)]
    if not columns:
        return None
    twins = _numbered(columns)
    repeats = rows - (twins.max() + 1)
    if repeats <= MOST_SHARE * rows:
        return None
    labels = pd.factorize(target.y)[0]
    count = rows - (_numbered([twins, labels]).max() + 1)
    if count <= MOST_SHARE * rows or repeats * _share_by_labels(twins, labels) <= MOST_SHARE * rows:
        return None
    if repeats - _repeats_by_chance(columns, rows - repeats) <= MOST_SHARE * rows:
        return None
    return Copies(int(count), twins if target.group is None else _joined(twins, target.group))


def _names_each_row(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) and len(cells.cat.categories) == len(cells)


def _bits(cells: pd.Series) -> np.ndarray:
    values = cells.array.codes if isinstance(cells.dtype, pd.CategoricalDtype) else cells.to_numpy()
    return values.view(f"u{values.itemsize}")


def _numbered(columns: list[np.ndarray]) -> np.ndarray:
    """One number, from 0, for each distinct row of whole-number columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        np.add(hashes, column, out=hashes, dtype=np.uint64, casting="unsafe")
        hashes *= _ODD
        hashes ^= hashes >> np.uint64(32)
    return pd.factorize(hashes)[0]


def _share_by_labels(twins: np.ndarray, labels: np.ndarray) -> float:
    """The most of the repeats that can be copies: those that merely look alike often differ in their label."""
    first = np.unique(twins, return_index=True)[1][twins]
    repeats = np.flatnonzero(first != np.arange(len(twins)))
    shares = np.bincount(labels[repeats]) / len(repeats)
    differing_by_chance = 1 - (shares**2).sum()
    differing = np.mean(labels[repeats] != labels[first[repeats]])
    # Rows that look alike differ less than any two rows do, by as much as half where the signal is strong.
    return float(1 - 2 * differing / differing_by_chance) if differing_by_chance else 1.0


def _repeats_by_chance(columns: list[np.ndarray], distinct_rows: int) -> int:
    """The repeats left once each column is shuffled. The coarsest stay as they are, and the rest move within them."""
    rng, rows = np.random.default_rng(0), len(columns[0])
    strata = np.zeros(rows, np.intp)
    shuffled: list[np.ndarray] = []
    for column in sorted(columns, key=lambda column: len(pd.unique(column))):
        finer = _numbered([strata, column])
        if finer.max() < distinct_rows / 10 and not shuffled:
            strata = finer
            continue
        moved = np.empty_like(column)
        moved[np.argsort(strata, kind="stable")] = column[np.argsort(strata + rng.random(rows))]
        shuffled.append(moved)
        if (repeats := rows - (_numbered([strata, *shuffled]).max() + 1)) < rows / 1000:
            break  # further columns could only lower it
    return int(repeats)


def _joined(twins: np.ndarray, groups: np.ndarray) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    first_twin = groups.max() + 1
    size = first_twin + twins.max() + 1
    links = sparse.coo_matrix((np.ones(len(twins), bool), (groups, first_twin + twins)), (size, size))
    return connected_components(links, directed=False)[1][groups]
