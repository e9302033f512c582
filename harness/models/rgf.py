"""Regularized greedy forest, through the program that rgf-python ships.

Its Python wrapper is passed by: it shares one temporary folder between processes, and pickles paths.
"""

import importlib.util
import shutil
import tempfile
from pathlib import Path

import numpy as np

from harness.core.errors import NotApplicable
from harness.core.target import Labels, Task
from harness.models.base import Model, Predict
from harness.models.programs import as_text, by_row, glued, run_program, write_lines
from harness.parts.matrix import Matrix, fit_scaling, scaled
from harness.parts.part import Context, State


def program() -> str:
    spec = importlib.util.find_spec("rgf")
    found = spec and spec.origin and shutil.which("rgf", path=Path(spec.origin).parent)
    if not found:
        raise NotApplicable("RGF's program is missing. Install it with `pip install --force-reinstall rgf-python`.")
    return found


class RGF(Model):
    """A regularized greedy forest. Its settings are named as in rgf-python.

    Categories go in as codes. Several classes are fitted one against the rest, and amounts always by squared error.

    Args:
        max_leaf: The most leaves in the whole forest. By default from 50 to 1,500, more for a larger table.
        min_samples_leaf: The fewest rows in a leaf. By default one for every 200 training rows, from 2 to 50.
        l2: The L2 penalty on the leaves' weights. By default 0.01, or 0.3 under a Poisson or Tweedie metric.
        sl2: The penalty while the forest grows. By default the same as `l2`.
        reg_depth: How much harder deeper nodes are penalized, under "RGF_Opt" and "RGF_Sib". At least 1.
        algorithm: "RGF" penalizes the leaves alone. "RGF_Opt" uses the min-penalty regularizer, and "RGF_Sib" does so
            with siblings' weights that add up to 0.
        learning_rate: The size of the Newton steps that fit the weights.
    """

    libraries = ("rgf-python",)

    max_leaf: int | None = None
    min_samples_leaf: int | None = None
    l2: float | None = None
    sl2: float | None = None
    reg_depth: float = 1.0
    algorithm: str = "RGF"
    learning_rate: float = 0.5

    def check(self, task: Task) -> None:
        super().check(task)
        program()

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        classes = target.task.kind != "regression"
        counts = target.task.loss in ("poisson", "tweedie")  # noisy, and fitted by squared error for want of better
        usual_l2 = 0.3 if counts else 0.01
        l2 = usual_l2 if self.l2 is None else self.l2
        leaves = self.max_leaf or int(np.clip(features.rows**0.5 * (1.5 if classes or counts else 4), 50, 1500))
        settings = {
            "algorithm": self.algorithm,
            "loss": "Log" if classes else "LS",
            "max_leaf_forest": leaves,
            "test_interval": leaves + -leaves % 100,  # one checkpoint; it must be a multiple of opt_interval
            "opt_interval": 100,
            "reg_L2": l2,
            "reg_sL2": l2 if self.sl2 is None else self.sl2,
            "reg_depth": self.reg_depth,
            "min_pop": self.min_samples_leaf or int(np.clip(features.rows // 200, 2, 50)),
            "num_iteration_opt": 5 if classes else 10,
            "opt_stepsize": self.learning_rate,
            "train_x_fn": "x",
            "train_y_fn": "y",
        }
        scaling = fit_scaling(features, standardize=False)
        if classes:
            response = 2.0 * target.indicators() - 1
            shift: float = 0
            scale: float = 1
        else:
            response, shift, scale = Task("squared").loss_function.response(target.y, target.weight)
        forests = []
        with tempfile.TemporaryDirectory() as folder:
            _write(scaled(features, scaling), Path(folder, "x"))
            if target.weight is not None:
                write_lines(Path(folder, "w"), as_text(target.weight))
                settings["train_w_fn"] = "w"
            for output, labels in enumerate(response):
                write_lines(Path(folder, "y"), as_text(labels))
                joined = ",".join(
                    f"{name}={value}" for name, value in (settings | {"model_fn_prefix": f"m{output}"}).items()
                )
                forests.append(run_program("RGF", [program(), "train", joined], folder, f"m{output}-*"))
        return {"forests": forests, "scaling": scaling, "shift": shift, "scale": scale}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        def predict(features: Matrix) -> np.ndarray:
            command, outputs = [program(), "predict", "test_x_fn=x,prediction_fn=out,model_fn=model"], []
            with tempfile.TemporaryDirectory() as folder:
                _write(scaled(features, state["scaling"]), Path(folder, "x"))
                for forest in state["forests"]:
                    Path(folder, "model").write_bytes(forest)
                    outputs.append(np.fromstring(run_program("RGF", command, folder, "out"), sep=" "))
            raw = np.column_stack(outputs)
            if task.kind == "regression":
                amounts = state["shift"] + state["scale"] * raw
                return amounts if task.loss not in ("poisson", "tweedie") else np.maximum(amounts, state["shift"] / 10)
            shares = Task("binary").loss_function.inverse(raw)
            return shares / shares.sum(axis=1, keepdims=True) if task.outputs > 1 else shares

        return predict


def _write(features: Matrix, path: Path) -> None:
    if not features.sparse:
        write_lines(path, glued(*map(as_text, [*features.numbers, *features.codes]), by=" "))
        return
    # A constant column keeps every line from being empty.
    table = Matrix.join(features.rows, [features, Matrix(features.rows, [np.ones(features.rows, np.float32)])]).table()
    tokens = glued(as_text(table.indices), as_text(table.data), by=":")
    write_lines(path, by_row(tokens, table.indptr), f"sparse {table.shape[1]}\n")
