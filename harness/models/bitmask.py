"""LightGBM's trees scored by table lookup (QuickScorer), several times faster than by walking them.

A split that sends a row right rules out the leaves on its left. Each feature's value therefore maps to one
bitmask per tree; the masks of all features are ANDed, and the lowest bit that is left is the row's leaf.
"""

import re
from dataclasses import dataclass

import numpy as np

from harness.parts.matrix import Matrix

TREES_PER_BLOCK = 256
CELLS_PER_CHUNK = 1 << 16
MOST_FEATURES = 100  # the work grows with the features in use, so past this LightGBM's own walk wins
_PLAIN_OBJECTIVE = r"objective=(binary sigmoid:1|multiclass num_class:\d+|regression|regression_l1|poisson|tweedie)\n"
_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8


@dataclass(frozen=True)
class _Block:
    masks: dict[int, np.ndarray]  # feature → bins × trees
    leaves: np.ndarray  # trees × leaves, from left to right


@dataclass(frozen=True)
class BitmaskForest:
    edges: dict[int, np.ndarray]  # a number's thresholds; its last bin is for NaN
    levels: dict[int, int]  # a category's bins; its last one is for every higher code
    outputs: list[list[_Block]]

    @classmethod
    def parse(cls, text: str) -> "BitmaskForest | None":
        """From LightGBM's model text, or None for a model that this method doesn't cover."""
        head = text[: text.index("\nTree=")] + "\n"
        if not re.search(_PLAIN_OBJECTIVE, head) or "average_output" in head or "is_linear=1" in text:
            return None
        if "zero_as_missing: 1" in text or int(re.findall(r"max_feature_idx=(\d+)", head)[0]) > 5000:
            return None
        splits = _Splits(text)
        if splits.sizes.max() > 64 or len(np.unique(splits.feature)) > MOST_FEATURES or not len(splits.feature):
            return None
        edges, levels = {}, {}
        for feature in np.unique(splits.feature).tolist():
            nodes = np.flatnonzero(splits.feature == feature)
            if splits.kind[nodes[0]] & _CATEGORICAL:
                levels[feature] = 32 * max(len(splits.bitsets[node]) for node in nodes.tolist()) + 1
            else:
                edges[feature] = np.unique(splits.threshold[nodes])
        count = int(re.findall(r"num_tree_per_iteration=(\d+)", head)[0])
        outputs = []
        for output in range(count):
            trees = np.arange(output, len(splits.sizes), count)
            pieces = np.array_split(trees, -(-len(trees) // TREES_PER_BLOCK))
            outputs.append([splits.block(piece, edges, levels) for piece in pieces])
        return cls(edges, levels, outputs)

    def raw(self, features: Matrix) -> np.ndarray:
        """The sums of leaf values, as outputs × rows."""
        columns = dict(enumerate([*features.numbers, *features.codes]))
        wanted = [feature for feature in (*self.edges, *self.levels) if feature not in columns]
        if wanted:
            beyond = Matrix(features.rows, sparse=features.sparse).table()[:, np.array(wanted) - len(columns)]
            columns |= dict(zip(wanted, beyond.T.toarray()))
        bins = {feature: np.minimum(columns[feature], count - 1) for feature, count in self.levels.items()}
        for feature, edges in self.edges.items():
            bins[feature] = _bin(columns[feature], edges)
        total = np.zeros((len(self.outputs), features.rows))
        for output, blocks in enumerate(self.outputs):
            for block in blocks:
                _add(block, bins, total[output])
        return total


def _bin(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    if len(edges) > 32:
        found = np.searchsorted(edges, values).astype(np.int32)
    else:  # comparing is quicker than searching; rounding edges down keeps float32 comparisons exact
        with np.errstate(over="ignore"):
            single = edges.astype(np.float32)
        found = np.zeros(len(values), np.uint8)
        for edge in np.where(single > edges, np.nextafter(single, np.float32(-np.inf)), single):
            found += values > edge
    found[np.isnan(values)] = len(edges) + 1
    return found


def _add(block: _Block, bins: dict[int, np.ndarray], total: np.ndarray) -> None:
    trees, width = block.leaves.shape
    step, offsets = CELLS_PER_CHUNK // trees, np.arange(trees) * width - 1
    values, dtype = block.leaves.reshape(-1), _mask_type(width)
    for start in range(0, len(total), step):
        rows = slice(start, start + step)
        alive = np.full((len(total[rows]), trees), np.iinfo(dtype).max, dtype)
        for feature, masks in block.masks.items():
            alive &= masks.take(bins[feature][rows], axis=0, mode="clip")
        alive ^= alive - 1  # sets every bit up to the lowest one
        total[rows] += values.take(np.bitwise_count(alive) + offsets, mode="clip").sum(axis=1)


def _mask_type(leaves: int) -> np.dtype:
    return np.min_scalar_type(2**leaves - 1)


class _Splits:
    """Every split of every tree, in flat arrays."""

    def __init__(self, text: str) -> None:
        def field(name: str, dtype: type) -> np.ndarray:
            return np.fromstring(" ".join(re.findall(rf"\n{name}=(.*)", text)), dtype, sep=" ")

        self.sizes = field("num_leaves", int)
        self.feature, self.kind = field("split_feature", int), field("decision_type", int)
        self.threshold = field("threshold", float)
        self.tree = np.repeat(np.arange(len(self.sizes)), self.sizes - 1)
        if self.sizes.max() > 64 or not len(self.tree):
            return
        self._lay_out(field("left_child", int), field("right_child", int), field("leaf_value", float))
        self.bitsets: dict[int, np.ndarray] = {}
        categorical = np.flatnonzero(self.kind & _CATEGORICAL)
        if len(categorical):
            lengths = np.diff(field("cat_boundaries", int))  # each tree starts again from 0
            words = np.split(field("cat_threshold", np.int64).astype("<u4"), np.cumsum(lengths[lengths > 0])[:-1])
            self.bitsets = dict(zip(categorical.tolist(), words))

    def _lay_out(self, left: np.ndarray, right: np.ndarray, values: np.ndarray) -> None:
        """Numbers the leaves from left to right, for all trees at once. Children follow their parents."""
        nodes = len(self.tree)
        first_leaf = np.cumsum(self.sizes) - self.sizes
        first_node = (first_leaf - np.arange(len(self.sizes)))[self.tree]
        left, right = (
            np.where(side < 0, nodes + first_leaf[self.tree] + ~side, first_node + side) for side in (left, right)
        )
        by_number = [np.flatnonzero(np.arange(nodes) - first_node == number) for number in range(self.sizes.max() - 1)]
        below, start = np.ones(nodes + len(values), int), np.zeros(nodes + len(values), int)
        for these in reversed(by_number):
            below[these] = below[left[these]] + below[right[these]]
        for these in by_number:
            start[left[these]], start[right[these]] = start[these], start[these] + below[left[these]]
        one = np.uint64(1)
        self.going_right = ~(((one << below[left].astype(np.uint64)) - one) << start[:nodes].astype(np.uint64))
        self.leaves = np.zeros((len(self.sizes), self.sizes.max()))
        self.leaves[np.repeat(np.arange(len(self.sizes)), self.sizes), start[nodes:]] = values

    def block(self, trees: np.ndarray, edges: dict[int, np.ndarray], levels: dict[int, int]) -> _Block:
        dtype, masks = _mask_type(self.leaves.shape[1]), {}
        inside = np.isin(self.tree, trees)
        for feature in np.unique(self.feature[inside]).tolist():
            nodes = np.flatnonzero(inside & (self.feature == feature))
            places, right = np.searchsorted(trees, self.tree[nodes]), self.going_right[nodes].astype(dtype)
            height = levels[feature] if feature in levels else len(edges[feature]) + 2
            table = np.full((height, len(trees)), np.iinfo(dtype).max, dtype)
            if feature in levels:
                for node, place, mask in zip(nodes.tolist(), places, right):
                    goes_left = np.unpackbits(self.bitsets[node].view(np.uint8), count=height, bitorder="little")
                    table[goes_left == 0, place] &= mask
            else:
                threshold, kind = self.threshold[nodes], self.kind[nodes]
                np.bitwise_and.at(table, (np.searchsorted(edges[feature], threshold) + 1, places), right)
                np.bitwise_and.accumulate(table[:-1], axis=0, out=table[:-1])
                # Where training saw no NaN, LightGBM takes it for zero.
                nan_right = np.where(kind & _NAN_IS_MISSING, kind & _DEFAULT_LEFT == 0, threshold < 0)
                np.bitwise_and.at(table[-1], places[nan_right], right[nan_right])
            masks[feature] = table
        return _Block(masks, self.leaves[trees])
