"""XGBoost."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from harness.core.errors import UserError
from harness.core.target import Labels, Task
from harness.models import objectives
from harness.models.base import Examples, Predict, as_outputs
from harness.models.booster import COLUMN_SHARE, STOPS_EARLY, Booster, default_rate, one_name_each, threads_for
from harness.models.places import Places
from harness.parts.matrix import LARGEST, Matrix, without_codes
from harness.parts.part import Context, State

_OF_TASK = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "squared": "reg:squarederror",
    "absolute": "reg:absoluteerror",
    "poisson": "count:poisson",
    "tweedie": "reg:tweedie",
}
_OBJECTIVES = {
    "reg:squarederror reg:linear": objectives.MEAN,
    "reg:absoluteerror reg:quantileerror reg:expectileerror reg:normal": objectives.QUANTILE,
    "reg:pseudohubererror": objectives.ROBUST,
    "reg:squaredlog1perror reg:squaredlogerror": objectives.RELATIVE,
    "count:poisson reg:tweedie reg:gamma": objectives.LOG,
    "binary:logistic binary:logitraw": objectives.LOGIT,
    "reg:logistic": objectives.SHARE,
    "multi:softprob multi:softmax": objectives.SOFTMAX,
    "binary:hinge rank:pairwise rank:ndcg rank:map survival:cox survival:aft": None,
}
_MAIN_NAMES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
}
_NATIVE_ONLY = (
    *("rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type", "tweedie_variance_power", "huber_slope"),
    *("quantile_alpha", "num_class", "updater", "feature_selector", "top_k", "seed", "nthread"),
)


class XGBoost(Booster):
    """XGBoost's gradient-boosted trees.

    Args:
        gpu: Whether to train on a GPU, as `device="cuda"` does. If there is none it stops.
        **settings: Any XGBoost parameter. One that is misspelt, or could have no effect here, is refused.
    """

    libraries = ("xgboost",)
    min_count = 10
    LIBRARY_RATE = 0.3
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ("num_boost_round", "num_round")
    OBJECTIVES = one_name_each(_OBJECTIVES)
    REFUSED = {
        "early_stopping_rounds": STOPS_EARLY,
        "callbacks": "they would be shared by all folds. Pass an XGBClassifier or XGBRegressor to use them",
        "importance_type": "it doesn't bear on predictions",
    }
    IN_LABELS_UNIT = ("reg_alpha", "gamma", "max_delta_step")
    FROM_ZERO = ("base_score",)

    gpu: bool = False

    def main_names(self) -> Mapping[str, str]:
        return _MAIN_NAMES

    def objective_name(self, task: Task) -> Any:
        return self.users_parameters().get("objective", _OF_TASK[task.loss])

    def parameters(self, features: Matrix, target: Labels, context: Context) -> dict[str, Any]:
        given, task = self.users_parameters(), target.task
        name, objective = self.objective_name(task), self.objective(task)
        chosen: dict[str, Any] = {"seed": context.seed, "device": "cuda" if self.gpu else "cpu"}
        if task.kind == "multiclass" or objective is objectives.SOFTMAX:
            chosen["num_class"] = len(task.classes)
        if name == "reg:tweedie":
            chosen["tweedie_variance_power"] = task.power
        is_linear = given.get("booster") == "gblinear"
        if not (self.library_defaults or is_linear):
            chosen |= self._our_defaults(features, target, chosen | given | {"objective": name})
        return (
            chosen
            | given
            | {
                "objective": "multi:softprob" if name == "multi:softmax" else name,  # the same fit, with probabilities
                "nthread": 1 if is_linear else threads_for(given.get("nthread"), context),  # its threads would race
                "validate_parameters": True,
            }
        )

    def _our_defaults(self, features: Matrix, target: Labels, given: dict[str, Any]) -> dict[str, Any]:
        rows = features.rows
        unit = 1.0
        if given["objective"] in ("count:poisson", "reg:tweedie") and self.scales_penalties:
            power = given.get("tweedie_variance_power", 1)
            unit = objectives.count_unit(target, power) ** (2 - power)
        defaults: dict[str, Any] = {
            "learning_rate": default_rate(rows),
            "min_child_weight": (1 if rows < 5000 else 5) * unit,
            "subsample": 0.8,
            "colsample_bytree": COLUMN_SHARE if "feature_weights" in given else self._column_share(features),
            "reg_lambda": 10.0 * unit,
            "max_cat_to_onehot": 8,
            "max_cat_threshold": 8,
        }
        return defaults if given.get("max_leaves") else defaults | {"max_depth": 4}

    def _train(
        self, training: Examples, validation: Examples | None, context: Context, wait: int | None = None
    ) -> tuple[Any, State]:
        """The booster, and what `load` needs to know besides."""
        import xgboost

        parameters, target = self.parameters(*training, context), training[1]
        form = _input_form(parameters, training[0])
        features = _in_form(training[0], form)
        by_column = _take_per_column(parameters, features)
        if target.start is not None:
            parameters["base_score"] = 0.5  # it takes the scores' place when predicting, and must add nothing

        def data(features: Matrix, target: Labels, reference: Any = None) -> Any:
            options = {
                "weight": target.weight,
                "base_margin": target.start,
                "enable_categorical": True,
                "nthread": parameters["nthread"],
            } | by_column
            if form["one_hot"] or parameters.get("tree_method") == "approx" or "updater" in parameters:
                return xgboost.DMatrix(_table(features, form), target.y, **options)
            bins = parameters.get("max_bin", 256)
            return xgboost.QuantileDMatrix(_table(features, form), target.y, max_bin=bins, ref=reference, **options)

        with self.refusals(xgboost.core.XGBoostError):
            rows, options = data(features, target), {}
            form["link"] = "logit" if parameters["objective"] == "binary:logitraw" else None
            form["with_variance"] = parameters["objective"] == "reg:normal"
            function = parameters["objective"]
            if callable(function):
                own = objectives.native_form(function, target)
                options["obj"] = own
                form["link"] = objectives.link_of(lambda raw: own(raw, rows)[0], target)
                del parameters["objective"]
                if own is not function and target.task.classes:  # as XGBClassifier starts
                    parameters["objective"] = _OF_TASK[target.task.loss]
            if validation:
                options["evals"] = [(data(_in_form(validation[0], form), validation[1], rows), "inner")]  # type: ignore[assignment]
                if callable(function) and "eval_metric" not in parameters:
                    parameters["disable_default_eval_metric"] = True
                    options["custom_metric"] = lambda raw, _: (
                        "loss",
                        objectives.task_loss(raw, form["link"], validation[1]),
                    )
            self._require_all_used(parameters, rows)
            parameters.setdefault("verbosity", 0)
            booster = xgboost.train(
                parameters, rows, self.n_estimators, early_stopping_rounds=wait, verbose_eval=False, **options
            )
        wants_gpu = parameters["device"].startswith(("cuda", "gpu"))
        if wants_gpu and '"device":"cuda' not in booster.save_config():  # it falls back with only a log line
            raise UserError("A GPU is asked for, but XGBoost finds no GPU. Leave gpu and device out to use the CPU.")
        return booster, form

    def _require_all_used(self, parameters: dict[str, Any], rows: Any) -> None:
        """XGBoost only warns of a parameter that is misspelt, or that means nothing beside the others."""
        import xgboost

        given = self.users_parameters()
        if not given:
            return
        if callable(given.get("eval_metric")):
            raise UserError("eval_metric must be one of XGBoost's own, by name. It only serves to choose the rounds.")
        with warnings.catch_warnings(record=True, action="always") as caught:
            xgboost.Booster(parameters | {"verbosity": 1}, [rows]).save_config()
        unused = re.findall(
            r"Parameters: {(.*?)} are not used", " ".join(str(one.message) for one in caught), re.DOTALL
        )
        unused_names = set(re.findall(r'"(\w+)"', " ".join(unused)))
        given_in_vain = sorted(unused_names & given.keys())
        if given_in_vain:
            name = given_in_vain[0]
            self.require_known([name], [*xgboost.XGBClassifier().get_params(), *_NATIVE_ONLY])
            raise UserError(f"XGBoost makes no use of {name} with this objective and booster. Leave it out.")

    def best_round(self, training: Examples, validation: Examples, context: Context, wait: int) -> int:
        return int(self._train(training, validation, context, wait)[0].best_iteration + 1)

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
        booster, form = self._train((features, target), None, context)
        return {"ubj": bytes(booster.save_raw("ubj"))} | form

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import xgboost

        booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(state["ubj"]))
        link = state.get("link")

        def predict(features: Matrix) -> np.ndarray:
            table = _table(_in_form(features, state), state)
            if state.get("one_hot"):  # a linear booster can't predict in place
                values = booster.predict(xgboost.DMatrix(table, nthread=threads), output_margin=bool(link))
            else:
                values = booster.inplace_predict(table, predict_type="margin" if link else "value")
            if state.get("with_variance"):
                values = values[:, 0]
            return objectives.from_raw(as_outputs(values), link or "identity", task)

        return predict


def _input_form(parameters: dict[str, Any], features: Matrix) -> State:
    """How rows must reach the booster. Takes the parameters that say so out of `parameters`."""
    no_categories = parameters.get("booster") == "gblinear" or parameters.get("tree_method") == "exact"
    no_categories |= "grow_colmaker" in parameters.get("updater", "")
    form: State = {
        "one_hot": no_categories or not parameters.pop("enable_categorical", True),
        "stores_zeros": True,
        "missing": {},
    }
    parameters.pop("enable_categorical", None)
    code = float(parameters.pop("missing", np.nan))
    if not np.isnan(code):
        origins = [feature.origin for feature in features.features[: len(features.numbers)]]
        form["missing"] = {place: code - origin for place, origin in enumerate(origins) if origin is not None}
        if not form["missing"]:
            raise UserError("`missing` can't be kept: no column reaches XGBoost as it is. Use --missing at init.")
    return form


def _in_form(features: Matrix, form: State) -> Matrix:
    numbers = list(features.numbers)
    for place, code in form.get("missing", {}).items():
        numbers[place] = np.where(numbers[place] == np.float32(code), np.float32("nan"), numbers[place])
    features = replace(features, numbers=numbers)
    return without_codes(features) if form.get("one_hot") else features


def _table(features: Matrix, form: State) -> Any:
    """XGBoost takes what a sparse table leaves out for missing, so zeros and missing values must be stored apart."""
    if not features.sparse or not form.get("stores_zeros"):
        return features.table()
    from scipy import sparse

    blocks = [block.copy() if np.isnan(block.data).any() else block for block in features.sparse]
    for block in blocks:
        block.data[np.isnan(block.data)] = -LARGEST
    dense = np.ascontiguousarray(replace(features, sparse=[]).table())
    rows, width = dense.shape
    head = sparse.csr_matrix((dense.ravel(), np.tile(np.arange(width), rows), np.arange(rows + 1) * width), dense.shape)
    return sparse.hstack([head, *blocks], format="csr", dtype=np.float32)


def _take_per_column(parameters: dict[str, Any], features: Matrix) -> dict[str, Any]:
    """Restates the per-column parameters for the encoded columns, and returns those that belong to the data."""
    name = "monotone_constraints"
    if name in parameters:
        parameters[name] = tuple(Places(features, name).directions(_listed(parameters[name])))
    name = "interaction_constraints"
    if name in parameters:
        parameters[name] = str(Places(features, name).groups(_listed(parameters[name])))
    categories, found = features.code_places, {}
    name = "feature_types"
    if name in parameters:
        places = Places(features, name)
        categories = places.categories(
            column for column, kind in places.by_name(parameters.pop(name)).items() if kind == "c"
        )
    name = "feature_weights"
    if name in parameters:
        if not any(value < 1 for key, value in parameters.items() if key.startswith("colsample_")):
            raise UserError("feature_weights only bear on the sampling of columns. Set colsample_bytree below 1.")
        found[name] = np.array(Places(features, name).each(parameters.pop(name), 1.0), np.float32)
    kinds = np.full(features.width, "q")
    kinds[categories] = "c"
    return found | {"feature_types": kinds.tolist()}


def _listed(value: Any) -> Any:
    """XGBoost also takes a list as text, such as "(0,1,0)"."""
    value = ast.literal_eval(value) if isinstance(value, str) else value
    return [value] if isinstance(value, int) else value
