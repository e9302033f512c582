"""How time grows with the number of candidates and of classes."""

import shutil

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.measure import harness, timed
from benchmarks.tables import candidate_logits
from harness import Workspace
from harness.core.folds import outer_folds
from harness.core.metrics import METRICS
from harness.core.predictions import Predictions
from harness.core.target import Labels, Task
from harness.selection.judge import judge
from harness.selection.problem import OofColumn, Problem
from harness.selection.stack import Stack

MEMBERS = 5


def vetted(folder, count, own_noise):
    """A workspace with `count` imported candidates. The more noise of its own each has, the more are worth keeping."""
    y, logits, _ = candidate_logits(2000, count, rate=0.3)
    logits = np.array(logits) + own_noise * np.random.default_rng(1).normal(size=(count, len(y)))
    workspace = Workspace.init(pd.DataFrame({"x": np.zeros(len(y)), "y": y}), "y", path=folder, split_copies=True)
    workspace.vet(pd.DataFrame(special.expit(logits.T)).add_prefix("m"))
    return folder


def candidates(bench):
    """`curate` from a running Python, where no start-up hides the growth, and as a command."""
    for kind, own_noise in (("alike", 0.0), ("noisy", 1.5)):
        found = {}
        for count in (50, 300):
            folder = vetted(bench.scratch(), count, own_noise)
            command = harness(shutil.copytree(folder, bench.scratch() / "copy"), "curate").seconds
            seconds, status = timed(Workspace(folder).curate)
            found[count] = np.array([seconds, command])
            bench.report(f"curate {count}, {kind}", python=seconds, command=command, members=len(status.members))
        python, command = found[300] / found[50]
        bench.report(f"300 over 50, {kind}", python=python, command=command)


def with_classes(count, rows=6000):
    """Labels, and scores that each class's mean position gives them."""
    rng = np.random.default_rng(0)
    y, centres = rng.integers(count, size=rows), rng.normal(size=(count, 10))
    return y, centres[y] + 1.2 * rng.normal(size=(rows, 10)), centres


def classes(bench):
    seconds = {}
    for count in (6, 15, 30, 60):
        y, positions, centres = with_classes(count)
        rng = np.random.default_rng(1)
        scores = (positions @ centres.T - np.square(centres).sum(axis=1) / 2) / 1.44
        made = [Predictions(special.softmax(scores + rng.normal(size=scores.shape), 1)) for _ in range(MEMBERS + 1)]
        target = Labels(Task("multiclass", tuple(map(str, range(count)))), y)
        problem = Problem(target, outer_folds(target, 5, 0), METRICS["logloss"])
        stack = Stack(problem, [OofColumn(problem, str(place), one) for place, one in enumerate(made[:-1])])
        seconds[count] = timed(lambda: judge(stack, OofColumn(problem, "new", made[-1])), 5)[0]  # noqa: B023
        bench.report(
            f"a verdict on {count} classes", seconds=seconds[count], over_6_classes=seconds[count] / seconds[6]
        )
    folder = bench.scratch()
    pd.DataFrame(positions).add_prefix("x").assign(y=[f"class {one}" for one in y]).to_parquet(folder / "train.parquet")
    harness(folder, "init", "train.parquet", "--target", "y")
    done = harness(folder, "search", "--budget", 20)
    status = done.lines[-1]
    bench.report("search --budget 20", seconds=done.seconds, vetted=status["vetted"], members=len(status["members"]))


def run(bench):
    candidates(bench)
    classes(bench)
