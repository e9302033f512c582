"""CatBoost."""

import inspect
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness.core.errors import UserError
from harness.core.target import Labels, Task
from harness.models import objectives
from harness.models.base import Examples, Predict, as_outputs
from harness.models.booster import STOPS_EARLY, Booster, default_rate, one_name_each, threads_for
from harness.models.places import Places
from harness.parts.labels import class_weights
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State

_OF_TASK = {"binary": "Logloss", "multiclass": "MultiClass", "squared": "RMSE", "absolute": "MAE", "poisson": "Poisson"}
_OBJECTIVES = {
    "RMSE": objectives.MEAN,
    "MAE Quantile Expectile": objectives.QUANTILE,
    "Huber LogCosh Lq": objectives.ROBUST,
    "MAPE RMSPE RMSEWithUncertainty": objectives.RELATIVE,
    "Poisson Tweedie": objectives.LOG,
    "LogLinQuantile": objectives.Objective("log", ("regression",)),
    "Logloss Focal": objectives.LOGIT,
    "CrossEntropy": objectives.SHARE,
    "MultiClass": objectives.SOFTMAX,
    "MultiClassOneVsAll": objectives.ONE_VS_ALL,
    "MultiQuantile MultiRMSE MultiRMSEWithMissingValues MultiLogloss MultiCrossEntropy Cox SurvivalAft PairLogit "
    "PairLogitPairwise YetiRank YetiRankPairwise LambdaMart StochasticFilter StochasticRank QueryCrossEntropy "
    "QueryRMSE QuerySoftMax GroupQuantile": None,
}
_MAIN_NAMES = {
    "eta": "learning_rate",
    "max_depth": "depth",
    "random_state": "random_seed",
    "objective": "loss_function",
    "reg_lambda": "l2_leaf_reg",
    "colsample_bylevel": "rsm",
    "max_bin": "border_count",
    "min_child_samples": "min_data_in_leaf",
    "num_leaves": "max_leaves",
}
_REFUSED = {
    "early_stopping_rounds od_pval od_wait od_type use_best_model best_model_min_trees eval_fraction": STOPS_EARLY,
    "class_names classes_count target_border": "the workspace decides the classes",
    "input_borders output_borders fixed_binary_splits": "it counts columns by places that encoding changes",
    "text_features embedding_features tokenizers dictionaries feature_calcers text_processing callback": (
        "it needs the table itself. Pass a CatBoostClassifier or CatBoostRegressor to use it"
    ),
    "save_snapshot snapshot_file snapshot_interval": "all folds would share the file",
}
_PER_COLUMN = {"feature_weights": 1.0, "first_feature_use_penalties": 0.0, "per_object_feature_penalties": 0.0}
_WATCHED = {"identity": "RMSE", "log": "Poisson", "log1p": "Poisson", "logit": "Logloss", "softmax": "MultiClass"}


class CatBoost(Booster):
    """CatBoost's gradient-boosted trees.

    Args:
        gpu: Whether to train on a GPU, as `task_type="GPU"` does. If there is none it stops.
        **settings: Any CatBoost parameter. One that is misspelt, or could have no effect here, is refused.
    """

    libraries = ("catboost",)
    min_count = 1  # its own statistics deal with rare levels
    LIBRARY_RATE = 0.05
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ("iterations", "num_boost_round", "num_trees")
    OBJECTIVES = one_name_each(_OBJECTIVES)
    REFUSED = one_name_each(_REFUSED)
    IN_LABELS_UNIT = (
        "first_feature_use_penalties",
        "per_object_feature_penalties",
        "diffusion_temperature",
        "langevin",
        "posterior_sampling",
        "mvs_reg",
    )
    FROM_ZERO = ("boost_from_average",)

    gpu: bool = False

    def main_names(self) -> Mapping[str, str]:
        return _MAIN_NAMES

    def _loss(self, task: Task) -> Any:
        of_task = _OF_TASK.get(task.loss, f"Tweedie:variance_power={task.power}")
        return self.users_parameters().get("loss_function", of_task)

    def objective_name(self, task: Task) -> Any:
        loss = self._loss(task)
        return loss.partition(":")[0] if isinstance(loss, str) else loss

    def parameters(self, features: Matrix, target: Labels, context: Context) -> dict[str, Any]:
        import catboost

        given, task = self.users_parameters(), target.task
        self.require_known(given, inspect.signature(catboost.CatBoostClassifier).parameters)
        chosen: dict[str, Any] = {
            "loss_function": self._loss(task),
            "iterations": self.n_estimators,
            "random_seed": context.seed,
            "task_type": "GPU" if self.gpu else "CPU",
            "allow_writing_files": "train_dir" in given,
        }
        if not given.keys() & {"verbose", "silent", "logging_level"}:
            chosen["logging_level"] = "Silent"
        if not self.library_defaults:
            chosen |= {
                "learning_rate": 2 * default_rate(features.rows),
                "depth": 6,
                "l2_leaf_reg": 10,
                "one_hot_max_size": 12,
            }
            if task.kind != "regression":
                chosen |= {"max_ctr_complexity": 2, "leaf_estimation_iterations": 1}
        if "class_weights" in given:
            given["class_weights"] = class_weights(given["class_weights"], task, "class_weights")
        threads = threads_for(given.get("thread_count"), context)
        return chosen | given | _by_place(given, features) | {"thread_count": threads}

    def _train(
        self, training: Examples, validation: Examples | None, context: Context, wait: int = 0
    ) -> tuple[Any, State]:
        """The model, and what `load` needs to know besides."""
        import catboost

        features, target = training
        parameters = self.parameters(features, target, context)
        categories = parameters.pop("cat_features", features.code_places)
        link, shift = self.objective(target.task).link, 0.0
        if link == "log" and not self.library_defaults:  # it starts a log link from zero, so fit on a unit mean
            shift = float(np.log(max(np.average(target.y, weights=target.weight), 1e-300)))
        if not link:
            link = objectives.link_of(_gradient(parameters["loss_function"], target), target)
            parameters.setdefault("eval_metric", _WATCHED[link])

        def pool(features: Matrix, target: Labels) -> Any:
            labels = target.y / np.exp(shift) if shift else target.y
            return _pool(
                features, categories, context.threads, label=labels, weight=target.weight, baseline=target.start
            )

        with self.refusals(catboost.CatBoostError):
            watch = {"eval_set": pool(*validation), "early_stopping_rounds": wait} if validation else {}
            model = catboost.CatBoost(parameters).fit(pool(*training), **watch)
        return model, {"link": link, "shift": shift, "categories": categories}

    def best_round(self, training: Examples, validation: Examples, context: Context, wait: int) -> int:
        model = self._train(training, validation, context, wait)[0]
        return int(model.get_best_iteration() + 1)

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        model, state = self._train((features, target), None, context)
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(f"{folder}/model.cbm")
            return state | {"cbm": Path(folder, "model.cbm").read_bytes()}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import catboost

        model = catboost.CatBoost().load_model(blob=state["cbm"])
        link = state.get("link") or self.objective(task).link

        def predict(features: Matrix) -> np.ndarray:
            pool = _pool(features, state.get("categories", features.code_places), threads)
            raw = as_outputs(model.predict(pool, "RawFormulaVal", thread_count=threads))
            raw = raw[:, :1] if task.kind == "regression" else raw  # a second column is the uncertainty
            return objectives.from_raw(raw + state["shift"], link, task)

        return predict


def _gradient(objective: Any, target: Labels) -> objectives.Gradient:
    if not hasattr(objective, "calc_ders_multi" if target.task.kind == "multiclass" else "calc_ders_range"):
        raise UserError("CatBoost's own objectives are objects with calc_ders_range, or calc_ders_multi for classes.")
    y = target.y.astype(np.float64)
    return lambda raw: -np.array(objective.calc_ders_range(raw, y, None))[:, 0]


def _by_place(given: dict[str, Any], features: Matrix) -> dict[str, Any]:
    """The per-column parameters among those given, for the encoded columns."""
    found: dict[str, Any] = {}
    for name, default in _PER_COLUMN.items():
        if name in given:
            found[name] = Places(features, name).each(_values(given[name]), default)
    name = "monotone_constraints"
    if name in given:
        directions = Places(features, name).directions(_values(given[name]))
        found[name] = {place: direction for place, direction in enumerate(directions) if direction}
    name = "cat_features"
    if name in given:
        found[name] = Places(features, name).categories(given[name])
    name = "ignored_features"
    if name in given:
        found[name] = sorted({place for column in given[name] for place in Places(features, name).of(column)})
    for name in given.keys() & {"per_float_feature_quantization", "per_feature_ctr"}:
        entries = [given[name]] if isinstance(given[name], str) else given[name]
        found[name] = []
        for entry in entries:
            column, _, rest = entry.partition(":")
            found[name] += [f"{place}:{rest}" for place in Places(features, name).of(_column(column))]
    return found


def _values(given: Any) -> Any:
    """CatBoost also takes values as text: "(0,1,0)" or "a:1,2:-1"."""
    if not isinstance(given, str):
        return given
    entries = [entry.strip().rpartition(":") for entry in given.strip("()").split(",")]
    if ":" in given:
        return {_column(column): float(value) for column, _, value in entries}
    return [float(value) for _, _, value in entries]


def _column(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def _pool(features: Matrix, categories: list[int], threads: int, **labels: Any) -> Any:
    import catboost

    if not categories:
        return catboost.Pool(features.table(), thread_count=threads, **labels)
    numbers = [
        np.nan_to_num(column, nan=-1).clip(-1, 2**31).astype(np.int64) if place in categories else column
        for place, column in enumerate(features.numbers)
    ]
    codes = [
        pd.Categorical.from_codes(column, range(levels)) for column, levels in zip(features.codes, features.levels)
    ]
    sparse = [block.tocsc() for block in features.sparse]
    spread = [
        pd.arrays.SparseArray.from_spmatrix(block[:, [place]]) for block in sparse for place in range(block.shape[1])
    ]
    frame = pd.DataFrame(dict(enumerate([*numbers, *codes, *spread])), copy=False)
    return catboost.Pool(frame, cat_features=categories, thread_count=threads, **labels)
