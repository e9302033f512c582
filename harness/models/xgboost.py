"""XGBoost."""

from typing import Any, ClassVar

from harness.core.errors import UserError
from harness.core.target import Target, Task
from harness.models.base import Booster, Predict, Rows, as_outputs, default_rate
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State

_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "squared": "reg:squarederror",
    "absolute": "reg:absoluteerror",
    "poisson": "count:poisson",
    "tweedie": "reg:tweedie",
}
_SYNONYMS = {"eta": "learning_rate", "lambda": "reg_lambda", "alpha": "reg_alpha", "random_state": "seed"}
_NATIVE_ONLY = ("rate_drop", "skip_drop", "one_drop", "tweedie_variance_power", "huber_slope", "min_split_loss", "seed")


class XGBoost(Booster):
    """Takes any XGBoost parameter."""

    libraries = ("xgboost",)
    min_count = 10
    LIBRARY_RATE = 0.3
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = ("num_boost_round", "num_round")

    gpu: bool = False

    def parameters(self, rows: int, task: Task, context: Context) -> dict[str, Any]:
        import xgboost

        self.check_names([*xgboost.XGBClassifier().get_params(), *_SYNONYMS, *_NATIVE_ONLY])
        chosen: dict[str, Any] = {"objective": _OBJECTIVES[task.loss], "seed": context.seed, "verbosity": 0}
        chosen["device"] = "cuda" if self.gpu else "cpu"
        if task.loss == "multiclass":
            chosen["num_class"] = task.outputs
        if task.loss == "tweedie":
            chosen["tweedie_variance_power"] = task.power
        if not self.library_defaults:
            chosen |= {
                "learning_rate": default_rate(rows),
                "max_depth": 4,
                "min_child_weight": 1 if rows < 5000 else 5,
                "subsample": 0.8,
                "colsample_bytree": 0.6,
                "reg_lambda": 10.0,
                "max_cat_to_onehot": 8,
                "max_cat_threshold": 8,
            }
        given = {_SYNONYMS.get(name, name): value for name, value in self.extra.items() if name != "n_jobs"}
        return chosen | given | {"nthread": context.threads}

    def _train(self, training: Rows, validation: Rows | None, context: Context, wait: int | None = None) -> Any:
        import xgboost

        parameters = self.parameters(training[0].rows, training[1].task, context)

        def data(features: Matrix, target: Target, reference: Any = None) -> Any:
            kinds = ["q"] * len(features.numbers) + ["c"] * len(features.codes)
            return xgboost.QuantileDMatrix(
                features.table(),
                target.y,
                weight=target.weight,
                feature_types=kinds + ["q"] * (features.width - len(kinds)),
                enable_categorical=True,
                max_bin=parameters.get("max_bin", 256),
                nthread=context.threads,
                ref=reference,
            )

        rows = data(*training)
        watched = [(data(*validation, rows), "inner")] if validation else []
        booster = xgboost.train(
            parameters, rows, self.n_estimators, evals=watched, early_stopping_rounds=wait, verbose_eval=False
        )
        if self.gpu and '"device":"cuda' not in booster.save_config():  # it falls back with only a log line
            raise UserError("gpu=True, but XGBoost finds no GPU. Leave gpu out to train on the CPU.")
        return booster

    def best_round(self, training: Rows, validation: Rows, context: Context, wait: int) -> int:
        return int(self._train(training, validation, context, wait).best_iteration + 1)

    def fit(self, features: Matrix, target: Target, context: Context) -> State:
        return {"ubj": bytes(self._train((features, target), None, context).save_raw("ubj"))}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        import xgboost

        booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(state["ubj"]))
        return lambda features: as_outputs(booster.inplace_predict(features.table()))
