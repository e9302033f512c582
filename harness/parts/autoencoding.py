"""The denoising autoencoder: it learns to restore rows whose cells were swapped with other rows'."""

from typing import Any

import numpy as np

from harness.core import limits
from harness.core.target import Task
from harness.parts import networks
from harness.parts.matrix import Matrix, fit_scaling, scaled, without_codes
from harness.parts.part import Context, State

MOST_LEVELS = 64  # one-hot columns per category; rarer levels share one


class Denoising(networks.Network):
    """The settings and work that the autoencoder model and encoder share.

    Args:
        layers: How many hidden layers the autoencoder has.
        units: How many units each of those layers has.
        swap: The chance that a cell is replaced by another row's, for the autoencoder to restore.
        denoising_rate: The autoencoder's learning rate at the start. It falls to 0 along a cosine.
        denoising_epochs: About how many passes the autoencoder makes over the rows. A very small table gets more.
    """

    layers: int = 3
    units: int = 128
    swap: float = 0.15
    denoising_rate: float = 2e-3
    denoising_epochs: int = 10

    def fit_denoiser(self, matrix: Matrix, context: Context) -> State:
        """Trains the autoencoder, and returns the state that `activations` needs.

        Args:
            matrix: The training rows.
            context: The fit's seed, random generator and threads.
        """
        state: State = {"scaling": fit_scaling(matrix)}
        clean, widths = _inputs(matrix, state)
        rows, width = clean.shape
        source = np.repeat(np.arange(len(widths)), widths)  # a category's one-hot columns are swapped together
        steps, batch = networks.schedule(rows, self.denoising_epochs, 256)
        hidden = (self.units,) * self.layers
        shape = networks.Shape(width, hidden, width, Task("squared"), steps, batch, self.denoising_rate, gpu=self.gpu)
        rng = context.rng

        def make(chosen: np.ndarray) -> Any:
            whole = clean.take(chosen, 0)
            swapped = (rng.random((batch, len(widths)), np.float32) < self.swap).take(source, 1)
            # Batches are random, so the next row in one is a random other row.
            return (np.where(swapped, np.roll(whole, 1, axis=0), whole),), whole

        start = networks.initial_weights(shape, rng)
        return state | {"weights": networks.train(shape, start, networks.batches(rows, batch, make, rng), context)}


def _inputs(matrix: Matrix, state: State) -> tuple[np.ndarray, list[int]]:
    """The dense table, and how many of its columns each source column takes."""
    flat = without_codes(scaled(matrix, state["scaling"]), MOST_LEVELS)
    widths = [1] * len(flat.numbers) + [block.shape[1] for block in flat.sparse]
    widths.append(-flat.width % 16)  # padding, so that folds agree on the width
    table = np.zeros((matrix.rows, sum(widths)), np.float32)
    table[:, : flat.width] = flat.table(dense=True)
    return table, widths


def activations(state: State, matrix: Matrix) -> Matrix:
    width = sum(len(bias) for bias in state["weights"][1:-2:2])
    limits.check_memory("The autoencoder's output", matrix.rows, width)
    columns = np.empty((width, matrix.rows), np.float32)
    for start in range(0, matrix.rows, 20_000):
        rows = np.arange(start, min(start + 20_000, matrix.rows))
        found = networks.forward(state["weights"], _inputs(matrix.take(rows), state)[0])
        columns[:, start : start + len(rows)] = np.hstack(found[:-1]).T
    return Matrix(matrix.rows, list(columns))
