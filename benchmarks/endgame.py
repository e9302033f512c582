"""What pays at the end of a long search: each way to spend time, added by itself to the same small stack.

Only the training 60% is used: 6,000 rows of it train, and up to 10,000 others judge.
"""

import shutil
from dataclasses import replace

from benchmarks.autogluon import error_of
from benchmarks.tables import real
from harness import Candidate, Workspace, encoders, models

TABLES = ("california_housing", "diamonds", "adult", "airline_satisfaction")
TRAINING_ROWS, JUDGING_ROWS = 6000, 10_000
BOOSTER = Candidate(models.LightGBM(learning_rate=0.1), [encoders.Discover(), encoders.Target(min_levels=30)])
BASE = {"booster": BOOSTER, "kernel": Candidate(models.Kernel())}
ADDITIONS = {
    "a slower booster": BOOSTER.with_params({"model__learning_rate": 0.033}),
    "three seeds": replace(BOOSTER, seeds=3),
    "a second level": Candidate(models.LightGBM(num_leaves=8), inputs=list(BASE)),
    "a larger kernel": Candidate(models.Kernel(region_rows=TRAINING_ROWS)),
}


def _error(workspace, rows, about):
    predicted = workspace.predict(rows.drop(columns=about["target"]), unfamiliar="ignore").to_numpy(float)
    return error_of(about["task"], rows[about["target"]], predicted[:, -1:])[0]


def _with_base(folder, rows, about, final_fit=False):
    positive = {"positive": max(rows[about["target"]])} if about["task"] == "binary" else {}
    workspace = Workspace.init(rows, about["target"], task=about["task"], path=folder, **positive)
    for name, candidate in BASE.items():
        workspace.vet(replace(candidate, final_fit=final_fit), name=name)
    workspace.curate()
    return workspace


def _copy(bench, workspace):
    return Workspace(shutil.copytree(workspace.root, bench.scratch() / "copy"))


def run(bench):
    for table in TABLES:
        train, _, about = real(bench.data, table)
        rows, others = train[:TRAINING_ROWS], train[TRAINING_ROWS:][:JUDGING_ROWS]
        base = _with_base(bench.scratch(), rows, about)
        before = _error(base, others, about)
        for name, candidate in ADDITIONS.items():
            workspace = _copy(bench, base)
            cost = workspace.vet(candidate, name="added").core_seconds
            workspace.curate()
            bench.report(f"{table}, {name}", less_error=1 - _error(workspace, others, about) / before, seconds=cost)
        workspace = _with_base(bench.scratch(), rows, about, final_fit=True)
        bench.report(f"{table}, final fits", less_error=1 - _error(workspace, others, about) / before)
