"""The Keras networks behind the embedding and autoencoder parts.

Keras trains them. What is kept is their weights as plain arrays, which `forward` applies without it.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from harness.core.errors import NotApplicable, UserError
from harness.core.target import Labels, Task
from harness.parts.matrix import Matrix, fit_scaling, scaled
from harness.parts.part import Context, Part, State

Weights = list[np.ndarray]


def require_backend(backend: str, gpu: bool) -> None:
    if backend not in ("jax", "tensorflow"):
        raise NotApplicable(f"The networks can't train with KERAS_BACKEND={backend}. Set it to jax, or unset it.")
    if gpu and backend != "jax":
        raise UserError(f"gpu=True can't be checked with KERAS_BACKEND={backend}. Set it to jax, or leave gpu out.")


class Network(Part):
    """What every part that trains a network has.

    Args:
        gpu: Whether to train on a GPU, through JAX. If there is none it stops, and never falls back to the CPU.
    """

    libraries = ("keras", "jax")
    predicts_alone = True

    gpu: bool = False

    def check(self, task: Task) -> None:
        super().check(task)
        require_backend(os.environ.get("KERAS_BACKEND", "jax"), self.gpu)


def load_keras(gpu: bool) -> Any:
    os.environ.setdefault("KERAS_BACKEND", "jax")
    import keras

    require_backend(keras.backend.backend(), gpu)
    if gpu:
        import jax

        if jax.default_backend() == "cpu":
            raise UserError('gpu=True, but JAX finds no GPU. Install its CUDA build, "jax[cuda12]", or leave gpu out.')
    return keras


@dataclass(frozen=True)
class Shape:
    """Everything that is compiled in. Folds of one shape share one compiled model."""

    numbers: int
    hidden: tuple[int, ...]
    outputs: int
    task: Task
    steps: int
    batch: int
    rate: float
    dropout: float = 0.0
    tables: tuple[tuple[int, int], ...] = ()  # rows and width of each embedding
    table_l2: float = 0.0
    frozen_head: bool = False
    gpu: bool = False


def _loss(keras: Any, task: Task) -> Any:
    ops, power = keras.ops, task.power

    def tweedie(y: Any, eta: Any) -> Any:
        return ops.mean(ops.exp((2 - power) * eta) / (2 - power) + y * ops.exp((1 - power) * eta) / (power - 1), -1)

    return {
        "binary": keras.losses.BinaryCrossentropy(from_logits=True),
        "multiclass": keras.losses.CategoricalCrossentropy(from_logits=True),
        "poisson": lambda y, eta: ops.mean(ops.exp(eta) - y * eta, -1),
        "tweedie": tweedie,
        "absolute": "mean_absolute_error",
    }.get(task.loss, "mean_squared_error")


@lru_cache(maxsize=6)
def compiled(shape: Shape) -> Any:
    keras = load_keras(shape.gpu)
    layers = keras.layers
    inputs = [keras.Input((shape.numbers,))]
    pieces = [inputs[0]]
    if shape.tables:
        inputs.append(keras.Input((len(shape.tables),), dtype="int32"))
        penalty = keras.regularizers.L2(shape.table_l2)
        for place, (rows, width) in enumerate(shape.tables):
            table = layers.Embedding(rows, width, "zeros", penalty, name=f"table_{place}")
            pieces.append(table(inputs[1][:, place]))
    flow = layers.Concatenate()(pieces) if shape.tables else pieces[0]
    # Weights start as zeros and are then set from numpy: each random initializer would be compiled apart.
    for place, units in enumerate((*shape.hidden, shape.outputs)):
        last = place == len(shape.hidden)
        options = {"kernel_initializer": "zeros", "trainable": not shape.frozen_head, "name": f"dense_{place}"}
        flow = layers.Dense(units, None if last else "relu", **options)(flow)
        if shape.dropout and not last:
            flow = layers.Dropout(shape.dropout, seed=0)(flow)
    model = keras.Model(inputs, flow)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(shape.rate, shape.steps))
    model.compile(optimizer, _loss(keras, shape.task), steps_per_execution=32)
    optimizer.build(model.trainable_variables)
    return model


def train(shape: Shape, start: Weights, batches: Iterator[Any], context: Context) -> Weights:
    """From the weights `start`: embedding tables, then each layer's kernel and bias."""
    with load_keras(shape.gpu).device("gpu:0" if shape.gpu else "cpu:0"):
        model = compiled(shape)
        names = [f"table_{place}" for place in range(len(shape.tables))]
        names += [f"dense_{place}" for place in range(len(shape.hidden) + 1)]
        variables = [variable for name in names for variable in model.get_layer(name).weights]
        for variable, values in zip(variables, start, strict=True):
            variable.assign(values)
        for variable in model.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        for layer in model.layers:
            if hasattr(layer, "seed_generator"):
                layer.seed_generator.state.assign(np.array([context.rng.integers(2**31), 0], np.uint32))
        model.fit(batches, steps_per_epoch=shape.steps, shuffle=False, verbose=0)
        return [np.array(variable.numpy()) for variable in variables]


def initial_weights(shape: Shape, rng: np.random.Generator) -> Weights:
    weights = [rng.uniform(-0.05, 0.05, size) for size in shape.tables]
    sizes = [shape.numbers + sum(width for _, width in shape.tables), *shape.hidden, shape.outputs]
    for before, after in zip(sizes, sizes[1:]):
        weights += [rng.uniform(-1, 1, (before, after)) * math.sqrt(6 / (before + after)), np.zeros(after)]
    return [values.astype(np.float32) for values in weights]


def forward(weights: Weights, numbers: np.ndarray, codes: Sequence[np.ndarray] = ()) -> list[np.ndarray]:
    """Every hidden layer's activations, then the output."""
    flow = np.hstack([numbers, *(table[column] for table, column in zip(weights, codes))]) if codes else numbers
    layers, found = weights[len(codes) :], []
    for place in range(0, len(layers), 2):
        flow = flow @ layers[place]
        flow += layers[place + 1]
        is_hidden = place + 2 < len(layers)
        if is_hidden:
            np.maximum(flow, 0, out=flow)
        found.append(flow)
    return found


def schedule(rows: int, epochs: int, largest_batch: int) -> tuple[int, int]:
    """Steps and batch size. Small tables get small batches, and steps are rounded so that folds agree."""
    batch = int(np.clip(2 ** round(math.log2(max(rows, 64) / 64)), 32, largest_batch))
    steps = max(epochs * rows / batch, 96)
    unit = 32 * 2 ** max(int(math.log2(steps / 32)) - 3, 0)
    return round(steps / unit) * unit, batch


def batches(rows: int, size: int, make: Callable[[np.ndarray], Any], rng: np.random.Generator) -> Iterator[Any]:
    """Endless batches of one size, each epoch in a new order."""
    while True:
        order = np.resize(rng.permutation(rows), max(rows - rows % size, size))
        yield from map(make, order.reshape(-1, size))


def dense_numbers(matrix: Matrix, scaling: State) -> np.ndarray:
    """Everything but the codes, row-major, padded with zeros so that folds agree on the width."""
    rest = scaled(Matrix(matrix.rows, matrix.numbers, sparse=matrix.sparse), scaling)
    table = np.zeros((matrix.rows, rest.width // 8 * 8 + 8), np.float32)
    table[:, : rest.width] = rest.table(dense=True)
    return table


@dataclass(frozen=True)
class Supervised:
    """A network on numbers and entity embeddings."""

    hidden: tuple[int, ...]
    dropout: float
    rate: float
    epochs: int
    table_l2: float = 0.0
    gpu: bool = False

    def fit(
        self, matrix: Matrix, target: Labels, context: Context, head: State | None = None, standardize: bool = True
    ) -> State:
        """With `head`, only the embeddings are learnt, under that network's layers."""
        scaling = head["scaling"] if head else fit_scaling(matrix, standardize)
        numbers = dense_numbers(matrix, scaling)
        response, shift, scale = target.response()
        sizes = [2 ** math.ceil(math.log2(levels + 2)) for levels in matrix.levels]
        tables = tuple((size, int(np.clip(math.sqrt(size), 2, 10))) for size in sizes)
        task = Task(target.task.loss, power=target.task.power)
        steps, batch = schedule(matrix.rows, self.epochs, 512)
        settings = (self.rate, self.dropout, tables, self.table_l2, head is not None, self.gpu)
        shape = Shape(numbers.shape[1], tuple(self.hidden), len(response), task, steps, batch, *settings)
        start = initial_weights(shape, context.rng)
        if head:
            start = [np.zeros_like(table) for table in start[: len(tables)]] + head["weights"][len(tables) :]
        elif task.kind != "regression":
            base_rate = np.average(response, axis=1, weights=target.weight)
            start[-1] = task.loss_function.link(base_rate[:, None])[:, 0].astype(np.float32)
        inputs = [numbers, np.column_stack(matrix.codes)] if tables else [numbers]
        labels = [np.ascontiguousarray(response.T)]
        if target.weight is not None:
            labels.append(target.weight.astype(np.float32))

        def make(rows: np.ndarray) -> Any:
            return (tuple(values.take(rows, 0) for values in inputs), *(values.take(rows, 0) for values in labels))

        weights = train(shape, start, batches(matrix.rows, batch, make, context.rng), context)
        return {"scaling": scaling, "weights": weights, "shift": shift, "scale": scale}


class Embedding(Network):
    """The settings that the embedding model and encoder share.

    Args:
        hidden: How many units each hidden layer has.
        dropout: The share of each hidden layer's units that is dropped in a training step.
        learning_rate: Adam's rate at the start. It falls to 0 along a cosine.
        epochs: About how many passes to make over the rows. A very small table gets more.
        embedding_l2: The L2 penalty on the categories' vectors.
    """

    hidden: tuple[int, ...] = (128,)
    dropout: float = 0.3
    learning_rate: float = 3e-3
    epochs: int = 10
    embedding_l2: float = 1e-3

    @property
    def network(self) -> Supervised:
        return Supervised(self.hidden, self.dropout, self.learning_rate, self.epochs, self.embedding_l2, self.gpu)


def predict(state: State, matrix: Matrix, task: Task) -> np.ndarray:
    eta = forward(state["weights"], dense_numbers(matrix, state["scaling"]), matrix.codes)[-1]
    return task.loss_function.inverse(state["shift"] + state["scale"] * eta.T.astype(np.float64)).T
