"""scikit-learn's random forest and extra trees."""

from typing import Any, ClassVar

import numpy as np

from harness.core.target import Target, Task
from harness.models.base import Model, Predict, as_outputs
from harness.models.sklearn import with_settings
from harness.parts.matrix import Matrix, fit_scaling, scaled
from harness.parts.part import Context, State

MOST_SAMPLES = 100_000  # rows per tree: more adds time and memory, and little else


class _Forest(Model):
    """Takes any parameter of scikit-learn's class. Categories go in as codes, by frequency."""

    libraries = ("scikit-learn",)
    passes_on = True
    PREFIX: ClassVar[str]

    def fit(self, features: Matrix, target: Target, context: Context) -> State:
        from sklearn import ensemble

        classes = target.task.kind != "regression"
        # A leaf should hold a few rows of the rarer class, or of non-zero amounts.
        informative = 1 - np.bincount(target.y).max() / len(target) if classes else np.mean(target.y != 0)
        leaf = np.clip(min(features.rows, MOST_SAMPLES) ** 0.5 / 150 / max(informative, 1e-3), 3, 100)
        settings: dict[str, Any] = {
            "n_estimators": 100,
            "min_samples_leaf": int(leaf),
            "max_features": 0.3 if classes else 0.5,
        }
        if features.width > 200:
            settings["max_features"] = "sqrt"
        if features.rows > MOST_SAMPLES and "bootstrap" not in self.extra:
            settings |= {"bootstrap": True, "max_samples": MOST_SAMPLES}
        settings |= {"random_state": context.seed} | self.extra | {"n_jobs": context.threads}
        forest = with_settings(getattr(ensemble, self.PREFIX + ("Classifier" if classes else "Regressor"))(), settings)
        scaling = fit_scaling(features, standardize=False)
        forest.fit(scaled(features, scaling).table(), target.y, target.weight)
        return {"estimator": forest.set_params(n_jobs=1), "scaling": scaling}

    def load(self, state: State, task: Task, threads: int) -> Predict:
        forest = state["estimator"]  # on one thread, since several add up the trees in any order

        def predict(features: Matrix) -> np.ndarray:
            table = scaled(features, state["scaling"]).table()
            table = table if features.sparse else np.ascontiguousarray(table)
            if task.kind == "regression":
                return as_outputs(forest.predict(table))
            # No leaf proves a class impossible, and an exact zero would swamp the meta-learner's logit.
            shares = forest.predict_proba(table) + 0.05 / len(forest.estimators_)
            return (shares / shares.sum(axis=1, keepdims=True))[:, -task.outputs :]

        return predict


class RandomForest(_Forest):
    PREFIX = "RandomForest"


class ExtraTrees(_Forest):
    PREFIX = "ExtraTrees"
