"""Field-aware factorization machine, through xLearn in a child process: it exits or crashes on any error."""

import importlib.util
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import limits
from harness.core.errors import NotApplicable
from harness.core.target import Labels, Task
from harness.models.base import Model, Predict
from harness.models.programs import as_text, by_row, glued, run_program, write_lines
from harness.parts.matrix import Matrix, binned, quantile_edges, without_codes
from harness.parts.part import Context, State

_CHILD = """
import ctypes, json, sys
sys.modules["sklearn"] = None  # xLearn does without it, and importing it costs more than a small fit
import xlearn
settings = json.loads(sys.argv[1])
ffm = xlearn.create_ffm()
ffm.setQuiet()
if "seed" in settings:
    ctypes.CDLL(None).srand(settings.pop("seed"))
    ffm.disableEarlyStop()
    ffm.setTrain("rows")
    ffm.fit(settings, "model")
else:
    ffm._set_Param(settings)
    ffm.setTest("rows")
    ffm.predict("model", "out")
"""


class FFM(Model):
    """A field-aware factorization machine, in which each column is a field.

    It is for binary tasks, takes no row weights, and needs xLearn.

    Args:
        k: The length of each latent vector.
        learning_rate: xLearn's `lr`, the size of its steps.
        l2: xLearn's `lambda`, the L2 penalty.
        epochs: How many passes to make over the rows. By default from 3 to 30, fewer for a larger table.
        bins: How many quantile bins a number is cut into.
        few_values: A number with no more distinct values than this gets a level for each, in place of `bins`.
    """

    tasks = ("binary",)
    libraries = ("xlearn",)
    takes_weights = False
    min_count = 5

    k: int = 4
    learning_rate: float = 0.05
    l2: float = 2e-5
    epochs: int | None = None
    bins: int = 10
    few_values: int = 20

    def check(self, task: Task) -> None:
        super().check(task)
        if importlib.util.find_spec("xlearn") is None:
            raise NotApplicable(
                "FFM needs xlearn, which is compiled with cmake and a C++ compiler on x86. In the harness "
                'checkout, run: CMAKE_POLICY_VERSION_MINIMUM=3.5 pip install ".[ffm]"'
            )

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        edges = [quantile_edges(column, self.few_values) for column in features.numbers]
        edges = [
            quantile_edges(column, self.bins) if len(np.unique(column[:5000])) > self.few_values else own
            for column, own in zip(features.numbers, edges)
        ]
        fields = _fields(features, edges)
        limits.check_memory("FFM's model", fields.width, len(fields.sparse) * self.k * 2)
        epochs = self.epochs or int(np.clip(round(3 * (60_000 / features.rows) ** 0.5), 3, 30))
        settings = {"task": "binary", "k": self.k, "lr": self.learning_rate, "lambda": self.l2, "epoch": epochs}
        with tempfile.TemporaryDirectory() as folder:
            _write(fields, target.y, Path(folder, "rows"))
            return {"model": _run(settings | {"seed": context.seed}, folder, "model"), "edges": edges}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        self.check(task)

        def predict(features: Matrix) -> np.ndarray:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model").write_bytes(state["model"])
                _write(_fields(features, state["edges"]), np.zeros(features.rows, np.int8), Path(folder, "rows"))
                raw = np.fromstring(_run({}, folder, "out"), sep=" ")
            if len(raw) != features.rows or not np.isfinite(raw).all():
                raise RuntimeError("xLearn's predictions are incomplete or not finite. Try a lower learning_rate.")
            return task.loss_function.inverse(raw[:, None])

        return predict


def _run(settings: dict[str, Any], folder: str, product: str) -> bytes:
    # It repeats only on one thread.
    arguments = json.dumps(settings | {"nthread": 1, "log": "log"})
    return run_program("xLearn", [sys.executable, "-c", _CHILD, arguments], folder, product)


def _fields(features: Matrix, edges: list[np.ndarray]) -> Matrix:
    """One sparse block per field. The first is constant, since a row with no features crashes xLearn."""
    codes = [np.zeros(features.rows, np.int32), *map(binned, features.numbers, edges), *features.codes]
    levels = [1, *(len(own) + 2 for own in edges), *features.levels]
    return without_codes(Matrix(features.rows, [], codes, levels, features.sparse))


def _write(fields: Matrix, y: np.ndarray, path: Path) -> None:
    table = fields.table()
    field = np.repeat(np.arange(len(fields.sparse)), [block.shape[1] for block in fields.sparse])
    names = glued(as_text(field), as_text(np.arange(len(field))), by=":")
    if (table.data == 1).all():
        tokens = glued(names, as_text(np.ones(len(field), int)), by=":").take(table.indices)
    else:
        tokens = glued(names.take(table.indices), as_text(np.nan_to_num(table.data)), by=":")
    write_lines(path, glued(as_text(y), by_row(tokens, table.indptr), by=" "))
