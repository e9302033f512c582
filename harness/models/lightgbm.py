"""LightGBM."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from harness.core.errors import UserError
from harness.core.target import Labels, Task
from harness.models import objectives
from harness.models.base import Examples, Predict, as_outputs
from harness.models.bitmask import BitmaskForest
from harness.models.booster import STOPS_EARLY, Booster, default_rate, one_name_each, threads_for
from harness.models.places import Places
from harness.parts.labels import class_weights
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State

_OF_TASK = {"squared": "regression", "absolute": "regression_l1"}
_OBJECTIVES = {
    "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error rmse": objectives.MEAN,
    "regression_l1 l1 mean_absolute_error mae quantile": objectives.QUANTILE,
    "huber fair": objectives.ROBUST,
    "mape mean_absolute_percentage_error": objectives.RELATIVE,
    "poisson tweedie gamma": objectives.LOG,
    "binary": objectives.LOGIT,
    "cross_entropy xentropy": objectives.SHARE,
    "multiclass softmax": objectives.SOFTMAX,
    "multiclassova multiclass_ova ova ovr": objectives.ONE_VS_ALL,
    "cross_entropy_lambda xentlambda lambdarank rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart custom": None,
}
_REFUSED = {
    "early_stopping_round early_stopping_min_delta": STOPS_EARLY,
    "forcedsplits_filename forcedbins_filename": "its file counts columns by places that encoding changes",
    "config task data valid input_model output_model output_result snapshot_freq save_binary header two_round "
    "label_column weight_column group_column ignore_column parser_config_file precise_float_parser convert_model "
    "convert_model_language saved_feature_importance_type refit_decay_rate": "it is for LightGBM's own command line",
    "predict_raw_score predict_leaf_index predict_contrib start_iteration_predict num_iteration_predict "
    "pred_early_stop pred_early_stop_freq pred_early_stop_margin predict_disable_shape_check importance_type": (
        "a candidate predicts probabilities or amounts, with all of its trees"
    ),
}
_PENALTIES = ("lambda_l1", "lambda_l2", "cat_l2", "min_sum_hessian_in_leaf", "min_gain_to_split", "linear_lambda")
_PER_COLUMN = {"feature_contri": 1.0, "cegb_penalty_feature_lazy": 0.0, "cegb_penalty_feature_coupled": 0.0}


@cache
def _main_names() -> dict[str, str]:
    from lightgbm.basic import _ConfigAliases

    return {alias: name for name, aliases in _ConfigAliases._get_all_param_aliases().items() for alias in aliases}


class LightGBM(Booster):
    """LightGBM's gradient-boosted trees.

    Args:
        **settings: Any LightGBM parameter under any of its names, and `class_weight` as its estimators take it. One
            that is misspelt, or could have no effect here, is refused. `dart` needs `n_estimators`.
    """

    libraries = ("lightgbm",)
    min_count = 5
    LIBRARY_RATE = 0.1
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = (
        *("num_iterations", "num_iteration", "n_iter", "max_iter", "num_boost_round"),
        *("num_trees", "num_tree", "num_rounds", "num_round", "nrounds"),
    )
    OBJECTIVES = one_name_each(_OBJECTIVES)
    REFUSED = one_name_each(_REFUSED)
    IN_LABELS_UNIT = (
        "lambda_l1",
        "min_gain_to_split",
        "max_delta_step",
        "cegb_tradeoff",
        "cegb_penalty_split",
        *_PER_COLUMN,
    )
    FROM_ZERO = ("reg_sqrt", "boost_from_average")

    def main_names(self) -> Mapping[str, str]:
        return _main_names()

    def objective_name(self, task: Task) -> Any:
        return self.users_parameters().get("objective", _OF_TASK.get(task.loss, task.loss))

    def parameters(self, features: Matrix, target: Labels, context: Context) -> dict[str, Any]:
        given, task = self.users_parameters(), target.task
        self.require_known(given, [*_main_names(), "class_weight"])
        per_class = self.objective(task) in (objectives.SOFTMAX, objectives.ONE_VS_ALL)
        chosen = {
            "objective": self.objective_name(task),
            "num_class": len(task.classes) if per_class else task.outputs,
            "tweedie_variance_power": task.power,
            "seed": context.seed,
            "verbosity": -1,
            # Together these make the trees the same on any number of threads.
            "deterministic": True,
            "force_col_wise": not given.get("force_row_wise"),
            # Left to itself it stores a dense table's rare flags sparsely, which gives the same trees a tenth slower.
            "is_enable_sparse": bool(features.sparse),
        }
        if not self.library_defaults:
            chosen |= self._our_defaults(features, given)
        threads = threads_for(given.get("num_threads"), context)
        return chosen | given | _by_place(given, features) | {"num_threads": threads}

    def _our_defaults(self, features: Matrix, given: dict[str, Any]) -> dict[str, Any]:
        rows = features.rows
        defaults: dict[str, Any] = {
            "learning_rate": default_rate(rows),
            "min_data_in_leaf": int(np.clip(rows // 300, 5, 100)),
            "feature_fraction": self._column_share(features),
            "lambda_l2": 5.0,
            "cat_smooth": 50.0,
            "cat_l2": 30.0,
            "max_cat_threshold": 8,
            "min_data_per_group": int(np.clip(rows // 100, 5, 100)),
        }
        if given.get("max_depth", -1) <= 4:  # few leaves would keep the trees short of a greater depth
            defaults["num_leaves"] = 16
        if "goss" not in (given.get("boosting"), given.get("data_sample_strategy")):
            defaults |= {"bagging_fraction": 0.8, "bagging_freq": 1}
        return defaults

    def _unit(self, parameters: dict[str, Any], target: Labels) -> float:
        """Under our defaults, the unit to fit counts in. The user's penalties in `parameters` are restated in it."""
        if self.library_defaults or not self.scales_penalties or parameters["objective"] not in ("poisson", "tweedie"):
            return 1.0
        power = 1 if parameters["objective"] == "poisson" else parameters["tweedie_variance_power"]
        unit = objectives.count_unit(target, power)
        for name in self.users_parameters().keys() & {*_PENALTIES}:
            parameters[name] /= unit ** (2 - power)
        return unit

    def _train(
        self, training: Examples, validation: Examples | None, context: Context, wait: int = 0
    ) -> tuple[Any, State]:
        """The booster, and what `load` needs to know besides."""
        import lightgbm

        parameters = self.parameters(*training, context)
        state: State = {"link": None, "unit": self._unit(parameters, training[1])}
        state["numbers_as_categories"] = "categorical_feature" in parameters
        categories = parameters.pop("categorical_feature", training[0].code_places)
        by_class = _class_weights(parameters.pop("class_weight", None), training[1])
        if validation and parameters.get("boosting") == "dart":
            raise UserError("LightGBM can't stop dart early, so its rounds can't be chosen. Give n_estimators.")
        function = parameters["objective"] if callable(parameters["objective"]) else None
        if function:
            parameters["objective"] = "custom"

        def dataset(features: Matrix, target: Labels, reference: Any = None) -> tuple[Any, Labels]:
            if by_class is not None:
                target = replace(target, weight=by_class[target.y] * (1 if target.weight is None else target.weight))
            options = {"weight": target.weight, "categorical_feature": categories, "reference": reference}
            options["init_score"] = target.start
            return lightgbm.Dataset(features.table(), target.y / state["unit"], params=parameters, **options), target

        with self.refusals(lightgbm.basic.LightGBMError):
            data, target = dataset(*training)
            watch: dict[str, Any] = {}
            if function:
                own = objectives.native_form(function, target)
                state["link"] = objectives.link_of(lambda raw: own(raw, data.construct())[0], target)
                if not self.library_defaults:
                    # From zero, our L2 penalty makes every split lose against the level, and nothing is learnt.
                    state["start"] = objectives.starting_score(state["link"], target)
                    data.set_init_score(np.repeat(state["start"], len(target)))
            if validation:
                held, held_target = dataset(*validation, data)
                if "start" in state:
                    held.set_init_score(np.repeat(state["start"], len(held_target)))
                stop = lightgbm.early_stopping(wait, parameters.get("first_metric_only", False), verbose=False)
                watch = {"valid_sets": [held], "callbacks": [stop]}
                if function and "metric" not in parameters:
                    watch["feval"] = lambda raw, _: (
                        "loss",
                        objectives.task_loss(raw, state["link"], held_target),
                        False,
                    )
            if function:  # in a lambda, since LightGBM copies its parameters deeply
                parameters = parameters | {"objective": lambda raw, data: own(raw, data)}
            return lightgbm.train(parameters, data, self.n_estimators, keep_training_booster=True, **watch), state

    def best_round(self, training: Examples, validation: Examples, context: Context, wait: int) -> int:
        booster = self._train(training, validation, context, wait)[0]
        return int(booster.best_iteration or booster.current_iteration())

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        booster, state = self._train((features, target), None, context)
        return state | {"text": booster.model_to_string()}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        unit = state.get("unit", 1.0)
        forest = None if state.get("numbers_as_categories") else BitmaskForest.parse(state["text"])
        if forest is not None:
            objective = self.OBJECTIVES[re.findall(r"\nobjective=(\w+)", state["text"])[0]]
            assert objective is not None
            return lambda features: unit * objectives.from_raw(forest.raw(features).T, objective.link, task)
        import lightgbm

        booster = lightgbm.Booster(model_str=state["text"])

        def predict(features: Matrix) -> np.ndarray:
            values = as_outputs(booster.predict(features.table(), num_threads=threads)) + state.get("start", 0.0)
            return unit * objectives.from_raw(values, state.get("link") or "identity", task)

        return predict


def _by_place(given: dict[str, Any], features: Matrix) -> dict[str, Any]:
    """The per-column parameters among those given, for the encoded columns."""
    found: dict[str, Any] = {}
    for name, default in (_PER_COLUMN | {"max_bin_by_feature": given.get("max_bin", 255)}).items():
        if name in given:
            found[name] = Places(features, name).each(_listed(given[name]), default)
    name = "monotone_constraints"
    if name in given:
        found[name] = Places(features, name).directions(_listed(given[name]))
    name = "interaction_constraints"
    if name in given:
        found[name] = Places(features, name).groups(_listed(given[name]))
    name = "categorical_feature"
    if name in given:
        columns = given[name]
        if isinstance(columns, str) and columns.startswith("name:"):
            columns = columns.removeprefix("name:").split(",")
        elif isinstance(columns, str) and columns == "auto":
            columns = []
        found[name] = Places(features, name).categories(_listed(columns))
    return found


def _listed(value: Any) -> Any:
    """LightGBM also takes a list as text, such as "0,1,0"."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(f"[{value}]")
    except ValueError:
        return [value]


def _class_weights(given: Any, target: Labels) -> np.ndarray | None:
    if given is None:
        return None
    if given == "balanced" and target.task.classes:
        counts = np.bincount(target.y)
        return len(target) / (len(counts) * counts)
    return np.array(class_weights(given, target.task, "class_weight"))
