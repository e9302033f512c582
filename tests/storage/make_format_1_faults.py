"""Made `format_1_faults.tar.xz` at commit 25c02de: candidates that it trained wrongly, and like ones that it didn't."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from make_format_1_spellings import pack
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from harness import Candidate, Workspace, encoders, models
from harness.workflows.session import Session
from harness.workflows.submissions import keep_models

FEW = {"n_estimators": 10, "learning_rate": 0.3}
BY_PLACE = make_pipeline(make_column_transformer(("passthrough", [1])), Ridge())
FAULTY = {
    "tweedie": models.LightGBM(objective="tweedie", **FEW),
    "poisson": models.CatBoost(loss_function="Poisson", depth=2, **FEW),
    "misplaced": models.LightGBM(monotone_constraints=[0, 1, 0], **FEW),
    "ignored": models.XGBoost(missing=0.0, **FEW),
    "wrapped": GridSearchCV(BY_PLACE, {"ridge__alpha": [1]}, cv=2),
}
SOUND = {
    "huber": models.LightGBM(objective="huber", **FEW),
    "gamma": models.XGBoost(objective="reg:gamma", **FEW),
    "placed": Candidate(models.LightGBM(monotone_constraints=[1, 0], **FEW), drop=["shop"]),
    "sparse": Candidate(models.XGBoost(**FEW), [encoders.OneHot()]),
}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"shop": rng.choice(list("abc"), 300), "a": rng.normal(size=300), "b": rng.integers(3, size=300)}
    )
    table["y"] = np.exp(1 + table["a"] / 2 + table["b"] / 3) * rng.gamma(9, 1 / 9, 300)
    with tempfile.TemporaryDirectory(prefix="format_1-") as folder:
        workspace = Workspace.init(table, "y", test=table[:20], folds=2, path=folder)
        for name, candidate in (FAULTY | SOUND).items():
            workspace.vet(candidate, name=name, dry_run=name != "tweedie")
        with Session(workspace.root) as session:
            attempts = session.ledger.history().attempts
            for attempt in attempts.values():
                keep_models(session, attempt, attempts)
        expected = {name: workspace.predict(candidate=name)["y"] for name in SOUND}
        pd.DataFrame(expected).to_csv(Path(folder, "expected.csv"), index=False)
        pack(Path(folder), "format_1_faults")
