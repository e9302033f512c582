"""`init` plus `search` against AutoGluon's best preset, on held-out rows, and the picture of both against time.

Each run's predictions are kept in results/runs/, so an interrupted comparison goes on. Delete them to measure again.
"""

import subprocess

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.measure import HERE, RESULTS, harness
from benchmarks.tables import EIGHT, real
from harness.core.metrics import gini
from harness.core.target import Labels, Task

LONG = ("porto_119k", "amazon_access")  # also given 600 s
OTHERS = ("nycflights_delay", "fremtpl2")  # two larger tables
RUNS = RESULTS / "runs"


def result(bench, tool, table, budget):
    """Held-out predictions, and the seconds that were really taken."""
    file = RUNS / f"{table}-{tool}-{budget}.npz"
    if not file.exists():
        RUNS.mkdir(parents=True, exist_ok=True)
        folder, (train, held, about) = bench.scratch(), real(bench.data, table)
        train.to_parquet(folder / "train.parquet", index=False)
        held.to_parquet(folder / "held.parquet", index=False)
        if tool == "autogluon":
            arguments = [HERE / "autogluon_fit.py", "train.parquet", "held.parquet", about["target"], str(budget), file]
            subprocess.run([bench.autogluon, "-P", *arguments], cwd=folder, check=True)
        else:
            init = harness(folder, "init", "train.parquet", "--target", about["target"])
            search = harness(folder, "search", "--budget", budget - init.seconds)
            harness(folder, "predict", "held.parquet", "-o", "out.parquet")
            scores = {name: search.lines[0][name] for name in ("score", "adjusted_score", "vetted")}
            np.savez(
                file,
                predicted=pd.read_parquet(folder / "out.parquet").iloc[:, -1],
                seconds=init.seconds + search.seconds,
                **scores,
            )
    return np.load(file)


def compare(bench, table, ours, theirs):
    _, held, about = real(bench.data, table)
    target = Labels(Task("binary"), held[about["target"]].to_numpy(np.int8))
    runs = result(bench, "harness", table, ours), result(bench, "autogluon", table, theirs)
    (mine, my_noise), (other, other_noise) = (gini(target, one["predicted"][:, None]) for one in runs)
    figures = {"ours": mine, "autogluon": other, "lead_in_se": (mine - other) / np.linalg.norm(my_noise - other_noise)}
    figures |= {"seconds": float(runs[0]["seconds"]), "autogluon_seconds": float(runs[1]["seconds"])}
    figures |= {
        "cv": float(runs[0]["score"]),
        "adjusted": float(runs[0]["adjusted_score"]),
        "vetted": int(runs[0]["vetted"]),
    }
    bench.report(f"{table}, {ours} s against {theirs} s", **figures)
    return figures


def run(bench):
    rounds = {
        pair: pd.DataFrame([compare(bench, table, *pair) for table in EIGHT])
        for pair in ((30, 120), (120, 120), (10, 30))
    }
    for (ours, theirs), found in rounds.items():
        summary = {
            "ours": found["ours"].mean(),
            "autogluon": found["autogluon"].mean(),
            "wins": int((found["lead_in_se"] > 0).sum()),
        }
        errors = {f"{name}_off_by": (found[name] - found["ours"]).abs().mean() for name in ("cv", "adjusted")}
        bench.report(f"mean, {ours} s against {theirs} s", **summary, worst_in_se=found["lead_in_se"].min(), **errors)
    _draw(rounds)


def ten_minutes(bench):
    for table in LONG:
        for ours in (30, 120):
            compare(bench, table, ours, 600)


def others(bench):
    for table in OTHERS:
        compare(bench, table, 30, 120)


def _draw(rounds):
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = {
        "harness search": ("seconds", "ours", [(10, 30), (30, 120), (120, 120)], "#0072b2"),
        "AutoGluon, best preset": ("autogluon_seconds", "autogluon", [(10, 30), (120, 120)], "#d55e00"),
    }
    for label, (seconds, score, pairs, colour) in lines.items():
        axes.plot(
            [rounds[pair][seconds].mean() for pair in pairs],
            [rounds[pair][score].mean() for pair in pairs],
            "o-",
            color=colour,
            label=label,
        )
    axes.set(xscale="log", xlabel="seconds on two cores", ylabel="mean held-out gini, eight tables")
    axes.set_xticks([10, 30, 60, 120], ["10", "30", "60", "120"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(HERE.parent / "docs" / "gini_against_time.png", dpi=120)
