"""scikit-learn's random forest and extra trees."""

from typing import Any, ClassVar

import numpy as np

from harness.core.target import Labels, Task
from harness.models.base import Model, Predict, as_outputs
from harness.models.places import Places
from harness.parts.estimators import with_settings
from harness.parts.labels import class_weights
from harness.parts.matrix import Matrix, fit_scaling, scaled
from harness.parts.part import Context, State

MOST_SAMPLES = 100_000  # rows per tree: more adds time and memory, and little else


class _Forest(Model):
    """What the two forests share.

    Args:
        **settings: Any parameter of scikit-learn's class. By default there are 100 trees, `min_samples_leaf` and
            `max_features` follow the table, and a tree draws at most 100,000 rows. `class_weight` goes by the table's
            own labels, `monotonic_cst` takes column names too, and `n_jobs` is always the fit's share of the cores.
    """

    libraries = ("scikit-learn",)
    passes_on = True
    PREFIX: ClassVar[str]

    def fit(self, features: Matrix, target: Labels, context: Context) -> State:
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
        scaling = fit_scaling(features, standardize=False)
        settings |= {"random_state": context.seed} | self._translated(features, target.task, scaling)
        if settings.get("max_samples") or settings.get("oob_score"):
            settings.setdefault("bootstrap", True)
        settings["n_jobs"] = context.threads
        class_name = self.PREFIX + ("Classifier" if classes else "Regressor")
        forest = with_settings(getattr(ensemble, class_name)(), settings)
        forest.fit(scaled(features, scaling).table(), target.y, target.weight)
        return {"estimator": forest.set_params(n_jobs=1), "scaling": scaling}

    def _translated(self, features: Matrix, task: Task, scaling: State) -> dict[str, Any]:
        """The user's parameters, with those by label or by column restated for what the forest sees."""
        given = dict(self.extra)
        if isinstance(given.get("class_weight"), dict):
            given["class_weight"] = dict(enumerate(class_weights(given["class_weight"], task, "class_weight")))
        if given.get("monotonic_cst") is not None:
            directions = Places(features, "monotonic_cst").directions(given["monotonic_cst"])
            flags = np.flatnonzero(scaling["gaps"]) + 1  # a column with gaps is followed by its flag
            given["monotonic_cst"] = np.insert(directions, flags, 0)
        return given

    def label_scale(self, target: Labels) -> tuple[float, float]:
        has_unit = (
            self.extra.keys() & {"min_impurity_decrease", "ccp_alpha"} or self.extra.get("criterion") == "poisson"
        )
        return (0.0, 1.0) if has_unit else super().label_scale(target)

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
    """scikit-learn's random forest, for classes or amounts.

    Categories go in as codes, by frequency. A missing number becomes the mean, beside a 0/1 column that marks it.
    """

    PREFIX = "RandomForest"


class ExtraTrees(_Forest):
    """scikit-learn's extremely randomized trees, for classes or amounts.

    Categories go in as codes, by frequency. A missing number becomes the mean, beside a 0/1 column that marks it.
    """

    PREFIX = "ExtraTrees"
