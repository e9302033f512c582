"""A space in which rows that lie close have like labels, for the kernel model and the neighbour features.

It is a linear map of the columns, learnt by raising the likelihood of a Gaussian process with a Laplace kernel. Each
step looks at a few hundred rows that lie together, so the cost doesn't grow with the table.
"""

from dataclasses import replace

import numpy as np

from harness.core.target import Labels
from harness.parts.matrix import Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import State
from harness.parts.ranks import fit_ranks, normal_scores

MOST_LEVELS, MOST_INPUTS, MOST_AXES = 16, 150, 40
SAMPLE_ROWS, BATCH_ROWS, STEPS = 20_000, 320, 50
LEAST_NOISE, MOST_NOISE = 0.003, 100.0  # of the kernel's variance; with less, float32 can't factor it
PERIODS = 12  # into which the training time is cut, to find the columns that tell it
STRETCH_RATE, TURN_RATE, NOISE_RATE = 0.15, 0.04, 0.15


def responses(target: Labels) -> np.ndarray:
    """The labels as rows × outputs of float64: amounts, or indicators of the classes."""
    return target.indicators().T.astype(np.float64)


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Between every row of one and every row of the other, as float64. The leading axes may be a batch."""
    squares = left @ np.swapaxes(-2 * right, -1, -2)
    squares += np.square(left).sum(axis=-1)[..., :, None]
    squares += np.square(right).sum(axis=-1)[..., None, :]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def fit_space(matrix: Matrix, target: Labels, seed: int) -> State:
    """What `placed` needs; and under "noise", the labels' variance about the process, over the process's own."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(matrix.rows)
    if target.group is not None and len(np.unique(target.group)) > BATCH_ROWS:
        rows = rows[np.unique(target.group[rows], return_index=True)[1]]  # or it would learn to tell groups apart
        rows = rng.permutation(rows)
    rows = rows[:SAMPLE_ROWS]
    sample, labels = matrix.take(rows), responses(target.take(rows))
    state: State = {"ranks": [fit_ranks(column) for column in sample.numbers]}
    state["scaling"] = fit_scaling(_by_rank(sample, state))
    table = _flat(sample, state)
    state["inputs"] = _most_telling(table, labels)
    inputs = _dense(table[:, state["inputs"]])
    if target.time is not None:
        lasting = _not_clocks(inputs, target.time[rows])
        state["inputs"], inputs = state["inputs"][lasting], inputs[:, lasting]
    state["centre"] = inputs.mean(axis=0)
    inputs -= state["centre"]
    weight = np.ones(len(rows)) if target.weight is None else target.weight[rows]
    mapping, state["noise"] = _learn(inputs, labels, weight, rng)
    # Its main axes come first, and those that hardly count are left out.
    variances, axes = np.linalg.eigh(mapping.T @ (inputs.T @ inputs) @ mapping)
    kept = np.flatnonzero(variances >= 1e-5 * variances.sum())[::-1][:MOST_AXES]
    return state | {"mapping": mapping @ axes[:, kept]}


def placed(state: State, matrix: Matrix) -> np.ndarray:
    """The rows as points, rows × axes."""
    points = np.empty((matrix.rows, state["mapping"].shape[1]))
    for start in range(0, matrix.rows, SAMPLE_ROWS):
        rows = np.arange(start, min(start + SAMPLE_ROWS, matrix.rows))
        inputs = _dense(_flat(matrix.take(rows), state)[:, state["inputs"]])
        points[rows] = (inputs - state["centre"]) @ state["mapping"]
    return points


def _by_rank(matrix: Matrix, state: State) -> Matrix:
    return replace(matrix, numbers=list(map(normal_scores, state["ranks"], matrix.numbers)))


def _flat(matrix: Matrix, state: State) -> np.ndarray:
    """Numbers as normal scores, and one-hot categories. It is sparse if any of them is."""
    return without_codes(scaled(_by_rank(matrix, state), state["scaling"]), MOST_LEVELS).table()


def _dense(table: np.ndarray) -> np.ndarray:
    return (table.toarray() if hasattr(table, "toarray") else table).astype(np.float64)


def _most_telling(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The places of the columns to use: all, or of too many, those that covary most with the labels."""
    covariance = np.square(table.T @ (labels - labels.mean(axis=0))).sum(axis=1)
    return np.sort(np.argsort(-covariance, kind="stable")[:MOST_INPUTS])


def _not_clocks(inputs: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A mask of the columns that vary more within periods than between them; of all, if there is none.

    Rows of one day have like labels, so a column that tells the day would win, and be of no use on later rows.
    """
    centred = inputs - inputs.mean(axis=0)
    periods = np.array_split(np.argsort(time, kind="stable"), min(PERIODS, len(time)))
    between = sum(len(rows) * np.square(centred[rows].mean(axis=0)) for rows in periods)
    lasting = between < np.square(centred).sum(axis=0) / 2
    return lasting if lasting.any() else ~lasting


class _Adam:
    """Turns gradients into steps of about 1."""

    def __init__(self) -> None:
        self._mean, self._square, self._count = np.zeros(()), np.zeros(()), 0

    def step(self, gradient: np.ndarray) -> np.ndarray:
        self._count += 1
        self._mean = 0.6 * self._mean + 0.4 * gradient
        self._square = 0.95 * self._square + 0.05 * np.square(gradient)
        size = np.sqrt(self._square / (1 - 0.95**self._count))
        return -self._mean / (1 - 0.6**self._count) / (size + 1e-9)


def _first_scales(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Larger for columns that follow the labels. A rare flag, far out once standardized, gets an ordinary reach."""
    following = np.linalg.norm(inputs.T @ (labels - labels.mean(axis=0)), axis=1) / (inputs.std(axis=0) + 1e-9)
    shares = following / (following.max() or 1.0) + 0.1
    return 0.5 * np.sqrt(shares / shares.sum()) / np.maximum(np.ptp(inputs, axis=0) / 6, 1.0)


def _learn(
    inputs: np.ndarray, labels: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The map and the noise. Steps multiply the map, so that an axis can grow or shrink by any factor."""
    (rows, width), single = inputs.shape, inputs.astype(np.float32)
    mapping, noise = np.diag(_first_scales(inputs, labels)), 0.3
    of_mapping, of_noise = _Adam(), _Adam()
    # Few rows for so many entries would be learnt by heart. They get smaller steps, and some batches from all over.
    support = min(rows / (10 * width**2), 1.0)
    stretch_rate = STRETCH_RATE * np.clip(np.sqrt(rows / 7000), 0.4, 1.0)
    turn_rate = TURN_RATE * support * min(3 / np.sqrt(width), 1.0)
    for step in range(STEPS):
        if step % 5 == 0:
            points = single @ mapping.astype(np.float32)
            lengths = np.square(points).sum(axis=1)
        is_all_over = support < 0.5 and step % 3 == 0
        away = rng.random(rows) if is_all_over else lengths - 2 * points @ points[rng.integers(rows)]
        batch = np.argpartition(away, min(BATCH_ROWS, rows - 1))[:BATCH_ROWS]
        gradients = _gradients(inputs[batch] @ mapping, labels[batch], noise / weight[batch])
        if gradients is None:
            continue
        fading = min(2 * (1 - step / STEPS), 1.0)
        move = fading * of_mapping.step(gradients[0])
        stretch = np.exp(stretch_rate * move.diagonal())
        np.fill_diagonal(move, 0)
        mapping = mapping @ (np.eye(width) + turn_rate * move) * stretch
        noise *= np.exp(fading * NOISE_RATE * of_noise.step(gradients[1]))
        noise = float(np.clip(noise, LEAST_NOISE, MOST_NOISE))
    return mapping, noise


def _gradients(points: np.ndarray, labels: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Of the negative log likelihood, by a further map of the points and by the log of the noise.

    The process's own variance is at its best value throughout. None if the labels are all alike.
    """
    from scipy.linalg import lapack

    labels = labels - labels.mean(axis=0)
    labels = labels[:, np.ptp(labels, axis=0) > 0]
    if not labels.size:
        return None
    points = points - points.mean(axis=0)
    apart = distances(points, points)
    kernel = np.exp(-apart)
    lower = np.tril(lapack.dpotri(lapack.dpotrf(kernel + np.diag(noise + 1e-6), lower=True)[0], lower=True)[0])
    inverse = lower + np.tril(lower, -1).T
    solved = inverse @ labels
    by_kernel = inverse - solved @ solved.T * (len(labels) / (solved * labels).sum())
    by_square = by_kernel * kernel / np.where(apart > 1e-6, apart, np.inf)
    by_mapping = points.T @ (by_square @ points - by_square.sum(axis=1)[:, None] * points)
    return by_mapping, by_kernel.diagonal() @ noise
