"""CatBoost."""

import inspect
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.target import Target, Task
from harness.models.base import Booster, Predict, Rows, as_outputs, default_rate
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "squared": "RMSE", "absolute": "MAE", "poisson": "Poisson"}
_SYNONYMS = {"eta": "learning_rate", "max_depth": "depth", "random_state": "random_seed", "objective": "loss_function"}


class CatBoost(Booster):
    """Takes any CatBoost parameter."""

    libraries = ("catboost",)
    min_count = 1  # its own statistics deal with rare levels
    LIBRARY_RATE = 0.05
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ("iterations", "num_boost_round", "num_trees")

    gpu: bool = False

    def parameters(self, rows: int, task: Task, context: Context) -> dict[str, Any]:
        import catboost

        self.check_names(inspect.signature(catboost.CatBoostClassifier).parameters)
        chosen: dict[str, Any] = {
            "loss_function": _LOSSES.get(task.loss, f"Tweedie:variance_power={task.power}"),
            "iterations": self.n_estimators,
            "random_seed": context.seed,
            "task_type": "GPU" if self.gpu else "CPU",
            "allow_writing_files": False,
        }
        if not self.library_defaults:
            chosen |= {"learning_rate": 2 * default_rate(rows), "depth": 6, "l2_leaf_reg": 10, "one_hot_max_size": 12}
            chosen |= {"max_ctr_complexity": 2, "leaf_estimation_iterations": 1} if task.kind != "regression" else {}
        given = {_SYNONYMS.get(name, name): value for name, value in self.extra.items()}
        given = {name: value for name, value in given.items() if name not in ("verbose", "silent")}
        return chosen | given | {"thread_count": context.threads, "logging_level": "Silent"}

    def _train(self, training: Rows, validation: Rows | None, context: Context, wait: int = 0) -> tuple[Any, float]:
        import catboost

        features, target = training
        # It starts a log link from zero, so amounts are fitted on a unit mean.
        shift = target.response()[1] if target.task.loss in ("poisson", "tweedie") else 0.0

        def pool(features: Matrix, target: Target) -> Any:
            return _pool(
                features, context.threads, label=target.y / np.exp(shift) if shift else target.y, weight=target.weight
            )

        parameters = self.parameters(features.rows, target.task, context)
        watch = {"eval_set": pool(*validation), "early_stopping_rounds": wait} if validation else {}
        return catboost.CatBoost(parameters).fit(pool(*training), **watch), shift

    def best_round(self, training: Rows, validation: Rows, context: Context, wait: int) -> int:
        model = self._train(training, validation, context, wait)[0]
        return int(model.get_best_iteration() + 1)

    def fit(self, features: Matrix, target: Target, context: Context) -> State:
        model, shift = self._train((features, target), None, context)
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(f"{folder}/model.cbm")
            return {"cbm": Path(folder, "model.cbm").read_bytes(), "shift": shift}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import catboost

        model = catboost.CatBoost().load_model(blob=state["cbm"])

        def predict(features: Matrix) -> np.ndarray:
            raw = model.predict(_pool(features, threads), "RawFormulaVal", thread_count=threads)
            return task.family.inverse(as_outputs(raw).T + state["shift"]).T

        return predict


def _pool(features: Matrix, threads: int, **labels: Any) -> Any:
    import catboost

    if not features.codes:
        return catboost.Pool(features.table(), thread_count=threads, **labels)
    codes = [
        pd.Categorical.from_codes(column, range(levels)) for column, levels in zip(features.codes, features.levels)
    ]
    sparse = [block.tocsc() for block in features.sparse]
    spread = [
        pd.arrays.SparseArray.from_spmatrix(block[:, [place]]) for block in sparse for place in range(block.shape[1])
    ]
    frame = pd.DataFrame(dict(enumerate([*features.numbers, *codes, *spread])), copy=False)
    return catboost.Pool(frame, cat_features=features.code_places, thread_count=threads, **labels)
