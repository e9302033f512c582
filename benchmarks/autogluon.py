"""`init` plus `search` against AutoGluon's best preset, on held-out rows, and the picture of the difference.

Each run's predictions are kept in results/runs/, so an interrupted comparison goes on. Delete them to measure again.
"""

import subprocess

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.measure import HERE, RESULTS, harness
from benchmarks.tables import ALSO_TUNED_ON, EIGHTEEN, SET_ASIDE, real

LONG = ("clothing_reviews", "covertype_15k", "california_housing", "protein", "porto_119k")  # also given 600 s
OTHERS = ("nycflights_delay", "fremtpl2")  # two larger tables
RUNS = RESULTS / "runs"


def result(bench, tool, table, budget):
    """Held-out predictions, with classes in sorted order, and the seconds that were really taken."""
    file = RUNS / f"{table}-{tool}-{budget}.npz"
    if file.exists():
        return np.load(file)
    RUNS.mkdir(parents=True, exist_ok=True)
    folder = bench.scratch()
    train, held, about = real(bench.data, table)
    train.to_parquet(folder / "train.parquet", index=False)
    held.to_parquet(folder / "held.parquet", index=False)
    target, task = about["target"], about["task"]
    if tool == "autogluon":
        arguments = [HERE / "autogluon_fit.py", "train.parquet", "held.parquet", target, task, str(budget), file]
        subprocess.run([bench.autogluon, "-P", *arguments], cwd=folder, check=True)
        return np.load(file)
    classes = sorted(train[target].unique())
    positive = ["--positive", classes[-1]] if task == "binary" else []
    init = harness(folder, "init", "train.parquet", "--target", target, "--task", task, *positive)
    search = harness(folder, "search", "--budget", budget - init.seconds)
    harness(folder, "predict", "held.parquet", "-o", "out.parquet")
    written = pd.read_parquet(folder / "out.parquet")
    predicted = written[[str(one) for one in classes]] if task == "multiclass" else written.iloc[:, -1:]
    np.savez(file, predicted=predicted, seconds=init.seconds + search.seconds, vetted=search.lines[0]["vetted"])
    return np.load(file)


def error_of(task, truth, predicted):
    """1 − AUC, log loss or RMSE, and each row's share of its sampling noise."""
    if task == "regression":
        squares = np.square(predicted[:, 0] - truth.to_numpy(float))
        error = np.sqrt(squares.mean())
        return error, (squares - squares.mean()) / (2 * error * len(squares))
    labels = np.unique(truth, return_inverse=True)[1]
    if task == "multiclass":
        losses = -np.log(predicted[np.arange(len(labels)), labels].clip(1e-15))
        return losses.mean(), (losses - losses.mean()) / len(losses)
    ranks, noise = stats.rankdata(predicted[:, 0]), np.zeros(len(labels))
    for label in (0, 1):  # DeLong: the share of the other class that each row is on the wrong side of
        own = labels == label
        others_below = (ranks[own] - stats.rankdata(predicted[own, 0])) / (~own).sum()
        wrong = 1 - others_below if label else others_below
        noise[own] = (wrong - wrong.mean()) / own.sum()
    return wrong.mean(), noise


def compare(bench, table, ours, theirs):
    _, held, about = real(bench.data, table)
    runs = result(bench, "harness", table, ours), result(bench, "autogluon", table, theirs)
    errors = [error_of(about["task"], held[about["target"]], one["predicted"]) for one in runs]
    (mine, my_noise), (other, other_noise) = errors
    noise = np.linalg.norm(my_noise - other_noise)
    figures = {
        "ours": mine,
        "autogluon": other,
        "less_error": 1 - mine / other,
        "lead_in_se": (other - mine) / noise,
        "seconds": float(runs[0]["seconds"]),
        "autogluon_seconds": float(runs[1]["seconds"]),
        "vetted": int(runs[0]["vetted"]),
    }
    bench.report(f"{table}, {ours} s against {theirs} s", **figures)
    return figures | {"table": table, "noise": noise / other}


def run(bench):
    groups = {"the eighteen": EIGHTEEN, "set aside": SET_ASIDE, "also tuned on": ALSO_TUNED_ON}
    found = {name: pd.DataFrame([compare(bench, one, 30, 120) for one in tables]) for name, tables in groups.items()}
    for name, rows in found.items():
        leads = rows["lead_in_se"]
        bench.report(name, ahead=int((leads > 0).sum()), of=len(rows), worst_in_se=leads.min())
    _draw(found)


def ten_minutes(bench):
    for table in LONG:
        for ours in (30, 600):
            compare(bench, table, ours, 600)


def others(bench):
    for table in OTHERS:
        compare(bench, table, 30, 120)


def _draw(found):
    figure = Figure(figsize=(7, 7), layout="constrained")
    panels = figure.subplots(len(found), sharex=True, height_ratios=[len(rows) for rows in found.values()])
    for axes, (name, rows) in zip(panels, found.items()):
        rows = rows.sort_values("less_error")
        colours = np.where(rows["less_error"] > 0, "#0072b2", "#d55e00")
        axes.barh(rows["table"], 100 * rows["less_error"], xerr=200 * rows["noise"], color=colours, ecolor="#555555")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(name, loc="left", fontsize=10)
        axes.margins(y=0.02)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("% less held-out error in 30 s than AutoGluon in 120 s, ± 2 standard errors")
    figure.savefig(HERE.parent / "docs" / "against_autogluon.png", dpi=120)
