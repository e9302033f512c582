"""The sandwich and the embedding network against plain loops, and the cost of every other part."""

import os

import numpy as np
import pandas as pd

from benchmarks import recipes
from benchmarks.measure import harness, timed
from benchmarks.tables import porto_like, real
from harness import Candidate, Workspace, encoders, models, resamplers
from harness.core.target import Labels, Task
from harness.parts.matrix import Matrix
from harness.parts.part import Context


def against_loops(bench):
    train, test = real(bench.data, "porto_119k")[:2] if bench.has_data else (porto_like(71_000), porto_like(48_000, 1))
    for name in ("lightgbm_sandwich", "entity_embedding"):
        folder = bench.scratch()
        recipes.init(folder, train, test)
        vet, predict = harness(folder, "vet", name), harness(folder, "predict", "-o", "out.csv")
        loop = recipes.recipe("EmbeddingNetwork", "native", {})
        if name == "lightgbm_sandwich":
            loop = recipes.recipe(
                "LightGBM", "counts", _settings_used(folder, train, vet.lines[0]["run_id"]), sandwich=True
            )
        script = recipes.by_hand(folder, {name: loop})
        seconds = vet.seconds + predict.seconds
        bench.report(
            name,
            seconds=seconds,
            script=script.seconds,
            times_faster=script.seconds / seconds,
            gini=vet.lines[0]["score"],
            script_gini=script.lines[0]["score"],
        )


def _settings_used(folder, train, run_id):
    from mlflow import MlflowClient

    rounds = int(MlflowClient(f"sqlite:///{folder}/mlflow.db").get_run(run_id).data.params["chosen.n_estimators"])
    bag = Matrix(int(train["target"].sum() * 1.6))
    settings = models.LightGBM().parameters(bag, Labels(Task("binary"), train["target"].to_numpy()), Context())
    ours_alone = ("objective", "num_class", "tweedie_variance_power", "verbosity", "num_threads")
    return {name: value for name, value in settings.items() if name not in ours_alone} | {"n_estimators": rounds}


def every_part(bench, rows=10_000):
    """No peer here: the figure to watch is the share of the time that is the model's own."""
    table, quick = porto_like(rows, rate=0.15, strength=2), models.LightGBM(n_estimators=100)
    abstract = ("Model", "Sklearn", "Linear", "Encoder", "Transformer", "Bag", "Resampler")
    candidates = {name: Candidate(getattr(models, name)()) for name in models.__all__ if name not in abstract}
    candidates |= {
        name: Candidate(quick, [getattr(encoders, name)()]) for name in encoders.__all__ if name not in abstract
    }
    candidates |= {
        name: Candidate(quick, resampler=getattr(resamplers, name)())
        for name in resamplers.__all__
        if name not in abstract
    }
    rng = np.random.default_rng(0)
    beside = table.assign(extra=rng.integers(1, 500, rows))
    amounts = beside.assign(target=rng.poisson(0.3 + table["target"]))
    setups = [(table, {}, candidates)]
    setups += [(beside, {role: "extra"}, {role: Candidate(quick)}) for role in ("weight", "group", "time")]
    setups += [
        (table, {"metric": name}, {name: Candidate(quick)})
        for name in ("auc", "logloss", "nce", "accuracy", "average_precision")
    ]
    setups += [
        (amounts, {"metric": name, "task": "regression"}, {name: Candidate(quick)})
        for name in ("rmse", "rmsle", "mae", "gini", "poisson", "tweedie")
    ]
    setups += [(amounts, {"exposure": "extra"}, {"exposure": Candidate(quick)})]
    setups += [
        (
            table.assign(target=pd.qcut(table["real_0"].fillna(1) + rng.random(rows), 4, labels=False)),
            {},
            {"multiclass": Candidate(quick)},
        )
    ]
    for frame, options, some in setups:
        workspace = Workspace.init(frame, "target", id="id", categorical=["*_cat"], path=bench.scratch(), **options)
        workspace.vet(Candidate(models.LightGBM(n_estimators=2)))  # makes the database
        for name, candidate in some.items():
            seconds, (attempt,) = timed(lambda: workspace.vet([candidate]))  # noqa: B023
            bench.report(
                name,
                seconds=seconds,
                inside_the_model=attempt.fit_seconds / os.cpu_count() / seconds,
                score=attempt.score,
            )


def run(bench):
    against_loops(bench)
    every_part(bench)
