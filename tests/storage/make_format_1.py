"""Made `format_1.tar.xz` at commit 25c02de, with every kind of stored state. The archive never changes."""

import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd

from harness import Blend, Candidate, Neutralized, Workspace, encoders, models, resamplers
from harness.workflows.session import Session
from harness.workflows.submissions import keep_models
from tests.support import make_table, noisy_truth

CANDIDATES = {
    "lightgbm": Candidate(
        models.LightGBM(n_estimators=15), [encoders.Target(), encoders.Crosses()], resamplers.Sandwich()
    ),
    "xgboost": Candidate(models.XGBoost(n_estimators=10), [encoders.Ordinal(), encoders.Count()]),
    "catboost": Candidate(models.CatBoost(n_estimators=10, depth=3)),
    "logistic": Candidate(
        models.Logistic(), [encoders.Splines(), encoders.Bins(), encoders.OneHot(), encoders.Hashing()]
    ),
    "rgf": Candidate(models.RGF(max_leaf=20), [encoders.Embeddings(hidden=(4,))]),
    "network": Candidate(models.EmbeddingNetwork(hidden=(8,)), [encoders.RankGauss()]),
    "autoencoder": Candidate(models.AutoencoderNetwork(units=4, hidden=(4,))),
    "on_activations": Candidate(models.Logistic(), [encoders.Autoencoder(units=4)]),
    "blend": Blend({"xgboost": 0.5, "catboost": 0.5}),
    "neutral": Neutralized("xgboost", strength=0.3),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="format_1-") as folder:
        table, new = make_table(500), make_table(20, 1)
        workspace = Workspace.init(table, "y", id="id", test=new, folds=2, path=folder)
        for name, candidate in CANDIDATES.items():
            workspace.vet(candidate, name=name, dry_run=name != "logistic")
        workspace.vet(noisy_truth(table["y"]), name="imported", test_predictions=noisy_truth(new["y"]))
        workspace.curate()
        with Session(workspace.root) as session:
            attempts = session.ledger.history().attempts
            for attempt in attempts.values():
                keep_models(session, attempt, attempts)
        expected = {name: workspace.predict(candidate=name)["y"] for name in [*CANDIDATES, "imported"]}
        pd.DataFrame(expected | {"stack": workspace.predict()["y"]}).to_csv(Path(folder, "expected.csv"), index=False)
        with closing(sqlite3.connect(Path(folder, "mlflow.db"))) as database:  # nothing of the machine that made it
            database.executescript(
                "UPDATE experiments SET artifact_location = 'elsewhere'; UPDATE runs SET artifact_uri = 'elsewhere';"
                "UPDATE tags SET value = 'elsewhere:1:1' WHERE key = 'mlflow.harness.owner'; VACUUM;"
            )
        for unneeded in (".harness", "candidates"):
            shutil.rmtree(Path(folder, unneeded))
        with tarfile.open(Path(__file__).with_name("format_1.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".")
