"""`Discover` on shuffled labels and at scale, and `search` on awkward tables."""

import numpy as np
import pandas as pd

from benchmarks.measure import harness
from benchmarks.tables import PORTO_ROWS, porto_like, real
from harness import Candidate, Workspace, encoders, models
from harness.core.metrics import gini
from harness.session import Session

SHUFFLES = 50


def shuffled(bench):
    """Its CV gini should be 0 but for noise, and it should name nothing."""
    train, _, about = real(bench.data, "heloc")
    candidate = Candidate(models.LightGBM(n_estimators=40, learning_rate=0.1), [encoders.Discover()])
    scores, named = [], 0
    for seed in range(SHUFFLES):
        table = train.sample(2000, random_state=seed)
        table[about["target"]] = np.random.default_rng(seed).permutation(table[about["target"]].to_numpy())
        workspace = Workspace.init(table, about["target"], seed=seed, split_copies=True, path=bench.scratch())
        with Session(workspace.root) as session:
            training = session.workshop.cross_validation(candidate)
            scores.append(gini(session.tables.data.target, training.predictions().oof)[0])
            named += len(training.discovered)
    error = np.std(scores, ddof=1) / SHUFFLES**0.5
    bench.report(f"{SHUFFLES} shuffles", gini=np.mean(scores), standard_error=error, features_named=named)


def _initialized(bench, table, *options):
    folder = bench.scratch()
    table.to_parquet(folder / "train.parquet")
    harness(folder, "init", "train.parquet", "--target", "target", *options)
    return folder


def with_a_ratio(rows, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.exp(rng.standard_normal((columns, rows), np.float32)).T).add_prefix("x")
    return table.assign(target=rng.logistic(size=rows) < 3 * np.log(table["x3"] / table["x7"]))


def scale(bench):
    """What `Discover` adds to a small LightGBM's time, on a long table and on a wide one."""
    for rows, columns in ((1_000_000, 20), (50_000, 1000)):
        folder, seconds = _initialized(bench, with_a_ratio(rows, columns)), {}
        for name, chosen in (("plain", []), ("discover", [encoders.Discover()])):
            attempt = Workspace(folder).vet(Candidate(models.LightGBM(n_estimators=20, max_bin=63), chosen), name=name)
            seconds[name] = attempt.seconds
        bench.report(f"{rows:,} rows, {columns:,} columns", **seconds, first_named=attempt.discovered[0])


def budgets(bench):
    """A category of 200,000 levels; and memory at Porto's size."""
    rng = np.random.default_rng(0)
    level, x = rng.integers(200_000, size=600_000), rng.normal(size=600_000)
    y = rng.logistic(size=len(x)) < x + rng.normal(size=200_000)[level]
    tables = {
        "200,000 levels": (pd.DataFrame({"x": x, "kind_cat": level, "target": y}), 30),
        "Porto's size": (porto_like(PORTO_ROWS).drop(columns="id"), 90),
    }
    for name, (table, budget) in tables.items():
        folder = _initialized(bench, table, "--categorical", "*_cat")
        done = harness(folder, "search", "--budget", budget, memory=True)
        status = done.lines[-1]
        figures = {"vetted": status["vetted"], "members": len(status["members"]), "gini": status["score"]}
        bench.report(f"search --budget {budget}, {name}", seconds=done.seconds, gib=done.gib, **figures)


def run(bench):
    shuffled(bench)
    scale(bench)
    budgets(bench)
