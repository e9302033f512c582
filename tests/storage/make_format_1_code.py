"""Made `format_1_code.tar.xz` at commit 25c02de, on Python 3.11: a workspace that holds the user's own code."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from harness import Candidate, Metric, Workspace, models
from tests.storage.make_format_1_spellings import pack
from tests.support import make_table

FUNCTION = """
import numpy as np

from harness import Candidate, models

del __file__  # or the archive would name the folder that it was made in


def clipped_at(limit):
    return lambda column: column.clip(-limit, limit)


clip = clipped_at(2)


def signs(table):
    made = {f"{name}_sign": np.sign(table[name]) for name in ("b", "c")}
    return table.assign(a=clip(table["a"]), both=made["b_sign"] * made["c_sign"])


candidate = Candidate(models.Logistic(C=1.0), features=signs)
"""
ESTIMATOR = """
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from harness import Candidate

del __file__


class Centroids(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.direction_ = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
        return self

    def predict_proba(self, X):
        positive = 1 / (1 + np.exp(-X @ self.direction_))
        return np.column_stack([1 - positive, positive])


candidate = Candidate(Centroids())
"""
FILES = {"function": FUNCTION, "estimator": ESTIMATOR}
del __file__


def squared(table):
    return table.assign(square=table["a"] ** 2)


def brier(y, predicted):
    return np.mean((y - predicted) ** 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="format_1-") as scratch:
        folder, metric = Path(scratch).resolve(), Metric(brier, greater_is_better=False)
        workspace = Workspace.init(
            make_table(500), "y", id="id", test=make_table(20, 1), folds=2, metric=metric, path=folder
        )
        for name, source in FILES.items():
            (folder / "candidates" / f"{name}.py").write_text(source)
        workspace.vet("estimator")
        workspace.vet("function")
        workspace.vet(Candidate(models.Logistic(C=1.0), features=squared), name="notebook", dry_run=True)
        expected = {name: workspace.predict(candidate=name)["y"] for name in FILES}
        pd.DataFrame(expected | {"stack": workspace.predict()["y"]}).to_csv(folder / "expected.csv", index=False)
        pack(folder, "format_1_code")
