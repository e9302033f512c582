"""Predicting 892,816 rows against the members' own predict calls, and the latency of one row."""

import lightgbm
import mlflow.pyfunc
import numpy as np
import xgboost

from benchmarks import recipes
from benchmarks.measure import harness, timed
from benchmarks.tables import PORTO_TEST_ROWS, porto_like
from harness import Blend, Workspace, usercode
from harness.encoders.pipeline import encode
from harness.session import Session
from harness.tables.reading import Table
from harness.tables.schema import Column
from harness.tables.values import Reader
from harness.workflows.choice import Request, predictor_for


def own_calls(folder, test):
    """Seconds inside the libraries' predict alone, on all cores, with the rows already encoded."""
    total = 0.0
    for member in predictor_for(Session(folder), Request()).root.inputs:
        candidate = member.candidate
        typed = Reader(Table(test)).frame(test, [Column(**stored) for stored in member.schema])
        for group in member.groups:
            table = np.ascontiguousarray(
                encode(candidate.encoders, usercode.loads(group["encoding"])["states"], typed).table()
            )
            state = usercode.loads(group["fits"][0]["model"])
            predict = (
                lightgbm.Booster(model_str=state["text"]).predict
                if "text" in state
                else xgboost.Booster(model_file=bytearray(state["ubj"])).inplace_predict
            )
            total += timed(lambda: predict(table))[0]  # noqa: B023
    return total


def run(bench):
    test = porto_like(PORTO_TEST_ROWS, 1).drop(columns="target")
    for names in (["lightgbm", "xgboost", "lightgbm_target"], ["xgboost"]):
        folder = bench.scratch()
        recipes.init(folder, porto_like(60_000), test)
        recipes.write_candidates(folder, recipes.TEN)
        workspace = Workspace(folder)
        workspace.vet(Blend(dict.fromkeys(names, 1 / len(names))))
        command, own = harness(folder, "predict", "-o", "out.csv", memory=True), own_calls(folder, test)
        in_python = timed(lambda: workspace.predict(test))[0]  # noqa: B023
        bench.report(
            "+".join(names),
            command=command.seconds,
            python=in_python,
            own_calls=own,
            command_ratio=command.seconds / own,
            python_ratio=in_python / own,
            gib=command.gib,
        )
        workspace.export(folder / "model")
        model = mlflow.pyfunc.load_model(folder / "model")
        bench.report("one row, exported", milliseconds=1000 * timed(lambda: model.predict(test[:1]), 21)[0])  # noqa: B023
