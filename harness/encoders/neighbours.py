"""What the nearest training rows say of a row."""

import numpy as np
import pandas as pd

from harness.core.folds import split_rows
from harness.core.target import Labels
from harness.encoders.base import Encoder, shared
from harness.encoders.categories import Native
from harness.parts.matrix import Feature, Matrix
from harness.parts.part import Context, State
from harness.parts.space import distances, fit_space, placed, responses

SIZES = (1, 4, 16)
MOST_KNOWN, MOST_AXES, INNER_FOLDS = 200_000, 16, 10
_NATIVE = Native(min_count=3)


class Neighbours(Encoder):
    """Adds the labels of the nearest training rows. The columns themselves stay.

    It gives distance-weighted means of the 1, 4 and 16 nearest, a kernel's estimate from those 16, and how far away
    they are. Distances are learnt as `models.Kernel` learns them. A training row's neighbours come from the other inner
    folds: from other groups, or earlier times. It takes all columns but text by default. Its state holds up to 200,000
    training rows, as points with their labels.
    """

    DEFAULT_KIND = "all"
    replaces = False
    skips_text = True
    libraries = ("scipy",)

    def fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, Matrix]:
        state, columns = shared(self, frame, target, context, lambda: self._fit(frame, target, context))
        outputs = [f", {label}" for label in target.task.classes] if target.task.outputs > 1 else [""]
        names = [f"neighbours({what}{output})" for what in ("kernel", *SIZES) for output in outputs]
        names += [f"neighbours(distance of {size})" for size in (SIZES[0], SIZES[-1])]
        return state, Matrix.of(columns).named([Feature(name, tuple(frame)) for name in names])

    def _fit(self, frame: pd.DataFrame, target: Labels, context: Context) -> tuple[State, np.ndarray]:
        seed = context.seed
        columns_state, inputs = _NATIVE.fit(frame, target, context)
        state: State = {"columns": columns_state, "space": fit_space(inputs, target, seed)}
        points = placed(state["space"], inputs)[:, :MOST_AXES]
        labels = responses(target)
        weight = np.ones(len(target)) if target.weight is None else target.weight
        labels -= np.average(labels, axis=0, weights=weight)
        is_known = np.random.default_rng(seed).permutation(len(frame)) < MOST_KNOWN

        def known(rows: np.ndarray) -> State:
            rows = rows[is_known[rows]]
            arrays = {"points": points[rows], "labels": labels[rows], "weight": weight[rows]}
            return {name: values.astype(np.float32) for name, values in arrays.items()}

        columns = np.full((len(frame), (len(SIZES) + 1) * labels.shape[1] + 2), np.nan, np.float32)
        for training, held in split_rows(target, INNER_FOLDS, seed).split():
            if is_known[training].any():
                columns[held] = _described(points[held], known(training), state["space"]["noise"])
        return state | {"known": known(np.arange(len(frame)))}, columns

    def transform(self, state: State, frame: pd.DataFrame) -> Matrix:
        points = placed(state["space"], _NATIVE.transform(state["columns"], frame))[:, :MOST_AXES]
        return Matrix.of(_described(points, state["known"], state["space"]["noise"]))


def _described(points: np.ndarray, known: State, noise: float) -> np.ndarray:
    """The features of `points`, as rows × columns."""
    from scipy.spatial import KDTree

    tree = KDTree(known["points"], leafsize=32, balanced_tree=False)
    ranks = np.arange(min(SIZES[-1], tree.n)) + 1
    # Rounded, so that a row has the same neighbours in any batch. Nearly the nearest will do, and is much quicker.
    points = points.round(6)
    pieces = []
    for start in range(0, max(len(points), 1), 1000):
        apart, places = tree.query(points[start : start + 1000], ranks, eps=1.0)
        labels, weight = known["labels"][places], known["weight"][places]
        around = tree.data[places]
        kernel = np.exp(-distances(around, around)) + (noise / weight)[:, :, None] * np.eye(len(ranks))
        shares = [_summing_to_one(kernel, np.exp(-apart))]
        nearness = weight / (apart + 0.1 * apart[:, -1:] + 1e-9)
        for size in SIZES:
            within = nearness * (ranks <= size)
            shares.append(within / within.sum(axis=1, keepdims=True))
        means = np.stack(shares, axis=1) @ labels
        pieces.append(np.column_stack([*means.transpose(1, 0, 2), apart[:, 0], apart.mean(axis=1)]))
    return np.concatenate(pieces)


def _summing_to_one(kernel: np.ndarray, to_point: np.ndarray) -> np.ndarray:
    """Each neighbour's share in a Gaussian process's estimate, where the level is unknown too (ordinary kriging)."""
    solved = np.linalg.solve(kernel, np.stack([to_point, np.ones_like(to_point)], axis=-1))
    of_point, of_level = solved[..., 0], solved[..., 1]
    return of_point + of_level * ((1 - of_point.sum(axis=1)) / of_level.sum(axis=1))[:, None]
