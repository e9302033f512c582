"""LightGBM."""

from typing import Any, ClassVar

import numpy as np

from harness.core.target import Target, Task
from harness.models.base import Booster, Predict, Rows, as_outputs, default_rate
from harness.models.bitmask import BitmaskForest
from harness.parts.matrix import Matrix
from harness.parts.part import Context, State

_OBJECTIVES = {"squared": "regression", "absolute": "regression_l1"}


class LightGBM(Booster):
    """Takes any LightGBM parameter, under any of its names."""

    libraries = ("lightgbm",)
    min_count = 5
    LIBRARY_RATE = 0.1
    ROUNDS_ALIASES: ClassVar[tuple[str, ...]] = (
        "num_iterations",
        "num_boost_round",
        "num_trees",
        "num_rounds",
        "n_iter",
    )

    def parameters(self, rows: int, task: Task, context: Context) -> dict[str, Any]:
        from lightgbm.basic import _ConfigAliases

        aliases = _ConfigAliases._get_all_param_aliases() if _ConfigAliases.aliases is None else _ConfigAliases.aliases
        main_name = {alias: name for name, others in aliases.items() for alias in others}
        self.check_names(main_name)
        chosen = {
            "objective": _OBJECTIVES.get(task.loss, task.loss),
            "num_class": task.outputs,
            "tweedie_variance_power": task.power,
            "seed": context.seed,
            "verbosity": -1,
            # Together these make the trees the same on any number of threads.
            "deterministic": True,
            "force_col_wise": True,
        }
        if not self.library_defaults:
            chosen |= {
                "learning_rate": default_rate(rows),
                "num_leaves": 16,
                "min_data_in_leaf": int(np.clip(rows // 300, 5, 100)),
                "feature_fraction": 0.6,
                "bagging_fraction": 0.8,
                "bagging_freq": 1,
                "lambda_l2": 5.0,
                "cat_smooth": 50.0,
                "cat_l2": 30.0,
                "max_cat_threshold": 8,
                "min_data_per_group": int(np.clip(rows // 100, 5, 100)),
            }
        return (
            chosen | {main_name[name]: value for name, value in self.extra.items()} | {"num_threads": context.threads}
        )

    def _dataset(self, features: Matrix, target: Target, reference: Any = None) -> Any:
        import lightgbm

        options = {"weight": target.weight, "categorical_feature": features.code_places, "reference": reference}
        return lightgbm.Dataset(features.table(), target.y, **options)

    def _parameters_for(self, features: Matrix, task: Task, context: Context) -> dict[str, Any]:
        # Left to itself it stores a dense table's rare flags sparsely, which gives the same trees a tenth slower.
        return {"is_enable_sparse": bool(features.sparse)} | self.parameters(features.rows, task, context)

    def best_round(self, training: Rows, validation: Rows, context: Context, wait: int) -> int:
        import lightgbm

        parameters = self._parameters_for(training[0], training[1].task, context)
        data = self._dataset(*training)
        stop = lightgbm.early_stopping(wait, verbose=False)
        booster = lightgbm.train(
            parameters, data, self.n_estimators, [self._dataset(*validation, data)], callbacks=[stop]
        )
        return int(booster.best_iteration or booster.current_iteration())

    def fit(self, features: Matrix, target: Target, context: Context) -> State:
        import lightgbm

        parameters = self._parameters_for(features, target.task, context)
        data = self._dataset(features, target)
        booster = lightgbm.train(parameters, data, self.n_estimators, keep_training_booster=True)
        return {"text": booster.model_to_string()}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        forest = BitmaskForest.parse(state["text"])
        if forest is not None:
            return lambda features: task.family.inverse(forest.raw(features)).T
        import lightgbm

        booster = lightgbm.Booster(model_str=state["text"])
        return lambda features: as_outputs(booster.predict(features.table(), num_threads=threads))
