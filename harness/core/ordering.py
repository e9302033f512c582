"""Sorting with ties, shared by ranks and by every ranking metric."""

import sys

import numpy as np

_LOW, _HIGH = (0, 1) if sys.byteorder == "little" else (1, 0)


class Ordering:
    """The ascending order of some values, and the runs of equal ones within it."""

    def __init__(self, values: np.ndarray) -> None:
        self.order, ordered = _sort(values)
        repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
        # Ties are usually few, so only they are visited again.
        breaks = np.diff(repeats) > 1
        first = np.concatenate([repeats[:1], repeats[1:][breaks]])
        last = np.concatenate([repeats[:-1][breaks], repeats[-1:]]) + 1
        sizes = last - first + 1
        self._first, self._last = np.repeat(first, sizes), np.repeat(last, sizes)
        self._tied = self._first + np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)

    def balance(self, mass: np.ndarray | None = None) -> np.ndarray:
        """For each sorted row, the mass below it less the mass above it. Without `mass`, rows count 1."""
        if mass is None:
            count = len(self.order)
            balance = np.arange(1 - count, count, 2, dtype=np.float64)
            balance[self._tied] = self._first + self._last + 1 - count
            return balance
        balance = np.cumsum(mass, dtype=np.float64)
        total = balance[-1]
        tied = balance[self._first] - mass[self._first] + balance[self._last]
        balance += balance
        balance -= mass
        balance[self._tied] = tied
        balance -= total
        return balance

    def up_to(self, mass: np.ndarray) -> np.ndarray:
        """For each sorted row, the mass at or below its value."""
        total = np.cumsum(mass, dtype=np.float64)
        total[self._tied] = total[self._last]
        return total

    def unsort(self, values: np.ndarray) -> np.ndarray:
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def _sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order, and keys in that order that are equal where the values are."""
    if values.dtype != np.float32:
        order = np.argsort(values)
        return order, values[order]
    # Sorting value and row number packed into one integer is several times faster than argsort.
    bits = (values + np.float32(0)).view(np.int32)  # adding zero turns -0.0 into 0.0
    packed = np.empty((len(values), 2), np.int32)
    packed[:, _HIGH] = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    packed[:, _LOW] = np.arange(len(values), dtype=np.int32)
    packed.view(np.int64).reshape(-1).sort()
    return packed[:, _LOW].astype(np.intp), packed[:, _HIGH]


def unit_ranks(values: np.ndarray) -> np.ndarray:
    """Centred ranks of outputs × rows, of length 1: a dot product of two is their Spearman correlation.

    With several outputs it is the mean over them. A constant gives zeros.
    """
    ranks = np.empty(values.shape, np.float32)
    for output, row in enumerate(values):
        ordering = Ordering(row)
        centred = ordering.balance()
        centred *= 1 / (np.sqrt(np.einsum("i,i", centred, centred) * len(values)) or 1.0)
        ranks[output][ordering.order] = centred.astype(np.float32)
    return ranks.reshape(-1)


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """A dot product of long float32 vectors, summed in pieces so that rounding doesn't build up."""
    whole = len(left) - len(left) % 4096
    pieces = np.vecdot(left[:whole].reshape(-1, 4096), right[:whole].reshape(-1, 4096))
    return float(pieces.sum(dtype=np.float64) + left[whole:] @ right[whole:])
