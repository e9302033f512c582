import gc
import json
import os
import shutil
import subprocess
import sys
import urllib.request
import weakref

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from harness import UserError
from harness.prediction.intake import Intake
from tests.support import TREES, free_port, make_table, mlflow_client, serving, write_candidate

OWN = """
import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from helpers import product
class Near(KNeighborsClassifier):
    def predict_proba(self, X): return 0.05 + 0.9 * super().predict_proba(X)
candidate = Candidate(Near(30), features=product)
"""


def with_integers(table):
    return table.assign(age=(table["a"] * 10).astype(int), code=np.arange(len(table)) % 3, id=np.arange(len(table)))


def test_an_exported_stack_predicts_the_same_without_the_workspace(new_workspace, tmp_path):
    workspace = new_workspace(with_integers(make_table(1500)), categorical=["code"], folds=2)
    (workspace.root / "candidates" / "helpers.py").write_text("def product(t): return t.assign(x=t.b * t.c)")
    write_candidate(workspace, "own", OWN)
    write_candidate(
        workspace, "all", "candidate = Blend({'lightgbm_base': .3, 'entity_embedding': .2, 'rgf': .2, 'own': .3})"
    )
    workspace.vet("all", "xgboost_base")
    with_integers(make_table(200, 1)).to_csv(tmp_path / "new.csv", index=False)
    expected = workspace.predict(tmp_path / "new.csv")["y"].to_numpy()
    workspace.export(tmp_path / "model")
    shutil.rmtree(workspace.root)
    required = {line.split("==")[0] for line in (tmp_path / "model" / "requirements.txt").read_text().split()}
    assert {"lightgbm", "rgf-python", "scikit-learn"} <= required and not {
        "harness",
        "catboost",
        "keras",
        "optuna",
    } & required

    script = """
import sys, mlflow.pyfunc, pandas as pd
sys.modules.update(dict.fromkeys(["keras", "jax", "catboost", "optuna", "loky", "clevercsv"]))  # not required
mlflow.pyfunc.load_model("model").predict(pd.read_csv("new.csv")).to_csv("out.csv", index=False)
assert "model" in sys.modules["harness"].__file__.split("/")[-4:]
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["id"].tolist() == list(range(200)) and found["y"].to_numpy() == pytest.approx(expected, abs=1e-6)

    address = f"http://127.0.0.1:{(port := free_port())}"
    with serving(
        ["mlflow", "models", "serve", "-m", "model", "--env-manager", "local", "-h", "127.0.0.1", "-p", port],
        f"{address}/ping",
        tmp_path,
    ):
        records = json.dumps(
            {"dataframe_records": json.loads(pd.read_csv(tmp_path / "new.csv").to_json(orient="records"))}
        )
        for body, kind in ((records.encode(), "application/json"), ((tmp_path / "new.csv").read_bytes(), "text/csv")):
            with urllib.request.urlopen(
                urllib.request.Request(f"{address}/invocations", body, {"Content-Type": kind})
            ) as answer:
                assert [row["y"] for row in json.load(answer)["predictions"]] == pytest.approx(expected, abs=1e-6)


def test_classes_and_the_registry(new_workspace, tmp_path):
    workspace, new = (new_workspace(make_table(task="multiclass")), make_table(20, 1).astype({"city": "category"}))
    workspace.vet(TREES)
    assert workspace.export(tmp_path / "model", register="stack") == "1"
    model = mlflow.pyfunc.load_model(mlflow_client(workspace).get_model_version("stack", "1").source)
    assert model.metadata.signature.inputs.input_names() == ["id", "a", "b", "c", "city"]
    pd.testing.assert_frame_equal(model.predict(new), workspace.predict(new))
    assert list(model.predict(new.drop(columns="id"))) == ["high", "low", "mid"]
    with pytest.raises(UserError, match="already exists"):
        workspace.export(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]


def test_predict_streams_and_never_leaves_half_a_file(stacked, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.workflows.predict.CHUNK_ROWS", 100)
    table = make_table(1000, 2)
    table.to_parquet(tmp_path / "new.parquet")
    assert stacked.predict_to(tmp_path / "out.parquet", tmp_path / "new.parquet") == 1000
    written = (tmp_path / "out.parquet").read_bytes()
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet")[500:510].reset_index(drop=True), stacked.predict(table[500:510])
    )
    table.assign(a=[*map(str, table["a"][:-1]), "oops"]).to_parquet(tmp_path / "new.parquet")
    with pytest.raises(UserError, match="'oops'"):
        stacked.predict_to(tmp_path / "out.parquet", tmp_path / "new.parquet")
    assert (tmp_path / "out.parquet").read_bytes() == written and not list(tmp_path.glob(".part*"))


def test_predict_lets_go_of_each_chunk(stacked, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.workflows.predict.CHUNK_ROWS", 100)
    chunks, alive, take = weakref.WeakValueDictionary(), [], Intake.take

    def watched(intake, cells):
        chunks[len(alive)] = chunk = take(intake, cells)
        alive.append(len(chunks))
        return chunk

    monkeypatch.setattr(Intake, "take", watched)
    gc.disable()  # the command line hardly ever collects cycles
    try:
        stacked.predict_to(tmp_path / "out.csv", make_table(1000, 2))
    finally:
        gc.enable()
    assert len(alive) == 10 and max(alive) <= 3
